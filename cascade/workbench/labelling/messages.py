"""The messages between the widget's JavaScript and the kernel.

A request is `{requestId, method, ...parameters}`. Its response is `{requestId, result}` or
`{requestId, error}`. Field names are camelCase in JSON, and the scripts in static/ read them.
"""

from msgspec import Struct

from cascade.data.labels.task import Turn
from cascade.labelling.queue_names import QueueName
from cascade.schemas.label_event import Action


class Message(Struct, frozen=True, rename="camel"):
    """The base class of all messages."""


class _Request(Message, frozen=True, tag_field="method"):
    """The base class of the requests, which the `method` key distinguishes."""

    reviewer: str  # each browser sends its own, because several can share one kernel


class GetReviewers(_Request, frozen=True, tag="getReviewers"):
    pass


class GetState(_Request, frozen=True, tag="getState"):
    queue_name: QueueName


class RevokeLeases(_Request, frozen=True, tag="revokeLeases"):
    queue_name: QueueName


class RecordEvent(_Request, frozen=True, tag="recordEvent"):
    prompt_index: int
    action: Action
    labels: list[tuple[int, bool]]  # (answer index, is correct)
    note: str


class UndoEvent(_Request, frozen=True, tag="undoEvent"):
    pass


class ReopenTask(_Request, frozen=True, tag="reopenTask"):
    prompt_index: int


class NavigateHistory(_Request, frozen=True, tag="navigateHistory"):
    prompt_index: int | None  # None if the visible task is from the queue
    offset: int


class SearchHistory(_Request, frozen=True, tag="searchHistory"):
    query: str


class SetLabelBudget(_Request, frozen=True, tag="setLabelBudget"):
    label_budget: int | None  # None for the whole validation set, with no limit


class GetTools(_Request, frozen=True, tag="getTools"):
    prompt_index: int


class ExportRouter(_Request, frozen=True, tag="exportRouter"):
    pass


type Request = (
    GetReviewers
    | GetState
    | RevokeLeases
    | RecordEvent
    | UndoEvent
    | ReopenTask
    | NavigateHistory
    | SearchHistory
    | SetLabelBudget
    | GetTools
    | ExportRouter
)


class Reviewers(Message, frozen=True):
    named_reviewer: str | None  # the session's `reviewer` argument; if None, the widget asks
    known_reviewers: list[str]  # the names in the label file


class Element(Struct, frozen=True, array_like=True):
    """A node of a formatted text."""

    tag: str
    children: list[Node]
    style: str = ""


type Node = str | Element


class FieldView(Message, frozen=True):
    """One row of a field-by-field comparison. All JSON answers of a task have the same rows."""

    name: str
    value: str | None  # None if only another answer has this field
    differs: bool
    is_judged: bool  # it is part of the extracted value


class Highlight(Message, frozen=True):
    """An extracted substring, identified by its occurrence because formatting changes offsets."""

    text: str
    occurrence_index: int
    occurrence_count: int


class ToolView(Message, frozen=True):
    name: str
    description: str
    schema: list[Node]


class Tools(Message, frozen=True):
    tools: list[ToolView]


class AnswerView(Message, frozen=True):
    index: int  # into LabellingTask.answers
    text: str
    is_correct: bool | None  # the reviewer's own earlier label, in a reopened task
    votes: str = ""  # every reviewer's label, in a task to settle
    formatted: list[Node] | None = None  # None if `text` is displayed verbatim
    fields: list[FieldView] | None = None  # None unless the answer is JSON or tool calls
    judged_value: str | None = None  # None if the whole answer is judged, or `fields` has the value
    highlights: list[Highlight] = []


class TaskView(Message, frozen=True):
    """A task without anything that could bias the reviewer: no model name, score or pair ID.

    Other reviewers' votes and notes are included only in a task that is opened to be settled.
    """

    prompt_index: int
    action: Action
    system_prompt: str | None
    earlier_turns: list[Turn]
    last_turns: list[Turn]
    reference: str | None
    judged_part: str | None  # None if the whole answer is judged
    has_tools: bool  # the request has tools or a response format
    has_identical_answers: bool
    uses_checkboxes: (
        bool  # true for every task of a three-tier cascade, so that no key changes role
    )
    answers: list[AnswerView]
    note: str
    reviewer_notes: list[str]
    is_reopened: bool


class OperatingPointView(Message, frozen=True):
    kept_share: float
    saving: float
    has_positive_saving: bool


class ForecastView(Message, frozen=True):
    """What labelling the whole queue would certify: the median, and an interval around it."""

    expected: OperatingPointView
    low: OperatingPointView
    high: OperatingPointView


class BudgetState(Message, frozen=True):
    label_budget: int | None  # None if there is no limit
    used_count: int
    is_undecided: bool
    # The budget to propose, if the widget asks for one or can raise it.
    suggested_budget: int | None
    suggested_kept_share: float | None  # the forecast for a first budget
    extended_row_count: int | None  # the size of the next look, if one is possible


class CertificationState(Message, frozen=True):
    certified: OperatingPointView | None  # None until the validation sample is chosen
    forecast: ForecastView | None  # None until enough answers are reviewed
    guarantee: str
    confidence: float
    missing_cal_label_count: int
    min_cal_label_count: int
    can_improve_with_labels: bool
    budget: BudgetState
    val_row_count: int


class SessionState(Message, frozen=True):
    tasks: list[TaskView]
    certification: CertificationState | None  # None for a ReviewBench
    leased_counts: dict[str, int]  # the queued tasks that other reviewers hold, by reviewer
    is_demo: bool
    verdict_count: int
    dispute_count: int
    agreement: list[str]
    recommendations: list[str]
    diagnostics: list[str]


class HistoryEntry(Message, frozen=True):
    prompt_index: int
    question: str
    answers: list[AnswerView]  # empty if the task has no verdict
    is_skipped: bool
    note: str | None


class SearchResult(Message, frozen=True):
    entries: list[HistoryEntry]
    has_more: bool


class ExportResult(Message, frozen=True):
    paths: list[str]
    summary_lines: list[str]

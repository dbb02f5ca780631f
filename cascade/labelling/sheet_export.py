"""Exports a queue as a review sheet, for reviewers who do not use Jupyter."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from cascade.comparison.extractor import AnswerExtractor
from cascade.comparison.json_values import format_json
from cascade.data.labels.resolution import ResolvedLabels
from cascade.data.labels.task import LabellingTask
from cascade.errors import InputError, UsageError
from cascade.io.files import PathLike
from cascade.labelling.agreement import format_votes
from cascade.labelling.judged_value import describe_judged_part, format_judged_value
from cascade.labelling.queue_names import QueueName
from cascade.labelling.review_session import ReviewBench
from cascade.labelling.session import Bench
from cascade.labelling.sheet_format import (
    ANSWER_LETTERS,
    VERDICT_CHOICES_BY_ANSWER_COUNT,
    TaskId,
    format_prompt_cell,
)
from cascade.labelling.sheet_writer import write_spreadsheet
from cascade.schemas.row_details import decode_request_options

# Each of these columns is omitted if no row has a value for it.
_CONTENT_COLUMNS = (
    "system_prompt",
    "tools",
    "earlier_turns",
    "prompt",
    *(f"answer_{letter}" for letter in ANSWER_LETTERS),
    "judge_only",
    *(f"value_{letter}" for letter in ANSWER_LETTERS),
    "votes",
    "reviewer_notes",
)
_VERDICT_INSTRUCTION_BY_ANSWER_COUNT = frozendict(
    {
        1: "With one answer: correct or wrong.",
        2: "With two answers: A, B, both or neither.",
        3: "With three answers: their letters (such as AC), all or none.",
    }
)


def export_sheet(
    bench: Bench | ReviewBench,
    path: PathLike,
    *,
    row_count: int = 100,
    queue_name: QueueName = "next",
) -> int:
    """Write the first prompts of a queue to a sheet that hides which model gave each answer.

    The rows are reserved for `bench.reviewer` until the sheet is imported, for at most a week.
    With a `label_budget`, validation rows follow once the calibration rows have their labels.

    Parameters
    ----------
    bench : Bench or ReviewBench
        The session whose queue is exported.
    path : str or path
        The .xlsx or .csv file to create. It must not exist.
    row_count : int, default 100
        The maximum number of rows.
    queue_name : {"next", "test", "second", "disputes"}, default "next"
        The queue to export.

    Returns
    -------
    int
        The number of rows written.

    Raises
    ------
    UsageError
        If `row_count` is below 1, or the bench needs a `label_budget` and has none.
    InputError
        If `path` exists or has another suffix, or the queue is empty.
    """
    if row_count < 1:
        raise UsageError(f"row_count must be at least 1; got {row_count}.")
    if Path(path).exists():
        raise InputError(
            f"{path}: the file exists and may contain verdicts. Choose another output path."
        )
    if isinstance(bench, Bench) and queue_name == "next":
        if bench.budget.is_required:
            raise UsageError(
                "label_budget must be set before labelling starts, because most validation rows "
                "need a label with this target and these answers. Set "
                f"label_budget={bench.budget.suggest_budget().label_budget}, or another number of "
                "validation labels. You can raise it later."
            )
        bench.record_requested_budget()
    is_dispute = queue_name == "disputes"
    is_monitor = isinstance(bench, ReviewBench)
    export_time_ms = time.time_ns() // 1_000_000
    with bench.lease_queue(row_count, queue_name, "sheet") as head:
        if not head.prompt_indices:
            advice = _format_leased_counts(head.leased_counts) or bench.list_recommendations()
            raise InputError(
                f"{bench.pairs.source}: queue {queue_name!r} is empty, so no sheet was written. "
                + " ".join(advice)
            )
        rows, answer_counts = [], []
        for prompt_index in head.prompt_indices:
            task = bench.get_task(prompt_index)
            answer_indices = (
                task.list_displayed_indices()
                if is_dispute
                else bench.list_answer_indices(prompt_index)
            )
            task_id = TaskId(
                task.digests,
                answer_indices,
                is_dispute,
                export_time_ms,
                is_monitor,
                task.definition,
                task.displayed_indices,
            )
            row = _build_row(task, task_id, bench.extractor)
            rows.append(row | _build_vote_cells(task, bench.resolved_labels) if is_dispute else row)
            answer_counts.append(len(answer_indices))
        columns = [name for name in _CONTENT_COLUMNS if any(name in row for row in rows)]
        write_spreadsheet(
            path,
            [*columns, "verdict", "note", "item"],
            rows,
            verdict_choices=[VERDICT_CHOICES_BY_ANSWER_COUNT[count] for count in answer_counts],
            instructions=_format_instructions(
                answer_counts, bench.extractor.description, is_dispute=is_dispute
            ),
        )
    bench.prepare_labelling(head.prompt_indices)
    return len(rows)


def _format_leased_counts(leased_counts: Mapping[str, int]) -> list[str]:
    return [
        f"{count:,} prompts are assigned to {reviewer}: import that reviewer's sheet, or export "
        f"them again with reviewer={reviewer!r}."
        for reviewer, count in leased_counts.items()
    ]


def _format_instructions(
    answer_counts: Sequence[int], judged_part: str | None, *, is_dispute: bool
) -> str:
    choices = (_VERDICT_INSTRUCTION_BY_ANSWER_COUNT[count] for count in sorted({*answer_counts}))
    introduction = (
        "Reviewers disagree on these rows, and your verdict settles each one."
        if is_dispute
        else "Work from the top down, and stop whenever you like."
    )
    question = (
        f"Judge only {judged_part}, which the value columns show: is it correct? Ignore the rest."
        if judged_part
        else "Judge each answer on its own: would you be content to have served it?"
    )
    return (
        f"{introduction} {question}\n"
        f"In the verdict column, name the correct answers. {' '.join(choices)}\n"
        "If you cannot tell, leave the verdict empty. A note is saved either way. Do not edit the "
        "item column. Save the file as .xlsx."
    )


def _build_vote_cells(task: LabellingTask, resolved_labels: ResolvedLabels) -> dict[str, str]:
    """Return the cells with every reviewer's vote and note."""
    votes = (
        f"{letter.upper()} ({format_votes(answer_votes)})"
        for letter, index in zip(ANSWER_LETTERS, task.list_displayed_indices(), strict=False)
        if (answer_votes := resolved_labels.get_votes(task, index))
    )
    cells = {"votes": "\n".join(votes)}
    if notes := resolved_labels.list_reviewer_notes(task):
        cells["reviewer_notes"] = "\n".join(notes)
    return cells


def _build_row(task: LabellingTask, task_id: TaskId, extractor: AnswerExtractor) -> dict[str, str]:
    """Return the cells of one row by column name."""
    row = {
        "prompt": format_prompt_cell(task),
        "item": task_id.format_cell(),
    }
    if system_prompt := task.pairs[0].system_prompt:
        row["system_prompt"] = system_prompt
    if tools := decode_request_options(task.pairs[0]).get("tools"):
        row["tools"] = format_json(tools)
    earlier_turns, _ = task.split_turns()
    if earlier_turns:
        row["earlier_turns"] = "\n\n".join(f"{role}: {text}" for role, text in earlier_turns)
    for letter, answer_index in zip(ANSWER_LETTERS, task_id.answer_indices, strict=False):
        row[f"answer_{letter}"] = task.get_answer_text(answer_index) or "(empty)"
        if judged_part := describe_judged_part(task, extractor):
            row["judge_only"] = judged_part
            answer = task.get_original_text(answer_index)
            row[f"value_{letter}"] = format_judged_value(extractor.extract_fields(answer))
    return row

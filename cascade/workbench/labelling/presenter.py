"""Builds the widget's messages from the state of a labelling session."""

from itertools import islice

from msgspec.structs import replace

from cascade.data.labels.task import LabellingTask
from cascade.fitting.certification import MIN_CAL_LABELS, CertificationAnalysis, OperatingPoint
from cascade.fitting.forecast import MIN_REVIEWS
from cascade.fitting.label_budget import count_val_prompts, extend_looks
from cascade.fitting.output.summary import describe_guarantee
from cascade.labelling.agreement import compute_pairwise_agreements, format_votes
from cascade.labelling.base_session import QueueHead
from cascade.labelling.budget_tracker import BudgetTracker
from cascade.labelling.judged_value import describe_judged_part, format_judged_value
from cascade.labelling.review_session import ReviewBench
from cascade.labelling.session import Bench
from cascade.stats.significance import CONFIDENCE
from cascade.workbench.labelling.answer_views import build_answer_views, has_tools
from cascade.workbench.labelling.messages import (
    AnswerView,
    BudgetState,
    CertificationState,
    ForecastView,
    HistoryEntry,
    OperatingPointView,
    Reviewers,
    SearchResult,
    SessionState,
    TaskView,
)

_MAX_SEARCH_RESULT_COUNT = 50
_EXCERPT_LENGTH = 160
_MIN_BUDGET_INCREMENT = 50


class SessionPresenter:
    """Converts a session to messages. It writes nothing."""

    def __init__(self, session: Bench | ReviewBench, *, show_reference: bool) -> None:
        self._session = session
        self._show_reference = show_reference

    def list_reviewers(self) -> Reviewers:
        """Return what the widget needs to ask who is labelling."""
        session = self._session
        session.refresh_labels()
        names = {str(event.reviewer) for event, _ in session.resolved_labels.events}
        return Reviewers(session.reviewer if session.is_reviewer_named else None, sorted(names))

    def build_state(self, head: QueueHead, *, is_dispute: bool) -> SessionState:
        """Return the tasks of `head`, and everything that is displayed around a task."""
        session = self._session
        tasks = [
            self.build_task_view(index, is_dispute=is_dispute) for index in head.prompt_indices
        ]
        agreements = compute_pairwise_agreements(session.resolved_labels)
        return SessionState(
            tasks=tasks,
            certification=_build_certification(session) if isinstance(session, Bench) else None,
            leased_counts=dict(head.leased_counts),
            is_demo=session.is_demo,
            verdict_count=session.history.verdict_count,
            dispute_count=len(session.history.disputed_indices),
            agreement=[agreement.format_message() for agreement in agreements],
            recommendations=session.list_recommendations(),
            diagnostics=[diagnostic.format_message() for diagnostic in session.diagnostics],
        )

    def build_task_view(
        self, prompt_index: int, *, is_dispute: bool = False, is_reopened: bool = False
    ) -> TaskView:
        """Return one task for display.

        With `is_dispute`, it has all answers with every reviewer's vote and note. With
        `is_reopened`, it has the reviewer's own labels. Otherwise it has only the answers that
        need a label. It always has the reviewer's own note.
        """
        resolved_labels = self._session.resolved_labels
        task = self._session.get_task(prompt_index)
        own_labels = self._get_own_labels(task) if is_reopened else {}
        own_event = self._session.history.latest_events.get(prompt_index) if is_reopened else None
        if is_dispute:
            answer_indices = task.list_displayed_indices()
        else:
            answer_indices = list(own_labels) or self._session.list_answer_indices(prompt_index)
        extractor = self._session.extractor
        answers = [
            replace(
                answer,
                is_correct=own_labels.get(answer.index),
                votes=format_votes(
                    resolved_labels.get_votes(task, answer.index) if is_dispute else {}
                ),
            )
            for answer in build_answer_views(task, answer_indices, extractor)
        ]
        was_settled = own_event is not None and own_event.action == "settle"
        earlier_turns, last_turns = task.split_turns()
        return TaskView(
            prompt_index=prompt_index,
            action="settle" if is_dispute or was_settled else "verdict",
            system_prompt=task.pairs[0].system_prompt,
            earlier_turns=earlier_turns,
            last_turns=last_turns,
            reference=task.pairs[0].reference if self._show_reference else None,
            judged_part=describe_judged_part(task, extractor),
            has_tools=has_tools(task.pairs[0]),
            has_identical_answers=len(task.list_displayed_indices()) == 1,
            uses_checkboxes=len(task.pairs) > 1,
            answers=answers,
            note=self._get_own_note(task),
            reviewer_notes=resolved_labels.list_reviewer_notes(task) if is_dispute else [],
            is_reopened=is_reopened,
        )

    def search_history(self, query: str) -> SearchResult:
        """Return the reviewer's tasks that contain `query`, ignoring case, newest first."""
        matches = (
            prompt_index
            for prompt_index in reversed(self._session.history.visited_indices)
            if query.casefold() in self._build_search_text(prompt_index).casefold()
        )
        prompt_indices = list(islice(matches, _MAX_SEARCH_RESULT_COUNT))
        return SearchResult(
            entries=[self._build_history_entry(prompt_index) for prompt_index in prompt_indices],
            has_more=next(matches, None) is not None,
        )

    def _build_search_text(self, prompt_index: int) -> str:
        event = self._session.history.latest_events.get(prompt_index)
        task = self._session.get_task(prompt_index)
        fields = [
            *(pair.id for pair in task.pairs),
            self._get_own_note(task),
            _get_question(task),
            *task.texts,
            event.action if event else "note",
        ]
        return "\n".join(filter(None, fields))

    def _build_history_entry(self, prompt_index: int) -> HistoryEntry:
        task = self._session.get_task(prompt_index)
        return HistoryEntry(
            prompt_index=prompt_index,
            question=_get_question(task)[:_EXCERPT_LENGTH],
            answers=[
                AnswerView(index, self._get_judged_text(task, index)[:_EXCERPT_LENGTH], is_correct)
                for index, is_correct in self._get_own_labels(task).items()
            ],
            is_skipped=prompt_index in self._session.history.skipped_indices,
            note=self._get_own_note(task) or None,
        )

    def _get_judged_text(self, task: LabellingTask, answer_index: int) -> str:
        extractor = self._session.extractor
        if extractor.description is None:
            return task.get_answer_text(answer_index)
        return format_judged_value(extractor.extract_fields(task.get_original_text(answer_index)))

    def _get_own_note(self, task: LabellingTask) -> str:
        return self._session.resolved_labels.get_notes(task).get(self._session.reviewer, "")

    def _get_own_labels(self, task: LabellingTask) -> dict[int, bool]:
        """Return the reviewer's latest label of each answer, by answer index."""
        resolved_labels, reviewer = self._session.resolved_labels, self._session.reviewer
        own_labels: dict[int, bool] = {}
        for index, answer in enumerate(task.answers):
            # `effective_votes` has the reviewer's settle events, which `votes` lacks. `votes` has
            # the verdicts that another reviewer's settle event overrode.
            votes = resolved_labels.votes.get(answer, {})
            votes = votes | resolved_labels.effective_votes.get(answer, {})
            if reviewer in votes:
                own_labels.setdefault(task.displayed_indices[index], bool(votes[reviewer]))
        return dict(sorted(own_labels.items()))


def _get_question(task: LabellingTask) -> str:
    """Return the text of the last user turn."""
    _, last_turns = task.split_turns()
    return last_turns[0].text


def _build_certification(bench: Bench) -> CertificationState:
    analysis, budget = bench.analysis, bench.budget
    # A sample that is chosen after seeing a result on the validation set invalidates the guarantee.
    is_sample_chosen = not (budget.is_undecided or budget.is_waiting_for_cal)
    return CertificationState(
        certified=_convert_operating_point(analysis.certified) if is_sample_chosen else None,
        forecast=_build_forecast(analysis) if is_sample_chosen else None,
        guarantee=describe_guarantee(bench.options).replace("`", ""),
        confidence=CONFIDENCE,
        missing_cal_label_count=analysis.missing_cal_label_count,
        min_cal_label_count=MIN_CAL_LABELS,
        can_improve_with_labels=analysis.can_improve_with_labels,
        budget=_build_budget(budget, analysis),
        val_row_count=len(analysis.val_indices),
    )


def _build_budget(budget: BudgetTracker, analysis: CertificationAnalysis) -> BudgetState:
    next_look = extend_looks(analysis.dataset)
    suggested_budget = kept_share = None
    if not analysis.missing_cal_label_count:
        if budget.is_undecided:
            suggestion = budget.suggest_budget()
            suggested_budget, kept_share = suggestion.label_budget, suggestion.kept_share
        elif budget.label_budget is not None and (
            budget.remaining_count == 0 if analysis.can_improve_with_labels else next_look
        ):
            current_budget = max(budget.label_budget, budget.used_count)
            suggested_budget = current_budget + max(current_budget, _MIN_BUDGET_INCREMENT)
    return BudgetState(
        label_budget=budget.label_budget,
        used_count=budget.used_count,
        is_undecided=budget.is_undecided,
        suggested_budget=suggested_budget,
        suggested_kept_share=kept_share,
        extended_row_count=(next_look.size or count_val_prompts(analysis.dataset))
        if next_look
        else None,
    )


def _build_forecast(analysis: CertificationAnalysis) -> ForecastView | None:
    if analysis.can_improve_with_labels and analysis.simulation.review_count < MIN_REVIEWS:
        return None
    forecast = analysis.forecast
    points = (forecast.expected, forecast.low, forecast.high)
    return ForecastView(*map(_convert_operating_point, points))


def _convert_operating_point(point: OperatingPoint) -> OperatingPointView:
    return OperatingPointView(point.kept_share, point.saving, point.has_positive_saving)

"""Executes the requests of the widget's JavaScript on a labelling session."""

from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import msgspec

from cascade.errors import CascadeError, UsageError
from cascade.io.files import PathLike
from cascade.labelling.queue_names import QueueName
from cascade.labelling.review_session import ReviewBench
from cascade.labelling.session import Bench
from cascade.workbench.labelling import messages
from cascade.workbench.labelling.answer_views import list_tools
from cascade.workbench.labelling.presenter import SessionPresenter

# The browser holds this many tasks, so that showing the next one needs no request to the kernel.
_PRELOADED_TASK_COUNT = 12


class WidgetMessageHandler:
    """Answers the requests in `messages`. It does not depend on Jupyter."""

    def __init__(
        self, session: Bench | ReviewBench, router_path: PathLike, *, show_reference: bool
    ) -> None:
        self._session = session
        self._presenter = SessionPresenter(session, show_reference=show_reference)
        # Absolute, because a later notebook cell may change the working directory.
        self._router_path = Path(router_path).absolute()

    def handle_message(self, content: Mapping[str, Any]) -> dict[str, Any]:
        """Return the JSON response to one JSON request. A user's error becomes its `error` key."""
        try:
            request = msgspec.convert(content, messages.Request)
            if isinstance(request, messages.GetReviewers):
                result: messages.Message | None = self._presenter.list_reviewers()
            else:
                with self._session.use_reviewer(request.reviewer):
                    result = self._execute_request(request)
        except (CascadeError, msgspec.ValidationError) as error:
            return {"requestId": content["requestId"], "error": str(error)}
        return {"requestId": content["requestId"], "result": msgspec.to_builtins(result)}

    def _execute_request(self, request: messages.Request) -> messages.Message | None:
        match request:
            case messages.GetState(queue_name=queue_name):
                return self._get_state(queue_name)
            case messages.RevokeLeases(queue_name=queue_name):
                self._session.revoke_leases(queue_name)
            case messages.RecordEvent(prompt_index=prompt_index, action=action, labels=labels):
                self._session.record_event(prompt_index, action, dict(labels), request.note)
            case messages.UndoEvent():
                return self._undo_event()
            case messages.ReopenTask(prompt_index=prompt_index):
                self._session.refresh_labels()
                return self._presenter.build_task_view(prompt_index, is_reopened=True)
            case messages.NavigateHistory(prompt_index=prompt_index, offset=offset):
                return self._navigate_history(prompt_index, offset)
            case messages.SearchHistory(query=query):
                self._session.refresh_labels()
                return self._presenter.search_history(query)
            case messages.SetLabelBudget(label_budget=None):
                self._require_bench().record_val_sample_size(None)
            case messages.SetLabelBudget(label_budget=int(label_budget)):
                self._require_bench().record_label_budget(label_budget)
            case messages.GetTools(prompt_index=prompt_index):
                return messages.Tools(list_tools(self._session.get_task(prompt_index).pairs[0]))
            case messages.ExportRouter():
                return self._export_router()
        return None

    def _get_state(self, queue_name: QueueName) -> messages.SessionState:
        session = self._session
        if isinstance(session, Bench):
            session.record_requested_budget()
        # Leaving the context releases the label file's lock before the statistics are computed.
        with (
            session.withhold_val_prompts() if isinstance(session, Bench) else nullcontext(),
            session.lease_queue(_PRELOADED_TASK_COUNT, queue_name, "widget") as head,
        ):
            pass
        return self._presenter.build_state(head, is_dispute=queue_name == "disputes")

    def _require_bench(self) -> Bench:
        if not isinstance(self._session, Bench):
            raise UsageError(
                "A ReviewBench cannot fit a router, because its pairs are not a random sample."
            )
        return self._session

    def _undo_event(self) -> messages.TaskView | None:
        """Undo the latest event and return its task, or return None if there is none."""
        if (undone := self._session.undo_event()) is None:
            return None
        return self._presenter.build_task_view(
            undone.prompt_index,
            is_dispute=undone.event.action == "settle",
            is_reopened=undone.prompt_index in self._session.history.latest_events,
        )

    def _navigate_history(self, prompt_index: int | None, offset: int) -> messages.TaskView | None:
        """Return the task `offset` positions after `prompt_index` in the reviewer's history.

        The queue follows the last task of the history. A `prompt_index` of None starts there, and
        a result of None leads there.
        """
        self._session.refresh_labels()
        history = list(self._session.history.latest_events)
        start = history.index(prompt_index) if prompt_index in history else len(history)
        position = max(start + offset, 0)
        if position >= len(history):
            return None
        return self._presenter.build_task_view(history[position], is_reopened=True)

    def _export_router(self) -> messages.ExportResult:
        result = self._require_bench().fit_router()
        summary_lines = list(result.format_lines())
        paths = [_format_path(path) for path in result.export(self._router_path)]
        return messages.ExportResult(paths, summary_lines)


def _format_path(path: Path) -> str:
    """Return `path` relative to the working directory, if it is inside it."""
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)

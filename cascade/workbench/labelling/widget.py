"""The notebook widget for a labelling session."""

from collections.abc import Mapping
from importlib.resources import files
from typing import Any

from anywidget import AnyWidget

from cascade.io.files import PathLike
from cascade.labelling.review_session import ReviewBench
from cascade.labelling.session import Bench
from cascade.workbench.labelling.message_handler import WidgetMessageHandler

# anywidget loads a single ES module, so these scripts are concatenated and share one scope.
_SCRIPT_NAMES = (
    "dom.js",
    "diff.js",
    "kernel_client.js",
    "session.js",
    "text_view.js",
    "field_view.js",
    "task_view.js",
    "progress_view.js",
    "pages.js",
    "budget_view.js",
    "content_view.js",
    "bench_view.js",
    "controller.js",
    "keyboard.js",
    "main.js",
)


def _read_static_file(name: str) -> str:
    return (files(__package__) / "static" / name).read_text(encoding="utf-8")


class BenchWidget(AnyWidget):
    """A keyboard-driven user interface for a labelling session.

    Prompts and answers are sent as messages, not as widget state, so a saved notebook contains
    none of them.

    Parameters
    ----------
    bench : Bench or ReviewBench
        The session to display.
    router_path : str or path, optional
        The file that the "Export router" button writes. A `ReviewBench` does not use it.
    show_reference : bool, default False
        Whether to show each pair's reference answer to the reviewer.
    """

    _esm = "\n".join(map(_read_static_file, _SCRIPT_NAMES))
    _css = _read_static_file("bench.css")

    def __init__(
        self,
        bench: Bench | ReviewBench,
        router_path: PathLike = "",
        *,
        show_reference: bool = False,
    ) -> None:
        super().__init__()
        self._handler = WidgetMessageHandler(bench, router_path, show_reference=show_reference)
        self.on_msg(self._on_request)

    def _on_request(self, _widget: object, content: Mapping[str, Any], _buffers: object) -> None:
        self.send(self._handler.handle_message(content))

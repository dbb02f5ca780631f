"""Show a written report in a notebook."""

import os
from html import escape
from pathlib import Path
from urllib.parse import quote

from IPython.display import HTML

from cascade.io.files import PathLike, read_text

_NOTEBOOKS_DIRECTORY = "notebooks"


def show_report(path: PathLike, *, embed: bool = True) -> HTML:
    """Return a link to the report at `path` and, if `embed` is true, the report itself.

    Set `embed` to false for a report that quotes prompts, because a notebook saves its outputs.
    """
    # JupyterLab resolves a link against the notebook's directory, not the working directory.
    url = quote(Path(os.path.relpath(path, _NOTEBOOKS_DIRECTORY)).as_posix())
    html = f'<p>The report is <a href="{url}">{escape(str(path))}</a>.</p>'
    if embed:
        html += (
            '<div><iframe title="Report" sandbox style="width: 100%; height: 80vh; border: 0" '
            f'srcdoc="{escape(read_text(path))}"></iframe></div>'
        )
    return HTML(html)  # type: ignore[no-untyped-call]

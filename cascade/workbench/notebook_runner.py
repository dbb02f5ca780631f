"""Execute a notebook with papermill, after validating its parameters."""

import json
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

lazy import papermill
lazy from traitlets.config import Config

from cascade import errors
from cascade.errors import CascadeError, InputError
from cascade.io.files import PathLike, read_text, replace_file
from cascade.utils.messages import format_suggestion
from cascade.workbench.notebook_parameters import parse_assignments, validate_parameters
from cascade.workspace.settings import find_workspace_directory, shorten_path

_NOTEBOOKS_DIRECTORY = Path("notebooks")


def run_notebook(
    notebook: PathLike, parameters: Mapping[str, str], output_path: PathLike | None = None
) -> Path:
    """Execute `notebook`, a path or a name, and return the path of the executed copy.

    The copy is saved even if a cell fails. It defaults to the workspace's `reports` directory.
    """
    path = _find_notebook(notebook)
    if output_path and Path(output_path).suffix.lower() != ".ipynb":
        raise InputError(f"{output_path}: the executed notebook's path must end in .ipynb.")
    values = validate_parameters(path.stem, parameters, _read_default_parameters(path))
    workspace = find_workspace_directory(path.absolute().parent)
    output_path = Path(output_path or shorten_path(workspace / "reports" / path.name))
    _execute_notebook(path, values, output_path, workspace)
    return output_path


def _find_notebook(notebook: PathLike) -> Path:
    notebooks_directory = find_workspace_directory(Path.cwd()) / _NOTEBOOKS_DIRECTORY
    for directory in (Path(), _NOTEBOOKS_DIRECTORY, notebooks_directory):
        for path in (directory / notebook, directory / f"{notebook}.ipynb"):
            if path.is_file():
                return path
    known_names = [path.stem for path in notebooks_directory.glob("*.ipynb")]
    raise InputError(
        f"{notebook}: no such notebook.{format_suggestion(str(notebook), known_names)} "
        "`cascade init DIR` creates the notebooks."
    )


def _read_default_parameters(path: Path) -> dict[str, Any]:
    try:
        for cell in json.loads(read_text(path))["cells"]:
            if "parameters" in cell["metadata"].get("tags", ()):
                return parse_assignments("".join(cell["source"]))
    except (json.JSONDecodeError, KeyError, TypeError, SyntaxError) as error:
        raise InputError(
            f"{path}: not a valid notebook ({error!r}). Correct the file or restore it."
        ) from error
    return {}


def _execute_notebook(
    path: Path, values: dict[str, Any], output_path: Path, working_directory: Path
) -> None:
    # Without encryption, any user of this machine could read the kernel's messages, which
    # contain prompts.
    config = Config({"KernelManager": {"transport_encryption": "auto"}})
    # papermill applies str.format to paths, so braces must be escaped.
    escaped_path = str(path.absolute()).replace("{", "{{").replace("}", "}}")
    with tempfile.TemporaryDirectory() as private_directory:
        temporary_path = Path(private_directory, "executed.ipynb")
        try:
            papermill.execute_notebook(
                escaped_path, temporary_path, values, cwd=working_directory, config=config
            )
        except papermill.PapermillExecutionError as error:
            if error.ename == KeyboardInterrupt.__name__:
                raise KeyboardInterrupt from None
            # The kernel reports only the exception's class name. Raise the same class here, so
            # that the command exits with its code.
            if error_type := getattr(errors, error.ename, None):
                raise error_type(error.evalue) from None
            raise CascadeError(
                f"{path}, cell {error.exec_count}: {error.ename}: {error.evalue}. "
                f"See {output_path}."
            ) from None
        finally:
            if temporary_path.exists():
                _copy_without_widget_state(temporary_path, output_path)


def _copy_without_widget_state(source: Path, destination: Path) -> None:
    """Copy an executed notebook, omitting the widget state because it contains prompts."""
    document = json.loads(source.read_bytes())
    document["metadata"].pop("widgets", None)
    with replace_file(destination) as file:
        file.write(json.dumps(document, indent=1).encode())

"""The setup functions that the notebooks call."""

import os
from collections.abc import Collection, Mapping, MutableMapping
from numbers import Real
from pathlib import Path
from types import TracebackType
from typing import Any

from IPython.core.getipython import get_ipython
from IPython.core.interactiveshell import InteractiveShell

from cascade.config.columns import COLUMNS_KEYS, get_parameter_name
from cascade.config.fit_table import FIT_KEYS
from cascade.config.loader import load_optional_config
from cascade.errors import CascadeError, UsageError
from cascade.workbench.notebook_parameters import parse_assignments, validate_parameters
from cascade.workspace.demo import DEFAULT_DEMO, is_user_router
from cascade.workspace.settings import (
    Workspace,
    find_workspace_directory,
    load_workspace,
    shorten_path,
)

_INJECTED_CELL_PREFIX = "# Parameters\n"
# The keyword of `load_workspace` for each path parameter.
_KEYWORD_BY_PARAMETER = frozendict(
    config_path="config",
    prompts_path="prompts",
    observations_path="observations",
    logs="observations",
    pairs_path="pairs",
    labels_path="labels",
    router_path="router",
    report_path="report",
)
_OPTIONS_UNSET_BY_ZERO = ("tau", "budget", "c_middle", "val_sample")


def start(name: str, namespace: MutableMapping[str, Any]) -> Workspace:
    """Change to the directory of `inference.toml`, and resolve the notebook's parameters.

    Call it in the cell that follows the parameters cell. From then on, the notebook shows an
    expected error or an interrupt as one message, without a traceback.

    Parameters
    ----------
    name : str
        The notebook's name, for error messages.
    namespace : dict
        The notebook's ``globals()``. Each value that papermill injected is converted, in place,
        to the parameter's type.

    Returns
    -------
    Workspace
        The value of each parameter that is set, and otherwise that of the config or the default.

    Raises
    ------
    UsageError
        If an injected parameter is unknown or has the wrong type, or if a parameter names a file
        of the demo although the user has their own data.
    """
    if shell := get_ipython():
        shell.set_custom_exc((CascadeError, KeyboardInterrupt), _show_message)  # type: ignore[no-untyped-call]
    # Run All may execute the later cells even if this one fails. They must not find the
    # workspace of an earlier run.
    namespace.pop("workspace", None)
    os.chdir(find_workspace_directory(Path.cwd()))
    injected_values = _read_injected_values(name, namespace)
    namespace.update(injected_values)
    _reject_demo_paths(name, namespace, injected_values)
    return _load_workspace(namespace)


def _show_message(
    shell: InteractiveShell,
    error_type: type[BaseException],
    error: BaseException,
    traceback: TracebackType,
    tb_offset: int | None = None,
) -> None:
    if isinstance(error, KeyboardInterrupt):
        message = "Interrupted. Collected answers and verdicts are saved: run the cell to resume."
        vars(error)["_render_traceback_"] = lambda: [message]
    # If an ExceptionGroup is in the context, IPython prints a traceback and sends no error output.
    error.__context__ = None
    shell.showtraceback((error_type, error, traceback))


def _read_injected_values(name: str, namespace: Mapping[str, Any]) -> dict[str, Any]:
    """Return the parameters that papermill injected, validated and converted."""
    match namespace.get("In"):  # IPython's list of the sources of the executed cells
        case [*_, defaults_cell, injected_cell, _] if injected_cell.startswith(
            _INJECTED_CELL_PREFIX
        ):
            values = {
                parameter: namespace[parameter]
                for parameter in parse_assignments(injected_cell)
                if not parameter.startswith("PAPERMILL_")
            }
            return validate_parameters(name, values, parse_assignments(defaults_cell))
    return {}


def _load_workspace(parameters: Mapping[str, Any]) -> Workspace:
    paths: dict[str, Any] = {
        keyword: value
        for parameter, keyword in _KEYWORD_BY_PARAMETER.items()
        if isinstance(value := parameters.get(parameter), str | os.PathLike)
    }
    if "logs" in parameters and "labels" in paths:
        paths["monitor_labels"] = paths.pop("labels")
    config = load_optional_config(
        paths.pop("config", None), application=parameters.get("application")
    )
    if parameters.get("log_files") and not paths.get("prompts"):
        paths["prompts"] = shorten_path(config.paths.prompts)  # An import ends the demo state.
    return load_workspace(
        config,
        columns={key: parameters.get(get_parameter_name(key)) for key in COLUMNS_KEYS},
        **paths,
        **_select_fit_options(parameters),
    )


def _select_fit_options(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Return the fit options that are set. `tau` or `budget` replaces `max_loss`."""
    options = {
        name: value
        for name in FIT_KEYS
        if (value := parameters.get(name)) not in (None, "")
        and not (name in _OPTIONS_UNSET_BY_ZERO and isinstance(value, Real) and value == 0)
    }
    if "tau" in options or "budget" in options:
        options.pop("max_loss", None)
    return options


def _reject_demo_paths(
    name: str, namespace: MutableMapping[str, Any], injected_names: Collection[str]
) -> None:
    """Raise `UsageError` if a parameter names a file of the demo beside the user's own data.

    The notebooks of version 0.1.0 have such defaults. An injected path selects the demo.
    """
    demo_names = [
        parameter
        for parameter, keyword in _KEYWORD_BY_PARAMETER.items()
        if keyword in DEFAULT_DEMO.paths and namespace.get(parameter) == DEFAULT_DEMO.paths[keyword]
    ]
    used_names = [key for key in demo_names if _would_use_demo_data(name, key, namespace)]
    if not used_names:
        return
    default_names = set(demo_names).difference(injected_names)
    workspace = _load_workspace(
        {key: value for key, value in namespace.items() if key not in default_names}
    )
    if workspace.is_demo:
        return
    # The parameters are deleted for the same reason as the workspace in `start`.
    assignments = ", ".join(f"{key}={namespace.pop(key)!r}" for key in used_names)
    raise UsageError(
        f"{name}: you have your own data, but these parameters name the demo's: {assignments}. "
        f"Set {' and '.join(used_names)} too. Or delete the notebooks and run `cascade init .` "
        "for the current ones, which take their paths from inference.toml."
    )


def _would_use_demo_data(name: str, parameter: str, namespace: Mapping[str, Any]) -> bool:
    """Return whether the demo's path in `parameter` is read, or would receive verdicts."""
    path = Path(namespace[parameter])
    if parameter == "router_path":  # It is an output in a notebook that has pairs.
        return "pairs_path" not in namespace and not is_user_router(path)
    return parameter != "labels_path" or path.exists() or name == "02_label"


def fit_arguments(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Select the keyword arguments of `fit` from a notebook's parameters, ignoring the config.

    `Workspace.get_fit_keywords` also reads the config.

    Parameters
    ----------
    parameters : dict
        The notebook's ``globals()``. An empty string means that an option is unset, as does 0
        for an optional one. `tau` or `budget` replaces `max_loss`.

    Returns
    -------
    dict
        Keyword arguments for `fit`, `Bench` or `Explorer`, including `labels`. For the demo's
        pairs without a label file, `accept_labels` defaults to "reference".
    """
    arguments = _select_fit_options(parameters)
    labels_path = parameters["labels_path"] or None
    # Only the demo's label file may be absent. Any other missing file is probably a typo.
    if labels_path == DEFAULT_DEMO.paths["labels"] and not Path(labels_path).exists():
        labels_path = None
    if parameters["pairs_path"] == DEFAULT_DEMO.paths["pairs"] and labels_path is None:
        arguments.setdefault("accept_labels", "reference")
    return arguments | {"labels": labels_path}

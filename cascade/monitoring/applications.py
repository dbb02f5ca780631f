"""Run `monitor` for every application of a workspace."""

from dataclasses import dataclass
from html import escape
from typing import Any

from cascade.config.applications import DEFAULT_APPLICATION
from cascade.data.log_files import LogPaths
from cascade.errors import InputError, UsageError, escape_control_characters
from cascade.monitoring.guarantee_check import find_router_application, monitor
from cascade.monitoring.result import MonitorResult, MonitorStatus
from cascade.utils.summary import format_html_block
from cascade.workspace.settings import Workspace, load_workspace

_STATUSES_BY_SEVERITY = (
    MonitorStatus.HOLDS,
    MonitorStatus.TOO_EARLY,
    MonitorStatus.NEEDS_LABELS,
    MonitorStatus.REFIT,
)


@dataclass(frozen=True)
class UncheckedApplication:
    """An application that has no `MonitorResult`. `status` is its value in `to_dict`."""

    status: str
    reason: str

    @property
    def is_error(self) -> bool:
        return self.status == "error"


_NOT_GATED = UncheckedApplication("not gated", "It is not gated, so the top tier answers.")


@dataclass(frozen=True, repr=False)
class WorkspaceMonitoring:
    """The result of `monitor_workspace`. If one router was selected, it displays as its result.

    Attributes
    ----------
    outcomes : dict
        By application: its `MonitorResult`, or why it has none.
    is_single : bool
        Whether the workspace has no applications, or one of them was selected.
    """

    outcomes: dict[str, MonitorResult | UncheckedApplication]
    is_single: bool

    @property
    def results(self) -> list[MonitorResult]:
        """The result of each application that was checked."""
        return [each for each in self.outcomes.values() if isinstance(each, MonitorResult)]

    @property
    def status(self) -> MonitorStatus | None:
        """The worst status, or None if no application could be checked."""
        statuses = (result.status for result in self.results)
        return max(statuses, key=_STATUSES_BY_SEVERITY.index, default=None)

    @property
    def has_error(self) -> bool:
        """Whether an application has a router, but could not be checked."""
        return any(
            isinstance(each, UncheckedApplication) and each.is_error
            for each in self.outcomes.values()
        )

    @property
    def needs_attention(self) -> bool:
        """Whether any result needs attention, or `has_error`."""
        return self.has_error or any(result.needs_attention for result in self.results)

    def to_dict(self) -> dict[str, Any]:
        """Return the output of `cascade monitor --json`."""
        if self.is_single:
            return self.results[0].to_dict()
        return {
            "status": self.status.value if self.status else "error",
            "alarm": any(result.has_alarm for result in self.results),
            "needs_attention": self.needs_attention,
            "applications": {
                name: outcome.to_dict()
                if isinstance(outcome, MonitorResult)
                else {"application": name, "status": outcome.status, "reason": outcome.reason}
                for name, outcome in self.outcomes.items()
            },
        }

    def format_texts(self) -> dict[str, str]:
        """Return the plain text of each application's outcome."""
        return {
            name: repr(each) if isinstance(each, MonitorResult) else _format_reason(name, each)
            for name, each in self.outcomes.items()
        }

    def __repr__(self) -> str:
        return "\n".join(self.format_texts().values())

    def _repr_html_(self) -> str:
        return "".join(
            outcome._repr_html_()
            if isinstance(outcome, MonitorResult)
            else format_html_block(f"<p>{escape(_format_reason(name, outcome))}</p>")
            for name, outcome in self.outcomes.items()
        )


def _format_reason(name: str, outcome: UncheckedApplication) -> str:
    return escape_control_characters(f"Application {name}. {outcome.reason}")


def monitor_workspace(
    workspace: Workspace, logs: LogPaths | None = None, *, application: str | None = None
) -> WorkspaceMonitoring:
    """Run `monitor` for each application of `workspace`, with its own log, router and labels.

    An application that cannot be checked does not prevent the others' results.

    Parameters
    ----------
    workspace : Workspace
        If it was loaded for one application or with a router file, only that is checked.
    logs : str, Path or a list of them, optional
        As for `monitor`. The default is the log of `workspace`, or of each application.
    application : str, optional
        The name that was passed to `load_workspace`. It is needed only to select "default".

    Returns
    -------
    WorkspaceMonitoring

    Raises
    ------
    InputError
        If no application has a router. If only one is checked, also as for `monitor`.
    UsageError
        If `workspace` was loaded with one label file for several applications.
    """
    config, argument_names = workspace.config, workspace.argument_names
    if "observations" in argument_names:
        logs = logs or workspace.observations_path
    is_selected = bool(application or config.application) or "router" in argument_names
    if is_selected or workspace.is_demo or not config.application_names:
        router_path = workspace.require_input("router")
        owner = workspace
        if (owner_config := find_router_application(config, router_path)) is not config:
            owner = load_workspace(config, application=owner_config.application)
        labels_path = (
            workspace if "monitor_labels" in argument_names else owner
        ).monitor_labels_path
        logs = logs or owner.observations_path
        result = monitor(logs, router_path, labels=labels_path, config=owner.config)
        return WorkspaceMonitoring({result.application or DEFAULT_APPLICATION: result}, True)
    if "monitor_labels" in argument_names:
        raise UsageError(
            "`labels` requires `application`, because each application has its own label file. "
            f"Select one of {', '.join((DEFAULT_APPLICATION, *config.application_names))}."
        )
    outcomes = {
        name: _monitor_application(load_workspace(config, application=name), logs)
        for name in (DEFAULT_APPLICATION, *config.application_names)
    }
    monitoring = WorkspaceMonitoring(outcomes, is_single=False)
    if not (monitoring.results or monitoring.has_error):
        raise InputError(
            f"{config.path}: no gated application has a router. Fit one first, with 04_fit or "
            "`cascade fit --application NAME`."
        )
    return monitoring


def _monitor_application(
    workspace: Workspace, logs: LogPaths | None
) -> MonitorResult | UncheckedApplication:
    if not workspace.config.is_gate_enabled:
        return _NOT_GATED
    if not workspace.router_path.exists():
        return UncheckedApplication("no router", f"It has no router yet ({workspace.router_path}).")
    try:
        return monitor(
            logs or workspace.observations_path,
            workspace.router_path,
            labels=workspace.monitor_labels_path,
            config=workspace.config,
        )
    except InputError as error:
        return UncheckedApplication("error", f"It could not be checked. {error}")

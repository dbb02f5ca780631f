"""`get_status`: the state of a workspace and of each of its applications."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from cascade.utils.summary import SummaryMixin
from cascade.workbench.status.file_checks import FileState, FileStatus, check_files
from cascade.workbench.status.recent_traffic import RecentTraffic, read_recent_traffic
from cascade.workbench.status.refit_record import read_refit_record
from cascade.workbench.status.steps import Step, select_next_step
from cascade.workspace.application_discovery import ProposedApplication, propose_applications
from cascade.workspace.settings import Workspace, load_workspace

type _TrafficReader = Callable[[Path], Mapping[str | None, RecentTraffic]]


@dataclass(frozen=True, repr=False)
class WorkspaceStatus(SummaryMixin):
    """The result of `get_status`. Its display has no text of a prompt.

    Attributes
    ----------
    workspace : Workspace
        The workspace that was examined.
    files : dict of str to FileStatus
        The state of "prompts", "log", "pairs", "labels", "router" and "report". The demo has no
        prompts file.
    next_step : Step
        The earliest step whose file is missing or stale.
    refit_since : str or None
        The time from which to fit again, if the monitor has required a refit.
    applications : dict of str to WorkspaceStatus
        The status of each application. It is empty if `workspace` is itself an application's.
    proposed_applications : list of ProposedApplication
        The applications that the log's system prompts show, and that the config lacks.
    """

    workspace: Workspace
    files: dict[str, FileStatus]
    next_step: Step
    refit_since: str | None = None
    applications: dict[str, WorkspaceStatus] = field(default_factory=dict)
    proposed_applications: list[ProposedApplication] = field(default_factory=list)

    def format_lines(self) -> Iterator[str]:
        workspace, config = self.workspace, self.workspace.config
        yield from workspace.format_lines()
        if not workspace.is_demo and config.tiers:
            models = [*config.tiers, *config.candidates.values()]
            names = (
                f"{item.model} ({'candidate ' if item.candidate_name else ''}{item.name})"
                for item in models
            )
            yield f"Models: {', '.join(names)}."
        if extract := workspace.options.get("extract"):
            yield f"Answers are compared by {extract}."
        if not config.is_gate_enabled:
            yield "The gate is disabled, so the top tier answers every request."
        if self.next_step is not Step.CONTINUE_APPLICATIONS:
            for name, file in self.files.items():
                yield f"{name.capitalize()}: {file.format_text()}"
        for name, status in self.applications.items():
            yield f"Application {name}: {status._format_summary()}"
        if count := len(self.proposed_applications):
            yield (
                f"The log mixes system prompts. `cascade status` proposes applications for them "
                f"({count}), so that each has its own router and guarantee."
            )
        yield f"Next: {self._format_instruction()}."
        if workspace.is_demo and self.next_step is not Step.ADD_PROMPTS:
            yield f"To use your own data, {Step.ADD_PROMPTS}."

    def format_proposal(self) -> str:
        """Return the TOML of `proposed_applications`, which quotes part of each system prompt."""
        return "\n\n".join(
            f"# {application.request_count:,} recent requests\n{application.format_table()}"
            for application in self.proposed_applications
        )

    def _format_instruction(self) -> str:
        return self.next_step.format_instruction(
            self.workspace.config.application, self.refit_since
        )

    def _format_summary(self) -> str:
        if not self.workspace.config.is_gate_enabled:
            return "not gated, so the top tier answers."
        shown_states = (FileState.INVALID, FileState.INCOMPATIBLE)
        problems = [file for file in self.files.values() if file.state in shown_states]
        router = self.files["router"]
        texts = [file.format_text() for file in problems] or [
            "no router yet." if router.state is FileState.MISSING else router.format_text()
        ]
        return f"{' '.join(texts)} Next: {self._format_instruction()}."


def get_status(workspace: Workspace) -> WorkspaceStatus:
    """Return the state of each file of `workspace`, and the next step.

    A file is stale if it was made from other settings, or from a file that has changed since.
    Unless `workspace` is an application's, the result also covers each application, and proposes
    new ones if the log mixes several system prompts.
    """
    config = workspace.config

    @cache  # The applications usually share one log.
    def read_traffic(log_path: Path) -> Mapping[str | None, RecentTraffic]:
        return read_recent_traffic(log_path, config)

    status = _get_application_status(workspace, read_traffic)
    if config.application or workspace.is_demo:
        return status
    applications = {
        name: _get_application_status(load_workspace(config, application=name), read_traffic)
        for name in config.application_names
    }
    prompt_counts = read_traffic(workspace.observations_path)[None].count_system_prompts()
    has_no_traffic = status.next_step in (Step.ADD_PROMPTS, Step.ADD_TRAFFIC)
    return replace(
        status,
        next_step=(
            Step.CONTINUE_APPLICATIONS if applications and has_no_traffic else status.next_step
        ),
        applications=applications,
        proposed_applications=propose_applications(prompt_counts, config.application_names),
    )


def _get_application_status(workspace: Workspace, read_traffic: _TrafficReader) -> WorkspaceStatus:
    traffic_by_application = read_traffic(workspace.observations_path)
    traffic = traffic_by_application[workspace.config.application]
    files = check_files(workspace, traffic)
    if record := read_refit_record(workspace.router_paths[0]):
        detail = "the monitor found that its guarantee no longer holds"
        files["router"] = FileStatus(workspace.router_paths[0], FileState.STALE, detail)
        return WorkspaceStatus(workspace, files, Step.REFIT, record.since)
    next_step = select_next_step(workspace, files, is_serving=traffic.is_serving)
    is_log_of_others = not traffic.last_row and any(
        other.last_row for other in traffic_by_application.values()
    )
    if is_log_of_others and next_step in (Step.COMPARE, Step.PAIR):
        next_step = Step.ADD_TRAFFIC
    return WorkspaceStatus(workspace, files, next_step)

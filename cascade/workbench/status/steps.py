"""The steps from prompts to a monitored router, and the choice of the next one."""

from collections.abc import Mapping
from enum import StrEnum

from cascade.workbench.status.file_checks import FileState, FileStatus
from cascade.workspace.command_hints import add_application_flag
from cascade.workspace.settings import Workspace


class Step(StrEnum):
    """An action of the user's. The value is the instruction."""

    ADD_PROMPTS = (
        "name your models, and your prompts file under [paths], in inference.toml. If you have "
        "logs instead of prompts, name only the models and run `cascade import FILE`"
    )
    ADD_TRAFFIC = (
        "record its requests with `cascade serve --dry-run`, import them with "
        "`cascade import FILE`, or save its prompts in the prompts file"
    )
    CONTINUE_APPLICATIONS = (
        "take the next step of each application. In a notebook, set the application parameter"
    )
    REPAIR = "correct the file that is marked invalid"
    CHANGE_LOG = (
        "restore the setting, or set ucci_observations under [router] to another log. To try "
        "another small model on the same prompts, add it under [candidates] instead"
    )
    COLLECT = "run 01_collect, or `cascade collect`"
    COMPARE = (
        "run 08_compare, or `cascade compare`, and choose the small model. Then run 03_split, or "
        "`cascade pair`"
    )
    PAIR = "run 03_split, or `cascade pair`"
    LABEL = (
        "label in 02_label, or with `cascade sheet export`. "
        "`cascade preview` shows what the pairs certify without labels"
    )
    FIT = "run 04_fit, or `cascade fit`"
    REPORT = "run 05_evaluate, or `cascade report`"
    SERVE = "read the report, then run `cascade serve`"
    MONITOR = "run 06_monitor, or `cascade monitor`"
    REFIT = (
        "restart with `cascade serve --dry-run`, so that the top tier answers. After a few "
        "thousand requests, run `cascade pair`, label the new pairs, and run `cascade fit{since}`"
    )

    def format_instruction(self, application: str | None = None, since: str | None = None) -> str:
        """Return the instruction, with `application` and `since` as flags of its commands."""
        text = self.format(since=f" --since {since}" if since else "")
        return add_application_flag(text, application)


def select_next_step(
    workspace: Workspace, files: Mapping[str, FileStatus], *, is_serving: bool
) -> Step:
    """Return the earliest step whose file in `files` is missing or stale."""
    states = {file.state for file in files.values()}
    if FileState.INVALID in states:
        return Step.REPAIR
    if FileState.INCOMPATIBLE in states:
        return Step.CHANGE_LOG
    missing = {name for name, file in files.items() if file.state is FileState.MISSING}
    outdated = {name for name, file in files.items() if file.state is not FileState.CURRENT}
    has_prompts = "prompts" in files.keys() - missing
    if has_prompts and "log" in outdated:
        return Step.COLLECT
    if "pairs" in outdated:
        if "log" in missing:
            return Step.ADD_TRAFFIC if workspace.config.application else Step.ADD_PROMPTS
        has_candidates = bool(workspace.config.candidates) and not workspace.is_demo
        return Step.COMPARE if has_candidates and has_prompts and "pairs" in missing else Step.PAIR
    options = workspace.options
    needs_labels = options.get("accept_labels", "human") == "human" and "budget" not in options
    if needs_labels and {"labels", "router"} <= missing:
        return Step.LABEL
    if "router" in outdated:
        return Step.FIT
    if "report" in outdated:
        return Step.REPORT
    if workspace.is_demo:
        return Step.ADD_PROMPTS
    return Step.MONITOR if is_serving else Step.SERVE

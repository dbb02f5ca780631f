"""Select logged calls by their time, their model and their application."""

from collections.abc import Sequence

from cascade.config.applications import DEFAULT_APPLICATION
from cascade.config.loader import ProjectConfig
from cascade.llm.messages import extract_prompt_texts
from cascade.llm.model_names import is_same_model
from cascade.log_import.diagnostics import SkipError, SkipReason
from cascade.log_import.logged_call import LoggedCall
from cascade.utils.time_range import TimeRange


def has_model(call: LoggedCall, model: str) -> bool:
    """Return whether `call` was sent to `model` or was answered by it."""
    names = (call.requested_model, call.responding_model, call.model_group)
    return any(name is not None and is_same_model(name, model) for name in names)


class CallFilter:
    """The filters of `import_logs`."""

    def __init__(self, config: ProjectConfig, models: Sequence[str], period: TimeRange) -> None:
        self._config = config
        self._models = models
        self._period = None if period == TimeRange() else period

    def check_call(self, call: LoggedCall) -> None:
        """Raise `SkipError` unless the time and the model of `call` are selected."""
        if self._period:
            if call.timestamp is None:
                raise SkipError(call.skip_reason or SkipReason.NO_TIME, call.skip_detail)
            if not self._period.start_time <= call.timestamp < self._period.end_time:
                raise SkipError(SkipReason.OUTSIDE_PERIOD)
        if self._models and not any(has_model(call, model) for model in self._models):
            if call.model is None and call.skip_reason:
                raise SkipError(call.skip_reason, call.skip_detail)
            raise SkipError(SkipReason.UNSELECTED_MODEL, call.model or "an unknown model")

    def check_application(self, call: LoggedCall) -> None:
        """Raise `SkipError` if the config assigns the call's system prompt to another application.

        An application that declares no system prompt takes every request that no other one claims.
        """
        config = self._config
        if not config.application_names:
            return
        system_prompt = extract_prompt_texts(call.request["messages"]).system_prompt
        name = config.identify_application(system_prompt)
        if name != config.application and (name or config.has_system_prompt_fragments):
            raise SkipError(SkipReason.OTHER_APPLICATION, name or DEFAULT_APPLICATION)

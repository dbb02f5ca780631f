"""Choose the application that serves a request."""

from collections.abc import Mapping

from cascade.config.loader import ProjectConfig
from cascade.errors import UsageError
from cascade.gate.chat_request import ChatRequest, RoutingOptions
from cascade.gate.runtime import ApplicationRuntime
from cascade.utils.messages import truncate_repr


class ApplicationSelector:
    """Chooses among `applications`, the first of which is the default."""

    def __init__(
        self, config: ProjectConfig, applications: Mapping[str, ApplicationRuntime]
    ) -> None:
        self._config = config
        self._applications = applications
        self.default, *others = applications.values()
        self._others = {application.config.application: application for application in others}

    def select_for_request(self, request: ChatRequest) -> ApplicationRuntime:
        """Select by name, then by a declared system prompt, then by a router's scope."""
        if application := self.select_by_name(request.routing, request.options.model):
            return application
        if not self._others:
            return self.default
        if name := self._config.identify_application(request.prompt_texts.system_prompt):
            return self._others[name]
        for application in self._others.values():
            if application.is_in_scope(request):
                return application
        return self.default

    def select_by_name(
        self, routing: RoutingOptions, model: str | None
    ) -> ApplicationRuntime | None:
        """Return the application that the header or else `model` names, if any."""
        if routing.application is None:
            return self._others.get(model)
        if routing.application not in self._applications:
            # The message does not list the config's path, because a remote client reads it.
            raise UsageError(
                f"application must be one of {', '.join(self._applications)}; got "
                f"{truncate_repr(routing.application)}. Correct the name, or omit it."
            )
        return self._applications[routing.application]

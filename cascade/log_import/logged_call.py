"""One call to a model, as any log format describes it."""

from typing import Any

from msgspec import Struct

from cascade.log_import.diagnostics import RejectionReason, SkipReason


class LoggedCall(Struct, kw_only=True, gc=False):
    """A record of a log. None means that the log does not have the value."""

    source_format: str
    identity: str  # equal for two copies of a record, and different otherwise
    path: str = ""
    line_number: int = 0
    timestamp: float | None = None
    has_arrival_time: bool = True  # false if `timestamp` only follows the order of a file
    is_request_verbatim: bool = True  # false for a tracer's description, which may omit options
    latency_ms: int | None = None
    model_group: str | None = None  # the name under which a gateway offers `requested_model`
    requested_model: str | None = None
    responding_model: str | None = None
    # In the shape of the chat completions, Responses or Messages API. See `api_shapes`.
    request: dict[str, Any] = {}
    response: dict[str, Any] | None = None
    columns: dict[str, Any] = {}  # for the prompts file, such as `reference`
    skip_reason: SkipReason | None = None
    skip_detail: str | None = None
    missing_answer_reason: RejectionReason = RejectionReason.NO_ANSWER

    @property
    def location(self) -> str:
        return f"{self.path}, line {self.line_number}"

    @property
    def model(self) -> str | None:
        """The most specific name that the log has for the model."""
        return self.responding_model or self.requested_model

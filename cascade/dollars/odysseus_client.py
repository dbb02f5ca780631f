"""A client for the session API of the odysseus gateway."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from time import monotonic
from typing import Any, NamedTuple, Self
from urllib.parse import quote

import httpx
import msgspec
from msgspec import Struct

from cascade.config.api_keys import read_api_key
from cascade.config.dollars import ModelConfig, OdysseusConfig
from cascade.dollars.model_names import find_model_index
from cascade.dollars.runs import Call, TokenSource
from cascade.errors import InputError, ServerError
from cascade.llm.error_classification import (
    extract_error_message,
    redact_secrets,
    translate_transport_errors,
)
from cascade.llm.pricing import Tokens, TokenUsage
from cascade.llm.sse import decode_events
from cascade.utils.messages import truncate_repr

# odysseus has no parameter that disables tools. Even with mode=chat, it starts its agent if the
# message resembles a request for an action, unless the message starts like a question such as
# "What about". Independently, "Do not use any tools" selects its policy that offers no tool,
# blocks every tool call, and fetches no URL from the message.
_NO_TOOLS_PREFIX = "What about the following task? Do not use any tools.\n\n"
MAX_TASK_LENGTH = 50_000 - len(_NO_TOOLS_PREFIX)
_TOOL_EVENT_TYPES = ("tool_start", "tool_output")
_STOP_TIMEOUT_SECONDS = 5
_DONE_EVENT_TYPE = "[DONE]"
_FIX_BY_STATUS = {
    401: "Check the token in the variable that api_key_env names.",
    403: "Use a token with the scope `chat`, and a model that its owner may use.",
    429: "The daily cap is reached: wait, or raise it in odysseus.",
}


class RunFailedError(ServerError):
    """A run has ended on odysseus without a usable answer.

    `billed_calls` are the calls that a provider may have billed: none if odysseus refused the
    request with the HTTP `status`, and otherwise one, with the counts in `metrics` if any.
    """

    def __init__(
        self, message: str, *, status: int | None = None, metrics: _Metrics | None = None
    ) -> None:
        super().__init__(message, status=status)
        self.billed_calls = [_convert_metrics(metrics, "").call] if self.may_be_billed else []


class UnusableAnswerError(RunFailedError):
    """The answer in a session's history is not the result of a finished run."""


class ModelUnavailableError(InputError):
    """A model cannot be run on odysseus. The message is the reason for excluding it."""


class Endpoint(Struct):
    """A model server behind odysseus."""

    endpoint_id: str | int
    models: list[str] | None = None
    models_extra: list[str] | None = None
    category: str | None = None
    offline: bool | None = None


class _EndpointList(Struct):
    items: list[Endpoint]


class Session(Struct):
    id: str
    model: str | None = None


class _Metrics(Struct):
    model: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    usage_source: str | None = None


class _MessageMetadata(_Metrics):
    stopped: bool | None = None
    tool_events: list[Any] | None = None


class _Message(Struct):
    role: str
    content: Any = None
    metadata: _MessageMetadata | None = None


class _SessionHistory(Struct):
    history: list[_Message]


class CallUsage(NamedTuple):
    call: Call
    token_source: TokenSource


class Deployment(NamedTuple):
    """A model on one endpoint."""

    endpoint: Endpoint
    model: str  # the name that odysseus uses


def find_deployment(model: ModelConfig, endpoints: list[Endpoint]) -> Deployment:
    """Return an online deployment of `model`, or raise `ModelUnavailableError`."""
    online_deployments = [
        Deployment(endpoint, name)
        for endpoint in endpoints
        if not endpoint.offline
        for name in (*(endpoint.models or ()), *(endpoint.models_extra or ()))
    ]
    # A published price does not apply to a local copy of the model.
    priced_deployments = [
        deployment
        for deployment in online_deployments
        if deployment.endpoint.category != "local" or model.has_configured_price or model.price_as
    ]
    if deployment := _match_deployment(model.model, priced_deployments):
        return deployment
    if _match_deployment(model.model, online_deployments):
        raise ModelUnavailableError(
            "odysseus runs it locally, so it needs price_input and price_output"
        )
    raise ModelUnavailableError("odysseus does not offer it")


def _match_deployment(model_name: str, deployments: list[Deployment]) -> Deployment | None:
    index = find_model_index(model_name, [deployment.model for deployment in deployments])
    return None if index is None else deployments[index]


class OdysseusClient:
    """A context manager whose requests raise only `ServerError`, with the API token redacted."""

    def __init__(self, config: OdysseusConfig) -> None:
        self.gateway_url = config.gateway_url
        self._server_name = f"odysseus at {self.gateway_url}"
        self.timeout_seconds = config.timeout_seconds
        token = read_api_key(config.api_key_env, "[dollars.odysseus]")
        if not (token.isascii() and token.isprintable()):
            raise InputError(
                "[dollars.odysseus]: the token in the variable that api_key_env names must be "
                "printable ASCII. Export it again."
            )
        self._secrets = [token]
        self._client = httpx.Client(
            base_url=config.base_url,
            headers={"Authorization": f"Bearer {token}"},
            timeout=config.timeout_seconds,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._client.close()

    def list_endpoints(self) -> list[Endpoint]:
        return self._request_json("GET", "/api/models", _EndpointList).items

    def create_session(self, name: str, deployment: Deployment) -> Session:
        """Create a session. Its `model` is the one that odysseus assigned to it."""
        form = {
            "name": name,  # without a name, odysseus makes a paid model call to generate a title
            "endpoint_id": deployment.endpoint.endpoint_id,
            "model": deployment.model,
        }
        session = self._request_json("POST", "/api/session", Session, data=form)
        session.model = session.model or deployment.model
        return session

    def start_task(self, session: Session, task: str) -> None:
        """Send `task` and disconnect after the first event. The run continues on odysseus."""
        with self._open_chat_stream(session, task) as events:
            next(events, None)

    def run_task(self, session: Session, task: str) -> tuple[str, CallUsage]:
        """Send `task`, and return the answer and its usage.

        Raises `RunFailedError` if the run has ended without an answer, and another `ServerError`
        if it may still be running.
        """
        model_name = session.model or ""
        text_deltas: list[str] = []
        metrics = None
        is_complete = False
        with self._open_chat_stream(session, task) as events:
            for event in events:
                event_type = event.get("type")
                if event_type == "metrics":
                    metrics = msgspec.convert(event.get("data"), _Metrics)
                elif event_type in _TOOL_EVENT_TYPES:
                    raise self._abort_tool_call(session, event.get("tool"))
                elif event_type == "fallback":
                    model_name = str(event.get("answered_by") or model_name)
                elif event_type in ("message_saved", _DONE_EVENT_TYPE):
                    is_complete = True
                elif event_type is None and not event.get("thinking"):
                    text_deltas.append(msgspec.convert(event.get("delta") or "", str))
        if not is_complete:
            raise ServerError(
                self._format_error("the stream ended before the answer was complete.")
            )
        answer = "".join(text_deltas)
        if not answer.strip():
            raise RunFailedError(
                self._format_error("the answer is empty. Run the task again."), metrics=metrics
            )
        return answer, _convert_metrics(metrics, model_name)

    def fetch_usage(self, session_id: str) -> CallUsage | None:
        """Return the usage of the session's answer, or None if there is no answer yet.

        Raises `UnusableAnswerError` if the stored answer is partial or empty, or called a tool.
        """
        path = f"/api/history/{quote(session_id, safe='')}"
        for message in self._request_json("GET", path, _SessionHistory).history:
            if message.role == "assistant":
                _validate_answer(message)
                return _convert_metrics(message.metadata, "")
        return None

    def is_task_running(self, session_id: str) -> bool:
        path = f"/api/chat/stream_status/{quote(session_id, safe='')}"
        try:
            with self._open_response("GET", path):
                return True
        except ServerError as error:
            if error.status == 404:
                return False
            raise

    def stop_task(self, session: Session) -> None:
        path = f"/api/chat/stop/{quote(session.id, safe='')}"
        with self._open_response("POST", path, timeout=_STOP_TIMEOUT_SECONDS):
            pass

    def _abort_tool_call(self, session: Session, tool_name: object) -> RunFailedError:
        """Stop the run of `session`, and return the error to raise."""
        result = "could not be stopped. Stop it in odysseus"
        with suppress(ServerError):
            self.stop_task(session)
            result = "was stopped"
        cause = (
            f"the model called the tool {truncate_repr(tool_name)} although tools are disabled, "
            f"and the run {result}. Check in session {truncate_repr(session.id)} what the tool "
            "did, and check the version of odysseus."
        )
        return RunFailedError(self._format_error(cause))

    @contextmanager
    def _open_chat_stream(self, session: Session, task: str) -> Iterator[Iterator[dict[str, Any]]]:
        form = {
            "message": _NO_TOOLS_PREFIX + task,
            "session": session.id,
            "mode": "chat",  # the default mode runs the agent, which can call tools
            "no_memory": "true",
            "use_rag": "false",
        }
        # Only the streaming endpoint reports token counts.
        with self._open_response("POST", "/api/chat_stream", data=form) as response:
            yield self._iter_events(response)

    def _iter_events(self, response: httpx.Response) -> Iterator[dict[str, Any]]:
        deadline = monotonic() + self.timeout_seconds
        for event in decode_events(_iter_blocks(response, deadline)):
            if event.name == "error":
                message = extract_error_message(event.data, self._secrets)
                raise RunFailedError(self._format_error(f"the run failed: {message}."))
            if event.is_done:
                yield {"type": _DONE_EVENT_TYPE}
                return
            yield msgspec.json.decode(event.data, type=dict[str, Any])

    def _request_json[T](self, method: str, path: str, body_type: type[T], **options: Any) -> T:
        with self._open_response(method, path, **options) as response:
            return msgspec.json.decode(response.read(), type=body_type)

    @contextmanager
    def _open_response(self, method: str, path: str, **options: Any) -> Iterator[httpx.Response]:
        """Yield a successful response. Errors in reading or decoding it become `ServerError`."""
        with (
            translate_transport_errors(
                self._server_name,
                self.timeout_seconds,
                connect_fix="Start it, or correct base_url under [dollars.odysseus].",
                timeout_fix="Increase timeout_seconds under [dollars.odysseus].",
            ),
            self._client.stream(method, path, **options) as response,
        ):
            if not response.is_success:
                status = response.status_code
                message = extract_error_message(response.read(), self._secrets)
                cause = f"HTTP {status}: {message}. {_FIX_BY_STATUS.get(status, '')}".rstrip()
                raise RunFailedError(self._format_error(cause), status=status)
            try:
                yield response
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
                cause = (
                    f"{path} returned an unexpected response ({error}). "
                    "Check base_url and the version of odysseus."
                )
                raise ServerError(self._format_error(cause)) from error

    def _format_error(self, cause: str) -> str:
        return f"{self._server_name}: {redact_secrets(cause, self._secrets)}"


def _iter_blocks(response: httpx.Response, deadline: float) -> Iterator[bytes]:
    """Yield the body, and raise `TimeoutError` once `monotonic()` passes `deadline`.

    httpx's timeout applies to each read, so heartbeats would keep a stream open indefinitely.
    """
    for block in response.iter_bytes():
        yield block
        if monotonic() > deadline:
            raise TimeoutError


def _validate_answer(message: _Message) -> None:
    metadata = message.metadata or _MessageMetadata()
    if metadata.tool_events:
        raise UnusableAnswerError("the model called a tool on odysseus", metrics=metadata)
    if metadata.stopped:
        raise UnusableAnswerError("the run was stopped on odysseus", metrics=metadata)
    if not str(message.content or "").strip():
        raise UnusableAnswerError("the model returned an empty answer", metrics=metadata)


def _convert_metrics(metrics: _Metrics | None, default_model_name: str) -> CallUsage:
    metrics = metrics or _Metrics()
    tokens = Tokens.from_usage(TokenUsage(metrics.input_tokens, metrics.output_tokens))
    return CallUsage(
        Call(metrics.model or default_model_name, tokens),
        "estimated" if metrics.usage_source == "estimated" else "measured",
    )

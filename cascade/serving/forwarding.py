"""Forward a request that the gate cannot answer to the top tier, and relay the response."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import httpx
import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import Send

from cascade.errors import ServerError, UsageError
from cascade.gate.async_gate import Gate
from cascade.gate.chat_request import RoutingOptions
from cascade.gate.runtime import ApplicationRuntime
from cascade.gate.trace import Reason
from cascade.llm.apis import messages, responses
from cascade.llm.apis.conversion import JsonObject
from cascade.llm.client import is_event_stream, read_blocks, read_body
from cascade.llm.messages import extract_prompt_texts
from cascade.llm.pricing import TokenUsage
from cascade.llm.sse import EventDecoder
from cascade.serving.apis.base import Exchange
from cascade.serving.apis.messages import MessagesExchange
from cascade.serving.apis.responses import RESPONSE_ID_PREFIX, ResponsesExchange
from cascade.serving.errors import describe_error
from cascade.serving.request_body import cancel_on_disconnect
from cascade.serving.response_headers import escape_header_value
from cascade.serving.response_writer import STREAM_HEADERS, ResponseWriter
from cascade.utils.messages import truncate_repr


class ForwardedPath(NamedTuple):
    """How to forward the requests to one path."""

    # If true, `model` becomes the top tier's, as in the gate. Otherwise the body is not read.
    uses_tier_model: bool = False
    is_billed: bool = True
    convert_usage: Callable[[Mapping[str, Any]], JsonObject] = dict
    exchange_type: type[Exchange] = Exchange  # whose format an error in a stream has


_RESPONSES = ForwardedPath(True, True, responses.convert_usage, ResponsesExchange)
# The tier's API key goes with each of these, so no path that manages the account may be added.
FORWARDED_PATHS = frozendict(
    {
        "/v1/responses": _RESPONSES,
        "/v1/responses/compact": _RESPONSES,
        "/v1/responses/input_tokens": ForwardedPath(uses_tier_model=True, is_billed=False),
        "/v1/messages": ForwardedPath(True, True, messages.convert_usage, MessagesExchange),
        "/v1/messages/count_tokens": ForwardedPath(uses_tier_model=True, is_billed=False),
        "/v1/completions": ForwardedPath(),
        "/v1/embeddings": ForwardedPath(),
        "/v1/rerank": ForwardedPath(),
        "/v1/moderations": ForwardedPath(is_billed=False),
        "/v1/audio/speech": ForwardedPath(),
        "/v1/audio/transcriptions": ForwardedPath(),
        "/v1/audio/translations": ForwardedPath(),
        "/v1/images/edits": ForwardedPath(),
        "/v1/images/generations": ForwardedPath(),
    }
)
_FORWARDED_HEADERS = ("content-type", "anthropic-version", "anthropic-beta", "openai-beta")
_MISSING_PATH_STATUSES = (404, 405, 501)


class MissingPathError(HTTPException):
    """The top tier's server does not have the path, or the thing that the request names."""


class Forwarder:
    """Forwards one POST request. `body` is its parsed JSON, if the path uses the tier's model."""

    def __init__(
        self, gate: Gate, request: Request, routing: RoutingOptions, send: Send, body: JsonObject
    ) -> None:
        self._request = request
        self._path: str = request.scope["route"].path
        self._options = FORWARDED_PATHS[self._path]
        self._body = body
        self._application = _select_application(gate, routing, body)
        self._tier = self._application.config.tiers[-1]
        self._writer = ResponseWriter(send)
        self._usage: JsonObject = {}
        self._writer.extra_headers = {
            "x-cascade-tier": self._tier.name,
            "x-cascade-reason": Reason.FORWARDED,
        }
        if gate.application_names:
            name = self._application.config.application or gate.application_names[0]
            self._writer.extra_headers["x-cascade-application"] = name

    async def forward_request(self, content: bytes, feature: str | None = None) -> None:
        """Send `content`, and relay the response. `feature` is why it was not translated.

        A failure before the response starts raises `MissingPathError` or `ServerError`.
        """
        if self._options.uses_tier_model:
            content = msgspec.json.encode(self._body | {"model": self._tier.model})
        if feature:
            self._writer.extra_headers["x-cascade-option"] = escape_header_value(feature)
        headers = {
            name: value
            for name in _FORWARDED_HEADERS
            if (value := self._request.headers.get(name)) and value.isascii()
        }
        client = self._application.top_model_client
        path = self._path.removeprefix("/v1")
        usage, may_be_billed = None, self._options.is_billed
        try:
            async with (
                cancel_on_disconnect(self._request.receive),
                client.forward_request(path, content, headers) as response,
            ):
                final_content = await self._relay_response(response)
            with suppress(msgspec.ValidationError, TypeError):
                usage = msgspec.convert(self._options.convert_usage(self._usage), TokenUsage)
        except ServerError as error:
            may_be_billed &= error.may_be_billed
            if not self._writer.has_sent_headers:
                raise self._explain_error(error, feature) from None
            # The blank lines end an event that was relayed in part.
            event = self._options.exchange_type.encode_stream_error(describe_error(error))
            final_content = b"\n\n" + event
        finally:
            if may_be_billed:
                model = None if self._options.uses_tier_model else self._path
                self._application.record_forwarded_call(usage, model)
        await self._writer.send_final_content(final_content)

    async def _relay_response(self, response: httpx.Response) -> bytes:
        """Send the headers and any events, and return the content that remains to be sent."""
        if not is_event_stream(response):
            content = await read_body(response)
            self._record_usage(content)
            media_type = response.headers.get("content-type", "application/json")
            await self._writer.send_content_headers(response.status_code, content, media_type)
            return content
        await self._writer.send_headers(response.status_code, STREAM_HEADERS)
        decoder = EventDecoder()
        async for block in read_blocks(response):
            await self._writer.send_content(block)
            for event in decoder.decode_block(block):
                self._record_usage(event.data)
        return b""

    def _record_usage(self, content: bytes) -> None:
        """Keep the token counts of a reply or an event. Later events add to earlier ones."""
        if b'"usage"' not in content:
            return
        with suppress(ValueError, RecursionError):
            document = msgspec.json.decode(content, type=_UsageHolder)
            usage = (document.response or document.message or document).usage or {}
            self._usage |= {key: count for key, count in usage.items() if count is not None}

    def _explain_error(self, error: ServerError, feature: str | None) -> Exception:
        previous_id = str(self._body.get("previous_response_id"))
        if previous_id.startswith(RESPONSE_ID_PREFIX) and not error.retryable:
            return UsageError(
                f"previous_response_id {truncate_repr(previous_id)} is an answer of the cascade, "
                "which no server has stored. Send the earlier turns in input, or send the "
                "conversation's first request with the header x-cascade-bypass: true."
            )
        if error.status not in _MISSING_PATH_STATUSES:
            return error
        cause = (
            f"Chat completions have no equivalent of {truncate_repr(feature)}, so "
            if feature
            else ""
        )
        # The fix in the message of a 404 or a 405 is for a wrong base_url, which is not the cause.
        detail = f" {error}" if error.status == 501 else ""
        return MissingPathError(
            404,
            f"{cause}{self._path} was forwarded to the {self._tier.name} tier, whose server may "
            f"not have that path. Send the request to a server that has it.{detail}",
        )


class _UsageHolder(msgspec.Struct):
    usage: dict[str, Any] | None = None
    response: _UsageHolder | None = None
    message: _UsageHolder | None = None


def _select_application(
    gate: Gate, routing: RoutingOptions, body: Mapping[str, Any]
) -> ApplicationRuntime:
    """Select by the header, the model or a declared system prompt, as the gate does."""
    name = str(body.get("model"))
    if gate.application_names and name not in gate.application_names:
        turns = body.get("input")
        chat_messages = [
            {"role": "system", "content": text}
            for key in ("instructions", "system")
            if (text := body.get(key))
        ]
        if isinstance(turns, list):
            chat_messages += [turn for turn in turns if isinstance(turn, dict)]
        system_prompt = extract_prompt_texts(chat_messages).system_prompt
        name = gate.config.identify_application(system_prompt) or name
    return gate.select_application(routing, name)

"""A client's chat completion request, parsed and validated."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Annotated, Any, Self

import msgspec
from msgspec import Meta, Struct

from cascade.errors import UsageError
from cascade.llm.messages import PromptTexts, extract_prompt_texts
from cascade.llm.request_body import RequestBody

type Messages = str | Sequence[Mapping[str, Any]]


class _Message(Struct, gc=False):
    role: str
    tool_calls: list[Any] | None = None


class _StreamOptions(Struct, gc=False):
    include_usage: bool | None = None


class _RequestOptions(Struct, gc=False):
    """The options that the gate reads. The model servers validate all others."""

    messages: Annotated[list[_Message], Meta(min_length=1)]
    model: str | None = None
    stream: bool | None = None
    stream_options: _StreamOptions | None = None
    temperature: float | None = None
    max_tokens: int | None = None
    max_completion_tokens: int | None = None
    stop: str | list[str] | None = None
    logprobs: bool | None = None
    top_logprobs: Annotated[int, Meta(ge=0)] | None = None


class RoutingOptions(Struct, frozen=True, gc=False):
    """What a client tells the gate, as opposed to the model."""

    application: str | None = None  # None: selected by `model`, or else by scope
    bypass: bool = False  # whether the top tier must answer


class ChatRequest:
    """The request `body`, a typed view of the `options` that the gate reads, and its `routing`.

    All constructors raise `UsageError` if the request is malformed.
    """

    routing = RoutingOptions()

    def __init__(self, body: RequestBody) -> None:
        self.body = body
        try:
            self.options = msgspec.convert(body, _RequestOptions)
        except (ValueError, RecursionError) as error:
            raise _build_usage_error(error) from error

    @classmethod
    def from_json(cls, content: bytes) -> Self:
        """Parse the body of an HTTP request."""
        try:
            body = msgspec.json.decode(content)
        except (ValueError, RecursionError) as error:
            raise _build_usage_error(error) from error
        return cls(body)

    @classmethod
    def from_messages(
        cls, messages: Messages, options: Mapping[str, Any], routing: RoutingOptions = routing
    ) -> Self:
        """Build a request from Python values. A string stands for one user message."""
        if isinstance(messages, str):
            messages = [{"role": "user", "content": messages}]
        try:
            # The round trip gives the values that a server will read (a tuple as a list, NaN as
            # None), and rejects text that cannot be sent or logged. It is also a deep copy: shadow
            # calls read the body after the caller may have appended the answer to `messages`.
            content = msgspec.json.encode({"messages": messages, **options})
        except (TypeError, ValueError, RecursionError) as error:
            raise _build_usage_error(error) from error
        request = cls.from_json(content)
        request.routing = routing
        return request

    @cached_property
    def prompt_texts(self) -> PromptTexts:
        """The system prompt and the prompt, as they are logged."""
        return extract_prompt_texts(self.body["messages"])

    @property
    def includes_usage_chunk(self) -> bool:
        """Whether the client requested a final chunk with the token usage."""
        return bool(self.options.stream_options and self.options.stream_options.include_usage)


def _build_usage_error(cause: Exception) -> UsageError:
    return UsageError(
        f"Invalid chat completion request: {cause}. Send a JSON object such as "
        '{"messages": [{"role": "user", "content": "Hello"}]}.'
    )

"""An answer as a sequence of blocks, as the Responses and Messages APIs present it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec

from cascade.gate.chat_request import ChatRequest
from cascade.llm.apis.conversion import JsonObject
from cascade.llm.pricing import TokenUsage
from cascade.llm.streaming import Chunk, CompletionAccumulator, join_text_parts
from cascade.serving.apis.base import Exchange

type BlockKind = Literal["content", "refusal", "tool_call"]

_TEXT_KINDS: tuple[BlockKind, ...] = ("content", "refusal")  # also the keys of a chat message


@dataclass(slots=True)
class Block:
    """A text, or a tool call whose `text` is its arguments."""

    kind: BlockKind
    text: str = ""
    call_id: str = ""
    name: str = ""
    logprobs: list[Any] = field(default_factory=list)


class BlockExchange(Exchange, ABC):
    """An exchange in an API whose stream finishes each block before it starts the next.

    A chat stream may interleave its tool calls. So the text and the first tool call are sent as
    they arrive, and whatever else arrives after that call starts is sent when the stream ends.
    """

    def __init__(self, body: Any, *, requests_stream_usage: bool) -> None:
        chat_body = self._convert_request(body)
        if chat_body.get("stream") and requests_stream_usage:
            chat_body["stream_options"] = {"include_usage": True}
        self.request = ChatRequest(chat_body)
        self._body = body
        self._request_id = ""
        self._blocks: list[Block] = []  # those that have started; the last one is open
        self._accumulator: CompletionAccumulator | None = None
        self._fragments: list[str] = []  # of the open block's text
        self._sent_length = 0  # of the first tool call's arguments
        self._deferred_deltas: list[Block] = []

    def encode_completion(self, completion: JsonObject, request_id: str) -> bytes:
        self._request_id = request_id
        choice = completion["choices"][0]
        message = choice.get("message") or {}
        calls = message.get("tool_calls") or ()
        self._blocks = [*_list_texts(message, choice), *map(_convert_call, calls)]
        return msgspec.json.encode(self._build_reply(completion))

    def encode_chunk(self, chunk: Chunk, request_id: str) -> bytes:
        events = []
        if self._accumulator is None:
            self._request_id, self._accumulator = request_id, CompletionAccumulator()
            events.append(self._encode_start(chunk))
        self._accumulator.add_chunk(chunk)
        has_open_call = self._sent_length > 0
        for choice in chunk.get("choices") or ():
            for delta in _list_texts(choice.get("delta") or {}, choice):
                if has_open_call:
                    self._deferred_deltas.append(delta)
                else:
                    events += self._add_delta(delta)
        if self._accumulator.tool_calls:
            delta = _convert_call(self._accumulator.tool_calls[0])
            delta.text = delta.text[self._sent_length :]
            if delta.text and delta.name:  # the name is whole once the arguments start
                self._sent_length += len(delta.text)
                events += self._add_delta(delta)
        return b"".join(events)

    def encode_stream_end(self) -> bytes:
        assert self._accumulator is not None, "a stream has at least one chunk"
        events: list[bytes] = []
        for call in self._accumulator.tool_calls[1 if self._sent_length else 0 :]:
            events += self._add_delta(_convert_call(call), starts_block=True)
        for delta in self._deferred_deltas:
            events += self._add_delta(delta)
        events += self._close_block()
        return b"".join([*events, self._encode_end(self._accumulator.build_completion())])

    def _add_delta(self, delta: Block, *, starts_block: bool = False) -> Iterator[bytes]:
        if starts_block or not self._blocks or self._blocks[-1].kind != delta.kind:
            yield from self._close_block()
            self._blocks.append(Block(delta.kind, call_id=delta.call_id, name=delta.name))
            yield self._encode_block_start(len(self._blocks) - 1)
        self._fragments.append(delta.text)
        self._blocks[-1].logprobs += delta.logprobs
        yield self._encode_block_delta(len(self._blocks) - 1, delta)

    def _close_block(self) -> Iterator[bytes]:
        if self._blocks:
            self._blocks[-1].text, self._fragments = "".join(self._fragments), []
            yield self._encode_block_end(len(self._blocks) - 1)

    def _get_call_id(self, index: int) -> str:
        """Return the server's ID of a call. Some send none, but a tool's result must name one."""
        return self._blocks[index].call_id or f"call_{self._request_id}_{index}"

    def _get_model(self, completion: Mapping[str, Any]) -> str:
        return completion.get("model") or self.request.options.model or ""

    @abstractmethod
    def _convert_request(self, body: Any) -> JsonObject: ...

    @abstractmethod
    def _build_reply(self, completion: JsonObject) -> JsonObject:
        """Return the reply with `_blocks`, and the finish reason and usage of `completion`."""

    @abstractmethod
    def _encode_start(self, first_chunk: Chunk) -> bytes: ...

    @abstractmethod
    def _encode_block_start(self, index: int) -> bytes: ...

    @abstractmethod
    def _encode_block_delta(self, index: int, delta: Block) -> bytes: ...

    @abstractmethod
    def _encode_block_end(self, index: int) -> bytes: ...

    @abstractmethod
    def _encode_end(self, completion: JsonObject) -> bytes: ...


def read_usage(completion: Mapping[str, Any]) -> tuple[TokenUsage, JsonObject]:
    """Return the usage of `completion`, and the keys that Cascade has added to it."""
    usage = completion.get("usage") or {}
    added_keys = {"cascade_tiers": usage["cascade_tiers"]} if "cascade_tiers" in usage else {}
    return msgspec.convert(usage, TokenUsage), added_keys


def _list_texts(message: Mapping[str, Any], choice: Mapping[str, Any]) -> Iterator[Block]:
    for kind in _TEXT_KINDS:
        if text := join_text_parts(message.get(kind)):
            yield Block(kind, text, logprobs=list((choice.get("logprobs") or {}).get(kind) or ()))


def _convert_call(call: Mapping[str, Any]) -> Block:
    function = call.get("function") or {}
    arguments = function.get("arguments") or ""
    if not isinstance(arguments, str):  # some servers send the parsed object
        arguments = msgspec.json.encode(arguments).decode()
    return Block("tool_call", arguments, call.get("id") or "", function.get("name") or "")

"""Answer in the format of Anthropic's Messages API."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, ClassVar

import msgspec

from cascade.errors import ServerError
from cascade.llm.apis.conversion import JsonObject
from cascade.llm.apis.messages import convert_request
from cascade.llm.streaming import Chunk
from cascade.serving.apis.base import encode_event
from cascade.serving.apis.blocks import Block, BlockExchange, read_usage
from cascade.serving.errors import ErrorDescription

_ERROR_TYPE_BY_STATUS = frozendict(
    {
        401: "authentication_error",
        403: "permission_error",
        404: "not_found_error",
        413: "request_too_large",
        429: "rate_limit_error",
        503: "overloaded_error",
        504: "timeout_error",
    }
)


class MessagesExchange(BlockExchange):
    path: ClassVar[str] = "/v1/messages"

    @classmethod
    def encode_stream_error(cls, error: ErrorDescription) -> bytes:
        return encode_event(cls.build_error_document(error), "error")

    @staticmethod
    def build_error_document(error: ErrorDescription) -> JsonObject:
        default_type = "invalid_request_error" if error.status < 500 else "api_error"
        error_type = _ERROR_TYPE_BY_STATUS.get(error.status, default_type)
        return {"type": "error", "error": {"type": error_type, "message": error.message}}

    def _convert_request(self, body: Any) -> JsonObject:
        return convert_request(body)

    def _build_reply(self, completion: JsonObject) -> JsonObject:
        stop_reason = self._get_stop_reason(completion)
        content = [
            self._build_block(index, is_truncated=stop_reason == "max_tokens")
            for index in range(len(self._blocks))
        ]
        reply = self._build_initial_reply(completion)
        return reply | {"content": content, "stop_reason": stop_reason}

    def _build_initial_reply(self, completion: Mapping[str, Any]) -> JsonObject:
        return {
            "id": f"msg_{self._request_id}",
            "type": "message",
            "role": "assistant",
            "model": self._get_model(completion),
            "content": [],
            "stop_reason": None,
            "stop_sequence": None,
            "usage": _convert_usage(completion),
        }

    def _build_block(self, index: int, *, is_truncated: bool = False) -> JsonObject:
        block = self._blocks[index]
        if block.kind != "tool_call":
            return {"type": "text", "text": block.text}
        call = {"type": "tool_use", "id": self._get_call_id(index), "name": block.name}
        with suppress(ValueError, RecursionError):
            return call | {"input": msgspec.json.decode(block.text or "{}", type=dict)}
        if is_truncated:
            return call | {"input": {}}
        raise ServerError(
            "The model called a tool with arguments that are not a JSON object. Send the request "
            "again.",
            retryable=True,
        )

    def _get_stop_reason(self, completion: JsonObject) -> str:
        finish_reason = completion["choices"][0].get("finish_reason")
        kinds = {block.kind for block in self._blocks}
        if finish_reason == "length":
            return "max_tokens"
        if finish_reason == "content_filter" or "refusal" in kinds:
            return "refusal"
        # With a forced tool, the finish reason of a chat completion is "stop".
        return "tool_use" if "tool_call" in kinds else "end_turn"

    def _encode_start(self, first_chunk: Chunk) -> bytes:
        return _encode_event("message_start", message=self._build_initial_reply(first_chunk))

    def _encode_block_start(self, index: int) -> bytes:
        block = self._build_block(index)
        return _encode_event("content_block_start", index=index, content_block=block)

    def _encode_block_delta(self, index: int, delta: Block) -> bytes:
        fields = (
            {"type": "input_json_delta", "partial_json": delta.text}
            if delta.kind == "tool_call"
            else {"type": "text_delta", "text": delta.text}
        )
        return _encode_event("content_block_delta", index=index, delta=fields)

    def _encode_block_end(self, index: int) -> bytes:
        return _encode_event("content_block_stop", index=index)

    def _encode_end(self, completion: JsonObject) -> bytes:
        reply = self._build_reply(completion)
        delta = {"stop_reason": reply["stop_reason"], "stop_sequence": None}
        event = _encode_event("message_delta", delta=delta, usage=reply["usage"])
        return event + _encode_event("message_stop")


def _encode_event(name: str, **fields: Any) -> bytes:
    return encode_event({"type": name, **fields}, name)


def _convert_usage(completion: Mapping[str, Any]) -> JsonObject:
    usage, added_keys = read_usage(completion)
    cache_tokens = usage.cached_tokens + usage.cache_write_tokens
    return {
        "input_tokens": max((usage.prompt_tokens or 0) - cache_tokens, 0),
        "output_tokens": usage.completion_tokens or 0,
        "cache_read_input_tokens": usage.cached_tokens,
        "cache_creation_input_tokens": usage.cache_write_tokens,
        **added_keys,
    }

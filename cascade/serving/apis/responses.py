"""Answer in the format of OpenAI's Responses API."""

from collections.abc import Mapping
from time import time
from typing import Any, ClassVar

from cascade.llm.apis.conversion import JsonObject, select_keys
from cascade.llm.apis.responses import convert_request
from cascade.llm.streaming import Chunk
from cascade.serving.apis.base import encode_event
from cascade.serving.apis.blocks import Block, BlockExchange, read_usage
from cascade.serving.errors import ErrorDescription

RESPONSE_ID_PREFIX = "resp_cascade_"
_ECHOED_OPTIONS = (
    *("instructions", "max_output_tokens", "metadata", "parallel_tool_calls", "reasoning"),
    *("temperature", "text", "tool_choice", "tools", "top_logprobs", "top_p", "user"),
)
_INCOMPLETE_REASON_BY_FINISH_REASON = frozendict(
    length="max_output_tokens", content_filter="content_filter"
)
# For each kind of block: the name of its events, and their key for its whole text.
_EVENT_NAMES_BY_KIND = frozendict(
    content=("output_text", "text"),
    refusal=("refusal", "refusal"),
    tool_call=("function_call_arguments", "arguments"),
)


class ResponsesExchange(BlockExchange):
    path: ClassVar[str] = "/v1/responses"

    _event_count = 0
    _initial_reply: JsonObject | None = None

    @classmethod
    def encode_stream_error(cls, error: ErrorDescription) -> bytes:
        # The API's reference has the fields in the event, but its SDK raises only for `error`.
        fields = {"message": error.message, "code": error.code, "param": error.param}
        return encode_event({"type": "error", **fields, **cls.build_error_document(error)}, "error")

    def _convert_request(self, body: Any) -> JsonObject:
        return convert_request(body)

    def _build_reply(self, completion: JsonObject) -> JsonObject:
        finish_reason = completion["choices"][0].get("finish_reason")
        reason = _INCOMPLETE_REASON_BY_FINISH_REASON.get(finish_reason)
        status = "incomplete" if reason else "completed"
        return (self._initial_reply or self._build_initial_reply(completion)) | {
            "status": status,
            "incomplete_details": {"reason": reason} if reason else None,
            "output": [self._build_item(index, "completed") for index in range(len(self._blocks))],
            "usage": _convert_usage(completion) if completion.get("usage") else None,
        }

    def _build_initial_reply(self, completion: Mapping[str, Any]) -> JsonObject:
        return {
            "id": RESPONSE_ID_PREFIX + self._request_id,
            "object": "response",
            "created_at": int(time()),
            "status": "in_progress",
            "model": self._get_model(completion),
            "output": [],
            "error": None,
            "incomplete_details": None,
            "usage": None,
            "store": False,
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            **select_keys(self._body, *_ECHOED_OPTIONS),
        }

    def _get_item_id(self, index: int) -> str:
        prefix = "fc" if self._blocks[index].kind == "tool_call" else "msg"
        return f"{prefix}_{self._request_id}_{index}"

    def _build_item(self, index: int, status: str) -> JsonObject:
        block = self._blocks[index]
        item: JsonObject = {"id": self._get_item_id(index), "status": status}
        if block.kind == "tool_call":
            call = {"call_id": self._get_call_id(index), "name": block.name}
            return item | {"type": "function_call", **call, "arguments": block.text}
        content = [] if status == "in_progress" else [_build_part(block)]
        return item | {"type": "message", "role": "assistant", "content": content}

    def _encode_start(self, first_chunk: Chunk) -> bytes:
        reply = self._initial_reply = self._build_initial_reply(first_chunk)
        names = ("response.created", "response.in_progress")
        return b"".join(self._encode_event(name, response=reply) for name in names)

    def _encode_block_start(self, index: int) -> bytes:
        item = self._build_item(index, "in_progress")
        event = self._encode_event("response.output_item.added", output_index=index, item=item)
        return event + self._encode_part_event("added", index)

    def _encode_block_delta(self, index: int, delta: Block) -> bytes:
        name, _ = _EVENT_NAMES_BY_KIND[delta.kind]
        return self._encode_item_event(f"{name}.delta", index, delta.logprobs, delta=delta.text)

    def _encode_block_end(self, index: int) -> bytes:
        block = self._blocks[index]
        name, text_key = _EVENT_NAMES_BY_KIND[block.kind]
        item = self._build_item(index, "completed")
        return (
            self._encode_item_event(f"{name}.done", index, block.logprobs, **{text_key: block.text})
            + self._encode_part_event("done", index)
            + self._encode_event("response.output_item.done", output_index=index, item=item)
        )

    def _encode_end(self, completion: JsonObject) -> bytes:
        reply = self._build_reply(completion)
        return self._encode_event(f"response.{reply['status']}", response=reply)

    def _encode_part_event(self, action: str, index: int) -> bytes:
        block = self._blocks[index]
        if block.kind == "tool_call":
            return b""
        return self._encode_item_event(
            f"content_part.{action}", index, None, part=_build_part(block)
        )

    def _encode_item_event(
        self, name: str, index: int, logprobs: list[Any] | None, **fields: Any
    ) -> bytes:
        kind = self._blocks[index].kind
        if kind != "tool_call":
            fields["content_index"] = 0
        if kind == "content" and logprobs is not None:
            fields["logprobs"] = logprobs
        item_id = self._get_item_id(index)
        return self._encode_event(f"response.{name}", item_id=item_id, output_index=index, **fields)

    def _encode_event(self, name: str, **fields: Any) -> bytes:
        self._event_count += 1
        return encode_event(
            {"type": name, "sequence_number": self._event_count - 1, **fields}, name
        )


def _build_part(block: Block) -> JsonObject:
    if block.kind == "refusal":
        return {"type": "refusal", "refusal": block.text}
    return {
        "type": "output_text",
        "text": block.text,
        "annotations": [],
        "logprobs": block.logprobs,
    }


def _convert_usage(completion: JsonObject) -> JsonObject:
    usage, added_keys = read_usage(completion)
    input_tokens, output_tokens = usage.prompt_tokens or 0, usage.completion_tokens or 0
    output_details = completion["usage"].get("completion_tokens_details") or {}
    return {
        "input_tokens": input_tokens,
        "input_tokens_details": {
            "cached_tokens": usage.cached_tokens,
            "cache_write_tokens": usage.cache_write_tokens,
        },
        "output_tokens": output_tokens,
        "output_tokens_details": {"reasoning_tokens": output_details.get("reasoning_tokens") or 0},
        "total_tokens": input_tokens + output_tokens,
        **added_keys,
    }

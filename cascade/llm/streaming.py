"""Convert between the chunks of a streamed chat completion and the non-streamed completion."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from cascade.errors import ServerError
from cascade.llm.completion import CompletionError, decode_json
from cascade.llm.sse import EventDecoder

type Chunk = dict[str, Any]


class CompletionAccumulator:
    """Accumulate the first choice of a stream.

    The methods raise a retryable `ServerError` if the stream is malformed, is truncated or
    contains an error.
    """

    def __init__(self) -> None:
        self.is_done = False  # whether the [DONE] event was received
        self.finish_reason: str | None = None
        self._decoder = EventDecoder()
        self._completion: dict[str, Any] = {"object": "chat.completion"}
        self._fragments_by_key: dict[str, list[str]] = {}
        self.tool_calls: list[dict[str, Any]] = []
        self._tool_call_by_index: dict[int, dict[str, Any]] = {}
        self._token_logprobs: list[Any] = []

    def feed(self, block: bytes) -> Iterator[Chunk]:
        """Add and yield the chunks that `block` completes. An empty block ends the stream."""
        for event in self._decoder.decode_block(block):
            self.is_done = self.is_done or event.is_done
            if self.is_done:
                return
            with _translate_parse_errors():
                chunk = decode_json(event.data)
                if event.name == "error":
                    raise CompletionError(chunk.get("error") or chunk)
            self.add_chunk(chunk)
            yield chunk

    def add_chunk(self, chunk: Chunk) -> None:
        """Add a decoded chunk to the completion."""
        with _translate_parse_errors():
            if chunk.get("error"):
                raise CompletionError(chunk["error"])
            for key in ("id", "created", "model", "usage"):
                if chunk.get(key):
                    self._completion[key] = chunk[key]
            for choice in chunk.get("choices") or ():
                if choice.get("error"):
                    raise CompletionError(choice["error"])
                if not choice.get("index"):
                    self._add_delta(choice.get("delta") or {})
                    self._token_logprobs += (choice.get("logprobs") or {}).get("content") or ()
                    self.finish_reason = choice.get("finish_reason") or self.finish_reason

    def build_completion(self) -> dict[str, Any]:
        """Return the completion that the server would have sent without streaming."""
        if self.finish_reason is None:
            raise ServerError("the stream ended before a finish_reason was sent", retryable=True)
        message: dict[str, Any] = {"role": "assistant", "content": None}
        with _translate_parse_errors():
            for key, fragments in self._fragments_by_key.items():
                message[key] = "".join(fragments)
        if self.tool_calls:
            message["tool_calls"] = self.tool_calls
        choice = {
            "index": 0,
            "message": message,
            "finish_reason": self.finish_reason,
            "logprobs": {"content": self._token_logprobs},
        }
        return self._completion | {"choices": [choice]}

    def _add_delta(self, delta: dict[str, Any]) -> None:
        for key in ("content", "refusal"):
            if (text := join_text_parts(delta.get(key))) is not None:
                self._fragments_by_key.setdefault(key, []).append(text)
        for fragment in delta.get("tool_calls") or ():
            call = self._get_tool_call(fragment)
            call["id"] = fragment.get("id") or call["id"]
            for key in call["function"]:
                call["function"][key] += (fragment.get("function") or {}).get(key) or ""

    def _get_tool_call(self, fragment: dict[str, Any]) -> dict[str, Any]:
        """Return the call that `fragment` continues, or a new one."""
        index = fragment.get("index") or 0
        call = self._tool_call_by_index.get(index)
        # Some servers give every call the same index, so a name with a new ID starts a call.
        if call is None or (
            call["function"]["arguments"]
            and (fragment.get("function") or {}).get("name")
            and fragment.get("id") not in (None, call["id"])
        ):
            call = {"id": "", "type": "function", "function": {"name": "", "arguments": ""}}
            self._tool_call_by_index[index] = call
            self.tool_calls.append(call)
        return call


def join_text_parts(content: str | list[Any] | None) -> str | None:
    """Return the text of an answer's `content`, which some servers send as a list of parts."""
    if isinstance(content, list):
        return "".join(part.get("text") or "" for part in content)
    return content


def parse_stream(stream: bytes) -> dict[str, Any]:
    """Return the completion in `stream`, a whole response body of server-sent events."""
    accumulator = CompletionAccumulator()
    for _ in accumulator.feed(stream + b"\n\n"):
        pass
    return accumulator.build_completion()


def convert_to_chunks(completion: dict[str, Any]) -> Iterator[Chunk]:
    """Yield the chunks of a stream equivalent to `completion`, with the usage chunk last."""
    shared = {key: value for key, value in completion.items() if key not in ("choices", "usage")}
    shared["object"] = "chat.completion.chunk"
    for choice_index, choice in enumerate(completion["choices"]):
        delta = {"role": "assistant", **(choice.get("message") or {})}
        if calls := delta.get("tool_calls"):
            delta["tool_calls"] = [{"index": index, **call} for index, call in enumerate(calls)]
        content = {"delta": delta, "logprobs": choice.get("logprobs"), "finish_reason": None}
        finish: Chunk = {"delta": {}, "finish_reason": choice.get("finish_reason") or "stop"}
        yield shared | {"choices": [{"index": choice_index, **content}]}
        yield shared | {"choices": [{"index": choice_index, **finish}]}
    if completion.get("usage"):
        yield shared | {"choices": [], "usage": completion["usage"]}


@contextmanager
def _translate_parse_errors() -> Iterator[None]:
    """Raise `ServerError` in place of the errors that invalid JSON or a wrong type causes."""
    try:
        yield
    except (ValueError, AttributeError, TypeError, RecursionError) as error:
        raise ServerError(f"the stream is malformed ({error})", retryable=True) from error

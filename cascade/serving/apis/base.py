"""The interface of an API, and its implementation for chat completions."""

from typing import Any, ClassVar

import msgspec

from cascade.gate.chat_request import ChatRequest
from cascade.llm.apis.conversion import JsonObject
from cascade.llm.streaming import Chunk
from cascade.serving.errors import ErrorDescription


class Exchange:
    """One request in the API at `path`, and the encoding of its answer.

    This class is for chat completions, which need no conversion. The constructor raises
    `UsageError` if `body` is malformed, and `UntranslatableError` if the gate cannot answer it.
    """

    path: ClassVar[str] = "/v1/chat/completions"

    def __init__(self, body: Any, *, requests_stream_usage: bool) -> None:
        self.request = ChatRequest(body)

    def encode_completion(self, completion: JsonObject, request_id: str) -> bytes:
        return msgspec.json.encode(completion)

    def encode_chunk(self, chunk: Chunk, request_id: str) -> bytes:
        """Return the events for `chunk`. There may be none."""
        return encode_event(chunk)

    def encode_stream_end(self) -> bytes:
        return b"data: [DONE]\n\n"

    @classmethod
    def encode_stream_error(cls, error: ErrorDescription) -> bytes:
        return encode_event(cls.build_error_document(error))

    @staticmethod
    def build_error_document(error: ErrorDescription) -> JsonObject:
        fields = {"message": error.message, "type": error.type}
        return {"error": fields | {"param": error.param, "code": error.code}}


def encode_event(document: object, name: str | None = None) -> bytes:
    """Return `document` as one server-sent event."""
    event = b"data: %b\n\n" % msgspec.json.encode(document)
    return b"event: %b\n%b" % (name.encode(), event) if name else event

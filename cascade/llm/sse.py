"""Decode server-sent events from bytes.

The decoder differs from the HTML standard's in three ways. It emits a final event that has no
terminating blank line, which the standard discards. It skips an event with blank `data`, which
some servers send as a heartbeat. It also leaves `data` as bytes, so that invalid UTF-8 is an error
in the JSON parser instead of a replacement character in an answer.
"""

from collections.abc import Iterable, Iterator

from msgspec import Struct

_DEFAULT_EVENT_NAME = "message"


class ServerSentEvent(Struct, gc=False):
    name: str
    data: bytes

    @property
    def is_done(self) -> bool:
        """Whether this is the `[DONE]` event that ends an OpenAI-style stream."""
        return self.data.strip() == b"[DONE]"


class EventDecoder:
    """An incremental decoder. Block boundaries may be anywhere, even inside a character."""

    def __init__(self) -> None:
        self._partial_line: list[bytes] = []
        self._event_name = _DEFAULT_EVENT_NAME
        self._data_lines: list[bytes] = []

    def decode_block(self, block: bytes) -> list[ServerSentEvent]:
        """Return the events that `block` completes. An empty block marks the end of the stream."""
        if block and b"\n" not in block and b"\r" not in block:
            self._partial_line.append(block)  # joined once, so that a long line takes linear time
            return []
        # Unlike str.splitlines, bytes.splitlines does not split at U+2028, which JSON may contain.
        lines = b"".join([*self._partial_line, block]).splitlines(keepends=True)
        self._partial_line = []
        if not block:
            lines.append(b"\n")
        elif not block.endswith(b"\n"):  # a trailing CR may be the first half of CRLF
            self._partial_line.append(lines.pop())
        events = []
        for line in lines:
            field, _, value = line.rstrip(b"\r\n").partition(b":")
            if field == b"data":
                self._data_lines.append(value.removeprefix(b" "))
            elif field == b"event":
                self._event_name = value.strip().decode(errors="replace")
            elif not line.strip():
                data = b"\n".join(self._data_lines)
                if data and not data.isspace():
                    events.append(ServerSentEvent(self._event_name, data))
                self._event_name, self._data_lines = _DEFAULT_EVENT_NAME, []
        return events


def decode_events(blocks: Iterable[bytes]) -> Iterator[ServerSentEvent]:
    """Yield each event in the byte stream `blocks` as soon as it is complete."""
    decoder = EventDecoder()
    for block in filter(None, blocks):
        yield from decoder.decode_block(block)
    yield from decoder.decode_block(b"")

"""Write one HTTP response.

This uses plain ASGI instead of Starlette's `StreamingResponse`, so that one block can cover both
the wait for the first chunk and the stream, and a disconnect cancels either.
"""

from collections.abc import Mapping

from starlette.types import Send

STREAM_HEADERS = frozendict(
    {
        "content-type": "text/event-stream",
        "cache-control": "no-cache",
        "x-accel-buffering": "no",  # otherwise nginx buffers the chunks
    }
)


class ResponseWriter:
    """Call `send_final_content` outside `cancel_on_disconnect`.

    The server reports a disconnect once the response is complete.
    """

    def __init__(self, send: Send) -> None:
        self._send = send
        self.has_sent_headers = False
        self.extra_headers: dict[str, str] = {}  # sent with an answer and with an error

    async def send_headers(self, status: int, headers: Mapping[str, str]) -> None:
        self.has_sent_headers = True
        all_headers = {**headers, **self.extra_headers}
        raw_headers = [(name.encode(), value.encode()) for name, value in all_headers.items()]
        await self._send({"type": "http.response.start", "status": status, "headers": raw_headers})

    async def send_content_headers(
        self,
        status: int,
        content: bytes,
        media_type: str = "application/json",
        headers: Mapping[str, str] = frozendict(),
    ) -> None:
        """Send the headers of a response whose whole body is `content`."""
        await self.send_headers(
            status, {"content-length": str(len(content)), "content-type": media_type, **headers}
        )

    async def send_content(self, content: bytes) -> None:
        if content:
            await self._send({"type": "http.response.body", "body": content, "more_body": True})

    async def send_final_content(self, content: bytes) -> None:
        await self._send({"type": "http.response.body", "body": content})

"""Read an HTTP request's body, and detect a client that disconnects afterwards."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.types import Receive

from cascade.errors import UsageError

_object_decoder = msgspec.json.Decoder(dict[str, Any])


async def read_body(request: Request, max_body_bytes: int, *, allows_form: bool = False) -> bytes:
    """Return the unparsed body. Raise `HTTPException` if it is too large or not declared JSON.

    A web page can post a form or plain text to any origin, but JSON needs a CORS preflight. With
    `allows_form`, which is for file uploads, only `authorize_request` stops such a page.
    """
    media_type = request.headers.get("content-type", "").partition(";")[0]
    allowed_types = ("application/json", "multipart/form-data" if allows_form else None)
    if media_type.strip().lower() not in allowed_types:
        raise HTTPException(415, f"Content-Type must be application/json; got {media_type!r}.")
    if int(request.headers.get("content-length", 0)) > max_body_bytes:
        raise _build_size_error(max_body_bytes)
    content = bytearray()
    async for block in request.stream():
        content += block
        if len(content) > max_body_bytes:  # a chunked request has no Content-Length
            raise _build_size_error(max_body_bytes)
    return bytes(content)


def decode_json_object(content: bytes) -> dict[str, Any]:
    """Parse a request's body. Raise `UsageError` unless it is a JSON object."""
    try:
        return _object_decoder.decode(content)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"The request body must be a JSON object: {error}.") from error


def _build_size_error(max_body_bytes: int) -> HTTPException:
    return HTTPException(
        413,
        f"The request body exceeds max_body_bytes={max_body_bytes:,}. "
        "Shorten the request, or raise max_body_bytes under [serving].",
    )


@asynccontextmanager
async def cancel_on_disconnect(receive: Receive) -> AsyncIterator[None]:
    """Cancel the block and raise `ClientDisconnect` if the client disconnects.

    Read the request body first: this consumes all further ASGI messages.
    """

    async def wait_for_disconnect() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        cancel_scope.reschedule(0)

    try:
        # A timeout without a deadline is asyncio's way to cancel only this block of the task.
        async with asyncio.timeout(None) as cancel_scope:
            watcher = asyncio.create_task(wait_for_disconnect())
            try:
                yield
            finally:
                watcher.cancel()
    except TimeoutError:
        if cancel_scope.expired():
            raise ClientDisconnect from None
        raise

"""Request chat completions from one OpenAI-compatible server."""

import asyncio
import json
import logging
import random
from base64 import b64encode
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import (
    AbstractAsyncContextManager,
    aclosing,
    asynccontextmanager,
    contextmanager,
    suppress,
)
from math import inf
from time import perf_counter
from typing import Any, Self

import httpx
import msgspec

from cascade.config.models import ServerConfig
from cascade.errors import InputError, ServerError
from cascade.llm.completion import CompletionError, ParsedCompletion, decode_json, parse_completion
from cascade.llm.error_classification import (
    ResponseError,
    classify_failure,
    translate_transport_errors,
)
from cascade.llm.rejected_options import adapt_body, find_rejected_options
from cascade.llm.streaming import Chunk, CompletionAccumulator, convert_to_chunks, parse_stream
lazy from cascade.llm.transport import AiohttpTransport

logger = logging.getLogger(__name__)

INITIAL_BACKOFF_SECONDS = 0.5
MAX_BACKOFF_SECONDS = 60.0
CONNECT_TIMEOUT_SECONDS = 10.0
DRAIN_TIMEOUT_SECONDS = 0.1
MAX_RESPONSE_BYTES = 64 << 20  # about 200,000 streamed tokens
MAX_IDLE_CONNECTIONS = 128  # or the server's `concurrency`, if that is higher
_MIN_SECRET_LENGTH = 12  # a shorter word in a header or query value is a setting, not an API key


class TimedResponse(msgspec.Struct, gc=False):
    """A successful response and its latency."""

    completion: ParsedCompletion
    body: bytes  # the non-streamed completion, as JSON
    latency_ms: int


def get_elapsed_milliseconds(start_time: float) -> int:
    """Return the milliseconds since `start_time`, which is a value of `perf_counter`."""
    return round((perf_counter() - start_time) * 1000)


class ModelClient:
    """A client for one model. A failed request raises `ServerError`, with secrets redacted."""

    def __init__(
        self, server: ServerConfig, *, transport: httpx.AsyncBaseTransport | None = None
    ) -> None:
        self.server = server
        self._server_name = server.display_name
        base_url = httpx.URL(server.base_url)
        self._base_url = base_url.copy_with(
            path=base_url.path.rstrip("/").removesuffix("/chat/completions")
        )
        self._url = self._build_url("/chat/completions")
        api_key = server.get_api_key()
        self._headers = _build_headers(server, base_url, api_key)
        self._secrets = _list_secrets(server, base_url, api_key)
        self._transport = transport or AiohttpTransport(
            base_url,
            max_idle_count=max(MAX_IDLE_CONNECTIONS, server.concurrency),
            connect_seconds=min(server.timeout_seconds, CONNECT_TIMEOUT_SECONDS),
            read_seconds=server.timeout_seconds,
        )
        # The key is whether a request has tools, because a server may reject an option only then.
        self._rejected_options: dict[bool, set[str]] = {False: set(), True: set()}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception_info: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        await self._transport.aclose()

    async def request_completion(
        self,
        body: Mapping[str, Any],
        *,
        drop_stop_token: bool = False,
        retries: int = 0,
        timeout_seconds: float | None = None,
        on_retry: Callable[[ServerError], None] | None = None,
    ) -> TimedResponse:
        """Request a non-streamed completion. Retry a retryable error up to `retries` times.

        `timeout_seconds` shortens the server's own timeout for each attempt. `on_retry` is called
        with the error of each attempt that is retried, because that attempt may have been billed.
        """
        timeout_seconds = min(timeout_seconds or inf, self.server.timeout_seconds)
        retry_count = 0
        while True:
            try:
                return await self._request_once(body, drop_stop_token, timeout_seconds)
            except ServerError as error:
                if not error.retryable or retry_count >= retries:
                    raise
                if on_retry:
                    on_retry(error)
                backoff = INITIAL_BACKOFF_SECONDS * 2**retry_count * random.uniform(0.5, 1)
                delay = backoff if error.retry_after is None else error.retry_after
            await asyncio.sleep(min(delay, MAX_BACKOFF_SECONDS))
            retry_count += 1

    async def stream_completion(
        self, body: Mapping[str, Any], accumulator: CompletionAccumulator
    ) -> AsyncGenerator[Chunk]:
        """Yield each chunk on arrival, after adding it to `accumulator`.

        Closing the generator early closes the connection. If the server responds without
        streaming, its completion is converted to chunks.
        """
        async with self._open_response(self._send_adapted_body(body)) as response:
            with self._translate_body_errors(response.headers):
                if is_event_stream(response):
                    blocks = read_blocks(response)
                    while not accumulator.is_done:
                        block = await anext(blocks, b"")
                        for chunk in accumulator.feed(block):
                            yield chunk
                        if not block:
                            break
                    await _drain_stream(blocks)
                else:
                    content = await read_body(response)
                    parse_completion(content)  # raises unless the body is a completion
                    for chunk in convert_to_chunks(decode_json(content)):
                        accumulator.add_chunk(chunk)
                        yield chunk
                parse_completion(accumulator.build_completion())  # raises if it is incomplete

    def forward_request(
        self, path: str, content: bytes, headers: Mapping[str, str]
    ) -> AbstractAsyncContextManager[httpx.Response]:
        """POST `content` to `path` below the base URL, with `headers` and the server's own.

        The context manager yields a successful, unread response, and closes it on exit.
        """
        all_headers = self._headers.copy()
        all_headers.update(headers)
        if "anthropic-version" in headers and (api_key := self.server.get_api_key()):
            all_headers.setdefault("x-api-key", api_key)
        return self._open_response(self._send_content(self._build_url(path), all_headers, content))

    def _build_url(self, path: str) -> httpx.URL:
        return self._base_url.copy_with(path=self._base_url.path.rstrip("/") + path)

    async def _request_once(
        self, body: Mapping[str, Any], drop_stop_token: bool, timeout_seconds: float
    ) -> TimedResponse:
        start_time = perf_counter()
        with translate_transport_errors(self._server_name, timeout_seconds):
            # The transport's timeout applies to each read. This one applies to the whole request.
            async with asyncio.timeout(timeout_seconds):
                response = await self._send_adapted_body(body)
                try:
                    with self._translate_body_errors(response.headers):
                        content = await read_body(response)
                        if is_event_stream(response):
                            content = msgspec.json.encode(parse_stream(content))
                        completion = parse_completion(content, drop_stop_token=drop_stop_token)
                finally:
                    await response.aclose()
        return TimedResponse(completion, content, get_elapsed_milliseconds(start_time))

    @asynccontextmanager
    async def _open_response(
        self, pending_response: Awaitable[httpx.Response]
    ) -> AsyncIterator[httpx.Response]:
        """Yield the unread response, and close it on exit."""
        with translate_transport_errors(self._server_name, self.server.timeout_seconds):
            async with aclosing(await pending_response) as response:
                yield response

    async def _send_adapted_body(self, body: Mapping[str, Any]) -> httpx.Response:
        """Send `body`, and send it again each time that the server rejects an adaptable option.

        An adaptation applies to later requests only if it made this one succeed.
        """
        known_options = self._rejected_options["tools" in body]
        rejected_options = set(known_options)
        while True:
            try:
                content = msgspec.json.encode(adapt_body(body, rejected_options))
                result = await self._send_content(self._url, self._headers, content)
                break
            except ServerError as error:
                if not (new_options := find_rejected_options(body, error, rejected_options)):
                    raise
                rejected_options |= new_options
        for option in sorted(rejected_options - known_options):
            change = "sent as max_completion_tokens" if option == "max_tokens" else "not added"
            logger.warning("%s rejects %s, so it is %s.", self._server_name, option, change)
            known_options.add(option)
        return result

    async def _send_content(
        self, url: httpx.URL, headers: httpx.Headers, content: bytes
    ) -> httpx.Response:
        """Return a successful, unread response, or raise the server's error."""
        # With `stream`, httpx skips the headers that the transport derives anyway.
        request = httpx.Request("POST", url, headers=headers, stream=httpx.ByteStream(content))
        response = await self._transport.handle_async_request(request)
        if response.is_success:
            return response
        async with aclosing(response):
            with self._translate_body_errors(response.headers):
                content = await read_body(response)
        raise self._create_error(response.status_code, content, response.headers)

    @contextmanager
    def _translate_body_errors(self, headers: httpx.Headers) -> Iterator[None]:
        """Classify an error in the body of a successful response, and add the server's name."""
        try:
            yield
        except CompletionError as error:
            content = json.dumps({"error": error.error_object}).encode()
            # Suppress the cause, whose message is not redacted.
            raise self._create_error(None, content, headers) from None
        except (ServerError, UnicodeEncodeError) as error:
            is_retryable = not isinstance(error, ServerError) or error.retryable
            # A parser's own message, which may quote the response, is in parentheses.
            cause = str(error).partition(" (")[0]
            raise ResponseError(
                f"{self._server_name}: {error}.",
                safe_message=f"{self._server_name}: {cause}.",
                retryable=is_retryable,
            ) from error

    def _create_error(self, status: int | None, body: bytes, headers: httpx.Headers) -> ServerError:
        return classify_failure(self._server_name, status, body, headers, self._secrets)


def _build_headers(server: ServerConfig, url: httpx.URL, api_key: str | None) -> httpx.Headers:
    headers = {"Content-Type": "application/json", **server.headers}
    if url.userinfo:
        credentials = b64encode(f"{url.username}:{url.password}".encode()).decode()
        headers["Authorization"] = f"Basic {credentials}"
    if api_key:
        scheme = "Bearer " if server.api_key_header.lower() == "authorization" else ""
        headers[server.api_key_header] = scheme + api_key
    for name, value in headers.items():
        if not (value.isascii() and value.isprintable()):
            raise InputError(
                f"{server.model}: the value of the header {name} must be printable ASCII. "
                "Remove other characters from the API key or from the headers table."
            )
    return httpx.Headers(headers)


def _list_secrets(server: ServerConfig, url: httpx.URL, api_key: str | None) -> list[str]:
    """Return the strings that must not appear in an error, even if the server echoes them."""
    values = [*server.headers.values(), *url.params.values()]
    words = [word for value in values for word in value.split() if len(word) >= _MIN_SECRET_LENGTH]
    return [secret for secret in (api_key, url.password, *words) if secret]


def is_event_stream(response: httpx.Response) -> bool:
    return bool(response.headers.get("content-type", "").startswith("text/event-stream"))


async def read_blocks(response: httpx.Response) -> AsyncIterator[bytes]:
    """Yield the decompressed body. Raise `ServerError` once it exceeds `MAX_RESPONSE_BYTES`."""
    byte_count = 0
    # httpx's decoding takes four nested generators, which an uncompressed body does not need.
    is_raw = not (response.is_stream_consumed or "content-encoding" in response.headers)
    blocks: Any = response.stream if is_raw else response.aiter_bytes()
    async for block in blocks:
        byte_count += len(block)
        if byte_count > MAX_RESPONSE_BYTES:
            raise ServerError(
                f"the response is larger than {MAX_RESPONSE_BYTES >> 20} MB. Set a lower max_tokens"
            )
        yield block


async def read_body(response: httpx.Response) -> bytes:
    """Return the decompressed body, of at most `MAX_RESPONSE_BYTES`."""
    return b"".join([block async for block in read_blocks(response)])


async def _drain_stream(blocks: AsyncIterator[bytes]) -> None:
    """Read the rest of the body after the [DONE] event, so that the connection can be reused."""
    with suppress(TimeoutError, httpx.HTTPError, ServerError):
        async with asyncio.timeout(DRAIN_TIMEOUT_SECONDS):
            async for _ in blocks:
                pass

"""An httpx transport over aiohttp, which takes less CPU time than httpx's own.

`ModelClient` calls it directly: `httpx.AsyncClient` would store cookies, and log each URL with any
API key in its query.
"""

import ssl
from collections.abc import AsyncIterator
from contextvars import ContextVar
from functools import cache, lru_cache, partial
from typing import Any
from urllib.request import getproxies, proxy_bypass

import aiohttp
import httpx
import yarl
from aiohttp.client_proto import ResponseHandler
from aiohttp.connector import Connection

_KEEP_ALIVE_SECONDS = 5.0
_MAX_HEADER_BYTES = 64 << 10

# Whether the connector gave the current task's last request a connection that had been idle.
_is_connection_reused = ContextVar("is_connection_reused", default=False)


class AiohttpTransport(httpx.AsyncBaseTransport):
    """Sends requests to the server at `url`, on one event loop. It raises httpx's exceptions.

    At most `max_idle_count` connections are kept, and the number in use is not limited.
    """

    def __init__(
        self, url: httpx.URL, *, max_idle_count: int, connect_seconds: float, read_seconds: float
    ) -> None:
        self._proxy_url = _get_proxy_url(url)
        self._uses_tls = url.scheme == "https" or str(self._proxy_url).startswith("https")
        self._max_idle_count = max_idle_count
        self._timeout = aiohttp.ClientTimeout(connect=connect_seconds, sock_read=read_seconds)
        self._session: aiohttp.ClientSession | None = None  # creating it needs a running loop
        self._retry_session: aiohttp.ClientSession | None = None

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        """Return the unread response.

        A server may close an idle connection just as it is reused. If a reused connection closes
        before a response begins, `request` is sent once more on a new connection.
        """
        self._session = self._session or self._create_session(self._max_idle_count)
        try:
            try:
                response = await _send_request(self._session, request)
            except aiohttp.ServerDisconnectedError, aiohttp.ClientOSError, ConnectionResetError:
                if not _is_connection_reused.get():
                    raise
                self._retry_session = self._retry_session or self._create_session(0)
                response = await _send_request(self._retry_session, request)
        except (aiohttp.ClientError, ConnectionResetError) as error:
            raise _convert_error(error) from error
        return httpx.Response(
            response.status, headers=response.raw_headers, stream=_ResponseStream(response)
        )

    async def aclose(self) -> None:
        for session in filter(None, (self._session, self._retry_session)):
            await session.close()
        self._session = self._retry_session = None

    def _create_session(self, max_idle_count: int) -> aiohttp.ClientSession:
        connector = _Connector(
            max_idle_count,
            limit=0,
            keepalive_timeout=_KEEP_ALIVE_SECONDS,
            ssl=_get_tls_context() if self._uses_tls else True,
        )
        return aiohttp.ClientSession(
            connector=connector,
            proxy=self._proxy_url,
            timeout=self._timeout,
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"Accept-Encoding": "identity"},
            auto_decompress=False,  # httpx decompresses
            max_line_size=_MAX_HEADER_BYTES,
            max_field_size=_MAX_HEADER_BYTES,
        )


class _Connector(aiohttp.TCPConnector):
    """Limits the idle connections, which aiohttp does not, and records each reuse."""

    def __init__(self, max_idle_count: int, **options: Any) -> None:
        super().__init__(**options)
        self._max_idle_count = max_idle_count
        self._idle_protocols: set[ResponseHandler] = set()  # some may have closed since

    async def connect(self, *arguments: Any, **options: Any) -> Connection:
        _is_connection_reused.set(False)
        connection = await super().connect(*arguments, **options)
        protocol = connection.protocol
        assert protocol is not None
        _is_connection_reused.set(protocol in self._idle_protocols)
        self._idle_protocols.discard(protocol)
        connection.add_callback(partial(self._keep_or_close, protocol))
        return connection

    def _keep_or_close(self, protocol: ResponseHandler) -> None:
        if len(self._idle_protocols) >= self._max_idle_count:
            self._idle_protocols = set(filter(ResponseHandler.is_connected, self._idle_protocols))
        if len(self._idle_protocols) < self._max_idle_count:
            self._idle_protocols.add(protocol)
        else:
            protocol.force_close()


class _ResponseStream(httpx.AsyncByteStream):
    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response = response

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            while block := await self._response.content.readany():
                yield block
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError) as error:
            raise _convert_error(error) from error

    async def aclose(self) -> None:
        # The connection of a body that has wholly arrived is already back in the pool.
        self._response.close()


def _send_request(session: aiohttp.ClientSession, request: httpx.Request) -> Any:
    return session.request(
        request.method,
        _convert_url(request.url.scheme, request.url.netloc, request.url.raw_path),
        headers=[(name.decode(), value.decode()) for name, value in request.headers.raw],
        data=b"".join(request.stream) or None,  # type: ignore[arg-type]
        allow_redirects=False,  # a redirect would take the API key elsewhere
    )


@lru_cache(maxsize=64)
def _convert_url(scheme: str, netloc: bytes, raw_path: bytes) -> yarl.URL:
    """Return the URL without user information, which `ModelClient` sends as a header."""
    return yarl.URL(f"{scheme}://{netloc.decode()}{raw_path.decode()}", encoded=True)


def _convert_error(error: Exception) -> httpx.TransportError:
    """Return httpx's exception for `error`. aiohttp's message may have a URL, and so a key."""
    match error:
        case aiohttp.ConnectionTimeoutError():
            return httpx.ConnectTimeout("")
        case aiohttp.ClientConnectorError():
            return httpx.ConnectError(str(error.os_error))
        case aiohttp.ClientHttpProxyError():
            return httpx.ConnectError(f"the proxy responded with HTTP {error.status}")
        case aiohttp.InvalidURL() | aiohttp.NonHttpUrlClientError():
            return httpx.ConnectError("the URL of the server or of the proxy is not valid")
        case TimeoutError():
            return httpx.ReadTimeout("")
        case OSError():
            return httpx.ReadError("")
    return httpx.RemoteProtocolError("")


@cache
def _get_tls_context() -> ssl.SSLContext:
    """Return the TLS context that all transports share, because loading certificates is slow."""
    return httpx.create_ssl_context()


def _get_proxy_url(url: httpx.URL) -> str | None:
    """Return the proxy that the environment configures for `url`, or None."""
    proxies = {} if proxy_bypass(url.netloc.decode()) else getproxies()
    proxy_url = proxies.get(url.scheme) or proxies.get("all")
    if not proxy_url:
        return None
    return proxy_url if "://" in proxy_url else f"http://{proxy_url}"

"""Send the gate's answer to one request, in the format of the API that the client uses."""

import msgspec
from starlette.types import Receive, Send

from cascade.config.models import ServerConfig
from cascade.errors import ServerError
from cascade.gate.async_gate import Gate
from cascade.gate.trace import RoutingTrace
from cascade.serving.apis.base import Exchange
from cascade.serving.errors import describe_error
from cascade.serving.request_body import cancel_on_disconnect
from cascade.serving.response_headers import build_trace_headers
from cascade.serving.response_writer import STREAM_HEADERS, ResponseWriter


class Responder(ResponseWriter):
    """Passes one request to the gate, and sends the answer or the error to the client."""

    def __init__(self, gate: Gate, exchange: Exchange, receive: Receive, send: Send) -> None:
        super().__init__(send)
        self._gate = gate
        self._exchange = exchange
        self._request = exchange.request
        self._receive = receive

    async def send_answer(self, server: ServerConfig | None = None) -> RoutingTrace:
        """Send the answer of the cascade or, if `server` is given, of that model.

        Raises `ClientDisconnect` if the client disconnects, and `ServerError` if the top tier
        fails. After a `ServerError`, call `send_error`.
        """
        start = self._start_stream if self._request.options.stream else self._start_json_response
        async with cancel_on_disconnect(self._receive):
            trace, final_content = await start(server)
        await self.send_final_content(final_content)
        return trace

    async def send_error(self, error: ServerError) -> None:
        """Send `error` as the response or, if a stream has started, as its last event."""
        description = describe_error(error)
        if self.has_sent_headers:
            content = self._exchange.encode_stream_error(description)
        else:
            content = msgspec.json.encode(self._exchange.build_error_document(description))
            await self.send_content_headers(
                description.status, content, headers=description.headers
            )
        await self.send_final_content(content)

    async def _start_json_response(self, server: ServerConfig | None) -> tuple[RoutingTrace, bytes]:
        """Send the headers, and return the trace and the body that remains to be sent."""
        result = await self._gate.complete_request(self._request, server)
        content = self._exchange.encode_completion(result.completion, result.route.request_id)
        await self.send_content_headers(200, content, headers=build_trace_headers(result.route))
        return result.route, content

    async def _start_stream(self, server: ServerConfig | None) -> tuple[RoutingTrace, bytes]:
        """Send the headers and all chunks, and return the trace and the terminating events."""
        async with self._gate.stream_request(self._request, server) as stream:
            await self.send_headers(200, STREAM_HEADERS | build_trace_headers(stream.route))
            async for chunk in stream:
                await self.send_content(self._exchange.encode_chunk(chunk, stream.route.request_id))
        return stream.route, self._exchange.encode_stream_end()

"""The proxy: an ASGI application that serves the gate through OpenAI's and Anthropic's APIs."""

from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager, suppress

import msgspec
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from cascade.errors import CascadeError, ServerError
from cascade.gate.async_gate import Gate
from cascade.llm.apis.conversion import UntranslatableError
from cascade.serving.apis.base import Exchange
from cascade.serving.apis.messages import MessagesExchange
from cascade.serving.apis.responses import ResponsesExchange
from cascade.serving.auth import authorize_request, read_proxy_key
from cascade.serving.auto_model import AUTO_MODEL, AutoModel, is_auto_request
from cascade.serving.errors import describe_error
from cascade.serving.forwarding import FORWARDED_PATHS, Forwarder, MissingPathError
from cascade.serving.health import build_health_document
from cascade.serving.request_body import decode_json_object, read_body
from cascade.serving.responder import Responder
from cascade.serving.routing_headers import parse_routing_headers

_EXCHANGE_TYPE_BY_PATH = frozendict(
    {exchange.path: exchange for exchange in (Exchange, ResponsesExchange, MessagesExchange)}
)
_NOT_FOUND_MESSAGE = (
    f"No such path. This proxy answers {', '.join(_EXCHANGE_TYPE_BY_PATH)} and /v1/models, and "
    f"forwards {', '.join(sorted(FORWARDED_PATHS.keys() - _EXCHANGE_TYPE_BY_PATH.keys()))}. "
    "The base URL ends in /v1 for OpenAI's SDK, and has no path for Anthropic's."
)


def create_app(gate: Gate) -> Starlette:
    """Create the proxy as an ASGI application.

    Parameters
    ----------
    gate : Gate
        The gate that answers the requests. The application closes it at shutdown.

    Returns
    -------
    starlette.applications.Starlette
        Serves /v1/chat/completions, /v1/responses, /v1/messages, /v1/models, /v1/outcomes,
        /health and /metrics, and forwards some other paths to the top tier.
    """
    auto_model = AutoModel(gate.config, gate.metrics)
    endpoints = _Endpoints(gate, auto_model)

    @asynccontextmanager
    async def run_lifespan(app: Starlette) -> AsyncIterator[None]:
        async with aclosing(auto_model), gate:
            yield

    return Starlette(
        routes=[
            *(
                Route(path, endpoints, methods=["POST"])
                for path in _EXCHANGE_TYPE_BY_PATH | FORWARDED_PATHS
            ),
            Route("/v1/models", endpoints.list_models),
            Route("/v1/models/{model:path}", endpoints.list_models),
            Route("/v1/outcomes", endpoints.record_outcome, methods=["POST"]),
            Route("/health", endpoints.get_health),
            Route("/metrics", endpoints.get_metrics),
        ],
        exception_handlers={
            HTTPException: _handle_error,
            CascadeError: _handle_error,
            Exception: _handle_error,
        },
        lifespan=run_lifespan,
    )


class _Endpoints:
    """The proxy's endpoints. The instance itself is the ASGI endpoint for inference."""

    def __init__(self, gate: Gate, auto_model: AutoModel) -> None:
        self._gate = gate
        self._auto_model = auto_model
        self._proxy_key = read_proxy_key(gate.config.serving)
        self._max_body_bytes = gate.config.serving.max_body_bytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with suppress(ClientDisconnect):
            http_request = Request(scope, receive)
            exchange = await self._translate_or_forward(http_request, send)
            if exchange is None:
                return
            request = exchange.request
            responder = Responder(self._gate, exchange, receive, send)
            if is_auto_request(request) and not self._gate.dry_run:
                await self._auto_model.send_answer(responder, request, http_request.headers)
                return
            try:
                await responder.send_answer()
            except ServerError as error:
                await responder.send_error(error)

    async def _translate_or_forward(self, request: Request, send: Send) -> Exchange | None:
        """Return the request for the gate, or None if it was forwarded to the top tier's server."""
        path = request.scope["route"].path
        exchange_type = _EXCHANGE_TYPE_BY_PATH.get(path)
        is_parsed = exchange_type is not None or FORWARDED_PATHS[path].uses_tier_model
        content = await self._read_authorized_body(request, allows_form=not is_parsed)
        body = decode_json_object(content) if is_parsed else {}
        routing = parse_routing_headers(request.headers)
        exchange = feature = None
        if exchange_type:
            try:
                stream_usage = self._gate.config.serving.stream_usage
                exchange = exchange_type(body, requests_stream_usage=stream_usage)
                exchange.request.routing = routing
            except UntranslatableError as error:
                feature = error.feature
        # A request that opts out keeps all that its API offers, if the server has that API.
        if exchange is None or (routing.bypass and path in FORWARDED_PATHS):
            try:
                forwarder = Forwarder(self._gate, request, routing, send, body)
                await forwarder.forward_request(content, feature)
                return None
            except MissingPathError:
                if exchange is None:
                    raise
        return exchange

    async def record_outcome(self, request: Request) -> Response:
        content = await self._read_authorized_body(request)
        return _build_json_response(await self._auto_model.record_outcome(content))

    async def list_models(self, request: Request) -> Response:
        """List the models, or describe the requested one. The gate accepts any model name."""
        authorize_request(request.headers, self._proxy_key)
        if requested_name := request.path_params.get("model"):
            return _build_json_response(_describe_model(requested_name))
        names = dict.fromkeys(
            [
                "cascade",
                *self._gate.application_names[1:],
                self._gate.config.tiers[-1].model,
                AUTO_MODEL,
            ]
        )
        models = [_describe_model(name) for name in names]
        return _build_json_response({"object": "list", "data": models, "has_more": False})

    async def get_health(self, request: Request) -> Response:
        """Report the gated tiers' states. Load balancers call this, so it needs no key.

        The status code is always 200: without a gated tier the proxy costs more, but works.
        """
        return _build_json_response(build_health_document(self._gate))

    async def get_metrics(self, request: Request) -> Response:
        authorize_request(request.headers, self._proxy_key)
        content = generate_latest(self._gate.metrics.registry)
        return Response(content, media_type=CONTENT_TYPE_LATEST)

    async def _read_authorized_body(self, request: Request, *, allows_form: bool = False) -> bytes:
        authorize_request(request.headers, self._proxy_key)
        return await read_body(request, self._max_body_bytes, allows_form=allows_form)


def _describe_model(name: str) -> dict[str, object]:
    """Return the keys of OpenAI's model object, and those of Anthropic's."""
    return {
        **{"id": name, "object": "model", "created": 0, "owned_by": "cascade"},
        **{"type": "model", "display_name": name, "created_at": "1970-01-01T00:00:00Z"},
    }


def _build_json_response(
    document: object, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    return Response(msgspec.json.encode(document), status, headers, "application/json")


async def _handle_error(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException) and "route" not in request.scope:
        error = HTTPException(error.status_code, _NOT_FOUND_MESSAGE)
    is_messages_api = (
        "anthropic-version" in request.headers or MessagesExchange.path in request.scope["path"]
    )
    description = describe_error(error)
    document = (MessagesExchange if is_messages_api else Exchange).build_error_document(description)
    return _build_json_response(document, description.status, description.headers)

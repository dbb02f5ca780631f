"""The asynchronous gate: serve each request from the cheapest tier whose router accepts it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import httpx

from cascade.config.applications import DEFAULT_APPLICATION
from cascade.config.loader import ProjectConfig, load_config
from cascade.config.models import ServerConfig
from cascade.gate.application_selector import ApplicationSelector
from cascade.gate.chat_request import ChatRequest, Messages, RoutingOptions
from cascade.gate.health import TierHealth
from cascade.gate.metrics import Metrics
from cascade.gate.recording.observation_writer import ObservationWriter
from cascade.gate.resources import GateResources
from cascade.gate.runtime import ApplicationRuntime
from cascade.gate.startup_checks import validate_gate_config
from cascade.gate.trace import GateResult, RoutingTrace
from cascade.gate.worker_state import WorkerState
from cascade.io.files import PathLike
from cascade.llm.streaming import Chunk


@dataclass(frozen=True)
class Stream:
    """A streamed answer. Iterate over it to get the chunks.

    Attributes
    ----------
    route : RoutingTrace
        `tier` and `reason` are final. The top tier's call is added to `steps` when it ends.
    chunks : async iterator of dict
        The chat completion chunks, in OpenAI's format.
    """

    route: RoutingTrace
    chunks: AsyncIterator[Chunk]

    def __aiter__(self) -> AsyncIterator[Chunk]:
        return self.chunks


class Gate:
    """Answers each request with the cheapest tier whose router accepts the answer.

    Use a gate on one event loop, and close it with ``async with`` or `aclose`.

    Parameters
    ----------
    config : str, Path or ProjectConfig, optional
        The config file, or a config that is already loaded. The default is the nearest
        inference.toml in the working directory or its parents. The config of one application,
        from `select_application`, gives a gate that serves only that application.
    dry_run : bool, default=False
        Serve the top tier's answers, and log what the gate would have decided.
    transport : httpx.AsyncBaseTransport, optional
        Replaces the HTTP transport of every tier, for tests.
    worker_state : WorkerState, optional
        The state that the workers of `cascade serve` share.

    Attributes
    ----------
    config : ProjectConfig
        The loaded config.
    metrics : Metrics
        The gate's Prometheus metrics.
    application_names : tuple of str
        The applications that the gate serves, the default one first. Empty if the config has none.

    Raises
    ------
    InputError
        If the config is invalid or has fewer than two tiers, or the log is not writable.
    """

    def __init__(
        self,
        config: PathLike | ProjectConfig | None = None,
        *,
        dry_run: bool = False,
        transport: httpx.AsyncBaseTransport | None = None,
        worker_state: WorkerState | None = None,
    ) -> None:
        self.config = config = load_config(config)
        self.dry_run = dry_run
        self.worker_state = worker_state = worker_state or WorkerState()
        names = [config.application or DEFAULT_APPLICATION]
        names += () if config.application else config.application_names
        configs = {name: config.select_application(name) for name in names}
        self.application_configs = list(configs.values())
        for application_config in self.application_configs:
            validate_gate_config(application_config, dry_run=dry_run)
        has_applications = bool(config.application_names)
        self.application_names = tuple(names) if has_applications else ()
        self.metrics = Metrics(
            has_applications=has_applications, worker_directory=worker_state.directory
        )
        self._writers: dict[Path, ObservationWriter] = {}
        self._applications = {}
        for name, application_config in configs.items():
            metrics = self.metrics.select_application(name if has_applications else None)
            self._applications[name] = ApplicationRuntime(
                application_config,
                GateResources(metrics, transport, worker_state),
                self._open_writer(application_config),
                dry_run=dry_run,
            )
        self._selector = ApplicationSelector(config, self._applications)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception_info: object) -> None:
        await self.aclose()

    async def complete(
        self,
        /,
        messages: Messages,
        *,
        application: str | None = None,
        bypass: bool = False,
        **options: Any,
    ) -> GateResult:
        """Answer one request.

        Parameters
        ----------
        messages : str or sequence of dict
            Chat messages in OpenAI's format. A string stands for one user message.
        application : str, optional
            The name of an `[applications.NAME]` table. By default it is selected by `model`, then
            by its `system_prompt_contains`, then by its router's scope.
        bypass : bool, default=False
            Whether to send the request to the top tier, and log only its cost.
        **options
            Any other fields of a chat completion request, such as `max_tokens`.

        Returns
        -------
        GateResult
            The answer, and how the request was routed.

        Raises
        ------
        UsageError
            If the request is malformed. No tier is called.
        ServerError
            If the top tier fails. The failure of a lower tier escalates instead.
        """
        routing = RoutingOptions(application, bypass)
        return await self.complete_request(ChatRequest.from_messages(messages, options, routing))

    def stream(
        self,
        /,
        messages: Messages,
        *,
        application: str | None = None,
        bypass: bool = False,
        **options: Any,
    ) -> AbstractAsyncContextManager[Stream]:
        """Answer one request in chunks. The parameters and errors are those of `complete`.

        Returns
        -------
        async context manager of Stream
            Entering waits for the first chunk. Exiting cancels a call that is still running.
        """
        routing = RoutingOptions(application, bypass)
        return self.stream_request(ChatRequest.from_messages(messages, options, routing))

    async def complete_request(
        self, request: ChatRequest, server: ServerConfig | None = None
    ) -> GateResult:
        """Answer a parsed request. If `server` is given, it answers instead of the cascade."""
        with self._selector.select_for_request(request).open_request(request, server) as handler:
            return await handler.complete_request()

    @asynccontextmanager
    async def stream_request(
        self, request: ChatRequest, server: ServerConfig | None = None
    ) -> AsyncIterator[Stream]:
        """Answer a parsed request in chunks. `server` is as in `complete_request`."""
        with self._selector.select_for_request(request).open_request(request, server) as handler:
            trace, chunks = await handler.start_stream()
            async with aclosing(chunks):
                # Read one chunk now, so that a failed call raises before any header is sent.
                first_chunk = await anext(chunks)
                yield Stream(trace, _prepend_chunk(first_chunk, chunks))

    def select_application(self, routing: RoutingOptions, model: str | None) -> ApplicationRuntime:
        """Return the application of a request that has no messages, such as an embedding."""
        return self._selector.select_by_name(routing, model) or self._selector.default

    def get_health(self, application: str | None = None) -> dict[str, TierHealth]:
        """Return the state of each gated tier of `application` or the default one, by tier name."""
        return self.select_application(RoutingOptions(application), None).get_health()

    async def flush(self) -> None:
        """Wait until all running shadow calls have ended and all rows are in the log."""
        for application in self._applications.values():
            await application.wait_for_shadow_calls()  # first, because shadow calls add rows
        for writer in self._writers.values():
            await writer.flush()

    async def finish_shadow_calls(self) -> None:
        """Wait at most 10 seconds for the running shadow calls, and cancel the rest."""
        await asyncio.gather(*(each.finish_shadow_calls() for each in self._applications.values()))

    async def aclose(self) -> None:
        """Finish the shadow calls, close the connections, and write the remaining rows."""
        await asyncio.gather(*(each.aclose() for each in self._applications.values()))
        await asyncio.gather(*(asyncio.to_thread(each.close) for each in self._writers.values()))

    def _open_writer(self, config: ProjectConfig) -> ObservationWriter | None:
        """Return the writer of the log of `config`, which its applications may share."""
        path = config.observations_path
        if path is None or not (config.is_gate_enabled or config.application_names):
            return None
        if path not in self._writers:
            self._writers[path] = ObservationWriter(path, self.metrics)
        return self._writers[path]


async def _prepend_chunk(first_chunk: Chunk, chunks: AsyncIterator[Chunk]) -> AsyncIterator[Chunk]:
    yield first_chunk
    async for chunk in chunks:
        yield chunk

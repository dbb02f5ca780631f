"""The synchronous gate: a `Gate` that runs on its own event loop thread."""

import atexit
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, Self

import httpx

from cascade.config.loader import ProjectConfig
from cascade.errors import ServerError
from cascade.gate.async_gate import Gate, Stream
from cascade.gate.chat_request import Messages
from cascade.gate.trace import GateResult, RoutingTrace
from cascade.io.files import PathLike
from cascade.llm.streaming import Chunk
from cascade.utils.event_loop_thread import EventLoopThread


@dataclass(frozen=True)
class BlockingStream:
    """The synchronous form of `Stream`."""

    route: RoutingTrace
    chunks: Iterator[Chunk]

    def __iter__(self) -> Iterator[Chunk]:
        return self.chunks


class BlockingGate:
    """The synchronous form of `Gate`. It is thread-safe, and works inside a notebook.

    Parameters
    ----------
    config : str, Path or ProjectConfig, optional
        The config file, or a config that is already loaded. The default is the nearest
        inference.toml in the working directory or its parents.
    dry_run : bool, default=False
        Serve the top tier's answers, and log what the gate would have decided.
    transport : httpx.AsyncBaseTransport, optional
        Replaces the HTTP transport of every tier, for tests.

    Attributes
    ----------
    metrics : Metrics
        The gate's Prometheus metrics.
    """

    def __init__(
        self,
        config: PathLike | ProjectConfig | None = None,
        *,
        dry_run: bool = False,
        transport: httpx.AsyncBaseTransport | None = None,
    ) -> None:
        self._gate = Gate(config, dry_run=dry_run, transport=transport)
        self._loop_thread = EventLoopThread()
        self._is_closed = False
        self.metrics = self._gate.metrics
        # For a script that never closes its gate. This runs before the log writer's exit handler.
        atexit.register(self._finish_shadow_calls)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()

    def complete(self, /, messages: Messages, **options: Any) -> GateResult:
        """Answer one request. See `Gate.complete` for the parameters and errors."""
        return self._loop_thread.run_coroutine(self._gate.complete(messages, **options))

    @contextmanager
    def stream(self, /, messages: Messages, **options: Any) -> Iterator[BlockingStream]:
        """Answer one request in chunks, inside a `with` block. See `Gate.stream`."""
        run_coroutine = self._loop_thread.run_coroutine
        stack = AsyncExitStack()
        stream = run_coroutine(stack.enter_async_context(self._gate.stream(messages, **options)))
        try:
            chunks = iter(lambda: run_coroutine(_read_next_chunk(stream)), None)
            yield BlockingStream(stream.route, chunks)
        except ServerError as error:
            # Pass the error to the async block, so that it is not counted as a disconnect.
            run_coroutine(stack.__aexit__(type(error), error, error.__traceback__))
            raise
        finally:
            run_coroutine(stack.aclose())

    def flush(self) -> None:
        """Wait until all running shadow calls have ended and all rows are in the log."""
        self._loop_thread.run_coroutine(self._gate.flush())

    def close(self) -> None:
        """Do as `Gate.aclose`, and stop the threads. A second call does nothing."""
        if not self._is_closed:
            self._is_closed = True
            atexit.unregister(self._finish_shadow_calls)
            with self._loop_thread:
                self._loop_thread.run_coroutine(self._gate.aclose())

    def _finish_shadow_calls(self) -> None:
        self._loop_thread.run_coroutine(self._gate.finish_shadow_calls())


async def _read_next_chunk(stream: Stream) -> Chunk | None:
    return await anext(stream.chunks, None)

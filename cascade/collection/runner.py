"""Send the pending prompts to their models concurrently, and append each answer to the log."""

import asyncio
import logging
from collections import Counter, defaultdict
from collections.abc import Coroutine, Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import httpx

from cascade.collection.log_rows import build_log_row, build_observation
from cascade.collection.prompt_queue import PromptQueue
from cascade.collection.prompts import Prompt
from cascade.collection.request_body import build_collection_body
from cascade.collection.result import FailedRequest, list_completion_diagnostics
from cascade.collection.resumption import PendingCalls
from cascade.config.loader import ProjectConfig
from cascade.config.models import TierConfig
from cascade.errors import InputError, ServerError
from cascade.io.jsonl import append_rows
from cascade.llm.client import ModelClient, TimedResponse
from cascade.llm.error_classification import is_prompt_error
from cascade.llm.logprobs_check import (
    LogprobLevel,
    LogprobSupport,
    check_logprobs,
    detect_logprob_level,
)
from cascade.utils.diagnostics import Diagnostic
from cascade.utils.progress import DelayedProgressBar

logger = logging.getLogger(__name__)

MAX_RETRIES = 4
MAX_PROBE_RETRIES = 3
PROBE_PROMPT_COUNT = 4


class CollectionRunner:
    """One collection run. The public attributes accumulate its outcome.

    A candidate is treated as a gated tier.
    """

    def __init__(
        self,
        config: ProjectConfig,
        pending_calls: Sequence[PendingCalls],
        prompts_digest: str,
        log_path: Path,
        progress: DelayedProgressBar,
        transport: httpx.AsyncBaseTransport | None,
    ) -> None:
        self.written_count = 0
        self.diagnostics: Counter[Diagnostic] = Counter()
        self.failures: list[FailedRequest] = []
        self.logprob_support: list[LogprobSupport] = []
        self._config = config
        self._prompts_digest = prompts_digest
        self._log_path = log_path
        self._progress = progress
        self._tiers = [calls.tier for calls in pending_calls]
        self._queues = {
            tier.name: PromptQueue(prompts, has_answers=has_answers)
            for tier, prompts, has_answers in pending_calls
        }
        self._clients = {tier.name: ModelClient(tier, transport=transport) for tier in self._tiers}
        self._last_server_error: ServerError | None = None  # not caused by its prompt

    async def collect_answers(self, *, probe: bool) -> None:
        """Request all pending answers. With `probe`, check each gated tier's logprobs first."""
        # Tiers on the same server run one after the other, because the server may be able to
        # hold only one model in memory.
        tiers_by_url: defaultdict[str, list[TierConfig]] = defaultdict(list)
        for tier in self._tiers:
            tiers_by_url[tier.base_url].append(tier)
        try:
            if probe:
                await _gather_or_cancel(map(self._probe_server, tiers_by_url.values()))
            await _gather_or_cancel(map(self._collect_from_server, tiers_by_url.values()))
        except ServerError as error:
            raise ServerError(
                f"{error} Collection stopped after saving {self.written_count:,} new answers. "
                "Collect again with the same arguments to resume."
            ) from error
        finally:
            for client in self._clients.values():
                await client.aclose()
        self._require_answers()

    def _require_answers(self) -> None:
        """Raise `ServerError` if a model has no answer at all, or if this run got none.

        A rerun in which only over-long or filtered prompts fail again is not an error.
        """
        for name, queue in self._queues.items():
            if not queue.has_answers:
                raise ServerError(f"Every request failed for {name}. {queue.last_error}")
        if self._last_server_error and not self.written_count:
            raise ServerError(
                f"Every request failed ({len(self.failures):,} in all). {self._last_server_error} "
                "The earlier answers are in the log, and can be paired without these."
            )

    async def _probe_server(self, tiers: list[TierConfig]) -> None:
        for tier in tiers:
            if tier.logprobs or tier is not self._config.tiers[-1]:
                await self._probe_tier(tier)

    async def _probe_tier(self, tier: TierConfig) -> None:
        """Request the first few answers, and log them unless their u would be wrong.

        If no other prompt is pending, stopping would save no request, so a problem is only a
        warning.
        """
        queue = self._queues[tier.name]
        semaphore = asyncio.Semaphore(tier.concurrency)

        async def request_probe_answer(prompt: Prompt) -> TimedResponse | None:
            async with semaphore:
                return await self._request_answer(tier, prompt, MAX_PROBE_RETRIES)

        answers: list[tuple[Prompt, TimedResponse]] = []
        while queue and not answers:
            prompts = list(islice(queue, PROBE_PROMPT_COUNT))
            responses = await _gather_or_cancel(map(request_probe_answer, prompts))
            answers = [
                (prompt, response)
                for prompt, response in zip(prompts, responses, strict=True)
                if response
            ]
        if not answers:
            return
        received = [response for _, response in answers]
        bodies = [build_collection_body(self._config, tier, prompt) for prompt, _ in answers]
        if diagnostic := check_logprobs(self._config, tier, received, bodies):
            if queue:
                raise InputError(
                    f"{diagnostic.format_message()} To skip this check, pass probe=False."
                )
            logger.warning(diagnostic.format_message())
        support = LogprobSupport(tier.display_name, detect_logprob_level(received))
        self.logprob_support.append(support)
        # Report it now as well, so that the user can interrupt a long run and change servers.
        if queue and support.level is not LogprobLevel.TOP2:
            logger.warning(support.format_message())
        for prompt, response in answers:
            await self._record_response(tier, prompt, response)

    async def _collect_from_server(self, tiers: list[TierConfig]) -> None:
        for tier in tiers:
            await _gather_or_cancel(self._run_worker(tier) for _ in range(tier.concurrency))

    async def _run_worker(self, tier: TierConfig) -> None:
        for prompt in self._queues[tier.name]:
            if response := await self._request_answer(tier, prompt, MAX_RETRIES):
                await self._record_response(tier, prompt, response)

    async def _request_answer(
        self, tier: TierConfig, prompt: Prompt, retries: int
    ) -> TimedResponse | None:
        """Return the response, or None if only this request failed. Raise if the server did."""
        queue = self._queues[tier.name]
        try:
            response = await self._clients[tier.name].request_completion(
                build_collection_body(self._config, tier, prompt),
                drop_stop_token=self._config.get_drop_stop_token(tier),
                retries=retries,
            )
        except ServerError as error:
            queue.record_failure(error)
            self.failures.append(FailedRequest(prompt.location, str(error)))
            if not is_prompt_error(error):
                self._last_server_error = error
            return None
        finally:
            self._progress.add_progress()
        queue.record_success()
        return response

    async def _record_response(
        self, tier: TierConfig, prompt: Prompt, response: TimedResponse
    ) -> None:
        observation = build_observation(self._config, tier, prompt, response)
        observation.prompts_digest = self._prompts_digest
        await asyncio.to_thread(append_rows, self._log_path, [build_log_row(observation, prompt)])
        self.written_count += 1
        self.diagnostics.update(
            list_completion_diagnostics(tier, response.completion, prompt.options)
        )


async def _gather_or_cancel[T](coroutines: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Run `coroutines` concurrently. If one fails, cancel the others and raise its exception."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(coroutine) for coroutine in coroutines]
    except ExceptionGroup as errors:
        first_error = errors.exceptions[0]
    else:
        return [task.result() for task in tasks]
    # Outside the handler, because IPython prints a raw traceback if the context has a group.
    raise first_error

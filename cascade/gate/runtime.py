"""Create and close the components that all requests of one application share."""

import logging
from uuid import uuid4

import msgspec

from cascade.config.loader import ProjectConfig
from cascade.config.models import ServerConfig
from cascade.gate.chat_request import ChatRequest
from cascade.gate.health import TierHealth
from cascade.gate.metrics import Purpose
from cascade.gate.recording.observation_writer import ObservationWriter
from cascade.gate.recording.request_log import UsageLog
from cascade.gate.request_lifecycle import RequestLifecycle
from cascade.gate.request_planner import RequestPlanner
from cascade.gate.resources import GateResources
from cascade.gate.sampling.shadow_sampler import ShadowSampler
from cascade.gate.startup_checks import list_config_warnings
from cascade.gate.tiers.chain import TierChain
from cascade.gate.trace import Reason
from cascade.llm.client import ModelClient
from cascade.llm.pricing import Tokens, TokenUsage

logger = logging.getLogger(__name__)

SHUTDOWN_TIMEOUT_SECONDS = 10.0


class ApplicationRuntime:
    """Builds the components from `config`, and injects them into each request.

    `writer` may be shared with other applications, so the caller closes it.
    """

    def __init__(
        self,
        config: ProjectConfig,
        resources: GateResources,
        writer: ObservationWriter | None,
        *,
        dry_run: bool,
    ) -> None:
        self.config = config
        self._metrics = resources.metrics
        self._writer = writer
        self._dry_run = dry_run
        self._sampler = ShadowSampler.from_config(config, resources, dry_run=dry_run)
        self._tiers = TierChain(config, resources)
        self._planner = RequestPlanner(config, self._tiers, dry_run=dry_run)
        has_shadow_tiers = self._planner.has_shadow_tiers
        for text in list_config_warnings(
            config, dry_run=dry_run, has_shadow_tiers=has_shadow_tiers
        ):
            logger.warning("%s%s", resources.log_prefix, text)

    @property
    def top_model_client(self) -> ModelClient:
        """The top tier's client, for forwarded requests. Report each to `record_forwarded_call`."""
        return self._tiers.top_tier.client.model_client

    def is_in_scope(self, request: ChatRequest) -> bool:
        """Return whether this application's routers were fitted on requests like `request`."""
        return self._planner.is_in_fitted_scope(request)

    def open_request(self, request: ChatRequest, server: ServerConfig | None) -> RequestLifecycle:
        """Plan `request`, and return the context manager that yields its handler."""
        return RequestLifecycle(
            self.config,
            request,
            self._planner.build_plan(request, server),
            self._metrics,
            self._sampler,
            self._writer,
            dry_run=self._dry_run,
        )

    def record_forwarded_call(self, usage: TokenUsage | None, model: str | None = None) -> None:
        """Count a request that the top tier's server answered without the gate.

        `usage` is None if the response had no token counts. `model` is the model that was sent,
        if that may not be the top tier's. A call to another model is unpriced.
        """
        client, usage = self._tiers.top_tier.client, usage or TokenUsage()
        server, prices = client.server, client.prices
        if model not in (None, server.model):
            server, prices = msgspec.structs.replace(server, model=model), None
        self._metrics.requests(client.name, Reason.FORWARDED).inc()
        self._metrics.record_usage(client.name, Purpose.SERVING, usage, prices)
        if self._writer:
            log = UsageLog(self._writer, self._metrics.application, str(uuid4()))
            log.record_usage(server, Purpose.SERVING, Reason.FORWARDED, Tokens.from_usage(usage))

    def get_health(self) -> dict[str, TierHealth]:
        """Reload the router files, and return each gated tier's state."""
        self._tiers.reload_routers()
        return {
            tier.config.name: TierHealth.from_tier(tier, is_enabled=self.config.is_gate_enabled)
            for tier in self._tiers.gated_tiers
        }

    async def wait_for_shadow_calls(self) -> None:
        await self._sampler.wait_for_tasks()

    async def finish_shadow_calls(self) -> None:
        await self._sampler.wait_for_tasks(SHUTDOWN_TIMEOUT_SECONDS)

    async def aclose(self) -> None:
        await self.finish_shadow_calls()
        await self._tiers.aclose()

"""The configured tiers, cheapest first, with their clients and routers."""

import copy
from dataclasses import dataclass

from cascade.config.loader import ProjectConfig
from cascade.config.models import ServerConfig, TierConfig
from cascade.errors import InputError
from cascade.gate.call_observer import AUTO_TIER_NAME, VERIFIER_TIER_NAME
from cascade.gate.policies.escalation_policy import Policy
from cascade.gate.policies.router_loader import RouterLoader
from cascade.gate.policies.router_set import get_router_id, reconcile_policies
from cascade.gate.policies.stop_token_check import StopTokenCheck
from cascade.gate.resources import GateResources
from cascade.gate.tiers.client import TierClient
from cascade.gate.tiers.deadline import compute_timeout_seconds
from cascade.llm.request_body import RequestBody, get_token_limit
from cascade.llm.request_settings import TOKEN_LIMIT_OPTIONS
from cascade.utils.messages import truncate_repr


@dataclass(frozen=True, slots=True)
class Tier:
    config: TierConfig
    client: TierClient


@dataclass(frozen=True, slots=True)
class VerifierTier(Tier):
    """A candidate whose answer is an input of a gated tier's score."""

    def compute_timeout_seconds(self, default_seconds: float | None) -> float | None:
        """Return how long a client waits. `default_seconds` applies until a latency is known."""
        history = self.client.latency_history
        if history.max_seconds is None and not self.config.is_timeout_set:
            return default_seconds
        return compute_timeout_seconds(self.config, None, history)


@dataclass(frozen=True, slots=True)
class GatedTier(Tier):
    """A tier below the top tier, with one version of its router.

    A request keeps the version that it was planned with, even if the file changes meanwhile.
    """

    policy: Policy
    router_id: str | None
    stop_token_check: StopTokenCheck
    verifier: VerifierTier | None  # the one that the policy reads

    @property
    def is_circuit_open(self) -> bool:
        """Whether the tier or its verifier keeps failing."""
        return self.client.circuit_breaker.is_open or (
            self.verifier is not None and self.verifier.client.circuit_breaker.is_open
        )

    @property
    def timeout_seconds(self) -> float:
        """The timeout of a call that a client waits for."""
        return compute_timeout_seconds(self.config, self.policy.router, self.client.latency_history)

    @property
    def is_joint(self) -> bool:
        """Whether the router is certified only together with the other gated tier's."""
        return self.policy.router is not None and self.policy.router.metadata.is_joint

    def apply_token_cap(self, body: RequestBody) -> RequestBody:
        """Return a copy of `body` with the router's token cap, or `body` if that is not lower."""
        token_cap = self.policy.token_cap
        if token_cap is None or (get_token_limit(body) or token_cap + 1) <= token_cap:
            return body
        capped_body = copy.copy(body)  # this keeps the attributes of an `AdaptableBody`
        for option in body.keys() & TOKEN_LIMIT_OPTIONS or [self.config.max_tokens_field]:
            capped_body[option] = token_cap
        return capped_body


class TierChain:
    """Owns the connections to all model servers.

    `gated_tiers` is replaced by a new list whenever a router file changes.
    """

    def __init__(self, config: ProjectConfig, resources: GateResources) -> None:
        self._config = config
        self._resources = resources
        self._tier_clients = [self._create_client(tier.name, tier) for tier in config.tiers]
        self._auto_clients: list[TierClient] = []
        self._verifiers: dict[str, VerifierTier] = {}
        self._gated_configs = config.tiers[:-1]
        self._served_models = {client.name: client.served_model for client in self._tier_clients}
        verifier_name = config.fit.get("verifier")
        # Sampled requests record its answers, so that the next fit can choose it.
        self.configured_verifier = self._open_verifier(verifier_name) if verifier_name else None
        self._loaders = [
            RouterLoader(
                tier,
                config.tiers[index + 1 :],
                self._served_models,
                drop_stop_token=config.router.ucci_drop_stop_token,
                equivalent_servers=config.serving.equivalent_servers,
                extract=config.fit.get("extract"),
                open_verifier=self._open_verifier,
                log_prefix=resources.log_prefix,
            )
            for index, tier in enumerate(self._gated_configs)
        ]
        self._stop_token_checks = [
            StopTokenCheck(config, tier, resources.open_counter(f"stop_token/{tier.name}"))
            for tier in self._gated_configs
        ]
        self.top_tier = Tier(config.tiers[-1], self._tier_clients[-1])
        self.gated_tiers = self._build_gated_tiers()

    def reload_routers(self) -> None:
        """Reload each router file that has changed."""
        has_changed = False
        for loader in self._loaders:
            has_changed |= loader.reload_if_changed()
        if has_changed:
            self.gated_tiers = self._build_gated_tiers()

    def get_auto_client(self, server: ServerConfig) -> TierClient:
        """Return the client for a model that dollar routing selected, creating it on first use."""
        # A linear search, because `ServerConfig` is not hashable and there are few candidates.
        for client in self._auto_clients:
            if client.server == server:
                return client
        client = self._create_client(AUTO_TIER_NAME, server)
        self._auto_clients.append(client)
        return client

    async def aclose(self) -> None:
        verifier_clients = [verifier.client for verifier in self._verifiers.values()]
        for client in (*self._tier_clients, *self._auto_clients, *verifier_clients):
            await client.aclose()

    def _create_client(self, name: str, server: ServerConfig) -> TierClient:
        drop_stop_token = self._config.router.ucci_drop_stop_token
        return TierClient(name, server, self._resources, drop_stop_token=drop_stop_token)

    def _open_verifier(self, name: str) -> VerifierTier:
        """Return the candidate `name`. Raise `InputError` if it is missing or lacks its API key."""
        if name not in self._verifiers:
            if (candidate := self._config.candidates.get(name)) is None:
                raise InputError(
                    f"the verifier {truncate_repr(name)} is not a candidate in "
                    f"{self._config.path}. Add its table under [candidates]."
                )
            client = TierClient(
                VERIFIER_TIER_NAME,
                candidate,
                self._resources,
                drop_stop_token=candidate.drop_stop_token,
            )
            self._verifiers[name] = VerifierTier(candidate, client)
            self._served_models[name] = client.served_model
        return self._verifiers[name]

    def _build_gated_tiers(self) -> list[GatedTier]:
        configs = self._gated_configs
        policies = reconcile_policies(configs, [loader.policy for loader in self._loaders])
        return [
            GatedTier(
                config,
                client,
                policy,
                get_router_id(policy),
                check,
                self._verifiers[policy.verifier.name] if policy.verifier else None,
            )
            for config, client, policy, check in zip(
                configs, self._tier_clients[:-1], policies, self._stop_token_checks, strict=True
            )
        ]

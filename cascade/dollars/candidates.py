"""A candidate for a task: either a single model or a fitted cascade of models."""

from collections.abc import Callable
from typing import Self

from msgspec import Struct

from cascade.config.dollars import CascadeConfig, ModelConfig
from cascade.config.loader import ProjectConfig
from cascade.config.models import ServerConfig
from cascade.stats.binomial import OutcomeCounts
lazy from cascade.router.metadata import FitMetadata
lazy from cascade.router.model import Router


class CandidateTier(Struct, frozen=True):
    """One model of a candidate. A single model has one tier, and a cascade has up to three."""

    model: ModelConfig
    kept_share: float = 1.0  # of the requests that reach this tier
    fitted_model_name: str | None = None  # the gate keeps only answers with this model name
    verifier: ModelConfig | None = None  # is called whenever `model` is


class Candidate(Struct, frozen=True):
    name: str
    capability: int
    categories: list[str] | None  # None allows every category
    tiers: list[CandidateTier]
    gate_config: ProjectConfig | None = None  # None for a single model
    test_outcomes: OutcomeCounts = OutcomeCounts()  # of a cascade, on the test set of its fit

    @property
    def model(self) -> ModelConfig:
        """The model of a single candidate, or the top tier of a cascade."""
        return self.tiers[-1].model

    @classmethod
    def from_model(cls, name: str, model: ModelConfig) -> Self:
        return cls(name, model.capability, model.categories, [CandidateTier(model)])


def has_router_key(config: ProjectConfig) -> bool:
    """Return whether `config` names a router file for its lowest tier. It need not exist."""
    return len(config.tiers) > 1 and config.tiers[0].router_path is not None


def is_cascade_available(config: ProjectConfig) -> bool:
    """Return whether the gate is enabled, and every router file that it reads has been fitted."""
    router_paths = [tier.router_path for tier in config.tiers[:-1] if tier.router_path]
    return config.is_gate_enabled and all(path.exists() for path in router_paths)


def load_cascade_candidate(
    name: str,
    cascade: CascadeConfig,
    gate_config: ProjectConfig,
    resolve_server: Callable[[ServerConfig], ModelConfig],
) -> Candidate:
    """Build a candidate from the router files of `gate_config`. `resolve_server` finds prices."""
    tiers = []
    test_outcomes = []
    for tier in gate_config.tiers:
        model = resolve_server(tier)
        if tier.router_path is None or tier is gate_config.tiers[-1]:
            tiers.append(CandidateTier(model))
            break
        router = Router.load(tier.router_path)
        metadata = router.metadata
        if metadata.dropped:  # the fit found no saving from this tier, so the gate skips it
            continue
        verifier = gate_config.candidates.get(router.verifier.name) if router.verifier else None
        # Without a recorded share, assume the most expensive case: every request escalates.
        tiers.append(
            CandidateTier(
                model,
                metadata.val_kept_share or 0.0,
                metadata.models.small,
                resolve_server(verifier) if verifier else None,
            )
        )
        test_outcomes.append(_count_test_outcomes(metadata))
    return Candidate(
        name=name,
        capability=cascade.capability,
        categories=cascade.categories,
        tiers=tiers,
        gate_config=gate_config,
        # The test accuracy of one stage does not describe a cascade with two gated tiers.
        test_outcomes=test_outcomes[0] if len(test_outcomes) == 1 else OutcomeCounts(),
    )


def _count_test_outcomes(metadata: FitMetadata) -> OutcomeCounts:
    if metadata.test_accuracy is None:
        return OutcomeCounts()
    correct_count = round(metadata.test_accuracy * metadata.test_labelled_count)
    return OutcomeCounts(correct_count, metadata.test_labelled_count - correct_count)

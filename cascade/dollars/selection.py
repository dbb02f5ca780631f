"""Select the cheapest candidate that is capable and whose success rate is not shown to be low."""

from collections.abc import Mapping
from enum import StrEnum

from msgspec import Struct

from cascade.config.dollars import DollarsConfig
from cascade.dollars.candidates import Candidate
from cascade.dollars.cost_estimator import CostEstimator
from cascade.dollars.oracle.aggregates import RunAggregate, sum_aggregates
from cascade.dollars.token_estimator import TokenEstimate, estimate_tokens
from cascade.errors import UsageError
from cascade.stats.binomial import OutcomeCounts
from cascade.stats.significance import ALPHA

# Values of `Run.basis`.
MEASURED = "Measured"
COLD_START = "Cold start"

# The fit's escalation rate is a prior with the weight of this many runs in the category.
_PRIOR_RUN_COUNT = 30
_COST_TOLERANCE = 1e-9  # relative; absorbs rounding error in a cost that equals the limit


class SelectionMode(StrEnum):
    """The rule that selected a candidate. The values appear in `cascade route --json`."""

    CHEAPEST = "cheapest"
    EXPLORING = "exploring"
    BELOW_SUCCESS_FLOOR = "below_success_floor"
    BELOW_CAPABILITY_FLOOR = "below_capability_floor"


class Requirements(Struct, frozen=True):
    """What a category requires of a candidate."""

    capability_floor: int
    min_success: float


class ScoredCandidate(Struct, frozen=True, gc=False):
    """A candidate with its predicted cost and its eligibility for one task."""

    candidate: Candidate
    aggregate: RunAggregate  # of its recent runs in the task's category
    token_estimate: TokenEstimate
    cost: float
    is_capable: bool
    is_dropped: bool  # its success rate is significantly below `min_success`

    @property
    def outcomes(self) -> OutcomeCounts:
        """Its outcomes in the category, or while it has none, those on its fit's test set."""
        outcomes = self.aggregate.outcomes
        return outcomes if outcomes.trial_count else self.candidate.test_outcomes

    @property
    def basis(self) -> str:
        has_data = self.aggregate.measured_count or self.outcomes.trial_count
        return MEASURED if has_data else COLD_START


class Decision(Struct, frozen=True):
    """The result of `DollarRouter.route`.

    Attributes
    ----------
    run_id : int or None
        The ID of the stored run, or None in a dry run.
    category : str
        The task's category.
    requirements : Requirements
        The category's capability floor and minimum success rate.
    chosen : ScoredCandidate
        The selected candidate.
    mode : SelectionMode
        The rule that selected it.
    scored_candidates : list of ScoredCandidate
        The candidates that were compared, cheapest first.
    exclusion_reasons : dict of str to str
        For each candidate that was not compared, by name, the reason why.
    """

    run_id: int | None
    category: str
    requirements: Requirements
    chosen: ScoredCandidate
    mode: SelectionMode
    scored_candidates: list[ScoredCandidate]
    exclusion_reasons: dict[str, str]

    @property
    def number(self) -> int:
        """The prediction number, which is `run_id`. Raises `UsageError` in a dry run."""
        if self.run_id is None:
            raise UsageError(
                "A decision made with dry_run=True has no prediction number. "
                "Call route with dry_run=False."
            )
        return self.run_id

    @property
    def model(self) -> str:
        """The name of the selected candidate."""
        return self.chosen.candidate.name

    @property
    def fallbacks(self) -> list[Candidate]:
        """The candidates to try if the selected one fails, cheapest first.

        They are eligible, or fall short of a requirement only where the selected one does.
        """
        chosen = self.chosen
        min_capability = min(self.requirements.capability_floor, chosen.candidate.capability)
        return [
            scored.candidate
            for scored in self.scored_candidates
            if scored is not chosen
            and scored.candidate.capability >= min_capability
            and (chosen.is_dropped or not scored.is_dropped)
        ]

    @property
    def confidence(self) -> float:
        """1 minus the p-value of the test that the success rate is above `min_success`."""
        return self.chosen.outcomes.compute_confidence(self.requirements.min_success)


def score_candidates(
    candidates: list[Candidate],
    *,
    aggregates: Mapping[str, RunAggregate],
    task_length: int,
    requirements: Requirements,
    prior_output_tokens: int,
    cost_estimator: CostEstimator,
) -> list[ScoredCandidate]:
    """Return the candidates by increasing cost. Ties keep the order of `candidates`."""
    category_aggregate = sum_aggregates(aggregates.values())
    scored_candidates = []
    for candidate in candidates:
        aggregate = aggregates.get(candidate.name, RunAggregate())
        estimate = estimate_tokens(task_length, aggregate, category_aggregate, prior_output_tokens)
        call_probabilities = _estimate_call_probabilities(candidate, aggregate)
        cost = sum(
            probability * cost_estimator.estimate_cost(model, estimate.tokens)
            for tier, probability in zip(candidate.tiers, call_probabilities, strict=True)
            for model in (tier.model, tier.verifier)
            if model
        )
        # The two samples are tested separately. If they were pooled, a large test set could hide
        # a category in which the cascade fails.
        is_dropped = any(
            outcomes.is_significantly_below(requirements.min_success)
            for outcomes in (aggregate.outcomes, candidate.test_outcomes)
        )
        is_capable = candidate.capability >= requirements.capability_floor
        scored_candidates.append(
            ScoredCandidate(candidate, aggregate, estimate, cost, is_capable, is_dropped)
        )
    return sorted(scored_candidates, key=lambda scored: scored.cost)


def _estimate_call_probabilities(candidate: Candidate, aggregate: RunAggregate) -> list[float]:
    """Return, for each tier of `candidate`, the probability that a task reaches it."""
    tiers = candidate.tiers
    if len(tiers) == 1:
        return [1.0]
    escalated_count = aggregate.escalated_count + _PRIOR_RUN_COUNT * (1 - tiers[0].kept_share)
    probabilities = [1.0, escalated_count / (aggregate.gated_count + _PRIOR_RUN_COUNT)]
    for tier in tiers[1:-1]:
        probabilities.append(probabilities[-1] * (1 - tier.kept_share))
    return probabilities


def select_candidate(
    scored_candidates: list[ScoredCandidate], config: DollarsConfig
) -> tuple[ScoredCandidate, SelectionMode]:
    """Select one of `scored_candidates`, which must be sorted by increasing cost."""
    capable = [scored for scored in scored_candidates if scored.is_capable]
    if not capable:
        return _select_most_capable(scored_candidates), SelectionMode.BELOW_CAPABILITY_FLOOR
    eligible = [scored for scored in capable if not scored.is_dropped]
    if not eligible:
        return _select_by_upper_bound(capable), SelectionMode.BELOW_SUCCESS_FLOOR
    cheapest = eligible[0]
    max_cost = cheapest.cost * (1 + config.explore_eps) * (1 + _COST_TOLERANCE)
    for scored in eligible:
        if scored.aggregate.run_count < config.explore_n_min and scored.cost <= max_cost:
            return scored, SelectionMode.CHEAPEST if scored is cheapest else SelectionMode.EXPLORING
    return cheapest, SelectionMode.CHEAPEST


def _select_most_capable(scored_candidates: list[ScoredCandidate]) -> ScoredCandidate:
    if remaining := [scored for scored in scored_candidates if not scored.is_dropped]:
        return max(remaining, key=lambda scored: scored.candidate.capability)
    return _select_by_upper_bound(scored_candidates)


def _select_by_upper_bound(scored_candidates: list[ScoredCandidate]) -> ScoredCandidate:
    """Return the candidate with the highest upper confidence bound on its success rate.

    The significance level decreases as outcomes accumulate. That widens the bound of a candidate
    with few runs, so a good model whose first runs failed is selected again in time.
    """
    trial_count = sum(scored.aggregate.outcomes.trial_count for scored in scored_candidates)
    alpha = min(ALPHA, 1 / max(trial_count, 1))
    return max(scored_candidates, key=lambda scored: scored.outcomes.compute_upper_bound(alpha))

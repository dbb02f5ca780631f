"""Attribute a finished run to the model that answered, and compute its cost."""

from contextlib import suppress

from cascade.config.dollars import ModelConfig
from cascade.dollars.candidates import Candidate
from cascade.dollars.catalog import CandidateCatalog
from cascade.dollars.cost_estimator import compute_call_cost
from cascade.dollars.model_names import find_model_index
from cascade.dollars.runs import BilledCall, Call, Run
from cascade.errors import InputError
from cascade.llm.pricing import Tokens, UnknownPriceError


def update_billing(run: Run, catalog: CandidateCatalog) -> None:
    """Set the model, escalation flag and costs of `run` from its calls."""
    run.baseline = run.baseline_cost = run.is_escalated = None
    answer_calls = price_answer_calls(run, catalog)
    run.model = answer_calls[-1].candidate if answer_calls else run.last_candidate
    candidate = catalog.find_candidate(run.last_candidate)
    if answer_calls and candidate and candidate.gate_config:
        run.is_escalated = _match_calls_to_tiers(run.calls, candidate)[-1] > 0
    calls = [*answer_calls, *run.extra_calls]
    costs = [call.cost for call in calls if call.cost is not None]
    run.unpriced_call_count = len(calls) - len(costs)
    if run.tokens is None or answer_calls[-1].cost is None:
        run.cost, run.partial_cost = None, sum(costs) if costs else None
        return
    run.cost, run.partial_cost = sum(costs), None
    with suppress(UnknownPriceError):
        # The baseline would have been called once, so only the served answer's tokens count.
        baseline_model = catalog.resolve_model(catalog.baseline)
        run.baseline_cost = compute_call_cost(baseline_model, run.tokens, run.created_at)
        run.baseline = catalog.baseline


def price_answer_calls(run: Run, catalog: CandidateCatalog) -> list[BilledCall]:
    """Return `run.calls`, each with its cost and the candidate that it is attributed to."""
    candidate = catalog.find_candidate(run.last_candidate)
    resolved: list[tuple[str, ModelConfig | None]]
    if candidate and candidate.gate_config:
        tier_indices = _match_calls_to_tiers(run.calls, candidate)
        resolved = [(candidate.name, candidate.tiers[index].model) for index in tier_indices]
    else:
        resolved = [
            _resolve_responding_model(call.model, run, candidate, catalog) for call in run.calls
        ]
    return [
        price_call(call, name, model, run.created_at)
        for call, (name, model) in zip(run.calls, resolved, strict=True)
    ]


def price_call(
    call: Call, candidate_name: str, model: ModelConfig | None, timestamp: float
) -> BilledCall:
    """Price `call` at `model`. The cost is None if the token counts or the price are unknown."""
    cost = None
    if model and call.tokens:
        with suppress(UnknownPriceError):
            cost = compute_call_cost(model, call.tokens, timestamp)
    return BilledCall(candidate_name, call.model, call.tokens, cost)


def build_manual_calls(
    model_name: str, tokens: Tokens | None, run: Run, catalog: CandidateCatalog
) -> list[Call]:
    """Return the calls of `run`, given the user's statement that `model_name` answered.

    Raises `InputError` for a name that has no price or is not a tier of the chosen cascade, as it
    is probably misspelt.
    """
    chosen = catalog.find_candidate(run.last_candidate)
    if not (chosen and chosen.gate_config):
        # The result is unused: the call raises UnknownPriceError if the model has no price.
        compute_call_cost(catalog.resolve_model(model_name), Tokens(1, 1), run.created_at)
        return [Call(model_name, tokens)]
    tier_names = [tier.model.model for tier in chosen.tiers]
    if (served_index := find_model_index(model_name, tier_names)) is None:
        raise InputError(
            f"#{run.id} was routed to a cascade, so model must name the tier that answered: "
            f"{' or '.join(tier_names)}; got {model_name!r}."
        )
    # The tiers below the one that answered were called too.
    return [Call(name, tokens) for name in tier_names[: served_index + 1]]


def _match_calls_to_tiers(calls: list[Call], cascade: Candidate) -> list[int]:
    """Return the tier index of each call: by model name, or by order if no tier has that name."""
    top_index = len(cascade.tiers) - 1
    tier_indices: list[int] = []
    for call_index, call in enumerate(calls):
        start_index = min(tier_indices[-1] + 1, top_index) if tier_indices else 0
        remaining_tiers = cascade.tiers[start_index:]
        offset = find_model_index(call.model, [tier.model.model for tier in remaining_tiers])
        if offset is None and call_index == len(calls) - 1:
            # The last answer was served, and a gated tier serves only the model it was fitted on.
            offset = next(
                index
                for index, tier in enumerate(remaining_tiers)
                if tier.fitted_model_name in (None, call.model)
            )
        tier_indices.append(start_index + (offset or 0))
    return tier_indices


def _resolve_responding_model(
    name: str, run: Run, chosen: Candidate | None, catalog: CandidateCatalog
) -> tuple[str, ModelConfig | None]:
    """Return the name to attribute a call to, and the model to price it at (None if unknown)."""
    if chosen and (name == chosen.name or find_model_index(name, [chosen.model.model]) is not None):
        return chosen.name, chosen.model
    if (key := catalog.find_model_key(name)) is not None:
        return key, catalog.models[key]
    # A run may have been routed to a built-in model that this version no longer selects.
    if run.is_model_set_by_user or (
        catalog.uses_built_in_models and find_model_index(name, [run.last_candidate]) is not None
    ):
        return name, ModelConfig(model=name)
    if chosen is None or not chosen.model.base_url:
        # On odysseus, a name with a published price may refer to a local copy of the model.
        return name, None
    if chosen.model.has_configured_price or chosen.model.price_as:
        # `name` is the server's own name for the chosen model, such as a file or a deployment.
        return chosen.name, chosen.model
    return name, ModelConfig(model=name, base_url=chosen.model.base_url)

"""Format decisions and runs as text and as JSON documents.

The JSON keys are a public format, so they are written as literals and not taken from field names.
"""

from typing import Any

from cascade.dollars.candidates import CandidateTier
from cascade.dollars.cost_estimator import CostEstimator
from cascade.dollars.outcomes import OUTCOME_NAMES
from cascade.dollars.runs import Run
from cascade.dollars.selection import Decision, ScoredCandidate, SelectionMode
from cascade.llm.pricing import MAX_TOKEN_COUNT, Tokens
from cascade.stats.binomial import OutcomeCounts


def format_dollars(amount: float) -> str:
    """Use four decimals, or up to ten if a small amount needs them for two significant digits."""
    decimals = 4
    while decimals < 10 and 0 < abs(amount) < 10 ** (1 - decimals):
        decimals += 1
    return f"${amount:.{decimals}f}"


def format_decision(decision: Decision, run: Run | None, *, uses_built_in_models: bool) -> str:
    """Return the output of `cascade route`. `run` is given if the task was executed."""
    chosen = decision.chosen
    tokens, token_source = chosen.token_estimate
    capability_floor = decision.requirements.capability_floor
    lines = {
        "category": f"{decision.category} (capability floor {capability_floor})",
        "model": f"{decision.model}  [{chosen.basis}, confidence {decision.confidence:.2f}]",
        "est. cost": f"{format_dollars(chosen.cost)} ({tokens.total} tokens, {token_source})",
        "reason": format_selection_reason(decision),
        "prediction": f"#{decision.run_id}" if decision.run_id else "none (dry run)",
    }
    if uses_built_in_models:
        lines["candidates"] = "the built-in ones; list your own under [dollars.models]"
    if run:
        lines["run"] = format_run(run)
    return "\n".join(f"{label:<10} : {text}" for label, text in lines.items())


def format_run(run: Run) -> str:
    prefix = f"#{run.id} ({run.category}, {run.model})"
    if run.status == "open":
        return f"{prefix}: running; `cascade learn` will close it"
    if run.tokens is None:
        usage = "tokens unknown"
    else:
        qualifier = " (estimated)" if run.token_source == "estimated" else ""
        cost = "no price" if run.cost is None else format_dollars(run.cost)
        usage = f"{run.tokens.total} tokens{qualifier}, {cost}"
    if run.partial_cost is not None:
        usage += f", {format_dollars(run.partial_cost)} for its other calls"
    if run.known_cost is not None and run.unpriced_call_count:
        usage += f", {run.unpriced_call_count} unpriced call(s)"
    if run.fallback_candidate:
        usage += f", after {run.chosen_candidate} failed"
    text = f"{prefix}: {usage}, outcome {OUTCOME_NAMES[run.success]}"
    return f"{text}; {run.error}" if run.error else text


def format_selection_reason(decision: Decision) -> str:
    """Explain why `decision.chosen` was selected."""
    chosen, requirements, category = decision.chosen, decision.requirements, decision.category
    match decision.mode:
        case SelectionMode.EXPLORING:
            reason = f"exploring: it has only {chosen.aggregate.run_count} run(s) in `{category}`"
        case SelectionMode.BELOW_SUCCESS_FLOOR:
            reason = (
                "nothing qualifies: every capable candidate is measured below "
                f"{requirements.min_success:.0%} in `{category}`; chose the one with the highest "
                "upper bound on its success rate"
            )
        case SelectionMode.BELOW_CAPABILITY_FLOOR:
            reason = (
                f"nothing qualifies: no candidate has capability {requirements.capability_floor}; "
                f"chose the best available, with capability {chosen.candidate.capability}"
            )
        case SelectionMode.CHEAPEST:
            reason = f"cheapest capable for `{category}`"
            dropped_count = sum(
                scored.is_capable and scored.is_dropped for scored in decision.scored_candidates
            )
            if dropped_count:
                reason += f", with {dropped_count} dropped for low success"
    return f"{reason}; {_format_outcomes(chosen)}"


def _format_outcomes(scored: ScoredCandidate) -> str:
    if scored.aggregate.outcomes.trial_count:
        return str(scored.aggregate.outcomes)
    if scored.candidate.test_outcomes.trial_count:
        return f"{scored.candidate.test_outcomes} on its fit's test set"
    return "no outcome is recorded yet"


def _get_rejection_reason(scored: ScoredCandidate, decision: Decision) -> str | None:
    """Explain why `scored` was not selected, or return None if it was."""
    capability_floor = decision.requirements.capability_floor
    min_success = decision.requirements.min_success
    candidate, chosen = scored.candidate, decision.chosen
    if scored is chosen:
        return None
    if not scored.is_capable:
        return f"capability {candidate.capability} is below the floor of {capability_floor}"
    if candidate.test_outcomes.is_significantly_below(min_success):
        return f"measured below {min_success:.0%}: {candidate.test_outcomes} on its fit's test set"
    if scored.is_dropped:
        return f"measured below {min_success:.0%}: {scored.aggregate.outcomes}"
    if scored.cost > chosen.cost:
        return f"costs more: {format_dollars(scored.cost)} against {format_dollars(chosen.cost)}"
    if decision.mode is SelectionMode.EXPLORING:
        return "skipped in order to explore another candidate"
    return "costs the same, and comes later in the config"


def serialize_decision(decision: Decision, cost_estimator: CostEstimator) -> dict[str, Any]:
    """Return the document that `cascade route --json` prints."""
    compared = [
        _serialize_candidate(scored, decision, cost_estimator)
        for scored in decision.scored_candidates
    ]
    excluded = [
        {"model": name, "why_lost": reason} for name, reason in decision.exclusion_reasons.items()
    ]
    return {
        "prediction": decision.run_id,
        "category": decision.category,
        "capability_floor": decision.requirements.capability_floor,
        "min_success": decision.requirements.min_success,
        "model": decision.model,
        **_serialize_estimate(decision.chosen),
        "confidence": decision.confidence,
        "mode": decision.mode,
        "reason": format_selection_reason(decision),
        "candidates": compared + excluded,
    }


def serialize_run(run: Run) -> dict[str, Any]:
    """Return the document that `cascade record --json` and `cascade learn --json` print."""
    return {
        "prediction": run.id,
        "status": run.status,
        "category": run.category,
        "model": run.model,
        "answered_by": run.calls[-1].model if run.calls else None,
        "tokens": run.tokens and {**_serialize_tokens(run.tokens), "source": run.token_source},
        "cost": run.known_cost,
        "unpriced_calls": run.unpriced_call_count or 0,
        "outcome": OUTCOME_NAMES[run.success],
        "error": run.error,
    }


def _serialize_candidate(
    scored: ScoredCandidate, decision: Decision, cost_estimator: CostEstimator
) -> dict[str, Any]:
    candidate, outcomes = scored.candidate, scored.aggregate.outcomes
    test_outcomes = candidate.test_outcomes
    low, high = outcomes.compute_interval()
    return {
        "model": candidate.name,
        "capability": candidate.capability,
        **_serialize_estimate(scored),
        "prices": [_serialize_price(tier, cost_estimator) for tier in candidate.tiers],
        "runs": scored.aggregate.run_count,
        "success": {
            **_serialize_outcomes(outcomes),
            "rate": outcomes.rate,
            "low": low,
            "high": high,
        },
        "fit_test": _serialize_outcomes(test_outcomes) if test_outcomes.trial_count else None,
        "why_lost": _get_rejection_reason(scored, decision),
    }


def _serialize_estimate(scored: ScoredCandidate) -> dict[str, Any]:
    tokens, source = scored.token_estimate
    return {
        "basis": scored.basis,
        "estimated_cost": scored.cost,
        "estimated_tokens": {**_serialize_tokens(tokens), "total": tokens.total, "source": source},
    }


def _serialize_price(tier: CandidateTier, cost_estimator: CostEstimator) -> dict[str, Any]:
    quote = cost_estimator.get_quote(tier.model)
    return {
        "model": tier.model.model,
        "source": quote.source,
        "input": quote.token_prices.input,
        "output": quote.token_prices.output,
        "cached": quote.token_prices.cached,
        "cache_write": quote.token_prices.cache_write,
        "per_call": quote.token_prices.per_call,
        "max_input": quote.token_prices.long_context_start or MAX_TOKEN_COUNT,
    }


def _serialize_tokens(tokens: Tokens) -> dict[str, int]:
    return {
        "input": tokens.input,
        "output": tokens.output,
        "cached": tokens.cached,
        "cache_write": tokens.cache_write,
    }


def _serialize_outcomes(outcomes: OutcomeCounts) -> dict[str, int]:
    return {"successes": outcomes.successes, "failures": outcomes.failures}

"""Apply a signal to recorded calls, with the gate's own code."""

from typing import NamedTuple

import numpy as np

from cascade.fitting.costs.call_plan import CallPlan
from cascade.fitting.dataset import FitDataset
from cascade.signals.base import Signal, UncertaintySignal
from cascade.utils.array_types import FloatArray
from cascade.utils.progress import DelayedProgressBar
lazy from cascade.fitting.savings.selection import SignalChoice


class TierReplay(NamedTuple):
    """The score of each prompt, which is NaN where it always escalates, and the calls made."""

    scores: FloatArray
    call_plan: CallPlan


def replay_signal(
    signal: Signal, dataset: FitDataset, tier: int, choice: SignalChoice | None = None
) -> TierReplay:
    """Return what the gate would do with each prompt at the gated `tier`.

    This calls the gate's own code row by row. A vectorized copy could round differently, and the
    served threshold would then differ from the certified one. The prompts on which `choice` was
    made keep its out-of-fold results, unless they are frequent.
    """
    if isinstance(signal, UncertaintySignal):
        return TierReplay(dataset.u[tier], CallPlan())  # no row needs decoding
    policy = signal.call_policy
    scores, is_skipped = np.full(len(dataset), np.nan), np.zeros(len(dataset), dtype=bool)
    is_replayed = dataset.is_eligible[tier] | (policy.pre_router is not None)
    if choice is not None:
        is_rare = ~dataset.is_frequent[choice.prompts]
        rare_prompts = choice.prompts[is_rare]
        scores[rare_prompts] = choice.scores[is_rare]
        is_skipped[rare_prompts] = choice.is_pre_routed[is_rare]
        is_replayed[rare_prompts] = False
    prompts = np.flatnonzero(is_replayed)
    with DelayedProgressBar("Scoring", len(prompts), "row") as progress:
        for prompt, row in dataset.iter_pairs(tier, prompts):
            score = signal.compute_row_score(row) if dataset.is_eligible[tier, prompt] else None
            if score is None:
                is_skipped[prompt] = policy.is_pre_routed(row.prompt, row.system_prompt)
            else:
                scores[prompt] = score
            progress.add_progress()
    call_plan = CallPlan(
        is_skipped=is_skipped if policy.pre_router else None,
        token_cap=policy.token_cap,
        has_verifier=policy.verifier is not None,
    )
    return TierReplay(scores, call_plan)

"""Synthetic pairs with token counts, on which chosen saving options pay. Labels are simulated."""

import math

import numpy as np
from helpers.synthetic_data import fit_rows, make_rows

SAVING_OPTIONS = ("verifier", "cost_ranking", "token_cap", "pre_router")
PRICES = {
    "small": {"input": 0.25, "output": 1},
    "large": {"input": 2, "output": 8},
    "verifier": {"input": 0.05, "output": 0.2},
}
FIT_OPTIONS = {
    "signal": "auto",
    "verifier": "second",
    "prices": PRICES,
    "c_small": None,
    "c_large": None,
    "max_loss": 0.02,
}
PROMPT_TOKENS = 20
MAX_ORDINARY_TOKENS = 110
RUNAWAY_TOKENS = 1500


def make_saving_rows(*paying_options, count=2000, seed=0):
    """Return pairs in which each of `paying_options` has something to find, and no other has.

    - verifier: it is wrong on 15% of the prompts. Otherwise its answer is random.
    - cost_ranking: the large reply to a prompt with "essay" is 20 times as long as the others.
    - token_cap: a tenth of the small replies have `RUNAWAY_TOKENS`, and are wrong.
    - pre_router: the small model is wrong on the prompts with "zebra".
    """
    random = np.random.default_rng(seed)
    rows = make_rows(count, seed, small_model="fast", large_model="strong", large_correct=1)
    for row in rows:
        is_zebra, is_essay, is_runaway = (random.random(3) < (0.3, 0.3, 0.1)).tolist()
        is_runaway &= "token_cap" in paying_options
        is_hopeless = is_runaway or (is_zebra and "pre_router" in paying_options)
        is_correct = not is_hopeless and random.random() > 0.3 * row["u"]
        answer, other_answer = random.permutation(["yes", "no"]).tolist()
        verifier_error_rate = 0.15 if "verifier" in paying_options else 0.5
        is_verifier_correct = random.random() > verifier_error_rate
        ordinary_tokens = int(random.integers(90, MAX_ORDINARY_TOKENS + 1))
        large_tokens = (400 if is_essay else 20) if "cost_ranking" in paying_options else 130
        words = "zebra" if is_zebra else "walrus", "essay" if is_essay else "note"
        row |= {
            "prompt": f"{' '.join(words)} {row['prompt']}",
            "answer": answer if is_correct else other_answer,
            "large_answer": answer,
            "small_correct": int(is_correct),
            "finish_reason": "stop",
            "top2_logprobs": [[math.log(1 - row["u"] / 2), math.log(row["u"] / 2)]],
            "prompt_tokens": PROMPT_TOKENS,
            "completion_tokens": RUNAWAY_TOKENS if is_runaway else ordinary_tokens,
            "large_prompt_tokens": PROMPT_TOKENS,
            "large_completion_tokens": large_tokens,
            "candidates": {
                "second": {
                    "model_id": "second",
                    "answer": answer if is_verifier_correct else other_answer,
                    "finish_reason": "stop",
                    "prompt_tokens": PROMPT_TOKENS,
                    "completion_tokens": 100,
                }
            },
        }
    return rows


def fit_saving_rows(rows, **options):
    return fit_rows(rows, **FIT_OPTIONS | options)


def list_used_options(result):
    """Return those of `SAVING_OPTIONS` that a fit or a choice of signal uses."""
    names = [gain.name for gain in result.option_gains if gain.is_used]
    return [name for name in names if name in SAVING_OPTIONS]

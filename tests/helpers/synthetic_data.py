"""Synthetic pairs and observations with a known distribution. Their labels are simulated."""

import contextlib
import math

import numpy as np

from cascade.cli import main
from cascade.config.fit import FitOptions
from cascade.data.pair_table import PairTable
from cascade.errors import TargetUnreachable
from cascade.fitting.candidates import build_candidates
from cascade.fitting.certification import CertificationAnalysis
from cascade.fitting.dataset_builder import build_dataset
from cascade.fitting.pipeline import fit
from cascade.schemas.pair import Pair

COSTS = {"c_small": 1, "c_large": 10}
# Fit options. A call with 100 input and 10 output tokens costs $14 or $280 per million calls.
PRICED = {
    "c_small": None,
    "c_large": None,
    "prices": {"small": {"input": 0.1, "output": 0.4}, "large": {"input": 2, "output": 8}},
}
JOINT_OPTIONS = {"stage": "both", "max_loss": 0.05, "c_small": 1, "c_middle": 8, "c_large": 40}
LARGE_ACCURACY = 0.95


def make_rows(count=2000, seed=0, **fields):
    """Return pairs in which u is uniform and the small model is wrong with probability u ** 2."""
    random = np.random.default_rng(seed)
    u = random.random(count)
    small_correct = (random.random(count) >= u**2).astype(int)
    large_correct = (random.random(count) < LARGE_ACCURACY).astype(int)
    return [
        {
            "id": f"r{seed}-{index}",
            "stage": "local_fast",
            "prompt": f"question {seed} {index}",
            "u": float(u[index]),
            "answer": "right" if small_correct[index] else "wrong",
            "large_answer": "right" if large_correct[index] else "also wrong",
            "small_correct": int(small_correct[index]),
            "large_correct": int(large_correct[index]),
            "label_source": "human",
            "small_model": "small",
            "large_model": "large",
            "split": ("cal", "val", "val", "test")[index % 4],
        }
        | fields
        for index in range(count)
    ]


def make_topical_rows(count=2000, seed=0, logprobs=True):
    """Return pairs whose errors depend on a prompt word and on one uncertain token, not on u."""
    random = np.random.default_rng(seed)
    rows = make_rows(count, seed, large_correct=1)
    for row in rows:
        is_hard_topic, has_uncertain_token = random.random(2) < 0.15
        is_correct = int(random.random() > 0.003 + 0.5 * is_hard_topic + 0.4 * has_uncertain_token)
        token_uncertainties = random.random(20) * random.random() * 0.4
        if has_uncertain_token:
            token_uncertainties[0] = 0.95
        row |= {
            "prompt": f"{'zebra' if is_hard_topic else 'walrus'} {row['prompt']}",
            "u": float(token_uncertainties.mean()),
            "answer": "some text",
            "large_answer": "some text" if is_correct else "other text",
            "small_correct": is_correct,
        }
        if logprobs:
            row["top2_logprobs"] = [
                [math.log(1 - uncertainty / 2), math.log(uncertainty / 2)]
                for uncertainty in token_uncertainties
            ]
    return rows


def add_token_counts(row, input_tokens, output_tokens):
    """Return `row` with these counts for both models."""
    counts = {"prompt_tokens": input_tokens, "completion_tokens": output_tokens}
    return row | counts | {f"large_{name}": count for name, count in counts.items()}


def make_long_hard_rows(count=2000, seed=0):
    """Return `make_rows`, in which the prompts with u above 0.6 are 20 times as long."""
    return [
        add_token_counts(row, *((2000, 200) if row["u"] > 0.6 else (100, 10)))
        for row in make_rows(count, seed)
    ]


def compute_true_loss(threshold):
    """Return the expected accuracy loss of keeping u <= `threshold` under `make_rows`."""
    return threshold**3 / 3 - (1 - LARGE_ACCURACY) * threshold


def remove_labels(row):
    return row | {"small_correct": None, "large_correct": None, "label_source": None}


def remove_val_labels(rows):
    return [remove_labels(row) if row["split"] == "val" else row for row in rows]


def sample_three_tiers(count, seed):
    """Return u, correctness and answers, each as [tier][request].

    The two u are independent and uniform. The fast tier is wrong with probability u ** 3, the
    strong tier with probability u ** 3 / 2, and the top tier never.
    """
    random = np.random.default_rng(seed)
    u = random.random((2, count))
    correct = np.vstack([random.random((2, count)) >= u**3 * [[1], [0.5]], np.ones(count, bool)])
    answers = np.where(correct, "right", [["bad"], ["poor"], ["never"]])
    return u.tolist(), correct.astype(int).tolist(), answers.tolist()


def make_three_tier_pairs(count, seed):
    u, correct, answers = sample_three_tiers(count, seed)
    rows = [
        Pair(
            id=f"{index}-{stage}",
            request_id=str(index),
            stage=stage,
            prompt=f"q{index}",
            u=u[tier][index],
            answer=answers[tier][index],
            large_answer=answers[tier + 1][index],
            label_source="human",
            small_correct=correct[tier][index],
            large_correct=correct[tier + 1][index],
        )
        for tier, stage in enumerate(("local_fast", "local_strong"))
        for index in range(count)
    ]
    return PairTable.from_pairs(rows, "three tiers")


def _add_default_options(options):
    target = {} if options.keys() & {"tau", "budget"} else {"max_loss": 0.02}
    return {"stage": "local_fast"} | COSTS | target | options


def fit_rows(rows, **options):
    """Fit on `rows`, by default with stage local_fast, `COSTS` and max_loss 0.02."""
    return fit(PairTable.from_rows(rows), **_add_default_options(options))


def compute_kept_share(rows, **options):
    """Return the certified kept share, or 0. `c_large` is so high that any kept share saves."""
    with contextlib.suppress(TargetUnreachable):
        return fit_rows(rows, c_large=1000, **options).kept_share
    return 0


def build_analysis(rows, **options):
    """Return the `CertificationAnalysis` that `fit_rows` would decide by."""
    fit_options = FitOptions(**_add_default_options(options))
    dataset = build_dataset(PairTable.from_rows(rows), fit_options)
    candidates = build_candidates(dataset, fit_options)
    sweep = candidates.build_sweep(dataset, fit_options)
    return CertificationAnalysis(dataset, sweep, fit_options, candidates.scores)


def make_observation(request_id, stage, answer="a", u=0.2, **fields):
    return {
        "id": f"{request_id}-{stage.replace('_', '-')}",
        "request_id": request_id,
        "stage": stage,
        "model_id": {"local_fast": "small", "local_strong": "large", "cloud_api": "top"}.get(stage),
        "system_prompt": "",
        "prompt": f"question {request_id}",
        "answer": answer,
        "u": u,
        "escalated": None,
        "generation_time_ms": 5,
    } | fields


def run_fit(pairs_path, router_path, *extra_arguments, target=("--max-loss", "0.02")):
    """Run `cascade fit` in this process, and return its exit code."""
    arguments = ["fit", "--data", pairs_path, "--out", router_path, "--stage", "local_fast"]
    arguments += ["--c-small", COSTS["c_small"], "--c-large", COSTS["c_large"]]
    return main([str(argument) for argument in (*arguments, *target, *extra_arguments)])

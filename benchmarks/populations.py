"""Workloads as populations. Samples are drawn from them, so a router's true loss is known."""

import tempfile
from dataclasses import dataclass
from itertools import pairwise, product
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import pandas as pd

from cascade.config.stages import GATED_STAGES
from cascade.fitting.cost_model import CostModel
from cascade.fitting.threshold_sweep import DROPPED, ThresholdSweep
from cascade.schemas.pair import Pair
from cascade.workbench import PairTable, pair, read_pairs

REPOSITORY_ROOT = Path(__file__).parent.parent
WORKLOADS_DIRECTORY = REPOSITORY_ROOT.parent / "shared" / "workloads"
RECORDED_LOGS = {
    "callback (the demo)": REPOSITORY_ROOT / "data/demo/observations.jsonl.gz",
    "destination": REPOSITORY_ROOT / "benchmarks/data/destination.jsonl.gz",
    "returns (held out)": REPOSITORY_ROOT / "benchmarks/data/returns.jsonl.gz",
}
CAL_SIZE = 1250
VAL_SIZE = 2500
RECORDED_VAL_SIZE = 1500


class Draw(NamedTuple):
    """The question indices of one random sample."""

    cal_indices: np.ndarray
    val_indices: np.ndarray
    future_indices: np.ndarray  # the questions that represent future traffic


@dataclass
class Population:
    name: str
    pairs_by_tier: list[list[Pair]]  # [gated tier][question], all labelled
    has_prompts: bool = False

    def __post_init__(self) -> None:
        self.u = np.array([[row.u for row in rows] for rows in self.pairs_by_tier], dtype=float)
        gated_correct = [[row.small_correct for row in rows] for rows in self.pairs_by_tier]
        top_correct = [row.large_correct for row in self.pairs_by_tier[-1]]
        self.correct = np.array([*gated_correct, top_correct], dtype=int)
        self.losses = self.correct[-1] - self.correct
        self.has_answers = self.pairs_by_tier[0][0].answer is not None
        self.answers_differ = np.array(
            [
                (row.answer or "").strip() != (row.large_answer or "?").strip()
                for row in self.pairs_by_tier[0]
            ]
        )

    @property
    def gated_tier_count(self) -> int:
        return len(self.pairs_by_tier)

    def draw_sample(self, seed: int) -> Draw:
        rng = np.random.default_rng(seed)
        question_count = self.u.shape[1]
        if not self.has_prompts:
            return Draw(
                cal_indices=rng.choice(question_count, CAL_SIZE),
                val_indices=rng.choice(question_count, VAL_SIZE),
                future_indices=np.arange(question_count),
            )
        # The learned signal could memorize the words of its calibration prompts, so those are
        # excluded from future traffic.
        cal_indices, other_indices = np.split(
            rng.permutation(question_count), [question_count // 4]
        )
        return Draw(cal_indices, rng.choice(other_indices, RECORDED_VAL_SIZE), other_indices)

    def build_pair_table(self, draw: Draw) -> PairTable:
        """Return the drawn pairs. A question that is drawn twice becomes two distinct prompts."""
        question_indices = [*draw.cal_indices.tolist(), *draw.val_indices.tolist()]
        drawn_pairs = [
            msgspec.structs.replace(
                rows[question_index],
                id=str(row_index),
                request_id=str(row_index),
                stage=stage,
                split="cal" if row_index < len(draw.cal_indices) else "val",
                prompt=_replace_prefix(rows[question_index].prompt, row_index),
                label_source="reference",
            )
            for stage, rows in zip(GATED_STAGES, self.pairs_by_tier, strict=False)
            for row_index, question_index in enumerate(question_indices)
        ]
        return PairTable.from_pairs(drawn_pairs, self.name)

    def compute_best_kept_share(self, max_loss: float) -> float:
        """Return the largest share that any threshold on u keeps within `max_loss`."""
        order = np.argsort(self.u[0])
        is_last_of_ties = np.diff(self.u[0, order], append=np.inf) > 0
        is_within_loss = self.losses[0, order].cumsum() <= max_loss * len(order)
        valid_indices = np.flatnonzero(is_last_of_ties & is_within_loss)
        return (valid_indices[-1] + 1) / len(order) if len(valid_indices) else 0.0

    def compute_best_costs(self, max_loss: float, costs: tuple[float, ...]) -> list[float]:
        """Return the lowest relative cost within `max_loss`: fast alone, strong alone, and both."""
        grids = [[DROPPED, *np.quantile(u, np.linspace(0.01, 1, 100))] for u in self.u]
        sweep = ThresholdSweep(
            np.array(list(product(*grids))),
            self.u,
            CostModel.from_constants(costs, self.u.shape[1]),
        )
        is_within_loss = sweep.sum_by_step(self.losses) <= max_loss * sweep.prompt_count
        is_tier_used = sweep.thresholds != DROPPED
        return [
            sweep.cost[is_within_loss & (is_tier_used == used_tiers).all(axis=1)].min() / costs[-1]
            for used_tiers in ([True, False], [False, True], [True, True])
        ]


def _encode_prefix(row_index: int) -> str:
    """Encode `row_index` as whitespace, which makes a prompt unique and changes no feature."""
    return "." + f"{row_index:012b}".replace("0", " ").replace("1", "\t")


def add_index_prefix(prompt: str, row_index: int) -> str:
    return _encode_prefix(row_index) + prompt


def _replace_prefix(prompt: str | None, row_index: int) -> str | None:
    return prompt and _encode_prefix(row_index) + prompt.removeprefix(_encode_prefix(0))


def load_public_population(workload_name: str, *models: str) -> Population:
    """Load a public workload, with `models` as the tiers from the cheapest up."""
    table = pd.read_csv(WORKLOADS_DIRECTORY / f"{workload_name}.csv.gz", dtype={"answer": str})
    if table["u"].isna().all():
        table["u"] = 1 - table["p1"]
    table["answer"] = table["answer"].astype(object).where(table["answer"].notna(), None)
    rows_by_tier = [
        table[table["model"] == model].sort_values("request_id").to_dict("records")
        for model in models
    ]
    pairs_by_tier = [
        [
            Pair(
                u=small["u"],
                answer=small["answer"],
                small_correct=small["correct"],
                large_answer=large["answer"],
                large_correct=large["correct"],
            )
            for small, large in zip(small_rows, large_rows, strict=True)
        ]
        for small_rows, large_rows in pairwise(rows_by_tier)
    ]
    return Population(f"{workload_name}, {' + '.join(models[:-1])}", pairs_by_tier)


def load_recorded_population(name: str) -> Population:
    """Load one of `RECORDED_LOGS`, which include the prompts."""
    with tempfile.TemporaryDirectory() as directory:
        pairs_path = Path(directory, "pairs.jsonl")
        pair(RECORDED_LOGS[name], stage="local_fast", out=pairs_path)
        # Drop the user columns: their struct class is created at run time, so it cannot be
        # pickled for a worker process.
        field_count = len(Pair.__struct_fields__)
        rows = [Pair(*msgspec.structs.astuple(row)[:field_count]) for row in read_pairs(pairs_path)]
    rows = [msgspec.structs.replace(row, prompt=add_index_prefix(row.prompt, 0)) for row in rows]
    return Population(name, [rows], has_prompts=True)

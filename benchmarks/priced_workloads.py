"""Model pairs of mmlu_pro_confidence with token counts and prices, and a router's true dollars."""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from populations import Draw
from text_workloads import Row, Workload, get_reply_text, load_rows, read_questions

from cascade.llm.pricing import TokenPrices

MAX_LOSS = 0.02
VERIFIER_NAME = "verifier"
_FILE_NAME = "mmlu_pro_confidence"
_PROMPT_TOKENS = 250
# Dollars per million output tokens. Input costs a quarter of that. The first nine are the
# workload's own assumptions, and the others are assumed here.
_OUTPUT_PRICES = frozendict(
    {
        "gpt-4.1-nano": 0.4,
        "gpt-4.1-mini": 1.6,
        "gpt-4.1": 8,
        "gpt-4o-mini": 0.6,
        "gpt-4o": 10,
        "claude-3.5-haiku": 4,
        "claude-3.7-sonnet": 15,
        "qwen3-14b": 0.24,
        "qwen3-4b-think": 0.3,
        "qwen3-4b": 0.15,
        "qwen3-30b-a3b": 0.3,
        "qwen3-30b-a3b-think": 0.6,
        "llama-3.1-8b": 0.1,
        "llama-3.1-70b": 3,
        "llama-4-scout": 0.4,
        "llama-4-maverick": 1.6,
    }
)


class Outcome(NamedTuple):
    """One router on the future traffic of its draw."""

    saving: float = 0.0
    is_miss: bool = False  # whether the true loss exceeds MAX_LOSS
    used_options: tuple[str, ...] = ()


@dataclass(frozen=True)
class ModelPair:
    """A small and a large model, a verifier on offer, and the share of dollars to save."""

    small: str
    large: str
    verifier: str | None = None
    target: float | None = None

    @property
    def name(self) -> str:
        return f"{self.small} to {self.large}" + (f" ({self.verifier})" if self.verifier else "")

    @property
    def workload(self) -> Workload:
        has_logprobs = not self.small.startswith("claude")
        return Workload(
            _FILE_NAME, self.small, self.large, "regex:Answer: (.+)", uses_logprobs=has_logprobs
        )

    @property
    def prices(self) -> dict[str, TokenPrices]:
        models = {"small": self.small, "large": self.large, "verifier": self.verifier}
        return {role: _get_prices(model) for role, model in models.items() if model}


TABLE_PAIRS = (
    ModelPair("gpt-4.1-nano", "gpt-4.1", "qwen3-14b", 0.34),
    ModelPair("gpt-4.1-mini", "gpt-4.1", "gpt-4.1-nano", 0.40),
    ModelPair("gpt-4o-mini", "gpt-4o", "gpt-4.1-nano", 0.33),
    ModelPair("claude-3.5-haiku", "claude-3.7-sonnet", "gpt-4.1-nano", 0.18),
    ModelPair("qwen3-4b-think", "gpt-4.1", None, 0.22),
)
# The method's constants were chosen on these pairs.
DEVELOPMENT_PAIRS = (
    ModelPair("llama-4-scout", "gpt-4.1", "qwen3-4b"),
    ModelPair("llama-3.1-70b", "gpt-4o", "qwen3-4b"),
    ModelPair("qwen3-14b", "gpt-4.1", "llama-4-scout"),
    ModelPair("llama-4-maverick", "gpt-4.1", "qwen3-4b"),
    ModelPair("llama-3.1-70b", "claude-3.7-sonnet", "llama-4-scout"),
    ModelPair("qwen3-30b-a3b-think", "gpt-4.1", "llama-4-scout"),
)
# These were set aside before any result was seen. Do not choose anything on them.
HELD_OUT_PAIRS = (
    ModelPair("qwen3-30b-a3b", "claude-3.7-sonnet", "gpt-4o-mini"),
    ModelPair("gpt-4.1-nano", "gpt-4o", "llama-3.1-8b"),
    ModelPair("gpt-4.1-mini", "claude-3.7-sonnet", "qwen3-14b"),
    ModelPair("claude-3.5-haiku", "gpt-4o", "gpt-4o-mini"),
    ModelPair("qwen3-4b-think", "claude-3.7-sonnet", "gpt-4.1-nano"),
    ModelPair("gpt-4o-mini", "gpt-4.1", "qwen3-14b"),
    ModelPair("qwen3-4b", "llama-4-maverick", "llama-3.1-8b"),
)


def _get_prices(model: str) -> TokenPrices:
    price = _OUTPUT_PRICES[model]
    return TokenPrices.from_optional(price / 4, price, None, None)


@cache
def read_answer_values(model: str, key: str) -> np.ndarray:
    """Return a recorded number of each of `model`'s replies; NaN where it is absent."""
    questions = read_questions(_FILE_NAME)
    return np.array([question["answers"][model].get(key, np.nan) for question in questions], float)


def compute_call_costs(model: str, token_cap: int | None = None) -> np.ndarray:
    output_tokens = read_answer_values(model, "completion_tokens").clip(0, token_cap)
    return _get_prices(model).compute_cost(_PROMPT_TOKENS, output_tokens)


@cache
def load_priced_rows(pair: ModelPair) -> list[Row]:
    """Return the rows of `load_rows`, with token counts and the verifier's answer."""
    rows = []
    for row, question in zip(load_rows(pair.workload), read_questions(_FILE_NAME), strict=True):
        answers = question["answers"]
        fields = {
            "prompt_tokens": _PROMPT_TOKENS,
            "completion_tokens": answers[pair.small]["completion_tokens"],
            "large_prompt_tokens": _PROMPT_TOKENS,
            "large_completion_tokens": answers[pair.large]["completion_tokens"],
        }
        if pair.verifier:
            call = {
                "model_id": pair.verifier,
                "answer": get_reply_text(answers[pair.verifier]),
                "finish_reason": "stop",
                "prompt_tokens": _PROMPT_TOKENS,
                "completion_tokens": answers[pair.verifier]["completion_tokens"],
            }
            fields["candidates"] = {VERIFIER_NAME: call}
        rows.append(row | fields)
    return rows


@cache
def compute_losses(pair: ModelPair) -> np.ndarray:
    """Return the accuracy that keeping each question's small answer loses."""
    return np.array([row["large_correct"] - row["small_correct"] for row in load_priced_rows(pair)])


def measure_outcome(
    pair: ModelPair, draw: Draw, is_kept: np.ndarray, small_costs: np.ndarray
) -> Outcome:
    """Return the outcome on future traffic if each question pays `small_costs` first."""
    future = draw.future_indices
    kept, large_costs = future[is_kept[future]], compute_call_costs(pair.large)
    saving = (large_costs[kept].sum() - small_costs[future].sum()) / large_costs[future].sum()
    return Outcome(float(saving), bool(compute_losses(pair)[kept].sum() > MAX_LOSS * len(future)))

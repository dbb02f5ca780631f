"""Generate rows of a realistic size: 8 KB prompts, and 500-token answers with logprobs.

Words are drawn by Zipf's law from a synthetic vocabulary, so gzip shrinks the text no more than it
shrinks English. A row takes a random window of a corpus that is far larger than gzip's window.
"""

import math
import random
import string
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import accumulate
from typing import Any, NamedTuple

import msgspec

type Row = dict[str, Any]

PROMPT_LENGTH = 8_000
ANSWER_TOKEN_COUNT = 500
START_TIME = datetime(2026, 9, 1, tzinfo=UTC)
SYSTEM_PROMPT = "You answer questions about the customer's documents. Cite the passage you use."
# Version 0.1.0 did not record these keys of a pair.
NEWER_PAIR_KEYS = (
    *("tokens", "token_logprobs", "prompt_tokens", "completion_tokens"),
    *("large_prompt_tokens", "large_completion_tokens"),
)
_VOCABULARY_SIZE = 30_000
_CORPUS_WORD_COUNT = 1_000_000
_LOGPROB_POOL_SIZE = 20_000
_DIFFICULTY_COUNT = 16


class _LogprobPool(NamedTuple):
    """The encoded logprobs of many tokens of one difficulty."""

    top2: list[bytes]
    chosen: list[bytes]
    margin_sums: list[float]  # cumulative


class LongRowGenerator:
    """Generates the same rows for the same `seed`. Request ids start with `id_prefix`."""

    def __init__(self, seed: int = 0, id_prefix: str = "r") -> None:
        self._rng = rng = random.Random(seed)
        self._id_prefix = id_prefix
        vocabulary = [
            " " + "".join(rng.choices(string.ascii_lowercase, k=2 + round(math.log(rank, 5))))
            for rank in range(1, _VOCABULARY_SIZE)
        ]
        for rank, token in ((1, ","), (3, "."), (20, "\n"), (40, '"'), (300, "\u2019s")):
            vocabulary[rank] = token
        weights = [1 / rank for rank in range(1, _VOCABULARY_SIZE)]
        self._tokens = rng.choices(vocabulary, weights, k=_CORPUS_WORD_COUNT)
        self._corpus = "".join(self._tokens)
        self._pools = [self._build_pool(level) for level in range(_DIFFICULTY_COUNT)]

    def _build_pool(self, difficulty: int) -> _LogprobPool:
        rng = self._rng
        first = [
            1 - 0.6 * rng.betavariate(0.2 + difficulty / 8, 2) - 1e-6
            for _ in range(_LOGPROB_POOL_SIZE)
        ]
        probabilities = [(p, min(p, (1 - p) * rng.uniform(0.3, 0.9))) for p in first]
        logprobs = [(math.log(p), math.log(q)) for p, q in probabilities]
        return _LogprobPool(
            top2=[b"[%.9g,%.9g]" % pair for pair in logprobs],
            chosen=[b"%.9g" % chosen for chosen, _ in logprobs],
            margin_sums=list(accumulate((p - q for p, q in probabilities), initial=0)),
        )

    def _draw_tokens(self) -> list[str]:
        start = self._rng.randrange(len(self._tokens) - ANSWER_TOKEN_COUNT)
        return self._tokens[start : start + ANSWER_TOKEN_COUNT]

    def generate_pairs(self, pair_count: int, start_time: datetime = START_TIME) -> Iterator[Row]:
        """Yield pairs, one a second, with synthetic labels of the source "reference"."""
        rng = self._rng
        for index in range(pair_count):
            difficulty = rng.randrange(_DIFFICULTY_COUNT)
            pool = self._pools[difficulty]
            start = rng.randrange(_LOGPROB_POOL_SIZE - ANSWER_TOKEN_COUNT)
            end = start + ANSWER_TOKEN_COUNT
            prompt_start = rng.randrange(len(self._corpus) - PROMPT_LENGTH)
            tokens = self._draw_tokens()
            request_id = f"{self._id_prefix}{index}"
            prompt = f"{request_id}:{self._corpus[prompt_start : prompt_start + PROMPT_LENGTH]}"
            prompt_token_count = prompt.count(" ")
            yield {
                "id": f"{request_id}-local-fast",
                "request_id": request_id,
                "stage": "local_fast",
                "system_prompt": SYSTEM_PROMPT,
                "prompt": prompt,
                "u": 1 - (pool.margin_sums[end] - pool.margin_sums[start]) / ANSWER_TOKEN_COUNT,
                "answer": "".join(tokens),
                "large_answer": "".join(self._draw_tokens()),
                "small_model": "small",
                "large_model": "large",
                "small_latency_ms": rng.randrange(1_500, 2_500),
                "large_latency_ms": rng.randrange(6_000, 9_000),
                "small_correct": int(rng.random() > 0.5 * (difficulty / _DIFFICULTY_COUNT) ** 2),
                "large_correct": int(rng.random() < 0.97),
                "label_source": "reference",
                "split": rng.choice(("cal", "val", "val", "test")),
                "time": (start_time + timedelta(seconds=index)).isoformat(timespec="milliseconds"),
                "max_tokens": 2048,
                "finish_reason": "stop",
                "top2_logprobs": msgspec.Raw(b"[%b]" % b",".join(pool.top2[start:end])),
                "tokens": tokens,
                "token_logprobs": msgspec.Raw(b"[%b]" % b",".join(pool.chosen[start:end])),
                "prompt_tokens": prompt_token_count,
                "completion_tokens": ANSWER_TOKEN_COUNT,
                "large_prompt_tokens": prompt_token_count,
                "large_completion_tokens": ANSWER_TOKEN_COUNT,
            }

    def generate_requests(
        self, request_count: int, start_time: datetime = START_TIME
    ) -> Iterator[tuple[Row, Row]]:
        """Yield the small and the large model's log row of each pair from `generate_pairs`."""
        shared_keys = (
            *("request_id", "system_prompt", "prompt", "time", "max_tokens", "finish_reason"),
            *("prompt_tokens", "completion_tokens"),
        )
        small_keys = ("id", "stage", "answer", "u", "top2_logprobs", "tokens", "token_logprobs")
        for pair in self.generate_pairs(request_count, start_time):
            shared = {key: pair[key] for key in shared_keys}
            small = {key: pair[key] for key in small_keys}
            small |= {"model_id": "small", "generation_time_ms": pair["small_latency_ms"]}
            large = {
                "id": f"{pair['request_id']}-local-strong",
                "stage": "local_strong",
                "model_id": "large",
                "answer": pair["large_answer"],
                "generation_time_ms": pair["large_latency_ms"],
            }
            yield shared | small, shared | large


def omit_keys(row: Row, keys: tuple[str, ...]) -> Row:
    return {key: value for key, value in row.items() if key not in keys}

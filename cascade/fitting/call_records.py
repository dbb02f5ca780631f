"""Read the billed token counts and the latency of each recorded call."""

from collections.abc import Sequence
from typing import NamedTuple

from cascade.data.pair_table import PairTable
from cascade.utils.array_types import BoolArray, FloatArray


class CallRecords(NamedTuple):
    """One model's calls, with one element per request. An unknown value is NaN."""

    input_tokens: FloatArray
    output_tokens: FloatArray
    cached_tokens: FloatArray
    cache_write_tokens: FloatArray
    latency_ms: FloatArray

    def get_counted_mask(self) -> BoolArray:
        """Return which calls have counts that can be priced. Some servers report 0 for unknown."""
        has_valid_cache_counts = self.cached_tokens + self.cache_write_tokens <= self.input_tokens
        return has_valid_cache_counts & (self.input_tokens + self.output_tokens > 0)


class VerifierCalls(NamedTuple):
    model: str | None
    records: CallRecords


def read_tier_calls(tier_pairs: Sequence[PairTable]) -> list[CallRecords]:
    """Return the calls of each tier, given the rows of each gated tier."""
    gated_calls = [
        CallRecords(
            rows.columns.prompt_tokens,
            rows.columns.completion_tokens,
            rows.columns.cached_tokens,
            rows.columns.cache_write_tokens,
            rows.columns.small_latency_ms,
        )
        for rows in tier_pairs
    ]
    columns = tier_pairs[-1].columns
    top_calls = CallRecords(
        columns.large_prompt_tokens,
        columns.large_completion_tokens,
        columns.large_cached_tokens,
        columns.large_cache_write_tokens,
        columns.large_latency_ms,
    )
    return [*gated_calls, top_calls]

"""A pair: a small and a large model's answers to one request, as a row of the pairs file."""

import msgspec

from cascade.io.field_types import (
    RAW_NULL,
    Count,
    Flag,
    Label,
    Name,
    Number,
    Proportion,
    RawJson,
    Text,
    Time,
)
from cascade.io.record_reader import Record
from cascade.schemas.field_types import Detail, Settings, Split, Stage


class CandidateAnswer(msgspec.Struct, gc=False, omit_defaults=True):
    """A `[candidates.NAME]` model's answer to a pair's request, with the keys of its observation.

    `model_id` and `answer` are None if the call failed.
    """

    model_id: str | None = None
    answer: str | None = None
    finish_reason: str | None = None
    server: str | None = None
    max_tokens: int | None = None
    request_settings: dict[str, str] | None = None
    generation_time_ms: float | None = None
    prompt_tokens: int | None = None
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    completion_tokens: int | None = None


class Pair(Record):
    """A row of the pairs file. Field names are the stored keys (see docs/formats.md)."""

    id: Name = None
    u: Proportion = None
    small_correct: Label = None
    large_correct: Label = None
    request_id: Name = None
    stage: Stage = None
    system_prompt: Text = None
    prompt: Text = None
    answer: Text = None
    small_answer: Text = None  # DuDuClaw's alias of `answer`; readers move the value there
    large_answer: Text = None
    small_model: Name = None
    large_model: Name = None
    small_latency_ms: Number = None
    large_latency_ms: Number = None
    label_source: Name = None
    split: Split = None
    sampled: Flag = None
    thinned: Flag = None
    time: Time = None
    server: Name = None
    drop_stop_token: Flag = None
    max_tokens: Count = None
    finish_reason: Name = None
    top2_logprobs: RawJson = RAW_NULL
    u_reason: Text = None
    reference: Text = None
    request_settings: Settings = None
    large_request_settings: Settings = None
    large_finish_reason: Name = None
    large_max_tokens: Count = None  # None if the large model had no limit, or if it is unknown
    prompts_digest: Name = None
    request_options: Detail = RAW_NULL
    tool_calls: Detail = RAW_NULL
    large_tool_calls: Detail = RAW_NULL
    tokens: Detail = RAW_NULL
    token_logprobs: Detail = RAW_NULL
    # The billed token counts, as in `Observation`.
    prompt_tokens: Count = None
    cached_tokens: Count = None
    cache_write_tokens: Count = None
    completion_tokens: Count = None
    large_prompt_tokens: Count = None
    large_cached_tokens: Count = None
    large_cache_write_tokens: Count = None
    large_completion_tokens: Count = None
    application: Name = None
    large_imported_from: Name = None
    candidates: Detail = RAW_NULL  # a `CandidateAnswer` by candidate name

    def is_observation(self) -> bool:
        """Return whether this row is an observation that was passed in place of a pair."""
        is_unpaired = self.large_answer is None and self.large_correct is None
        return is_unpaired and "model_id" in self.get_extra_columns()

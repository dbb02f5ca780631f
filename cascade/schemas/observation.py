"""An observation: one tier's answer to one request, as a row of the observation log."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any, Self

import msgspec

from cascade.config.stages import STAGES, build_usage_stage
from cascade.io.column_names import normalize_column_name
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
    parse_text,
)
from cascade.io.jsonl import encode_lines
from cascade.io.line_reader import MAX_LINE_BYTES
from cascade.io.record_reader import Record
from cascade.schemas.field_types import Detail, ObservationStage, Settings, Split
from cascade.schemas.pair import Pair
lazy from cascade.config.loader import ProjectConfig
lazy from cascade.config.models import ServerConfig, TierConfig
lazy from cascade.llm.client import TimedResponse
lazy from cascade.llm.messages import PromptTexts
lazy from cascade.llm.pricing import Tokens
lazy from cascade.llm.request_body import get_token_limit
lazy from cascade.llm.request_options import select_request_options
lazy from cascade.llm.request_settings import extract_request_settings

# A pair combines two rows, and it too must fit on a line that can be read back.
MAX_ROW_BYTES = MAX_LINE_BYTES // 2 - (1 << 16)


class Observation(Record):
    """A row of the observation log. Field names and their order are those of the stored keys."""

    # The keys that DuDuClaw defines.
    id: Name = None
    request_id: Name = None
    stage: ObservationStage = None
    model_id: Name = None
    system_prompt: Text = None
    prompt: Text = None
    answer: Text = None
    u: Proportion = None
    mean_logprob: Number = None
    p_hat: Proportion = None
    escalated: Flag = None
    generation_time_ms: Number = None
    small_correct: Label = None
    large_correct: Label = None
    label_source: Name = None
    # The keys that Cascade adds to every row.
    time: Time = None
    requested_model: Name = None
    server: Name = None
    drop_stop_token: Flag = None
    max_tokens: Count = None
    finish_reason: Name = None
    prompt_tokens: Count = None  # includes `cached_tokens` and `cache_write_tokens`
    completion_tokens: Count = None  # as billed, so with any hidden reasoning
    top2_logprobs: RawJson = RAW_NULL
    # The keys from here on are written only if they have a value.
    u_reason: Text = None
    cached_tokens: Count = None
    cache_write_tokens: Count = None
    application: Name = None
    imported_from: Name = None  # the format of the log from which `import` took this answer
    sentinel_tokens: Count = None
    gate_reason: Name = None
    shadow: Flag = None
    sampled: Flag = None
    dry_run: Flag = None
    shadow_skipped: Flag = None
    split: Split = None
    reference: Text = None
    request_settings: Settings = None
    router_id: Name = None
    prompts_digest: Name = None  # of the prompts file from which `collect` took the request
    request_options: Detail = RAW_NULL
    tool_calls: Detail = RAW_NULL
    tokens: Detail = RAW_NULL
    token_logprobs: Detail = RAW_NULL

    @property
    def is_unfinished(self) -> bool:
        """Whether the call failed, was cancelled or was skipped, so that it has no answer."""
        return self.answer is None and self.finish_reason is None

    @classmethod
    def from_usage(
        cls, tier_name: str, server: ServerConfig, request_id: str, tokens: Tokens | None
    ) -> Self:
        """Create a row with only the cost of a call. `tokens` is None if they are unknown."""
        stage = build_usage_stage(tier_name)
        row = cls(
            id=build_row_id(request_id, stage),
            request_id=request_id,
            stage=stage,
            model_id=server.model,
            time=_format_current_time(),
            requested_model=server.model,
            server=server.address,
        )
        row.record_tokens(tokens)
        return row

    @classmethod
    def from_response(
        cls,
        config: ProjectConfig,
        tier: TierConfig,
        request_id: str,
        texts: PromptTexts,
        response: TimedResponse,
    ) -> Self:
        """Create the row for `tier`'s response. The gate's own fields are left as None."""
        completion = response.completion
        row = cls._from_request(config, tier, request_id, texts)
        row.model_id = completion.model or tier.model
        row.answer = completion.canonical_answer
        row.u = completion.u
        row.mean_logprob = completion.mean_logprob
        row.generation_time_ms = response.latency_ms
        row.finish_reason = completion.finish_reason
        row.prompt_tokens = completion.usage.prompt_tokens
        row.completion_tokens = completion.usage.completion_tokens
        row.cached_tokens = completion.usage.cached_tokens or None
        row.cache_write_tokens = completion.usage.cache_write_tokens or None
        row.top2_logprobs = _encode_raw(completion.top2_logprobs)
        row.tool_calls = _encode_raw(completion.tool_calls)
        row.tokens = _encode_raw(completion.decode_tokens())
        row.token_logprobs = _encode_raw(completion.get_token_logprobs())
        row.u_reason = completion.u_reason
        if completion.u_reason and completion.answer is not None and not tier.logprobs:
            row.u_reason = "this tier was not asked for logprobs"
        row.sentinel_tokens = completion.sentinel_tokens or None
        return row

    @classmethod
    def from_failure(
        cls,
        config: ProjectConfig,
        tier: TierConfig,
        request_id: str,
        texts: PromptTexts,
        cause: str,
    ) -> Self:
        """Create the row for a failed call to `tier`, with `cause` as its `u_reason`."""
        row = cls._from_request(config, tier, request_id, texts)
        row.model_id = tier.model
        row.generation_time_ms = 0
        row.u_reason = cause
        return row

    @classmethod
    def _from_request(
        cls, config: ProjectConfig, tier: TierConfig, request_id: str, texts: PromptTexts
    ) -> Self:
        system_prompt, prompt = texts
        return cls(
            id=build_row_id(request_id, tier.stage),
            request_id=request_id,
            stage=tier.stage,
            system_prompt=system_prompt,
            prompt=prompt,
            time=_format_current_time(),
            requested_model=tier.model,
            server=tier.address,
            drop_stop_token=config.get_drop_stop_token(tier),
            max_tokens=config.generation.max_tokens,
        )

    def record_tokens(self, tokens: Tokens | None) -> None:
        """Set the token counts, unless they are unknown."""
        if tokens is not None:
            self.prompt_tokens, self.completion_tokens = tokens.input, tokens.output
            self.cached_tokens = tokens.cached or None
            self.cache_write_tokens = tokens.cache_write or None

    def record_request_body(self, tier: TierConfig, body: Mapping[str, Any]) -> None:
        """Set `max_tokens` and `request_settings` from `body`, which was sent to `tier`."""
        self.max_tokens = get_token_limit(body)
        self.request_settings = extract_request_settings(body, tier)

    def record_request_options(self, client_body: Mapping[str, Any]) -> None:
        """Set `request_options` from the client's own request, without the config's defaults."""
        self.request_options = _encode_raw(select_request_options(client_body) or None)

    def to_log_row(self, user_columns: Mapping[str, Any] = frozendict()) -> dict[str, Any]:
        """Return the JSON object to append to the log, of at most `MAX_ROW_BYTES`.

        Encoding the struct itself would omit every None, but DuDuClaw's format has explicit nulls.
        """
        row = msgspec.structs.asdict(self)
        for key in _OPTIONAL_KEYS:
            if row[key] is None or row[key] == RAW_NULL:
                del row[key]
        row |= user_columns
        if _measure_json(row) > MAX_ROW_BYTES:
            _shrink_row(row)
        return row


def _format_current_time() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def _encode_raw(value: object) -> msgspec.Raw:
    return RAW_NULL if value is None else msgspec.Raw(msgspec.json.encode(value))


def _shrink_row(row: dict[str, Any]) -> None:
    """Make `row` that of a failed call, and set its largest values to None until it fits."""
    cause = f"the request and its answer are larger than {MAX_ROW_BYTES:,} bytes"
    row.update(answer=None, u=None, top2_logprobs=None, u_reason=cause)
    for key in ("tool_calls", "tokens", "token_logprobs"):
        row.pop(key, None)
    for key in sorted(row, key=lambda key: _measure_json(row[key]), reverse=True):
        if _measure_json(row) <= MAX_ROW_BYTES:
            return
        row[key] = None


def _measure_json(value: object) -> int:
    return len(encode_lines([value]))


_OPTIONAL_KEYS = Observation.__struct_fields__[Observation.__struct_fields__.index("u_reason") :]
_RESERVED_COLUMN_NAMES = frozenset(Observation.__struct_fields__ + Pair.__struct_fields__)


def get_user_columns(row: Record) -> dict[str, Any]:
    """Return the extra columns of `row`, to be copied to the observations or pairs made from it.

    A column whose name matches a field of either format gets the prefix `own_`, so that it cannot
    overwrite that field. For example, `Answer` becomes `own_answer`.
    """
    columns = {}
    for name, value in row.get_extra_columns().items():
        field_name = normalize_column_name(name)
        columns[f"own_{field_name}" if field_name in _RESERVED_COLUMN_NAMES else name] = value
    return columns


def find_reference(user_columns: Mapping[str, Any], column_name: str | None) -> str | None:
    """Return the text in a logged column that was named as the reference only after collection."""
    if column_name is None:
        return None
    field_name = normalize_column_name(column_name)
    for name, value in user_columns.items():
        is_named = normalize_column_name(name) in (field_name, f"own_{field_name}")
        if is_named and isinstance(value, str | int | float):
            text = parse_text(value)
            return text if text and text.strip() else None
    return None


def build_row_id(request_id: str, stage: str) -> str:
    """Return the `id` of an observation, in DuDuClaw's form: "<request_id>-local-fast"."""
    return f"{request_id}-{stage.replace('_', '-') if stage in STAGES else stage}"

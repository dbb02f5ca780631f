"""Build a `Pair` from observations, and convert it to a row of a pairs file.

`Pair` defines the fields. This module adds only how they are written: the order of the keys, and
which keys are written even if they are null.
"""

from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import Any, cast

import msgspec

from cascade.comparison.extractor import AnswerExtractor
from cascade.config.stages import StageName
from cascade.data.labels.policy import REFERENCE_SOURCE
from cascade.data.labels.reference import compute_reference_labels
from cascade.io.field_types import RAW_NULL
from cascade.schemas.observation import Observation, build_row_id
from cascade.schemas.pair import CandidateAnswer, Pair

type UserColumns = dict[str, Any]

_get_candidate_values = attrgetter(*CandidateAnswer.__struct_fields__)


def build_pair(
    first: Observation, small: Observation, large: Observation, extractor: AnswerExtractor
) -> Pair:
    """Return the pair of two consecutive tiers' observations of one request.

    `first` is the observation of the request's lowest tier, which supplies the prompt, any split
    and the reference. It is `small` itself, except in the second pair of three tiers.
    """
    pair_id = small.id or build_row_id(str(first.request_id), str(small.stage))
    pair = Pair(
        id=pair_id,
        u=small.u,
        small_correct=small.small_correct,
        large_correct=small.large_correct,
        request_id=first.request_id,
        stage=cast(StageName, small.stage),
        system_prompt=first.system_prompt or "",
        prompt=first.prompt,
        answer=small.answer,
        large_answer=large.answer,
        # A tier that failed is logged under its configured model name, which may be an alias of
        # the name that the server reports. Recording it would look like a second model.
        small_model=None if small.answer is None else small.model_id,
        large_model=None if large.answer is None else large.model_id,
        small_latency_ms=None if small.is_unfinished else small.generation_time_ms,
        large_latency_ms=None if large.is_unfinished else large.generation_time_ms,
        label_source=small.label_source,
    )
    # The other fields are assigned, because CPython passes more than 15 keywords through a dict,
    # which is slower, and this function runs once per pair.
    pair.split = first.split
    pair.time = small.time
    pair.server = small.server
    pair.drop_stop_token = small.drop_stop_token
    pair.max_tokens = small.max_tokens
    pair.finish_reason = small.finish_reason
    pair.u_reason = small.u_reason
    pair.request_settings = small.request_settings
    pair.large_request_settings = large.request_settings
    pair.large_finish_reason = large.finish_reason
    pair.large_max_tokens = large.max_tokens
    pair.prompts_digest = small.prompts_digest
    pair.request_options = first.request_options
    pair.tool_calls = small.tool_calls
    pair.large_tool_calls = large.tool_calls
    pair.tokens = small.tokens
    pair.token_logprobs = small.token_logprobs
    pair.prompt_tokens = small.prompt_tokens
    pair.cached_tokens = small.cached_tokens
    pair.cache_write_tokens = small.cache_write_tokens
    pair.completion_tokens = small.completion_tokens
    pair.large_prompt_tokens = large.prompt_tokens
    pair.large_cached_tokens = large.cached_tokens
    pair.large_cache_write_tokens = large.cache_write_tokens
    pair.large_completion_tokens = large.completion_tokens
    pair.application = first.application
    pair.large_imported_from = large.imported_from
    if small.top2_logprobs != RAW_NULL:
        pair.top2_logprobs = small.top2_logprobs
    if first.reference:
        pair.reference = first.reference
        if small.label_source is None:
            apply_reference_labels(pair, extractor)
    return pair


def encode_candidate_answers(rows: Iterable[tuple[str, Observation]]) -> msgspec.Raw:
    """Return the value of `Pair.candidates`, given each candidate's name and observation."""
    answers = {name: CandidateAnswer(*_get_candidate_values(row)) for name, row in rows}
    for answer in answers.values():
        if answer.answer is None and answer.finish_reason is None:
            answer.model_id = answer.generation_time_ms = None
    return msgspec.Raw(msgspec.json.encode(answers))


def apply_reference_labels(pair: Pair, extractor: AnswerExtractor) -> None:
    """Label `pair` in place from its reference, if it has a reference and a large answer."""
    if pair.reference and pair.large_answer is not None:
        answers = (pair.answer, pair.large_answer)
        labels = compute_reference_labels(answers, pair.reference, extractor)
        pair.small_correct, pair.large_correct = labels
        pair.label_source = REFERENCE_SOURCE


class PairRowLayout:
    """The order of a row's keys, and which of them are omitted if they have no value.

    `required_keys` come first and are always written, as null if need be: DuDuClaw's and UCCI's
    tools expect them. Every other field of `Pair` is optional. Those follow in the order of
    `ordered_keys`, then in the order of `Pair`, and the user's columns come last.
    """

    def __init__(self, required_keys: Sequence[str], ordered_keys: Sequence[str] = ()) -> None:
        keys = dict.fromkeys((*required_keys, *ordered_keys, *Pair.__struct_fields__))
        empty_pair = Pair()
        self.optional_defaults = {
            key: getattr(empty_pair, key) for key in keys if key not in required_keys
        }
        # Filling and encoding a struct is several times faster than doing so with a dict.
        optional_fields = [(key, Any, default) for key, default in self.optional_defaults.items()]
        self._row_type = msgspec.defstruct(
            "PairRow", [*required_keys, *optional_fields], omit_defaults=True, gc=False
        )
        self._get_values = attrgetter(*keys)

    def build_row(self, pair: Pair, user_columns: UserColumns) -> object:
        """Return the value to encode as one line of JSON."""
        row = self._row_type(*self._get_values(pair))
        if not user_columns:
            return row
        values = msgspec.to_builtins(row, builtin_types=(msgspec.Raw,))
        values.update(user_columns)
        return values


# For a pair that was joined from the log.
JOINED_LAYOUT = PairRowLayout(
    required_keys=(
        "id",
        "request_id",
        "stage",
        "system_prompt",
        "prompt",
        "u",
        "answer",
        "large_answer",
        "small_model",
        "large_model",
        "small_latency_ms",
        "large_latency_ms",
        "small_correct",
        "large_correct",
        "label_source",
        "split",
    ),
    ordered_keys=(
        "time",
        "server",
        "drop_stop_token",
        "max_tokens",
        "finish_reason",
        "u_reason",
        "top2_logprobs",
        "reference",
        "thinned",
    ),
)
# For a pair that is copied from the existing file, which another program may have written.
COPIED_LAYOUT = PairRowLayout(
    ("id", "u", "answer", "large_answer", "small_correct", "large_correct", "label_source")
)

"""The values that a signal reads, from a live completion or from a stored row."""

from collections.abc import Collection, Mapping, Sequence
from math import inf
from typing import Annotated, Any, Self

import msgspec

from cascade.errors import InputError
from cascade.schemas.row_details import (
    decode_candidate_answers,
    decode_token_logprobs,
    decode_tokens,
)
from cascade.signals.call_policy import Verifier
from cascade.signals.stated_confidence import parse_stated_confidence
from cascade.utils.messages import truncate_repr
lazy from cascade.llm.completion import ParsedCompletion
lazy from cascade.schemas.observation import Observation
lazy from cascade.schemas.pair import CandidateAnswer, Pair

# The inputs that a reply can lack. Router files store these names.
U = "u"
TOP2_LOGPROBS = "top2_logprobs"
TOKEN_LOGPROBS = "token_logprobs"
TOKENS = "tokens"
STATED_CONFIDENCE = "stated_confidence"
PROMPT_TOKENS = "prompt_tokens"
COMPLETION_TOKENS = "completion_tokens"
VERIFIER_ANSWER = "verifier_answer"
OPTIONAL_INPUTS = (
    U,
    TOP2_LOGPROBS,
    TOKEN_LOGPROBS,
    TOKENS,
    STATED_CONFIDENCE,
    PROMPT_TOKENS,
    COMPLETION_TOKENS,
    VERIFIER_ANSWER,
)

type _Logprob = Annotated[float, msgspec.Meta(le=1e-6)]
type _StoredTop2 = list[tuple[_Logprob, _Logprob | None]] | None

_top2_decoder = msgspec.json.Decoder(_StoredTop2)


class SignalInput(msgspec.Struct, kw_only=True, gc=False):
    """A prompt and the small model's answer to it. The fit and the gate score the same fields.

    The constructors read `tokens`, `token_logprobs` and `stated_confidence` only if their `inputs`
    argument names them, because that takes longer than a decision on u.
    """

    u: float | None
    prompt: str | None = None
    system_prompt: str | None = None
    answer: str | None = None
    finish_reason: str | None = None
    top2_logprobs: Sequence[tuple[float, float]] | None = None
    token_logprobs: Sequence[float] | None = None
    tokens: Sequence[str] | None = None
    stated_confidence: float | None = None
    prompt_tokens: int | None = None
    completion_tokens: int | None = None  # as billed, with hidden reasoning
    verifier_answer: str | None = None  # None if the call failed, or the answer is defective

    @classmethod
    def from_completion(
        cls,
        completion: ParsedCompletion,
        prompt: str,
        inputs: Collection[str],
        *,
        system_prompt: str | None = None,
        verifier: Verifier | None = None,
        verifier_completion: ParsedCompletion | None = None,
    ) -> Self:
        """Create the input for `completion`, the live answer to `prompt`."""
        answer = completion.canonical_answer
        verifier_answer = None
        if verifier and verifier_completion:
            verifier_answer = verifier.select_answer(
                verifier_completion.canonical_answer,
                verifier_completion.finish_reason,
                verifier_completion.usage.completion_tokens,
            )
        return cls(
            u=completion.u,
            prompt=prompt,
            system_prompt=system_prompt,
            answer=answer,
            finish_reason=completion.finish_reason,
            top2_logprobs=completion.top2_logprobs,
            token_logprobs=completion.get_token_logprobs() if TOKEN_LOGPROBS in inputs else None,
            tokens=completion.decode_tokens() if TOKENS in inputs else None,
            stated_confidence=_read_confidence(answer, inputs),
            prompt_tokens=completion.usage.prompt_tokens,
            completion_tokens=completion.usage.completion_tokens,
            verifier_answer=verifier_answer,
        )

    @classmethod
    def from_mapping(
        cls,
        row: Mapping[str, Any],
        inputs: Collection[str] = OPTIONAL_INPUTS,
        verifier: Verifier | None = None,
    ) -> Self:
        """Create the input for an observation or a pair that is given as a JSON object."""
        answer = row.get("small_answer") or row.get("answer")
        verifier_fields = verifier and (row.get("candidates") or {}).get(verifier.name)
        verifier_row = msgspec.convert(verifier_fields, CandidateAnswer | None)
        return cls(
            u=row.get(U),
            prompt=row.get("prompt"),
            system_prompt=row.get("system_prompt"),
            answer=answer,
            finish_reason=row.get("finish_reason"),
            top2_logprobs=(
                _restore_infinities(row.get(TOP2_LOGPROBS)) if TOP2_LOGPROBS in inputs else None
            ),
            token_logprobs=(row.get(TOKEN_LOGPROBS) or None) if TOKEN_LOGPROBS in inputs else None,
            tokens=(row.get(TOKENS) or None) if TOKENS in inputs else None,
            stated_confidence=_read_confidence(answer, inputs),
            prompt_tokens=row.get(PROMPT_TOKENS),
            completion_tokens=row.get(COMPLETION_TOKENS),
            verifier_answer=read_verifier_answer(verifier_row, verifier),
        )

    def list_missing_inputs(self, inputs: Collection[str]) -> list[str]:
        """Return those of `inputs` that this reply lacks."""
        return [name for name in inputs if getattr(self, name) is None]


def build_signal_input(
    row: Pair | Observation,
    inputs: Collection[str] = OPTIONAL_INPUTS,
    verifier: Verifier | None = None,
) -> SignalInput:
    """Return the input for a stored row. Raise `InputError` if its `top2_logprobs` is invalid.

    Only a pair has the answer of `verifier`. In a log, that is a row of its own.
    """
    try:
        stored_top2 = _top2_decoder.decode(row.top2_logprobs) if TOP2_LOGPROBS in inputs else None
    except ValueError as error:
        raise InputError(
            f"Row {truncate_repr(row.id)}: top2_logprobs must be pairs of logprobs ({error}). "
            "Run `cascade pair` again, or set the value to null."
        ) from None
    token_logprobs = decode_token_logprobs(row) if TOKEN_LOGPROBS in inputs else None
    verifier_row = None
    if verifier and isinstance(row, Pair):
        verifier_row = decode_candidate_answers(row).get(verifier.name)
    return SignalInput(
        u=row.u,
        prompt=row.prompt,
        system_prompt=row.system_prompt,
        answer=row.answer,
        finish_reason=row.finish_reason,
        top2_logprobs=_restore_infinities(stored_top2),
        # A column with positive values is the user's own, and holds no logprobs.
        token_logprobs=token_logprobs if token_logprobs and max(token_logprobs) <= 0 else None,
        tokens=(decode_tokens(row) or None) if TOKENS in inputs else None,
        stated_confidence=_read_confidence(row.answer, inputs),
        prompt_tokens=row.prompt_tokens,
        completion_tokens=row.completion_tokens,
        verifier_answer=read_verifier_answer(verifier_row, verifier),
    )


def read_verifier_answer(
    row: CandidateAnswer | Observation | None, verifier: Verifier | None
) -> str | None:
    """Return the answer in `row`, or None unless it is usable and `verifier` generated it."""
    if row and verifier and verifier.covers_call(row.model_id, row.request_settings):
        return verifier.select_answer(row.answer, row.finish_reason, row.completion_tokens)
    return None


def _restore_infinities(stored_top2: _StoredTop2) -> list[tuple[float, float]] | None:
    """JSON has no -Infinity, so a logprob with that value is stored as null."""
    if not stored_top2:
        return None
    return [(first, -inf if second is None else second) for first, second in stored_top2]


def _read_confidence(answer: str | None, inputs: Collection[str]) -> float | None:
    return parse_stated_confidence(answer) if answer and STATED_CONFIDENCE in inputs else None

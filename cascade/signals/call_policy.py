"""Which calls a gated tier makes: a pre-router, a token cap and a verifier.

These structs are keys of a router file. The gate applies them before and during its calls, and
the fit applies them to recorded calls, both with this code.
"""

from math import isfinite, log1p, sumprod
from typing import Annotated

from msgspec import Meta, Struct

from cascade.llm.answer_defects import find_answer_defect
from cascade.signals.word_features import BUCKET_COUNT, hash_request

PROMPT_STATISTIC_COUNT = 2


def compute_prompt_statistics(prompt: str, system_prompt: str) -> list[float]:
    return [log1p(len(prompt)), log1p(len(system_prompt))]


class PreRouter(Struct, frozen=True, forbid_unknown_fields=True):
    """A linear model of the net gain from calling the small model, given the prompt alone."""

    intercept: float
    statistic_weights: list[float]
    bucket_weights: list[float]

    def __post_init__(self) -> None:
        sizes = len(self.statistic_weights), len(self.bucket_weights)
        total = self.intercept + sum(self.statistic_weights) + sum(self.bucket_weights)
        if sizes != (PROMPT_STATISTIC_COUNT, BUCKET_COUNT) or not isfinite(total):
            raise ValueError(
                f"statistic_weights must have {PROMPT_STATISTIC_COUNT} finite values, and "
                f"bucket_weights {BUCKET_COUNT}; got {sizes[0]} and {sizes[1]}"
            )

    def predict_gain(self, prompt: str, system_prompt: str) -> float:
        statistics = compute_prompt_statistics(prompt, system_prompt)
        buckets = hash_request(prompt, system_prompt)
        bucket_sum = sum(map(self.bucket_weights.__getitem__, buckets))
        return self.intercept + sumprod(statistics, self.statistic_weights) + bucket_sum


class Verifier(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The model of `[candidates.NAME]` whose answer is an input of the score.

    `model` is the name that its server reported. `settings` has each combination of request
    settings with which it answered the calibration set, and is empty if no row records them.
    `max_tokens` is the highest limit of those calls. The fit has seen no longer answer.
    """

    name: str
    model: str | None = None
    settings: tuple[dict[str, str], ...] = ()
    max_tokens: int | None = None

    def covers_settings(self, settings: dict[str, str] | None) -> bool:
        """Return whether the fit saw `settings`, a result of `extract_request_settings`."""
        return settings is None or not self.settings or settings in self.settings

    def covers_call(self, model: str | None, settings: dict[str, str] | None) -> bool:
        """Return whether a recorded call was made as in the fit. None means unknown."""
        is_other_model = model and self.model and model != self.model
        return not is_other_model and self.covers_settings(settings)

    def select_answer(
        self, answer: str | None, finish_reason: str | None, completion_tokens: int | None
    ) -> str | None:
        """Return `answer`, or None if it is defective or longer than the fit's could be."""
        is_long = self.max_tokens is not None and (completion_tokens or 0) > self.max_tokens
        return None if is_long or find_answer_defect(answer or "", finish_reason) else answer


class CallPolicy(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The options that change which calls are made and paid for. None means unused."""

    pre_router: PreRouter | None = None
    token_cap: Annotated[int, Meta(ge=1)] | None = None
    verifier: Verifier | None = None

    def is_pre_routed(self, prompt: str | None, system_prompt: str | None) -> bool:
        """Return whether the request skips the small model and the verifier."""
        if self.pre_router is None:
            return False
        return self.pre_router.predict_gain(prompt or "", system_prompt or "") < 0

    def reaches_token_cap(self, completion_tokens: int | None) -> bool:
        """Return whether a reply of this many billed tokens escalates.

        A reply of exactly `token_cap` tokens does, so the result is the same for a reply that the
        cap truncated and for one that was recorded whole.
        """
        return self.token_cap is not None and (completion_tokens or 0) >= self.token_cap


DEFAULT_CALL_POLICY = CallPolicy()

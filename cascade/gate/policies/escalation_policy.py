"""Decide whether a gated tier's answer is served or the request is escalated."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from cascade.config.models import TierConfig
from cascade.gate.chat_request import ChatRequest
from cascade.gate.policies.served_model import ServedModel
from cascade.gate.trace import Reason
from cascade.llm.answer_defects import AnswerDefect, find_answer_defect
from cascade.llm.completion import ParsedCompletion
from cascade.llm.validation import MAX_SCHEMA_BYTES, ValidationFailure, validate_answer
from cascade.router.model import Router, RouterDecision
from cascade.signals.inputs import STATED_CONFIDENCE
from cascade.utils.messages import truncate_repr
from cascade.utils.rate_limited_logger import RateLimitedLogger

type Policy = ConstantPolicy | EscalationPolicy

_REASON_BY_DEFECT = frozendict(
    {
        AnswerDefect.EMPTY: Reason.EMPTY_ANSWER,
        AnswerDefect.FILTERED: Reason.FILTERED,
        AnswerDefect.TRUNCATED: Reason.TRUNCATED,
    }
)


class EscalationDecision(Struct, frozen=True, gc=False):
    """A policy's decision on one answer."""

    reason: Reason
    error_probability: float | None = None  # p_hat; None if the router was not evaluated


class ConstantPolicy:
    """The policy of a tier without a usable router: `forced_reason` applies to every answer.

    The exception is a defective or invalid answer, which is never served. `router` is the file
    that was loaded but cannot be applied, if there is one.
    """

    token_cap = None
    verifier = None

    def __init__(self, forced_reason: Reason, router: Router | None = None) -> None:
        self.forced_reason = forced_reason
        self.router = router
        self._logger = RateLimitedLogger()

    def check_prompt(self, request: ChatRequest) -> Reason | None:
        return None

    def evaluate_response(
        self,
        completion: ParsedCompletion,
        request: ChatRequest,
        token_limit: int | None,
        verifier_completion: ParsedCompletion | None = None,
    ) -> EscalationDecision:
        if self.forced_reason.is_served and (
            reason := _check_validity(completion, request, self._logger)
        ):
            return EscalationDecision(reason)
        return EscalationDecision(self.forced_reason)


class EscalationPolicy:
    """Applies `router` to the answers of `tier` that were generated as in the router's fit.

    `served_models` is by the name of a tier or candidate. Their clients update it.
    """

    forced_reason = None

    def __init__(
        self,
        router: Router,
        tier: TierConfig,
        higher_tiers: Sequence[TierConfig],
        served_models: Mapping[str, ServedModel],
    ) -> None:
        self.router = router
        self.token_cap = router.token_cap
        self.verifier = router.verifier
        self._call_policy = router.signal.call_policy
        self._fitted_models = router.metadata.models
        self._fitted_token_limit = router.metadata.server.max_tokens
        # Rows without request settings had no u for a lone token before a stop string, so the
        # fit counted such answers as escalated.
        scope = router.metadata.scope
        self._requires_stop_token = router.metadata.server.drop_stop_token is True and not (
            scope and scope.has_settings
        )
        self._tier = tier
        self._served_models = served_models
        self._higher_models = [served_models[higher_tier.name] for higher_tier in higher_tiers]
        self._logger = RateLimitedLogger()

    def check_prompt(self, request: ChatRequest) -> Reason | None:
        """Return a reason to escalate without a call, if the prompt alone gives one."""
        system_prompt, prompt = request.prompt_texts
        return Reason.PRE_ROUTED if self._call_policy.is_pre_routed(prompt, system_prompt) else None

    def evaluate_response(
        self,
        completion: ParsedCompletion,
        request: ChatRequest,
        token_limit: int | None,
        verifier_completion: ParsedCompletion | None = None,
    ) -> EscalationDecision:
        """Decide on `completion`, the answer to a `request` that `check_prompt` has passed.

        `token_limit` is the request's limit without the token cap. `verifier_completion` is None
        if the router has no verifier, or if its call failed.
        """
        if reason := (
            self._check_models(completion)
            or self._check_token_cap(completion, token_limit)
            or self._check_length(completion, token_limit)
            or _check_validity(completion, request, self._logger)
            or self._check_verifier(verifier_completion)
        ):
            return EscalationDecision(reason)
        if self._requires_stop_token and completion.is_stop_token_missing:
            return EscalationDecision(Reason.NO_U)
        system_prompt, prompt = request.prompt_texts
        evaluation = self.router.evaluate_completion(
            completion, prompt, system_prompt=system_prompt, verifier_completion=verifier_completion
        )
        if evaluation.error_probability is None:
            return EscalationDecision(self._explain_missing_score(evaluation, completion))
        reason = Reason.UNCERTAIN if evaluation.escalates else Reason.CONFIDENT
        return EscalationDecision(reason, evaluation.error_probability)

    def _explain_missing_score(
        self, evaluation: RouterDecision, completion: ParsedCompletion
    ) -> Reason:
        """Return the reason for an answer without a score. Log a lack of logprobs."""
        if evaluation.is_extraction_failed:
            return Reason.INVALID_ANSWER
        if evaluation.missing_inputs == (STATED_CONFIDENCE,):
            return Reason.NO_CONFIDENCE
        cause = f": {completion.u_reason}" if completion.u_reason else ""
        self._logger.log_warning(
            "no_u",
            f"{self._tier.name} tier: an answer escalates because it lacks "
            f"{', '.join(evaluation.missing_inputs)}, which the router requires{cause}.",
        )
        return Reason.NO_U

    def _check_models(self, completion: ParsedCompletion) -> Reason | None:
        """Return a reason to escalate if the small or large model is not the fitted one."""
        fitted_small, fitted_large = self._fitted_models.small, self._fitted_models.large
        served_small = completion.model or self._tier.model
        if self._is_other_model(self._tier.name, fitted_small, served_small):
            return Reason.OTHER_MODEL
        if fitted_large is None:
            return None
        is_other_model = False
        for model in self._higher_models:
            if is_match := model.is_model(fitted_large):
                return None
            is_other_model |= is_match is not None
        if not is_other_model:
            # The configured name may be an alias. One escalation returns the server's own name.
            return Reason.LARGE_MODEL_UNCONFIRMED
        served_names = " or ".join(model.name for model in self._higher_models)
        self._log_model_mismatch(fitted_large, served_names)
        return Reason.OTHER_LARGE_MODEL

    def _check_verifier(self, completion: ParsedCompletion | None) -> Reason | None:
        """Return a reason to escalate if the router's verifier gave no usable answer."""
        if (verifier := self.verifier) is None:
            return None
        if completion is None or completion.defect:
            return Reason.VERIFIER_FAILED
        served_name = completion.model or self._served_models[verifier.name].name
        is_other_model = self._is_other_model(verifier.name, verifier.model, served_name)
        return Reason.OTHER_VERIFIER if is_other_model else None

    def _is_other_model(self, tier_name: str, fitted_name: str | None, served_name: str) -> bool:
        """Return whether the tier or candidate is not the fitted model, and log it if so."""
        if fitted_name is None or fitted_name == served_name:
            return False
        if self._served_models[tier_name].is_model(fitted_name):
            return False
        self._log_model_mismatch(fitted_name, served_name)
        return True

    def _check_token_cap(
        self, completion: ParsedCompletion, token_limit: int | None
    ) -> Reason | None:
        """Return a reason to escalate if the answer reaches the cap, whether or not it was sent."""
        if (token_cap := self.token_cap) is None:
            return None
        token_count = completion.usage.completion_tokens
        if token_count is None and completion.defect is AnswerDefect.TRUNCATED:
            token_count = token_limit or token_cap
        return Reason.TOKEN_CAP if self._call_policy.reaches_token_cap(token_count) else None

    def _check_length(self, completion: ParsedCompletion, token_limit: int | None) -> Reason | None:
        """Return a reason to escalate if the fit's token limit would have given another answer."""
        if self._fitted_token_limit is None or self._fitted_token_limit == token_limit:
            return None
        # An answer that stops within both limits is the same under either limit.
        is_long = _estimate_token_count(completion) > self._fitted_token_limit
        is_truncated = completion.defect is AnswerDefect.TRUNCATED
        return Reason.OTHER_LENGTH if is_long or is_truncated else None

    def _log_model_mismatch(self, fitted_model: object, served_model: str) -> None:
        self._logger.log_warning(
            "model_mismatch",
            f"{self._tier.name} tier: answers escalate because {self._tier.router_path} was "
            f"fitted with the model {truncate_repr(fitted_model)}, and "
            f"{truncate_repr(served_model)} is served. "
            "Serve the fitted model, or collect and fit again.",
        )


def _check_validity(
    completion: ParsedCompletion, request: ChatRequest, logger: RateLimitedLogger
) -> Reason | None:
    """Return a reason to escalate if the answer is defective, or invalid for `request`."""
    answer = completion.canonical_answer
    if defect := find_answer_defect(answer or "", completion.finish_reason):
        return _REASON_BY_DEFECT[defect]
    failure = validate_answer(answer, request.body)
    if failure is ValidationFailure.UNUSABLE_SCHEMA:
        logger.log_warning(
            failure,
            "Answers escalate as invalid_answer, because a schema in the request's tools or "
            f"response_format is malformed, exceeds {MAX_SCHEMA_BYTES:,} bytes or has a remote "
            "$ref. Send a valid, self-contained JSON Schema.",
        )
    return Reason.INVALID_ANSWER if failure else None


def _estimate_token_count(completion: ParsedCompletion) -> int:
    """Return the number of generated tokens, or an upper bound if the server reports none."""
    return (
        completion.usage.completion_tokens
        or len(completion.token_entries or ())
        or len((completion.canonical_answer or "").encode()) + 1
    )

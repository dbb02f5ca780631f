"""The result of a collection run, and the diagnostics that it counts."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from cascade.config.models import TierConfig
from cascade.llm.answer_defects import AnswerDefect
from cascade.llm.completion import ParsedCompletion
from cascade.llm.logprobs_check import LogprobSupport
from cascade.llm.request_options import RequestOptions
from cascade.llm.validation import ValidationFailure, validate_answer
from cascade.utils.diagnostics import Diagnostic, format_diagnostic_counts
from cascade.utils.summary import SummaryMixin

_MAX_DISPLAYED_FAILURES = 5
_CAUSE_BY_FAILURE = frozendict(
    {
        ValidationFailure.INVALID_JSON: "they are not JSON, which response_format requires",
        ValidationFailure.SCHEMA_VIOLATION: "they do not match the schema in response_format",
        ValidationFailure.UNKNOWN_TOOL: "they call a function that is not in tools",
        ValidationFailure.INVALID_ARGUMENTS: "their arguments do not match the tool's parameters",
        ValidationFailure.TOOL_CHOICE_IGNORED: "they ignore tool_choice or parallel_tool_calls",
        ValidationFailure.UNUSABLE_SCHEMA: (
            "their request's schema is malformed, is too large, or has a remote reference"
        ),
    }
)


@dataclass(frozen=True)
class MissingUncertainty(Diagnostic):
    tier_name: str
    u_reason: str | None

    def format_message(self) -> str:
        return f"{self.tier_name} answers have no u: {self.u_reason}."


@dataclass(frozen=True)
class InvalidAnswer(Diagnostic):
    tier_name: str
    failure: ValidationFailure

    def format_message(self) -> str:
        return f"{self.tier_name} answers are invalid: {_CAUSE_BY_FAILURE[self.failure]}."


@dataclass(frozen=True)
class TruncatedAnswer(Diagnostic):
    tier_name: str

    def format_message(self) -> str:
        return (
            f"{self.tier_name} answers were truncated at the token limit, which reduces the "
            "saving. To avoid that, raise max_tokens under [generation], or in the prompts that "
            "set it, and collect into a new log."
        )


@dataclass(frozen=True)
class SentinelToken(Diagnostic):
    tier_name: str

    def format_message(self) -> str:
        return f"{self.tier_name} answers contain a token that the server gave probability 0."


@dataclass(frozen=True)
class ModelMismatch(Diagnostic):
    tier_name: str
    requested_model: str
    responding_model: str

    def format_message(self) -> str:
        return (
            f"{self.tier_name} answers came from {self.responding_model}, "
            f"but {self.requested_model} was requested."
        )


def list_completion_diagnostics(
    tier: TierConfig, completion: ParsedCompletion, options: RequestOptions
) -> list[Diagnostic]:
    """Return the diagnostics that apply to the answer of `tier` to a request with `options`."""
    diagnostics: list[Diagnostic] = []
    if tier.logprobs and completion.u is None:
        diagnostics.append(MissingUncertainty(tier.name, completion.u_reason))
    if completion.defect is AnswerDefect.TRUNCATED:
        diagnostics.append(TruncatedAnswer(tier.name))
    elif failure := validate_answer(completion.canonical_answer, options):
        diagnostics.append(InvalidAnswer(tier.name, failure))
    if completion.sentinel_tokens:
        diagnostics.append(SentinelToken(tier.name))
    if completion.model is not None and completion.model != tier.model:
        diagnostics.append(ModelMismatch(tier.name, tier.model, completion.model))
    return diagnostics


@dataclass(frozen=True)
class FailedRequest(Diagnostic):
    """A request that still failed after its retries."""

    prompt_location: str
    cause: str

    def format_message(self) -> str:
        return f"{self.prompt_location}: {self.cause}"


@dataclass(frozen=True, kw_only=True, repr=False)
class CollectionResult(SummaryMixin):
    """The result of `collect`.

    Attributes
    ----------
    log_path : Path
        The observation log.
    prompt_count : int
        The number of prompts in the prompts file.
    existing_count : int
        The number of answers to those prompts that the log had before this run.
    written_count : int
        The number of answers that this run appended.
    diagnostics : Counter of Diagnostic
        The number of new answers that each diagnostic applies to.
    failures : tuple of FailedRequest
        The requests that have no answer. The next run sends them again.
    logprob_support : tuple of LogprobSupport
        The logprobs that each probed tier returns.
    """

    log_path: Path
    prompt_count: int
    existing_count: int
    written_count: int
    diagnostics: Counter[Diagnostic]
    failures: tuple[FailedRequest, ...]
    logprob_support: tuple[LogprobSupport, ...] = ()

    def format_lines(self) -> Iterator[str]:
        yield (
            f"{self.prompt_count:,} prompts: {self.written_count:,} new answers and "
            f"{self.existing_count:,} earlier ones are in {self.log_path}."
        )
        yield from (support.format_message() for support in self.logprob_support)
        yield from format_diagnostic_counts(self.diagnostics)
        if self.failures:
            yield f"{len(self.failures):,} requests failed. Collect again to retry them."
            for failure in self.failures[:_MAX_DISPLAYED_FAILURES]:
                yield failure.format_message()

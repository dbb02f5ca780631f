"""Diagnostics about rows and labels that a dataset excludes or treats specially."""

from dataclasses import dataclass

from cascade.data.labels.policy import CHECKER_SOURCE, REFERENCE_SOURCE
from cascade.utils.diagnostics import Diagnostic


@dataclass(frozen=True)
class OtherStagePairs(Diagnostic):
    pair_count: int

    def format_message(self) -> str:
        return f"{self.pair_count:,} pairs of another stage were excluded."


@dataclass(frozen=True)
class UnsampledPairs(Diagnostic):
    pair_count: int

    def format_message(self) -> str:
        return f"{self.pair_count:,} pairs outside the random sample (sampled=false) were excluded."


@dataclass(frozen=True)
class RequestsWithoutFastTier(Diagnostic):
    request_count: int

    def format_message(self) -> str:
        return f"{self.request_count:,} requests that skipped the fast tier were excluded."


@dataclass(frozen=True)
class EarlierPairs(Diagnostic):
    pair_count: int
    since: str

    def format_message(self) -> str:
        return (
            f"{self.pair_count:,} pairs from before {self.since}, or with no time, were excluded."
        )


@dataclass(frozen=True)
class DemoPairs(Diagnostic):
    pair_count: int

    def format_message(self) -> str:
        return f"{self.pair_count:,} pairs of the demo were excluded, as the file also has yours."


@dataclass(frozen=True)
class ConcurrentServers(Diagnostic):
    server_count: int

    def format_message(self) -> str:
        return (
            f"{self.server_count} servers shared this traffic. The guarantee covers them together."
        )


@dataclass(frozen=True)
class IgnoredLabels(Diagnostic):
    label_source: str  # "" if the rows name no source
    pair_count: int

    def format_message(self) -> str:
        if not self.label_source:
            return (
                f"{self.pair_count:,} labels with no source do not count: set label_source to "
                '"human" in the rows that a person labelled.'
            )
        fix = (
            f'to count them, set accept_labels="{self.label_source}"'
            if self.label_source in (REFERENCE_SOURCE, CHECKER_SOURCE)
            else "only human labels do"
        )
        return f"{self.pair_count:,} labels with source {self.label_source} do not count: {fix}."


@dataclass(frozen=True)
class RepeatedPrompts(Diagnostic):
    repeat_count: int

    def format_message(self) -> str:
        return f"{self.repeat_count:,} repeats of a prompt count once."


@dataclass(frozen=True)
class InconsistentLabels(Diagnostic):
    pair_count: int

    def format_message(self) -> str:
        return (
            f"{self.pair_count:,} pairs of identical answers have different labels. They count as "
            "no loss; check those labels."
        )


@dataclass(frozen=True)
class PromptsWithoutU(Diagnostic):
    prompt_count: int

    def format_message(self) -> str:
        return f"{self.prompt_count:,} prompts have no u and count as escalated."


@dataclass(frozen=True)
class PromptsWithoutScore(Diagnostic):
    prompt_count: int

    def format_message(self) -> str:
        return (
            f"{self.prompt_count:,} prompts lack an input that the learned signal requires, and "
            "count as escalated."
        )


@dataclass(frozen=True)
class InvalidSmallAnswers(Diagnostic):
    failure_counts: tuple[tuple[str, int], ...]  # by `ValidationFailure`

    def format_message(self) -> str:
        answer_count = sum(count for _, count in self.failure_counts)
        causes = ", ".join(f"{failure} {count:,}" for failure, count in self.failure_counts)
        return (
            f"{answer_count:,} small answers are invalid for their request's response format or "
            f"tools ({causes}), and count as escalated."
        )


@dataclass(frozen=True)
class FailedSmallExtractions(Diagnostic):
    answer_count: int
    description: str

    def format_message(self) -> str:
        return (
            f"Extracting {self.description} failed on {self.answer_count:,} small answers, which "
            "count as escalated."
        )


@dataclass(frozen=True)
class FailedLargeExtractions(Diagnostic):
    answer_count: int

    def format_message(self) -> str:
        return (
            f"{self.answer_count:,} large answers have no value to compare. They match nothing, "
            "and count as correct unless a person or the checker labels them as wrong."
        )


@dataclass(frozen=True)
class MissingLargeAnswers(Diagnostic):
    prompt_count: int

    def format_message(self) -> str:
        return f"{self.prompt_count:,} prompts lack the large answer and count as unreviewed."


@dataclass(frozen=True)
class OutOfScopePrompts(Diagnostic):
    prompt_count: int

    def format_message(self) -> str:
        return (
            f"{self.prompt_count:,} prompts have a system prompt or settings that the cal rows do "
            "not cover, and count as escalated."
        )


@dataclass(frozen=True)
class DefectiveSmallAnswers(Diagnostic):
    answer_count: int

    def format_message(self) -> str:
        return (
            f"{self.answer_count:,} small answers were truncated, filtered or empty, and count as "
            "escalated."
        )


@dataclass(frozen=True)
class LongAnswers(Diagnostic):
    answer_count: int
    token_limit: int

    def format_message(self) -> str:
        return (
            f"Some pairs were truncated at {self.token_limit:,} tokens, so the router keeps no "
            f"longer answer, and {self.answer_count:,} longer ones count as escalated. To keep "
            "them, set `since` to the time from which the limit was higher."
        )


@dataclass(frozen=True)
class DefectiveLargeAnswers(Diagnostic):
    answer_count: int
    is_any_truncated: bool
    token_limit: int | None  # the lowest recorded limit at which one was truncated

    def format_message(self) -> str:
        message = (
            f"{self.answer_count:,} large answers were truncated, filtered or empty, and count as "
            "correct whatever their label."
        )
        if not self.is_any_truncated:
            return message
        limit = f"{self.token_limit:,} tokens" if self.token_limit else "the server's own"
        return (
            f"{message} The large model's token limit was {limit}: raise it (max_tokens under "
            "[generation]), and collect into a new log."
        )


@dataclass(frozen=True)
class DoubtfulMismatches(Diagnostic):
    answer_count: int

    def format_message(self) -> str:
        return (
            f"{self.answer_count:,} large answers may differ from their reference in format only, "
            "and count as correct. Write `reference` in the format of the answers, set `extract` "
            "or a less strict `compare`, or use human labels."
        )

"""The result of an import."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from cascade.log_import.diagnostics import RejectedAnswer, SkippedRecord, SkipReason
from cascade.utils.diagnostics import format_diagnostic_counts
from cascade.utils.summary import SummaryMixin

_MAX_LISTED_CAUSES = 20
_LOCATED_REASONS = (SkipReason.MALFORMED, SkipReason.UNKNOWN_FORMAT, SkipReason.TRUNCATED)


@dataclass(frozen=True, kw_only=True, repr=False)
class ImportResult(SummaryMixin):
    """The result of `import_logs`.

    Attributes
    ----------
    prompts_path, log_path : Path
        The prompts file and the observation log.
    eligible_count : int
        The number of records from which the sample was drawn.
    prompt_count : int
        The size of the sample.
    new_prompt_count : int
        The number of sampled prompts that the file did not have yet.
    earlier_prompt_count : int
        The number of prompts in the file that are from another import's sample.
    duplicate_count : int
        The number of sampled records that the logs have more than once.
    reused_count : int
        The number of sampled prompts whose logged answer stands for the top tier's.
    default_temperature_count : int
        The number of those answers whose request set no temperature, where the gate sends 0.
    reference_count : int
        The number of sampled prompts with a gold answer.
    skipped : Counter of SkippedRecord
        The number of records that were left out for each reason.
    first_locations : mapping of SkippedRecord to str
        The file and line of the first such record.
    rejected : Counter of RejectedAnswer
        The number of sampled prompts whose answer was not reused for each reason.
    """

    prompts_path: Path
    log_path: Path
    eligible_count: int
    prompt_count: int
    new_prompt_count: int
    earlier_prompt_count: int
    duplicate_count: int
    reused_count: int
    default_temperature_count: int
    reference_count: int
    skipped: Counter[SkippedRecord]
    first_locations: Mapping[SkippedRecord, str]
    rejected: Counter[RejectedAnswer]

    def format_lines(self) -> Iterator[str]:
        yield (
            f"Sampled {self.prompt_count:,} of {self.eligible_count:,} requests into "
            f"{self.prompts_path}."
        )
        if self.new_prompt_count < self.prompt_count:
            yield f"{self.prompt_count - self.new_prompt_count:,} of them were there already."
        if self.earlier_prompt_count:
            yield (
                f"The file also has {self.earlier_prompt_count:,} prompts of an earlier import, "
                "which will be part of the fit. For this sample alone, move the file and "
                f"{self.log_path} away, and import again."
            )
        if self.duplicate_count:
            yield f"{self.duplicate_count:,} of them are in the logs twice or more, and count once."
        if self.reused_count:
            yield f"{self.reused_count:,} answers are reused as the top tier's, in {self.log_path}."
        if self.default_temperature_count:
            yield (
                f"{self.default_temperature_count:,} of those have the provider's default "
                "temperature. The guarantee compares with them as they were served, whereas the "
                "gate asks the top tier at temperature 0. To compare with that, set reuse=False."
            )
        if self.reference_count:
            yield (
                f"{self.reference_count:,} answers name no model, so they are kept as gold answers "
                "(reference), and the top tier will be called."
            )
        yield from format_diagnostic_counts(dict(self.rejected.most_common(_MAX_LISTED_CAUSES)))
        yield from format_skipped_records(self.skipped, self.first_locations)


def format_skipped_records(
    counts: Counter[SkippedRecord], first_locations: Mapping[SkippedRecord, str]
) -> Iterator[str]:
    """Yield one line for each of the most frequent reasons, and one for all others."""
    listed_counts = dict(counts.most_common(_MAX_LISTED_CAUSES))
    for diagnostic, line in zip(
        listed_counts, format_diagnostic_counts(listed_counts), strict=True
    ):
        is_located = diagnostic.reason in _LOCATED_REASONS
        yield f"{line} The first is at {first_locations[diagnostic]}." if is_located else line
    if other_count := counts.total() - sum(listed_counts.values()):
        yield f"{other_count:,} records are skipped for other reasons."

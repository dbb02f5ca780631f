from collections import Counter
from dataclasses import dataclass

from cascade.utils.diagnostics import Diagnostic, format_diagnostic_counts


@dataclass(frozen=True)
class SkippedRows(Diagnostic):
    reason: str

    def format_message(self):
        return f"rows were skipped: {self.reason}."


def test_format_diagnostic_counts_merges_equal_diagnostics():
    counts = Counter(SkippedRows(reason) for reason in ["empty"] * 1200 + ["invalid"])
    assert format_diagnostic_counts(counts) == [
        "1,200 rows were skipped: empty.",
        "1 rows were skipped: invalid.",
    ]


def test_format_diagnostic_counts_omits_zero():
    assert format_diagnostic_counts({SkippedRows("empty"): 0}) == []

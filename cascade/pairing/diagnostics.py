"""Findings from pairing. Each is counted, so its message continues "<count> ..."."""

from dataclasses import dataclass

from cascade.utils.diagnostics import Diagnostic


@dataclass(frozen=True)
class ShadowLimitReached(Diagnostic):
    def format_message(self) -> str:
        return (
            "requests were not sampled because the shadow cap was reached. Raise "
            "ucci_shadow_max_inflight, or lower sample_rate."
        )


@dataclass(frozen=True)
class QuietPeriodRequest(Diagnostic):
    def format_message(self) -> str:
        return (
            "requests of quiet periods are left out of fits (sampled: false), so that the busy "
            "periods, in which the shadow cap was reached, have their share of the sample."
        )


@dataclass(frozen=True)
class FailedGatedCall(Diagnostic):
    def format_message(self) -> str:
        return "requests are left out of fits (sampled: false): a gated tier failed or was skipped."


@dataclass(frozen=True)
class UnpairedRequest(Diagnostic):
    missing_stage: str

    def format_message(self) -> str:
        return f"requests were left out: they have no {self.missing_stage} row."


@dataclass(frozen=True)
class IncompleteSampledRequest(Diagnostic):
    missing_stage: str

    def format_message(self) -> str:
        return f"sampled requests have no {self.missing_stage} row and count as unreviewed."


@dataclass(frozen=True)
class KeptByFastTier(Diagnostic):
    def format_message(self) -> str:
        return "requests were left out: local_fast kept them, so they would not reach local_strong."


@dataclass(frozen=True)
class UnsampledRequest(Diagnostic):
    def format_message(self) -> str:
        return "requests were not sampled, so fits leave them out."


@dataclass(frozen=True)
class ThinnedRequest(Diagnostic):
    def format_message(self) -> str:
        return (
            "requests are left out of fits (sampled: false), so that escalated and kept requests "
            "are paired at the same rate. This correction is approximate."
        )


@dataclass(frozen=True)
class MissingUncertainty(Diagnostic):
    u_reason: str | None

    def format_message(self) -> str:
        return (
            f"pairs have no u ({self.u_reason or 'no reason logged'}). They count as escalated "
            "if the signal requires u."
        )


@dataclass(frozen=True)
class EmptySmallAnswer(Diagnostic):
    def format_message(self) -> str:
        return "pairs have an empty small answer, and count as escalated."


@dataclass(frozen=True)
class PairNotInLog(Diagnostic):
    def format_message(self) -> str:
        return "existing pairs that are not in this log were kept."


@dataclass(frozen=True)
class EditPreserved(Diagnostic):
    def format_message(self) -> str:
        return "pairs kept a value that was edited in the file and differs from the log."


@dataclass(frozen=True)
class ReferenceLabelsReplaced(Diagnostic):
    def format_message(self) -> str:
        return "labels derived from reference answers were replaced."


@dataclass(frozen=True)
class PairAddedBeside(Diagnostic):
    def format_message(self) -> str:
        return (
            "pairs have other texts or models than the stored pair with their id, and were added "
            "beside it. Select them in a fit with small_model, large_model or `since`."
        )


@dataclass(frozen=True)
class StoredPairPreferred(Diagnostic):
    def format_message(self) -> str:
        return (
            "pairs are newer than the log's or differ in a missing text, and were left unchanged."
        )


@dataclass(frozen=True)
class LabelsPreserved(Diagnostic):
    def format_message(self) -> str:
        return "existing labels were kept."


@dataclass(frozen=True)
class OtherApplicationRow(Diagnostic):
    def format_message(self) -> str:
        return "rows of the log belong to other applications."


@dataclass(frozen=True)
class CandidatePromoted(Diagnostic):
    def format_message(self) -> str:
        return "requests use the answer that the fast tier's model gave as a candidate."

"""The findings of `monitor`: the reason for its status, and caveats about the traffic."""

from dataclasses import dataclass

from cascade.config.targets import Target
from cascade.utils.diagnostics import Diagnostic

# Reasons for a status. Each message continues "<Status>: ...".


@dataclass(frozen=True)
class ModelChanged(Diagnostic):
    live_model: str
    fitted_model: str

    def format_message(self) -> str:
        return f"{self.live_model} now answers instead of {self.fitted_model}."


@dataclass(frozen=True)
class BiasedSample(Diagnostic):
    error_message: str

    def format_message(self) -> str:
        return self.error_message


@dataclass(frozen=True)
class NoSampledRequests(Diagnostic):
    def format_message(self) -> str:
        return "no request has been sampled since the fit."


@dataclass(frozen=True)
class SamplingStopped(Diagnostic):
    unsampled_count: int

    def format_message(self) -> str:
        return f"none of the last {self.unsampled_count:,} requests was sampled."


@dataclass(frozen=True)
class GuaranteeViolated(Diagnostic):
    request_count: int
    target: Target

    def format_message(self) -> str:
        return (
            f"{self.request_count:,} sampled requests show that the router no longer gives "
            f"{self.target.describe_guarantee()}."
        )


@dataclass(frozen=True)
class GuaranteeConfirmed(Diagnostic):
    request_count: int
    target: Target

    def format_message(self) -> str:
        return (
            f"{self.request_count:,} sampled requests show {self.target.describe_guarantee()}, on "
            "average since the fit."
        )


@dataclass(frozen=True)
class LabelsNeeded(Diagnostic):
    request_count: int
    target: Target

    def format_message(self) -> str:
        return (
            f"their labels may decide whether {self.request_count:,} sampled requests show "
            f"{self.target.describe_guarantee()}."
        )


@dataclass(frozen=True)
class InconclusiveSample(Diagnostic):
    request_count: int
    target: Target
    mean_loss: float  # in the worst case; for a budget, the mean cost

    def format_message(self) -> str:
        figures = f"{self.mean_loss:.4g}"
        if self.target.requires_labels:
            figures = (
                f"the sample's mean loss is at most {self.mean_loss:.1%}, too near the limit of "
                f"{self.target.limit:.1%} for a sample of this size"
            )
        return (
            f"{self.request_count:,} sampled requests neither show nor contradict "
            f"{self.target.describe_guarantee()} (so far {figures})."
        )


# Caveats. These are counted, so each message continues "<count> ...".


@dataclass(frozen=True)
class KeptAgainstRouter(Diagnostic):
    def format_message(self) -> str:
        return (
            "answers that this router escalates were kept by the gate. The status is based on what "
            "was served. Check that inference.toml names this router file."
        )


@dataclass(frozen=True)
class UncheckedPair(Diagnostic):
    def format_message(self) -> str:
        return "pairs got no label from the checker, and count as the worst case until reviewed."


@dataclass(frozen=True)
class DryRunRequest(Diagnostic):
    def format_message(self) -> str:
        return (
            "requests are from a dry run, and count as this router would decide them. Their other "
            "calls count as shadows."
        )


@dataclass(frozen=True)
class CollectedRequest(Diagnostic):
    def format_message(self) -> str:
        return "requests are from `cascade collect`, are not live traffic, and are left out."


@dataclass(frozen=True)
class BypassedRequest(Diagnostic):
    def format_message(self) -> str:
        return (
            "further requests bypassed the router, and save nothing. They count in the saving, but "
            "not in the share kept."
        )


@dataclass(frozen=True)
class OtherModelCall(Diagnostic):
    def format_message(self) -> str:
        return "forwarded calls to other models, such as embeddings, are unpriced and left out."


@dataclass(frozen=True)
class OutOfScopeRequest(Diagnostic):
    def format_message(self) -> str:
        return (
            "requests have a system prompt or settings outside the router's scope, so they are "
            "escalated and save nothing. A refit on the live log covers them."
        )

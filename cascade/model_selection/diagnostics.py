"""What limits a ranking of small models."""

from dataclasses import dataclass

from cascade.utils.diagnostics import Diagnostic


@dataclass(frozen=True)
class NoCandidates(Diagnostic):
    def format_message(self) -> str:
        return (
            "To compare other small models, add a [candidates.NAME] table for each, with the keys "
            "of a tier, and collect again. Only the new models are called."
        )


@dataclass(frozen=True)
class NoLabels(Diagnostic):
    def format_message(self) -> str:
        return (
            "Without labels, a differing answer is assumed to be worse equally often for every "
            "model, which favours those with a low agreement. With gold answers or a checker, set "
            "accept_labels."
        )


@dataclass(frozen=True)
class TooFewAnswers(Diagnostic):
    name: str
    cal_count: int
    min_count: int

    def format_message(self) -> str:
        return (
            f"{self.name} is not ranked: it has {self.cal_count:,} cal rows, and needs "
            f"{self.min_count:,}. Collect its answers with 01_collect or `cascade collect`."
        )


@dataclass(frozen=True)
class UnusableModel(Diagnostic):
    name: str
    cause: str

    def format_message(self) -> str:
        return f"{self.name} is not ranked: {self.cause}"


@dataclass(frozen=True)
class UnansweredRequests(Diagnostic):
    request_count: int

    def format_message(self) -> str:
        return f"Cal rows that some model did not answer are left out: {self.request_count:,}."


@dataclass(frozen=True)
class AssumedCost(Diagnostic):
    names: tuple[str, ...]

    def format_message(self) -> str:
        return (
            f"A call to {' or '.join(self.names)} is assumed to cost c_small. To rank by real "
            "costs, give each model, and the large one, price_input and price_output."
        )

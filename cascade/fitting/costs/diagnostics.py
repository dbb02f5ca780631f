"""What a fit says about the origin of its costs."""

from dataclasses import dataclass

from cascade.utils.diagnostics import Diagnostic


@dataclass(frozen=True)
class CostsFromPrices(Diagnostic):
    """`mean_costs` is in dollars per call, by role."""

    mean_costs: tuple[tuple[str, float], ...]
    has_unused_call_costs: bool

    def format_message(self) -> str:
        costs = ", ".join(f"${1000 * cost:,.4g} ({role})" for role, cost in self.mean_costs)
        unused = " The configured costs per call are not used." * self.has_unused_call_costs
        return f"Each request is priced from its token counts. 1,000 calls cost {costs}.{unused}"


@dataclass(frozen=True)
class CostsWeightedByTokens(Diagnostic):
    output_weight: float

    def format_message(self) -> str:
        return (
            "The costs per call are means: each request is weighted by its token counts, with an "
            f"output token as {self.output_weight:g} input tokens. For dollars, set price_input "
            "and price_output for each tier."
        )


@dataclass(frozen=True)
class PricesWithoutCounts(Diagnostic):
    def format_message(self) -> str:
        return (
            "Most pairs have no token counts, so the costs per call apply in place of the prices. "
            "`cascade pair` adds the counts that the log has."
        )


@dataclass(frozen=True)
class BudgetWithoutCounts(Diagnostic):
    def format_message(self) -> str:
        return (
            "The pairs have no token counts, so the budget holds only if every call to a model "
            "costs the same. Long, hard prompts can exceed it. `cascade pair` adds the counts "
            "that the log has."
        )


@dataclass(frozen=True)
class UncountedCalls(Diagnostic):
    role: str
    call_count: int
    request_count: int

    def format_message(self) -> str:
        return (
            f"{self.call_count:,} of {self.request_count:,} calls to the {self.role} model have no "
            "token counts. Each counts as a call of the mean length."
        )


@dataclass(frozen=True)
class VerifierWithoutPrice(Diagnostic):
    def format_message(self) -> str:
        return (
            "The verifier's price relative to the small model's is unknown, so its tokens cost "
            "the same. Set price_input and price_output for both."
        )

"""The figures of a fit without its data, and their formatting as text and JSON."""

from dataclasses import asdict, dataclass
from typing import Any

from cascade.comparison.field_selectors import describe_extract_option
from cascade.config.fit import FitOptions
from cascade.config.targets import MaxLoss, MinAccuracy
from cascade.fitting.decision_rule import DecisionRule
from cascade.fitting.metrics import EvaluationMetrics, RequestMetrics, ValidationMetrics
from cascade.fitting.output.provenance import Provenance
from cascade.router.saving_options import OptionGain
from cascade.stats.significance import CONFIDENCE
from cascade.utils.diagnostics import Diagnostic

# Fixed text, because an estimate would need scikit-learn, whose import is slower than a fit on u.
LEARNED_SIGNAL_HINT = (
    'signal="learned" may keep more requests than u does. To compare, preview or fit with that '
    "signal."
)


def describe_guarantee(options: FitOptions) -> str:
    """Return the target, with the part of the answer to which it is limited."""
    return options.target.describe_guarantee() + _describe_coverage(options)


def _describe_coverage(options: FitOptions) -> str:
    if not (options.extract and options.target.requires_labels):  # a budget limits the cost only
        return ""
    return f", judged by {describe_extract_option(options.extract)} only"


@dataclass(frozen=True, kw_only=True, repr=False)
class FitSummary:
    """What a fit reports. The fields are those of `FitResult`."""

    options: FitOptions
    decision_rules: list[DecisionRule]
    mean_costs: tuple[float, ...]  # of a whole call, by tier
    is_in_dollars: bool
    validation: ValidationMetrics
    by_request: RequestMetrics
    test: EvaluationMetrics
    has_repeated_prompts: bool
    has_reference_labels: bool
    recommendations: tuple[Diagnostic, ...]
    diagnostics: tuple[Diagnostic, ...]
    provenance: Provenance
    option_gains: tuple[OptionGain, ...] = ()
    has_checker_labels: bool = False
    is_companion: bool = False
    u_summary: FitSummary | None = None

    @property
    def is_certified(self) -> bool:
        return self.options.method == "certified"

    def format_headline(self) -> str:
        """Return one sentence with the kept share, the saving and the guarantee."""
        kept_share, saving = self.by_request
        is_joint = len(self.decision_rules) > 1
        subject = "The two smaller models keep" if is_joint else "The small model keeps"
        cost_verb = "saves" if saving >= 0 else "costs an extra"
        target = self.options.target.describe_guarantee()
        guarantee = (
            f"with {target} at {CONFIDENCE:.0%} confidence"
            if self.is_certified
            else f"aiming at {target} with no certificate"
        )
        return (
            f"{subject} {kept_share:.0%} of requests, which {cost_verb} {abs(saving):.0%} of "
            f"the cost, {guarantee}{_describe_coverage(self.options)}."
        )

    def format_verdict(self) -> str:
        """Return the headline, followed by whether the test set agrees with it."""
        return f"{self.format_headline().removesuffix('.')}; {self._format_test_result()}."

    def _format_test_result(self) -> str:
        test, target = self.test, self.options.target
        mean_loss = test.get_mean_loss(target)
        if mean_loss is None:
            return "no test row is labelled, so there is no second check"
        if isinstance(target, MaxLoss):
            measurement = f"a loss of {mean_loss.format_points()}"
        elif isinstance(target, MinAccuracy):
            assert test.accuracy is not None
            measurement = f"an accuracy of {test.accuracy.format_percent()}"
        else:
            cost = test.cost
            assert cost is not None
            measurement = f"a cost of {cost.value:.4g} ({cost.low:.4g} to {cost.high:.4g})"
        relation = "CONTRADICTS" if test.is_target_violated(target) else "is consistent with"
        return f"{mean_loss.count:,} held-out test rows show {measurement}, which {relation} this"

    def list_next_steps(self) -> list[str]:
        """Return sentences on how the traffic is served and on what would save more."""
        lines = []
        if len(self.decision_rules) > 1:
            fast, strong, cloud = self.validation.served_shares
            lines.append(f"Fast serves {fast:.0%}, Strong {strong:.0%} and Cloud {cloud:.0%}.")
            lines += [
                f"{name} is dropped, because the cascade is expected to do about as well or "
                "better without it. Its router file makes the gate skip it."
                for name, rule in zip(("Fast", "Strong"), self.decision_rules, strict=True)
                if rule.is_dropped
            ]
        if self.has_repeated_prompts:
            lines.append(
                "Over distinct prompts, which the guarantee and the test figures count, "
                f"{self.validation.kept_share:.0%} are kept and the saving is "
                f"{self.validation.saving:.0%}."
            )
            if self.by_request.saving <= 0:
                lines.append(
                    "With repeats counted, the small tier saves no money: cache the repeated "
                    "prompts, or skip the small tier."
                )
        lines += [recommendation.format_message() for recommendation in self.recommendations]
        if self.options.signal == "u" and not self.is_companion:
            lines.append(LEARNED_SIGNAL_HINT)
        return lines

    def list_details(self) -> list[str]:
        """Return the provenance, the next steps and the diagnostics."""
        lines = [self.provenance.format_message(), *self.list_next_steps()]
        # An unused option is of interest only if the user asked for it.
        lines += [
            gain.format_message()
            for gain in self.option_gains
            if gain.is_used or gain.name == "verifier"
        ]
        if self.has_reference_labels:
            lines.append("Labels from reference answers were counted.")
        if self.has_checker_labels:
            checker = self.options.checker or "that labelled the pairs file"
            lines.append(f"Labels from the checker {checker} were counted.")
        if self.u_summary:
            kept_share, saving = self.u_summary.by_request
            paths = " and ".join(map(str, self.u_summary.provenance.router_paths))
            lines.append(
                f"UCCI's readers, such as DuDuClaw, refuse this router. The certified router on u "
                f"({paths or 'exported beside it'}) keeps {kept_share:.0%} and saves {saving:.0%}."
            )
        lines += self.provenance.list_disabled_notes()
        return lines + [diagnostic.format_message() for diagnostic in self.diagnostics]

    def to_dict(self) -> dict[str, Any]:
        """Return the output of `cascade fit --json`."""
        is_violated = self.test.is_target_violated(self.options.target)
        return {
            "verdict": self.format_verdict(),
            "certified": self.is_certified,
            "options": self.options.to_dict(),
            "kept_share": self.validation.kept_share,
            "saving": self.validation.saving,
            "mean_costs": list(self.mean_costs),
            "is_in_dollars": self.is_in_dollars,
            "by_request": self.by_request._asdict(),
            "thetas": [rule.theta for rule in self.decision_rules],
            "validation": asdict(self.validation),
            "test": asdict(self.test) | {"contradicts": is_violated},
            "learned_gain": None,  # a released key; `preview` computes the comparison
            "notes": self.list_details(),
            **self.provenance.to_dict(),
            **({"u_router": self.u_summary._describe_companion()} if self.u_summary else {}),
        }

    def _describe_companion(self) -> dict[str, Any]:
        return {
            "paths": list(map(str, self.provenance.router_paths)),
            "kept_share": self.validation.kept_share,
            "saving": self.validation.saving,
        }

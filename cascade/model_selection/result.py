"""The result of `compare_candidates`."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from html import escape
from typing import Any

from cascade.errors import escape_control_characters
from cascade.pairing.model_roles import FAST_TIER_NAME
from cascade.stats.latency import LatencyPercentiles
from cascade.utils.diagnostics import Diagnostic
from cascade.utils.summary import format_html_block

_MIN_SAVING = 0.005  # a lower saving is displayed as 0%
_HEADER = ("", "Model", "Saving", "Agreement", "$/1,000", "p50", "p95", "Verifier", "Saving alone")


@dataclass(frozen=True, kw_only=True)
class RankedModel:
    """What the calibration set predicts for one small model.

    Attributes
    ----------
    name : str
        The name of its `[candidates.NAME]` table, or "fast" for the fast tier.
    model : str
        The model, as its server named it.
    saving : float
        The share of cost that a fit is expected to certify, with `verifier`. It is negative if
        the cascade is expected to cost more than the large model alone.
    saving_alone : float
        The same without a verifier.
    verifier : str or None
        The name of the other small model that adds the most saving, if any clearly adds some.
    agreement : float
        The share of prompts on which its answer equals the large model's.
    dollars_per_thousand : float or None
        The cost of 1,000 of its calls. None unless both it and the large model have prices.
    latency : LatencyPercentiles or None
        None if the log has no durations.
    """

    name: str
    model: str
    saving: float
    saving_alone: float
    verifier: str | None
    agreement: float
    dollars_per_thousand: float | None
    latency: LatencyPercentiles | None


@dataclass(frozen=True, kw_only=True, repr=False)
class CandidateRanking:
    """The small models in descending order of expected saving. No figure is certified.

    Attributes
    ----------
    models : list of RankedModel
    large_model : str
    large_dollars_per_thousand : float or None
    large_latency : LatencyPercentiles or None
    cal_count : int
        The number of calibration requests, which are the same for every model.
    max_loss : float
    label_count : int
        The number of validation pairs that the forecast assumes to be reviewed.
    diagnostics : list of Diagnostic
        The models that are not ranked, and the costs that are assumed.
    table_prefix : str
        `ProjectConfig.table_prefix` of the application.
    """

    models: list[RankedModel]
    large_model: str
    large_dollars_per_thousand: float | None
    large_latency: LatencyPercentiles | None
    cal_count: int
    max_loss: float
    label_count: int
    diagnostics: list[Diagnostic]
    table_prefix: str = ""

    def to_dict(self) -> dict[str, Any]:
        """Return the output of `cascade compare --json`."""
        return {
            "models": [
                asdict(model) | {"latency": model.latency and model.latency._asdict()}
                for model in self.models
            ],
            "large": {
                "model": self.large_model,
                "dollars_per_thousand": self.large_dollars_per_thousand,
                "latency": self.large_latency and self.large_latency._asdict(),
            },
            "cal_rows": self.cal_count,
            "max_loss": self.max_loss,
            "label_count": self.label_count,
            "notes": [diagnostic.format_message() for diagnostic in self.diagnostics],
            "next_step": self.format_next_step(),
        }

    def format_next_step(self) -> str:
        """Return the changes to the config that select the best model and its verifier."""
        best, prefix = self.models[0], self.table_prefix
        if best.saving < _MIN_SAVING:
            return (
                "No model is expected to save money. If only a part of each answer matters, set "
                "extract: `cascade preview` proposes one. Or try other models under [candidates]."
            )
        changes = []
        fast_table, verifier = f"[{prefix}tiers.fast]", best.verifier
        if best.name != FAST_TIER_NAME:
            # An application may inherit the candidate's table, which the others still need.
            verb = "copy" if prefix else "move"
            changes.append(f"{verb} the keys of [candidates.{best.name}] to {fast_table}")
        if verifier == FAST_TIER_NAME:
            verifier = best.name
            changes.append(f"put the fast tier's former keys in [{prefix}candidates.{verifier}]")
        if verifier:
            changes.append(f'set verifier = "{verifier}" under [{prefix}fit]')
        if not changes:
            return "Keep the fast tier, with no verifier."
        return f"To use the best one, {', '.join(changes)}, and pair. This needs no new calls."

    def _format_headline(self) -> str:
        return (
            f"Expected saving against {self.large_model}, with a loss of at most "
            f"{self.max_loss:g} and {self.label_count:,} labels, from {self.cal_count:,} cal rows:"
        )

    def _iter_table_rows(self) -> Iterator[tuple[str, ...]]:
        yield _HEADER
        for item in self.models:
            yield (
                item.name,
                item.model,
                f"{item.saving:z.0%}",
                f"{item.agreement:.0%}",
                *_format_call(item.dollars_per_thousand, item.latency),
                item.verifier or "none",
                f"{item.saving_alone:z.0%}",
            )
        call = _format_call(self.large_dollars_per_thousand, self.large_latency)
        yield "large", self.large_model, "", "", *call, "", ""

    def _list_notes(self) -> list[str]:
        return [
            "These are forecasts, and close ones can be in either order. Only a fit certifies.",
            *(diagnostic.format_message() for diagnostic in self.diagnostics),
            self.format_next_step(),
        ]

    def __repr__(self) -> str:
        rows = list(self._iter_table_rows())
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        table = ["  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows]
        lines = [self._format_headline(), *table, *self._list_notes()]
        return escape_control_characters("\n  ".join(lines))

    def _repr_html_(self) -> str:
        rows = "".join(
            f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in row)}</tr>"
            for index, row in enumerate(self._iter_table_rows())
            for tag in ["td" if index else "th"]
        )
        notes = "".join(f"<li>{escape(note)}</li>" for note in self._list_notes())
        headline = escape(self._format_headline())
        return format_html_block(f"<b>{headline}</b><table>{rows}</table><ul>{notes}</ul>")


def _format_call(dollars: float | None, latency: LatencyPercentiles | None) -> tuple[str, ...]:
    durations = [f"{seconds:,.2f} s" for seconds in latency] if latency else ["", ""]
    return "" if dollars is None else f"{dollars:,.{2 if dollars >= 1 else 3}f}", *durations

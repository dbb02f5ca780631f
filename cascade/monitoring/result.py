"""The result of `monitor`."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any

import numpy as np

from cascade.comparison.field_selectors import describe_extract_option
from cascade.data.pair_table import PairTable
from cascade.monitoring.bill import Bill
from cascade.monitoring.disagreement import Disagreement
from cascade.monitoring.monitored_fit import MonitoredFit
from cascade.monitoring.next_steps import EnableShadows, FitAgain, WaitForRequests
from cascade.monitoring.traffic import Float32Array
from cascade.schemas.pair import Pair
from cascade.stats.ks_test import compute_quantile_ks_p_value
from cascade.utils.array_types import BoolArray
from cascade.utils.diagnostics import Diagnostic, format_diagnostic_counts
from cascade.utils.summary import SummaryMixin

_DRIFT_ALPHA = 1e-3


class MonitorStatus(StrEnum):
    """What live traffic shows about a router's guarantee."""

    HOLDS = "holds"
    TOO_EARLY = "too early to say"
    NEEDS_LABELS = "label"
    REFIT = "refit"


@dataclass(frozen=True, repr=False, kw_only=True)
class MonitorResult(SummaryMixin):
    """Live traffic compared with a fit.

    Attributes
    ----------
    application : str or None
        The application whose requests were read. None if the config has no applications.
    status : MonitorStatus
        The conclusion.
    reason : Diagnostic
        The evidence for `status`.
    next_step : Diagnostic or None
        What to do. None if the guarantee holds.
    has_alarm : bool
        Whether more kept answers differ from the large model's than in the fit. This needs no
        label. It is false if the accuracy target is shown to hold regardless.
    to_label : sequence of Pair
        The pairs to pass to `ReviewBench`, most recent first. Empty unless `status` is
        `NEEDS_LABELS`.
    disagreement : Disagreement or None
        The figures of the alarm. None if no sampled answer was kept.
    sampled_count : int
        The number of sampled requests on which `status` is based.
    log_paths : list of Path
        The files that were read.
    labels_path : Path or None
        The label file for `to_label`.
    fit : MonitoredFit
        The fit that is monitored, with its `options`.
    kept : BoolArray
        For each request since the fit, oldest first, whether a tier below the top one served it.
    live_u : array
        The first active tier's u, for those requests that have one and a score.
    bill : Bill or None
        The cost of all calls since the fit, and the saving. None if there is no request.
    diagnostics : Counter of Diagnostic
        The number of requests to which each caveat applies.
    """

    application: str | None
    status: MonitorStatus
    reason: Diagnostic
    next_step: Diagnostic | None
    has_alarm: bool
    to_label: PairTable | list[Pair]
    disagreement: Disagreement | None
    sampled_count: int
    log_paths: list[Path]
    labels_path: Path | None
    fit: MonitoredFit
    kept: BoolArray
    live_u: Float32Array
    bill: Bill | None
    diagnostics: Counter[Diagnostic]

    @property
    def needs_attention(self) -> bool:
        """Whether there is an alarm, or no usable sample, so that a failure would go unnoticed."""
        return self.has_alarm or isinstance(self.next_step, EnableShadows)

    @property
    def to_label_count(self) -> int:
        """The number of requests in `to_label`."""
        return len(self.to_label) // len(self.fit.routers)

    @property
    def saving(self) -> float:
        """The share of cost saved after every call, against always calling the large model."""
        return self.bill.saving.value if self.bill else np.nan

    @property
    def has_drifted(self) -> bool:
        """Whether a Kolmogorov-Smirnov test distinguishes `live_u` from the fit's u."""
        profile = self.fit.profile
        quantiles = np.array(profile.u_quantiles, self.live_u.dtype)  # equal values must stay equal
        return compute_quantile_ks_p_value(quantiles, profile.u_count, self.live_u) < _DRIFT_ALPHA

    def format_title(self, title: str) -> str:
        """Return `title` with the name of the application, if there is one."""
        return f"Application {self.application}. {title}" if self.application else title

    def format_lines(self) -> Iterator[str]:
        lines = self._format_findings()
        yield self.format_title(next(lines))
        yield from lines

    def _format_findings(self) -> Iterator[str]:
        profile = self.fit.profile
        if self.has_alarm and self.status is not MonitorStatus.REFIT:
            yield "Alarm: more kept answers differ from the large model's than in the fit."
        if self.status is MonitorStatus.NEEDS_LABELS:
            yield f"Label these {self.to_label_count:,} pairs: {self.reason.format_message()}"
        else:
            yield f"{self.status.capitalize()}: {self.reason.format_message()}"
        if self.next_step:
            yield f"Next: {self.next_step.format_message()}"
        if self.disagreement:
            yield self.disagreement.format_message()
        if len(self.kept):
            yield (
                f"Of {len(self.kept):,} requests since the fit, {self.kept.mean():.0%} were kept "
                f"(fit: {profile.kept_share:.0%})."
            )
        if self.bill:
            yield from self.bill.format_lines(profile.saving)
        yield from format_diagnostic_counts(self.diagnostics)
        if len(self.live_u) and profile.u_count:
            yield (
                f"u {'has drifted' if self.has_drifted else 'shows no clear drift'}: its median is "
                f"{np.median(self.live_u):.3g} (fit: {np.median(profile.u_quantiles):.3g})."
            )
        if extract := self.fit.options.extract:
            yield f"Answers are judged by {describe_extract_option(extract)} only."
        first_path, *other_paths = self.log_paths
        yield f"Log: {first_path}{f' and {len(other_paths):,} more' if other_paths else ''}."
        yield self.fit.provenance.format_message()

    def to_dict(self) -> dict[str, Any]:
        """Return the output of `cascade monitor --json`."""
        step, bill = self.next_step, self.bill
        return {
            "application": self.application,
            "status": self.status.value,
            "reason": self.reason.format_message(),
            "alarm": self.has_alarm,
            "needs_attention": self.needs_attention,
            "next_step": step and step.format_message(),
            "since": step.since if isinstance(step, FitAgain) else None,
            "requests_needed": step.request_count if isinstance(step, WaitForRequests) else None,
            "requests": len(self.kept),
            "sampled": self.sampled_count,
            "to_label": self.to_label_count,
            "kept_share": float(self.kept.mean()) if len(self.kept) else None,
            "saving": bill and bill.saving.value,
            "saving_interval": bill and [bill.saving.low, bill.saving.high],
            "bill": bill and bill.to_dict(),
            "disagreement": self.disagreement and asdict(self.disagreement),
            "has_drifted": self.has_drifted,
            "notes": format_diagnostic_counts(self.diagnostics),
            "logs": [str(path) for path in self.log_paths],
            "fit": self.fit.provenance.to_dict(),
        }

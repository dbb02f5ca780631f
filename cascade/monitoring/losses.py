"""The losses on which the sequential tests run, for an accuracy target or for a budget."""

from typing import NamedTuple

import numpy as np

from cascade.monitoring.monitored_fit import MonitoredFit
from cascade.monitoring.sample import LiveSample
from cascade.utils.array_types import FloatArray

_MIN_BOUND_FACTOR = 2  # a test needs a bound on the cost that is clearly above the budget


class LiveLosses(NamedTuple):
    """The loss of each sampled request, in [-1, 1], and the limit on their mean.

    Attributes
    ----------
    worst, best : FloatArray
        The losses if every missing label is against the router, or in its favour.
    limit : float
    mean : float
        The mean of `worst`. For a budget, the mean cost of all requests.
    """

    worst: FloatArray
    best: FloatArray
    limit: float
    mean: float

    @property
    def neutral(self) -> FloatArray:
        """The losses if no unlabelled answer were a loss."""
        return np.where(self.worst != self.best, 0, self.worst)


def compute_live_losses(
    sample: LiveSample, fit: MonitoredFit, serving_costs: FloatArray
) -> LiveLosses:
    """Return the losses of the fit's target. `serving_costs` are those of the gated requests.

    No test of a mean is valid without a bound. As in the fit, a cost is therefore clipped at the
    highest one of the calibration set, and the caller must also compare `mean` with the budget.
    """
    target = fit.options.target
    if target.requires_labels:
        worst, best = sample.worst_losses.astype(float), sample.best_losses.astype(float)
        return LiveLosses(worst, best, target.limit, float(worst.mean()))
    max_cost = max(fit.profile.max_cost, _MIN_BOUND_FACTOR * target.limit)
    losses = 2 * np.minimum(serving_costs[sample.request_indices] / max_cost, 1) - 1
    return LiveLosses(losses, losses, 2 * target.limit / max_cost - 1, float(serving_costs.mean()))

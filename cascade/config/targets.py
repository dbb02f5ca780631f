"""The targets that a fit can certify.

Each target is an upper limit on the mean of a per-prompt loss. `FitDataset.compute_losses`
computes the loss of an accuracy target, and `BudgetTest` that of a budget.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, override


@dataclass(frozen=True)
class Target(ABC):
    """An upper limit on a mean loss.

    Attributes
    ----------
    value : float
        The value of the option, as the user gave it.
    key : str
        The name of the option. Router files and label files store it.
    loss_name : str
        A short name of the mean loss, for an axis label.
    requires_labels : bool
        Whether the loss depends on the correctness of the answers.
    """

    value: float
    key: ClassVar[str]
    loss_name: ClassVar[str]
    requires_labels: ClassVar[bool] = True

    @property
    @abstractmethod
    def limit(self) -> float:
        """The largest mean loss that meets the target."""

    def describe_guarantee(self, limit: float | None = None) -> str:
        """Return the target as a noun phrase, with `limit` in place of its own limit if given."""
        return self._describe_limit(self.limit if limit is None else limit)

    @abstractmethod
    def _describe_limit(self, limit: float) -> str: ...


@dataclass(frozen=True)
class MaxLoss(Target):
    """Lose at most `value` of accuracy against always calling the large model."""

    key = "max_loss"
    loss_name = "Accuracy lost"

    @property
    @override
    def limit(self) -> float:
        return self.value

    @override
    def _describe_limit(self, limit: float) -> str:
        return f"at most {100 * limit:.4g} points of accuracy lost against the large model"


@dataclass(frozen=True)
class MinAccuracy(Target):
    """Reach an accuracy of at least `value`. The mean loss is the error rate."""

    key = "tau"
    loss_name = "Errors"

    @property
    @override
    def limit(self) -> float:
        return 1 - self.value

    @override
    def _describe_limit(self, limit: float) -> str:
        return f"an accuracy of at least {100 * (1 - limit):.4g}%"


@dataclass(frozen=True)
class Budget(Target):
    """Spend at most `value` per request on average. The loss of a request is its cost."""

    is_in_dollars: bool = False
    key = "budget"
    loss_name = "Mean cost"
    requires_labels = False

    @property
    @override
    def limit(self) -> float:
        return self.value

    @override
    def _describe_limit(self, limit: float) -> str:
        return f"a mean cost of at most {'$' * self.is_in_dollars}{limit:.4g}"

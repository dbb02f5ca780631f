"""The options of a fit.

This module imports neither numpy nor msgspec, so that `--help` and usage errors appear at once.
"""

import inspect
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from datetime import datetime
from functools import cached_property
from numbers import Integral, Real
from pathlib import Path
from typing import Any, Self

from cascade.comparison.registry import NORMALIZERS
from cascade.config.fit_prices import TIER_ROLES, PriceTable, parse_prices
from cascade.config.stages import BOTH_STAGES, GATED_STAGES
from cascade.config.targets import Budget, MaxLoss, MinAccuracy, Target
from cascade.errors import UsageError
from cascade.utils.messages import format_suggestion
from cascade.utils.time_range import parse_time
lazy from cascade.comparison.extractor import AnswerExtractor
lazy from cascade.comparison.field_selectors import create_selector, is_function_name
lazy from cascade.comparison.user_functions import (
    FUNCTION_NAME_PATTERN,
    select_trusted_name,
    trust_name,
)

CHOICES = frozendict(
    stage=(*GATED_STAGES, BOTH_STAGES),
    method=("certified", "ucci"),
    signal=("u", "learned", "auto"),
    accept_labels=("human", "reference", "checker"),
    compare=tuple(NORMALIZERS),
)
DEFAULT_MAX_LOSS = 0.02
TARGET_KEYS = (MaxLoss.key, MinAccuracy.key, Budget.key)
# The keys of `fit.options` in a router file, in their stored order. Version 0.1.0 cannot load the
# result of a fit whose `fit.options` has any other key.
_STORED_KEYS = (
    "stage",
    "c_small",
    "c_large",
    "c_middle",
    *TARGET_KEYS,
    "method",
    "signal",
    "val_sample",
    "accept_labels",
    "compare",
    "small_model",
    "large_model",
)
_KEYS_STORED_IF_SET = ("extract", "checker", "label_budget", "verifier", "prices")
COST_KEYS = ("c_small", "c_middle", "c_large")
CODE_KEYS = ("extract", "checker")  # the options that can name a function

_PARAMETER_DOCS = """\
stage : {"local_fast", "local_strong", "both"}
    The tier whose answers the router keeps or escalates. "both" fits one router for the fast
    tier and one for the strong tier, with one guarantee for the served answer.
c_small, c_large : float, optional
    The mean cost of a call to the small model and to the large model, in any one unit. Each
    request is weighted by its token counts, if it has any. Without these, a model that `prices`
    omits has its published price.
c_middle : float, optional
    The mean cost of a call to the strong tier. It goes with `c_small` if `stage` is "both".
prices : mapping, optional
    Dollars per million tokens for "small", "middle", "large" and "verifier", such as
    `{"small": {"input": 0.1, "output": 0.4}, "large": {"input": 2, "output": 8, "cached": 0.5}}`.
    If they cover every tier and the pairs have token counts, they replace the costs per call.
verifier : str, optional
    The name of a candidate whose agreement with the small model may be used as a feature.
max_loss : float, optional
    Target: the largest acceptable loss of accuracy against always calling the large model,
    such as 0.02. Set exactly one of `max_loss`, `tau` and `budget`.
tau : float, optional
    Target: the smallest acceptable accuracy, such as 0.9.
budget : float, optional
    Target: the largest acceptable mean cost per request, in the unit of `c_small` if that is set,
    and otherwise in dollars.
method : {"certified", "ucci"}, default "certified"
    "certified" guarantees the target with 95% confidence. "ucci" selects the threshold as
    ucci-router does, from a point estimate and without a guarantee.
signal : {"u", "learned", "auto"}, default "u"
    The score to threshold: the uncertainty u, a model trained on the calibration set, or
    whichever of the two saves more on the calibration set.
val_sample : int, optional
    Use only the first `val_sample` prompts of the validation set, in hash order.
label_budget : int, optional
    The number of validation labels that you will give. The size of the validation sample is
    chosen to suit it. The default is to use the whole validation set.
accept_labels : {"human", "reference", "checker"}, default "human"
    The labels that count in addition to human labels: those derived from reference answers,
    or those that `checker` gives.
checker : str, optional
    A function that labels an answer, as "module:function".
extract : str, optional
    The part of an answer that is compared and certified: "json:FIELD,FIELD", "regex:PATTERN",
    "last_number" or "python:module:function". The default is the whole answer.
compare : {"exact", "case", "json", "text"}, default "exact"
    How answers are normalized before they are tested for equality. "text" ignores case,
    punctuation and articles.
small_model, large_model : str, optional
    Use only the pairs of this model. Required if the pairs mix several models.
since : str, date or datetime, optional
    Use only the pairs whose `time` is at or after this ISO 8601 date or time, such as
    "2027-01-31" or "2027-01-31T14:00+01:00". A value without an offset is in UTC."""


def document_fit_options[T](documented: T) -> T:
    """Replace the line `{fit_options}` in a docstring with the numpydoc of the fit options."""
    docstring = inspect.cleandoc(documented.__doc__ or "")
    documented.__doc__ = docstring.replace("{fit_options}", _PARAMETER_DOCS)
    return documented


def check_choice(option: str, value: object) -> None:
    """Raise `UsageError` unless `value` is one of the allowed values of `option`."""
    if value not in (choices := CHOICES[option]):
        raise UsageError(
            f"{option} must be one of {', '.join(choices)}; got {value!r}."
            f"{format_suggestion(str(value), choices)}"
        )


def parse_option(
    option: str, value: Any, *, method: object = None, directory: Path = Path()
) -> Any:
    """Return the normalized `value` of a fit option, or raise `UsageError` if it is invalid.

    `method` is the value of the option of that name, which determines the range of a target.
    `directory` is where the module of a function that `value` names will be searched first.
    """
    if option == "accept_labels" and isinstance(value, list | tuple | set):
        # Human labels always count, so ["human", "reference"] is the same as "reference".
        sources = [source for source in value if source != "human"] or ["human"]
        value = sources[0] if all(source == sources[0] for source in sources) else sources
    if option in CHOICES:
        check_choice(option, value)
        return value
    if option == "since":
        return parse_time(value, option).isoformat()
    if option in ("val_sample", "label_budget"):
        minimum = 1 if option == "val_sample" else 0
        if not isinstance(value, Integral) or isinstance(value, bool) or value < minimum:
            raise UsageError(f"{option} must be an integer >= {minimum}; got {value!r}.")
        return int(value)
    if option == "extract":
        return _parse_extract(value, directory)
    if option == "checker":
        if not (isinstance(value, str) and FUNCTION_NAME_PATTERN.fullmatch(value)):
            raise UsageError(f'checker must be a string, "module:function"; got {value!r}.')
        return trust_name(value, directory)
    if option == "prices":
        return parse_prices(value)
    if option in ("small_model", "large_model", "verifier"):
        if not isinstance(value, str):
            raise UsageError(f"{option} must be a model name, as a string; got {value!r}.")
        return value
    return _parse_number(option, value, method)


def _parse_extract(value: Any, directory: Path) -> str:
    if not isinstance(value, str):
        raise UsageError(f'extract must be a string, such as "json:intent"; got {value!r}.')
    if is_function_name(value):
        return trust_name(value, directory)  # it is imported on first use
    create_selector(value)
    return value


def _parse_number(option: str, value: Any, method: object) -> float:
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    number = float(value) if is_number else math.nan
    if option in (MaxLoss.key, MinAccuracy.key):
        # ucci-router accepts 0 and 1, which no finite sample can certify.
        if not (0 < number < 1 or (method == "ucci" and number in (0, 1))):
            raise UsageError(
                f"{option} must be a proportion between 0 and 1 (2% is 0.02); got {value!r}."
            )
    elif not 0 < number < math.inf:
        raise UsageError(f"{option} must be a finite cost above 0; got {value!r}.")
    return number


@dataclass(frozen=True, kw_only=True)
class DatasetOptions:
    """The options that select the pairs and labels of a dataset. See `FitOptions`."""

    stage: str
    method: str = "certified"
    val_sample: int | None = None
    label_budget: int | None = None
    accept_labels: str = "human"
    checker: str | None = None
    extract: str | None = None
    compare: str = "exact"
    small_model: str | None = None
    large_model: str | None = None
    since: str | None = None
    verifier: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "accept_labels", self.accept_labels or "human")
        for name in ("since", "verifier", *CODE_KEYS):
            object.__setattr__(self, name, getattr(self, name) or None)
        for field in fields(self):
            value = getattr(self, field.name)
            if value is not None or field.default is not None:
                value = parse_option(field.name, value, method=self.method)
                object.__setattr__(self, field.name, value)

    @classmethod
    def from_mapping(cls, values: Mapping[str, Any]) -> Self:
        """Create options from the keys of `values` that name an option, and ignore the others.

        A function that lists the options as its own keyword parameters passes `locals()`.
        """
        names = [field.name for field in fields(cls)]
        return cls(**{name: values[name] for name in names if name in values})

    @classmethod
    def from_stored(
        cls, values: Mapping[str, Any], trusted: Mapping[str, Any] = frozendict()
    ) -> Self:
        """Create options from the `fit.options` of a router file.

        A function that `values` names can be imported only if `trusted` names it too. `trusted`
        is `ProjectConfig.fit`, or the result of `ProjectConfig.resolve_fit_keywords`.
        """
        names = {
            key: select_trusted_name(values[key], trusted.get(key))
            for key in CODE_KEYS
            if isinstance(values.get(key), str)
        }
        return cls.from_mapping({**values, **names})

    @cached_property
    def extractor(self) -> AnswerExtractor:
        """The definition of an answer. Raises `InputError` if its function cannot be imported."""
        return AnswerExtractor(self.extract, self.compare)

    @property
    def stages(self) -> tuple[str, ...]:
        """The stage of each gated tier, cheapest first."""
        return GATED_STAGES if self.stage == BOTH_STAGES else (self.stage,)

    @property
    def since_time(self) -> datetime | None:
        """`since` as a timezone-aware time."""
        return None if self.since is None else datetime.fromisoformat(self.since)


@document_fit_options
@dataclass(frozen=True, kw_only=True)
class FitOptions(DatasetOptions):
    """The validated options of a fit.

    Parameters
    ----------
    {fit_options}

    Raises
    ------
    UsageError
        If an option is out of range or conflicts with another.
    """

    c_small: float | None = None
    c_large: float | None = None
    c_middle: float | None = None
    prices: PriceTable | None = None
    max_loss: float | None = None
    tau: float | None = None
    budget: float | None = None
    signal: str = "u"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.method == "ucci" and self.signal == "auto":
            object.__setattr__(self, "signal", "u")  # the only signal that this method has
        target_keys = [key for key in TARGET_KEYS if getattr(self, key) is not None]
        if len(target_keys) != 1:
            raise UsageError(
                "Exactly one target must be set: max_loss, tau or budget; "
                f"got {' and '.join(target_keys) or 'none'}."
            )
        self._check_combination()

    def _check_combination(self) -> None:
        is_joint = self.stage == BOTH_STAGES
        if (self.c_small is None) != (self.c_large is None):
            raise UsageError(
                "c_small and c_large must both be set, or neither; "
                f"got c_small={self.c_small!r}, c_large={self.c_large!r}."
            )
        if (is_joint and self.has_call_costs) != (self.c_middle is not None):
            raise UsageError(
                "c_middle, the cost of the strong tier, goes with c_small when stage='both' and "
                f"must be None otherwise; got stage={self.stage!r}, c_middle={self.c_middle!r}."
            )
        if is_joint and (self.budget is not None or self.method == "ucci"):
            raise UsageError(
                "stage='both' requires method='certified' and a max_loss or tau target; "
                f"got method={self.method!r}, budget={self.budget!r}."
            )
        if self.method == "ucci" and self.signal != "u":
            raise UsageError(
                f"method='ucci' requires signal='u'; got signal={self.signal!r}. "
                "Use method='certified' for a learned signal."
            )

    @property
    def target(self) -> Target:
        """The target that `max_loss`, `tau` or `budget` sets."""
        if self.max_loss is not None:
            return MaxLoss(self.max_loss)
        if self.tau is not None:
            return MinAccuracy(self.tau)
        assert self.budget is not None
        return Budget(self.budget, is_in_dollars=not self.has_call_costs)

    @property
    def roles(self) -> tuple[str, ...]:
        """The key of each tier in `prices`, from the cheapest tier to the top tier."""
        return TIER_ROLES if self.stage == BOTH_STAGES else TIER_ROLES[::2]

    @property
    def is_plain_u(self) -> bool:
        """Whether the score is u itself, so that no signal is trained or selected."""
        return self.signal == "u" and not self.verifier

    def convert_to_plain_u(self) -> Self:
        """Return the options of the router on u that accompanies this fit's."""
        return replace(self, signal="u", verifier=None)

    @property
    def has_call_costs(self) -> bool:
        return self.c_small is not None

    @property
    def costs(self) -> tuple[float, ...]:
        """The costs per call that are set, by tier. `PricedCalls` has those that apply."""
        return tuple(cost for key in COST_KEYS if (cost := getattr(self, key)) is not None)

    def to_dict(self) -> dict[str, Any]:
        """Return the options as a router file stores them."""
        keys = (*_STORED_KEYS, *(k for k in _KEYS_STORED_IF_SET if getattr(self, k) is not None))
        values = {key: getattr(self, key) for key in keys}
        if self.prices:
            values["prices"] = json.loads(json.dumps(self.prices, default=dict))
        return values | {key: str(values[key]) for key in CODE_KEYS if key in values}

"""Validate the keys of a router file that determine its decisions."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Annotated, Any, TypeGuard

import msgspec
from msgspec import Meta, Struct

from cascade.comparison.field_selectors import describe_extract_option
from cascade.comparison.registry import get_normalizer
from cascade.errors import UsageError
from cascade.signals.call_policy import DEFAULT_CALL_POLICY, CallPolicy
from cascade.signals.learned import ModelWeights
from cascade.signals.learned_v1 import LearnedSignalV1
from cascade.utils.messages import truncate_repr

FORMAT_VERSION = 1
COST_MODEL = "sequential"
UCCI_FORMAT = "ucci-router"
CASCADE_FORMAT = "cascade-router"  # any router that needs more than u to decide
LEARNED_V1_FORMAT = "cascade-learned-router"
# Only the first format has a `calibrator` key, so that no UCCI reader can apply another's curve.
CALIBRATOR_KEY_BY_FORMAT = frozendict(
    {
        UCCI_FORMAT: "calibrator",
        CASCADE_FORMAT: "score_calibrator",
        LEARNED_V1_FORMAT: "score_calibrator",
    }
)

type _FiniteFloat = Annotated[float, Meta(gt=-1e308, lt=1e308)]
type _Cost = Annotated[float, Meta(gt=0, lt=1e308)]


class _Calibrator(Struct):
    """The knots of a piecewise-linear calibration curve, from score `x` to probability `y`."""

    x: tuple[_FiniteFloat, ...]
    y: tuple[Annotated[float, Meta(ge=0, le=1)], ...]

    def __post_init__(self) -> None:
        if not self.x or len(self.x) != len(self.y):
            raise ValueError(
                "x and y must have the same length, at least 1; "
                f"got {len(self.x)} and {len(self.y)}"
            )
        if any(left >= right for left, right in pairwise(self.x)):
            raise ValueError("x must be strictly increasing")
        if any(left > right for left, right in pairwise(self.y)):
            raise ValueError("y must be non-decreasing")


class AnswerDefinition(Struct, frozen=True, forbid_unknown_fields=True):
    """The `extract` and `compare` options with which a router reads an answer."""

    extract: str | None
    compare: str

    def __post_init__(self) -> None:
        try:
            get_normalizer(self.compare)
            if self.extract is not None:
                describe_extract_option(self.extract)  # validates it, and imports no function
        except UsageError as error:
            raise ValueError(str(error).removesuffix(".")) from error


class _RouterParameters(Struct, kw_only=True, tag_field="format"):
    """The keys that all formats have. Unknown keys are allowed."""

    cost_model: str
    theta: _FiniteFloat
    c_small: _Cost
    c_large: _Cost
    tau: _FiniteFloat | None = None
    grid_step: Annotated[float, Meta(gt=1e-12, le=1)] | None = None

    def __post_init__(self) -> None:
        if self.cost_model != COST_MODEL:
            raise ValueError(
                "cost_model must be 'sequential', because a cascade calls the small model for "
                f"every request; got {truncate_repr(self.cost_model)}"
            )
        if self.grid_step and abs(round(1 / self.grid_step) * self.grid_step - 1) > 1e-9:
            raise ValueError(f"1 / grid_step must be an integer; got grid_step={self.grid_step}")


class UcciParameters(_RouterParameters, kw_only=True, tag=UCCI_FORMAT):
    calibrator: _Calibrator


class CascadeParameters(_RouterParameters, kw_only=True, tag=CASCADE_FORMAT):
    calibrator: _Calibrator = msgspec.field(name=CALIBRATOR_KEY_BY_FORMAT[CASCADE_FORMAT])
    answer: AnswerDefinition
    model: ModelWeights | None  # None: the score is u
    large_cost_model: ModelWeights | None = None
    calls: CallPolicy = DEFAULT_CALL_POLICY

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.model is None and (self.large_cost_model or self.calls != DEFAULT_CALL_POLICY):
            raise ValueError("large_cost_model and calls require a model; got null")


class LearnedV1Parameters(_RouterParameters, kw_only=True, tag=LEARNED_V1_FORMAT):
    calibrator: _Calibrator = msgspec.field(name=CALIBRATOR_KEY_BY_FORMAT[LEARNED_V1_FORMAT])
    model: LearnedSignalV1


type RouterParameters = UcciParameters | CascadeParameters | LearnedV1Parameters


def is_router_document(document: object) -> TypeGuard[Mapping[str, Any]]:
    """Return whether `document` is a JSON object with a router's `format`. It may be invalid."""
    # Test against a tuple, because the value may be unhashable.
    return isinstance(document, Mapping) and document.get("format") in (*CALIBRATOR_KEY_BY_FORMAT,)


def parse_router_parameters(document: object) -> RouterParameters:
    """Convert `document`, or raise `ValueError` with the key that is missing or invalid."""
    if not is_router_document(document):
        raise ValueError(
            f"not a router file: format must be one of {', '.join(CALIBRATOR_KEY_BY_FORMAT)}"
        )
    # Check the version first, because another version may have other keys.
    version = document.get("version")
    if type(version) is not int or version != FORMAT_VERSION:
        raise ValueError(f"version must be {FORMAT_VERSION}; got {truncate_repr(version)}")
    parameters: RouterParameters = msgspec.convert(document, RouterParameters)
    return parameters

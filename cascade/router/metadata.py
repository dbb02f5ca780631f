"""The `fit` object of a router file, which records how the router was fitted.

The JSON keys are a stored format (see docs/formats.md). Fields with another name declare theirs.
"""

import json
from collections.abc import Mapping
from typing import Annotated, Any, Self

import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType, field

from cascade.config.stages import BOTH_STAGES
from cascade.router.profile import TrafficProfile
from cascade.router.saving_options import OptionGain
from cascade.router.scope import Scope
from cascade.stats.looks import Look

type _Proportion = Annotated[float, Meta(ge=0, le=1)]

_OPTIONAL_KEYS = (
    "fit_id",
    "fitted_at",
    "data_path",
    "is_demo",
    "is_companion",
    "since",
    "partner_path",
    "scope",
    "latency",
    "option_gains",
    "profile",
)


class Certificate(Struct, frozen=True, kw_only=True):
    """The certified guarantee. One of `max_loss`, `tau` and `budget` is set."""

    max_loss: float | UnsetType = UNSET
    tau: float | UnsetType = UNSET
    budget: float | UnsetType = UNSET
    confidence: float | None = None
    guarantee: str | None = field(default=None, name="promise")
    score_threshold: float | None = field(default=None, name="cut")  # the highest kept score
    val_prompt_count: int | None = field(default=None, name="val_prompts")
    val_labelled_count: int | None = field(default=None, name="val_labelled")
    looks: tuple[Look, ...] | UnsetType = UNSET  # unset: one test at the whole significance level


class FittedModels(Struct, frozen=True, kw_only=True):
    """The models whose answers the fit compared, as their servers named them."""

    small: str | None = None
    large: str | None = None


class FittedServer(Struct, frozen=True, kw_only=True):
    """The small model's server and settings when its answers were collected."""

    address: str | None = None
    drop_stop_token: Any = None  # a bool or None; any other value must compare as a mismatch
    max_tokens: int | None = None


class SnapshotInfo(Struct, frozen=True, kw_only=True):
    """The digest and size of the snapshot of pairs that is stored beside the router file."""

    sha256: str | None = None
    row_count: int | None = field(default=None, name="n_records")


class SplitInfo(Struct, frozen=True, kw_only=True):
    """The size of each split. The defaults tell UCCI's tools to read the sidecar's `split`."""

    method: str = "field"
    field: str = "split"
    sizes: dict[str, int]


class LatencyQuantile(Struct, frozen=True, kw_only=True):
    """The time within which the share `quantile` of the small model's answers were complete."""

    quantile: _Proportion
    seconds: Annotated[float, Meta(ge=0, le=1e9)]


class _ValidationSummary(Struct):
    kept_share: _Proportion | None = None


class _Estimate(Struct):
    value: _Proportion


class _TestSummary(Struct):
    labelled: Annotated[int, Meta(ge=0, le=10**9)] = 0
    accuracy: _Estimate | None = None


class FitMetadata(Struct, frozen=True, kw_only=True):
    """What a router file records about its fit. Every field is optional.

    `options`, `validation` and `test` are JSON objects, because the types that they serialize
    belong to the fitting code. Properties give typed access to the values that routing needs.
    """

    fit_id: str | None = None  # read `Router.fit_id`, which also covers files without this key
    fitted_at: str | None = None  # ISO 8601, in UTC
    data_path: str | None = None
    is_demo: bool = False
    is_companion: bool = False  # whether this is the router on u beside one that UCCI cannot read
    since: str | None = None  # outside `options`, where version 0.1.0 rejects unknown keys
    # The other file of a joint fit, relative to this one; None if they are *-fast and *-strong.
    partner_path: str | None = None
    stage: str | None = None
    method: str | None = None
    certified: bool = False
    certificate: Certificate | None = None
    dropped: bool = False  # whether the gate skips this tier, because it saves no money
    models: FittedModels = FittedModels()
    server: FittedServer = FittedServer()
    scope: Scope | None = None  # None: every request is in scope
    latency: LatencyQuantile | None = None
    option_gains: tuple[OptionGain, ...] = ()
    label_sources: dict[str, int] = {}
    options: dict[str, Any] | None = None
    snapshot: SnapshotInfo = field(default=SnapshotInfo(), name="data")
    split: SplitInfo | None = None
    validation: dict[str, Any] = {}
    test: dict[str, Any] = {}
    diagnostics: list[str] = field(default_factory=list, name="notes")
    recommendations: list[str] = field(default_factory=list, name="advice")
    profile: TrafficProfile | None = None  # only in the first router of a fit

    @classmethod
    def from_json(cls, document: object) -> Self:
        """Convert a `fit` object. This never fails, because other tools write their own."""
        return _convert_leniently(document, cls)

    def to_json(self) -> dict[str, Any]:
        """Return the `fit` object, without those of `_OPTIONAL_KEYS` that have no value."""
        document: dict[str, Any] = msgspec.to_builtins(self, enc_hook=float)
        return {key: value for key, value in document.items() if value or key not in _OPTIONAL_KEYS}

    @property
    def is_joint(self) -> bool:
        """Whether the certificate holds only together with the other router of the same fit."""
        return (self.options or {}).get("stage") == BOTH_STAGES

    @property
    def val_kept_share(self) -> float | None:
        """The share of validation prompts that the router kept."""
        return _convert_leniently(self.validation, _ValidationSummary).kept_share

    @property
    def test_labelled_count(self) -> int:
        """The number of labelled test prompts."""
        return _convert_leniently(self.test, _TestSummary).labelled

    @property
    def test_accuracy(self) -> float | None:
        """The cascade's accuracy on the labelled test prompts."""
        accuracy = _convert_leniently(self.test, _TestSummary).accuracy
        return None if accuracy is None else accuracy.value


def _convert_leniently[T: Struct](document: object, struct_type: type[T]) -> T:
    """Convert `document` field by field, using a field's default in place of an invalid value.

    An invalid value for a string field becomes its JSON text instead. The gate skips its stage
    and model checks for a field that is None, and an unreadable value must fail those checks.
    For the same reason, an invalid scope becomes the empty scope.
    """
    values: dict[str, Any] = {}
    for struct_field in msgspec.structs.fields(struct_type):
        if not (isinstance(document, Mapping) and struct_field.encode_name in document):
            continue
        value, field_type = document[struct_field.encode_name], struct_field.type
        if isinstance(field_type, type) and issubclass(field_type, Struct):
            values[struct_field.name] = _convert_leniently(value, field_type)
            continue
        try:
            values[struct_field.name] = msgspec.convert(value, field_type)
        except msgspec.ValidationError:
            if field_type == str | None:
                values[struct_field.name] = json.dumps(value)
            elif field_type == Scope | None:
                values[struct_field.name] = Scope(())
    return struct_type(**values)

"""The `[dollars]` table of `inference.toml`. Field names are the TOML keys."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Self

import msgspec
from msgspec import Meta, Struct

from cascade.config.models import ServerConfig, merge_server_settings, validate_server
from cascade.config.tiers import parse_default_server
from cascade.config.toml import convert_table
from cascade.errors import InputError

TOP_CAPABILITY = 2
DEFAULT_CATEGORY = "general"

type Capability = Annotated[int, Meta(ge=0, le=1000)]
type SuccessRate = Annotated[float, Meta(ge=0, le=1)]


class CategoryConfig(Struct, forbid_unknown_fields=True):
    """A `[dollars.categories.NAME]` table. `floor` is the minimum capability of a candidate."""

    keywords: list[Annotated[str, Meta(pattern=r"\S")]] = []
    examples: list[Annotated[str, Meta(pattern=r"\S")]] = []
    floor: Capability = 0
    min_success: SuccessRate | None = None


BUILT_IN_CATEGORIES = frozendict(
    {
        "fix": CategoryConfig(["fix", "bug", "broken", "repair", "typo", "crash"], floor=0),
        "test": CategoryConfig(["test", "coverage"], floor=0),
        "explain": CategoryConfig(
            ["explain", "explanation", "describe", "description", "document"], floor=0
        ),
        "summarize": CategoryConfig(["summarize", "summary"], floor=0),
        "translate": CategoryConfig(["translate"], floor=0),
        "extract": CategoryConfig(["extract", "classify"], floor=0),
        "feature": CategoryConfig(["implement", "add", "build", "create"], floor=1),
        "refactor": CategoryConfig(["refactor", "restructure", "migrate", "optimize"], floor=1),
        "review": CategoryConfig(["review", "critique"], floor=1),
        "debug": CategoryConfig(
            ["debug", "diagnose", "diagnosis", "investigate", "root cause"], floor=1
        ),
        "design": CategoryConfig(
            ["design", "redesign", "architect", "architecture", "prove"], floor=2
        ),
        "security": CategoryConfig(
            ["security", "secure", "insecure", "vulnerability", "vulnerable", "threat model"],
            floor=2,
        ),
        DEFAULT_CATEGORY: CategoryConfig(),
    }
)


class ModelConfig(ServerConfig, kw_only=True):
    """A `[dollars.models."NAME"]` table: the keys of a tier, and those that routing needs."""

    capability: Capability = 0
    categories: list[str] | None = None  # None allows every category

    @classmethod
    def from_server(cls, server: ServerConfig, **overrides: Any) -> Self:
        """Copy the fields of `server`, and replace those named in `overrides`."""
        return cls(**merge_server_settings(server, overrides))

    def disable_logprobs(self) -> Self:
        """Return a copy that requests no logprobs, for a call whose answer is not gated."""
        return msgspec.structs.replace(self, logprobs=False)


class CascadeConfig(Struct, forbid_unknown_fields=True):
    """A `[dollars.cascades.NAME]` table. With `config=None`, the cascade is this file's."""

    config: str | None = None
    capability: Capability = TOP_CAPABILITY
    categories: list[str] | None = None  # None allows every category


class OdysseusConfig(Struct, forbid_unknown_fields=True):
    """The `[dollars.odysseus]` table."""

    base_url: str = "http://127.0.0.1:7000"
    api_key_env: str = "ODYSSEUS_TOKEN"
    timeout_seconds: Annotated[float, Meta(gt=0, le=86_400)] = 300

    @property
    def server(self) -> ServerConfig:
        return ServerConfig(model="odysseus", base_url=self.base_url)

    @property
    def gateway_url(self) -> str:
        """`base_url` without secrets or a trailing slash, as it is stored with each run."""
        return self.server.address.rstrip("/")


class DollarsConfig(Struct, kw_only=True, forbid_unknown_fields=True):
    """The `[dollars]` table. `parse_dollars_config` fills in the built-in categories."""

    min_success: SuccessRate = 0.75
    explore_n_min: Annotated[int, Meta(ge=0)] = 0
    explore_eps: Annotated[float, Meta(ge=0)] = 1.0
    memory_days: Annotated[int, Meta(ge=1, le=100_000)] = 90
    prior_output_tokens: Annotated[int, Meta(ge=1, le=10**9)] = 500
    baseline: str | None = None
    oracle: str = "data/oracle.sqlite"
    default_categories: bool = True
    categories: dict[str, CategoryConfig] = msgspec.field(
        default_factory=lambda: dict(BUILT_IN_CATEGORIES)
    )
    models: dict[str, ModelConfig] = {}
    cascades: dict[str, CascadeConfig] = {}
    odysseus: OdysseusConfig | None = None


class _Subtables(Struct):
    """The unconverted subtables of `[dollars]`.

    Each is converted separately, because msgspec's error for a dict value omits its key.
    """

    categories: dict[str, Any] = {}
    models: dict[str, Any] = {}
    cascades: dict[str, Any] = {}
    odysseus: dict[str, Any] | None = None


def parse_dollars_config(
    document: Mapping[str, Any], path: Path, tiers: Sequence[ServerConfig]
) -> DollarsConfig | None:
    """Convert the `[dollars]` table of `document`, or return None if there is no such table.

    A model with no `base_url` inherits the server of the tier with the same model. Without such
    a tier it is left to odysseus if that is configured, and otherwise inherits `[openai_compat]`.
    """
    if "dollars" not in document:
        return None
    table = document["dollars"]
    subtables = convert_table(table, _Subtables, path, "dollars")
    scalars = {
        key: value for key, value in table.items() if key not in _Subtables.__struct_fields__
    }
    config = convert_table(scalars, DollarsConfig, path, "dollars")
    config.categories = _parse_categories(subtables.categories, config.default_categories, path)
    default_server = None
    if subtables.odysseus is None:
        # The prices in [openai_compat] apply only to its own model, so they are not inherited.
        default_server = msgspec.structs.replace(
            parse_default_server(document, path),
            price_input=None,
            price_output=None,
            price_cached=None,
            price_cache_write=None,
            price_as=None,
        )
    else:
        config.odysseus = convert_table(
            subtables.odysseus, OdysseusConfig, path, "dollars.odysseus"
        )
        validate_server(config.odysseus.server, f"{path}, [dollars.odysseus]")
    config.models = {
        name: _parse_model(name, model_table, tiers, default_server, path)
        for name, model_table in subtables.models.items()
    }
    config.cascades = {
        name: convert_table(cascade_table, CascadeConfig, path, f"dollars.cascades.{name}")
        for name, cascade_table in subtables.cascades.items()
    }
    return config


def _parse_categories(
    tables: Mapping[str, Any], include_built_in: bool, path: Path
) -> dict[str, CategoryConfig]:
    """Merge `tables` into the built-in categories, replacing only the keys that a table sets."""
    categories = {
        name: category
        for name, category in BUILT_IN_CATEGORIES.items()
        if include_built_in or name == DEFAULT_CATEGORY
    }
    for name, table in tables.items():
        category = convert_table(table, CategoryConfig, path, f"dollars.categories.{name}")
        overrides = {key: getattr(category, key) for key in table}
        categories[name] = msgspec.structs.replace(categories.get(name, category), **overrides)
    return categories


def _parse_model(
    name: str,
    table: Any,
    tiers: Sequence[ServerConfig],
    default_server: ServerConfig | None,
    path: Path,
) -> ModelConfig:
    table_name = f'dollars.models."{name}"'
    if isinstance(table, dict) and any(
        isinstance(value, dict) and key not in ModelConfig.__struct_fields__
        for key, value in table.items()
    ):
        raise InputError(
            f"{path}, [{table_name}]: in TOML, an unquoted dot in a name starts a nested table. "
            'Put the whole name in quotes, like [dollars.models."llama-3.1-8b"].'
        )
    model = convert_table(table, ModelConfig, path, table_name)
    model.model = model.model or name
    if not model.base_url:
        server = next((tier for tier in tiers if tier.model == model.model), default_server)
        if server is not None:
            overrides = {key: getattr(model, key) for key in [*table, "model"]}
            model = ModelConfig.from_server(server, **overrides)
    if model.base_url:
        validate_server(model, f"{path}, [{table_name}]")
    return model

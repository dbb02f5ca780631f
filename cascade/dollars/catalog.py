"""The models and cascades that a config offers to dollar routing."""

from cascade.config.dollars import (
    TOP_CAPABILITY,
    CascadeConfig,
    CategoryConfig,
    DollarsConfig,
    ModelConfig,
)
from cascade.config.loader import ProjectConfig, load_config
from cascade.config.models import ServerConfig
from cascade.dollars.candidates import (
    Candidate,
    has_router_key,
    is_cascade_available,
    load_cascade_candidate,
)
from cascade.dollars.model_names import find_model_index
from cascade.errors import InputError
from cascade.utils.messages import format_suggestion

# A model's index is its capability. These models reject the option `temperature`.
_BUILT_IN_MODELS = (
    "anthropic/claude-haiku-5-5",
    "anthropic/claude-sonnet-5-6",
    "anthropic/claude-opus-5-6",
)
_DEFAULT_CASCADE_NAME = "cascade"


class UnroutableTaskError(InputError):
    """The task's category does not exist, or no candidate can take the task."""


class CandidateCatalog:
    """The candidates of `config`, with look-ups by name.

    If `[dollars.models]` is empty, the models are the tiers of `config`, provided that a tier has
    a price, `[dollars]` exists or `use_tiers` is true. Otherwise they are the built-in models.
    A gated tier is then in `models`, for its price, but is a candidate only within its cascade.
    """

    def __init__(self, config: ProjectConfig, *, use_tiers: bool = False) -> None:
        self.config = config
        self.dollars_config = config.dollars or DollarsConfig()
        self.models = self.dollars_config.models or _select_tier_models(config, use_tiers)
        self.uses_built_in_models = not self.models
        if self.uses_built_in_models:
            self.models = {
                name: ModelConfig(model=name, capability=capability, send_temperature=False)
                for capability, name in enumerate(_BUILT_IN_MODELS)
            }
        gated_names = set() if self.dollars_config.models else _get_gated_model_names(config)
        self._model_candidates = [
            Candidate.from_model(name, model)
            for name, model in self.models.items()
            if self.uses_built_in_models or name not in gated_names
        ]
        self._router_versions = _get_router_versions(config)
        self.candidates = self._model_candidates + self._load_cascades()
        self._validate_candidates()
        # Reversed, so that the last model wins a tie.
        most_capable = max(reversed(self.models), key=lambda name: self.models[name].capability)
        self.baseline = self.dollars_config.baseline or most_capable

    def reload_if_changed(self) -> None:
        """Load the cascades again if a router file of `config` was written or removed."""
        versions = _get_router_versions(self.config)
        if versions != self._router_versions:
            self.candidates = self._model_candidates + self._load_cascades()
            self._router_versions = versions

    def get_category(self, name: str, location: str) -> CategoryConfig:
        """Return the category `name`, or raise an error whose message starts with `location`."""
        categories = self.dollars_config.categories
        if name not in categories:
            raise UnroutableTaskError(
                f"{location}: unknown category {name!r}.{format_suggestion(name, categories)} "
                f"Use one of {', '.join(categories)}, or add it under [dollars.categories]."
            )
        return categories[name]

    def get_min_success(self, category_name: str) -> float:
        """Return the category's `min_success`. Stored runs may name a category since removed."""
        category = self.dollars_config.categories.get(category_name)
        if category is None or category.min_success is None:
            return self.dollars_config.min_success
        return category.min_success

    def find_candidate(self, name: str) -> Candidate | None:
        return next((candidate for candidate in self.candidates if candidate.name == name), None)

    def find_model_key(self, name: str) -> str | None:
        """Return the key in `models` of the model that a server or the user calls `name`."""
        if name in self.models:
            return name
        index = find_model_index(name, [model.model for model in self.models.values()])
        return None if index is None else list(self.models)[index]

    def resolve_model(self, name: str) -> ModelConfig:
        """Return the model `name`. One that is not configured can have only a published price."""
        key = self.find_model_key(name)
        return ModelConfig(model=name) if key is None else self.models[key]

    def resolve_server(self, server: ServerConfig) -> ModelConfig:
        """Return the model whose price applies to the calls to `server`."""
        if isinstance(server, ModelConfig):
            return server
        return self._inherit_price(ModelConfig.from_server(server))

    def _load_cascades(self) -> list[Candidate]:
        cascades = self.dollars_config.cascades
        if not cascades and not self.uses_built_in_models and has_router_key(self.config):
            cascades = {_DEFAULT_CASCADE_NAME: CascadeConfig()}
        candidates = []
        for name, cascade in cascades.items():
            gate_config = self.config
            if cascade.config:
                gate_config = load_config(self.config.resolve_path(cascade.config))
            if not has_router_key(gate_config):
                raise InputError(
                    f"{gate_config.path}: the cascade {name!r} has no router file. Run `cascade "
                    "fit`, and set [router] ucci_fast_router to its output."
                )
            if is_cascade_available(gate_config):
                candidates.append(
                    load_cascade_candidate(name, cascade, gate_config, self.resolve_server)
                )
        return candidates

    def _inherit_price(self, tier: ModelConfig) -> ModelConfig:
        """Replace a tier that has no price with the same model on the same server, if listed."""
        if tier.has_configured_price:
            return tier
        for model in self.models.values():
            if (model.model, model.base_url) == (tier.model, tier.base_url):
                return model
        return tier

    def _validate_candidates(self) -> None:
        for candidate in self.candidates:
            location = f"{self.config.path}, [dollars] {candidate.name}"
            if candidate.gate_config and candidate.name in self.models:
                raise InputError(f"{location}: a model and a cascade share this name. Rename one.")
            for category_name in candidate.categories or ():
                self.get_category(category_name, location)


def _select_tier_models(config: ProjectConfig, use_tiers: bool) -> dict[str, ModelConfig]:
    """Return the tiers by model name, or nothing if the config does not opt in to using them."""
    models = _convert_tiers(config)
    if use_tiers or config.dollars or any(model.has_configured_price for model in models):
        return {model.model: model for model in models}
    return {}


def _get_gated_model_names(config: ProjectConfig) -> set[str]:
    """Return the models of the tiers whose answers the gate does not serve unconditionally."""
    names = {
        tier.model
        for index, tier in enumerate(config.tiers[:-1])
        # A tier above a gated one is reached only by escalation, whether or not it has a router.
        if not config.is_gate_enabled
        or any(lower_tier.router_path for lower_tier in config.tiers[: index + 1])
    }
    return names - {tier.model for tier in config.tiers[-1:]}


def _get_router_versions(config: ProjectConfig) -> list[int | None]:
    """Return the modification time of each router file, or None for one that does not exist."""
    paths = [tier.router_path for tier in config.tiers if tier.router_path]
    return [path.stat().st_mtime_ns if path.exists() else None for path in paths]


def _convert_tiers(config: ProjectConfig) -> list[ModelConfig]:
    return [
        ModelConfig.from_server(
            tier, capability=TOP_CAPABILITY if tier is config.tiers[-1] else index
        )
        for index, tier in enumerate(config.tiers)
    ]

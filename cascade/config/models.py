"""The server, tier, `[generation]` and `[router]` tables. Field names are the TOML keys."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal
lazy from urllib.parse import urlsplit

from msgspec import Meta, Struct

from cascade.config.api_keys import read_api_key
from cascade.config.stages import STAGE_BY_TIER, build_candidate_stage
from cascade.errors import InputError

type Price = Annotated[float, Meta(ge=0, le=1e9)]


class ServerConfig(Struct, kw_only=True, forbid_unknown_fields=True):
    """The connection settings of one model. Prices are in dollars per million tokens."""

    base_url: str = ""
    model: str = ""
    api_key: str | None = None
    api_key_env: str | None = None
    api_key_header: str = "Authorization"
    headers: dict[str, str] = {}
    extra_body: dict[str, Any] = {}
    timeout_seconds: Annotated[float, Meta(gt=0, le=86_400)] = 300
    concurrency: Annotated[int, Meta(ge=1, le=1024)] = 8
    max_tokens_field: Literal["max_tokens", "max_completion_tokens"] = "max_tokens"
    send_temperature: bool = True
    logprobs: bool | None = None
    price_input: Price | None = None
    price_output: Price | None = None
    price_cached: Price | None = None
    price_cache_write: Price | None = None
    price_as: str | None = None  # the "provider/model" whose published price applies

    def __repr__(self) -> str:
        # The default repr would include api_key and headers.
        return f"{type(self).__name__}({self.model!r} at {self.address})"

    @property
    def address(self) -> str:
        """`base_url` without its user information and query, which may contain secrets."""
        url = urlsplit(self.base_url)
        return f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}"

    @property
    def display_name(self) -> str:
        """The model and its address, for use in messages."""
        return f"{self.model} at {self.address}"

    @property
    def is_loopback(self) -> bool:
        return urlsplit(self.base_url).hostname in ("localhost", "127.0.0.1", "::1")

    @property
    def has_configured_price(self) -> bool:
        return self.price_input is not None or self.price_output is not None

    def get_api_key(self) -> str | None:
        """Return the value of the variable that `api_key_env` names, or else `api_key`."""
        if self.api_key_env is None:
            return self.api_key
        return read_api_key(self.api_key_env, self.model)


class TierConfig(ServerConfig, kw_only=True):
    """One tier of the cascade, with the settings that it inherits from other tables."""

    name: str  # a key of STAGE_BY_TIER
    router_path: Path | None = None
    is_timeout_set: bool = False  # whether the file sets `timeout_seconds` for this tier

    @property
    def stage(self) -> str:
        return STAGE_BY_TIER[self.name]

    @property
    def candidate_name(self) -> str | None:
        """The name of the `[candidates.NAME]` table, or None for a tier."""
        return None


class CandidateConfig(TierConfig, kw_only=True):
    """Another small model, which is called as the fast tier is. `name` is never a tier's name."""

    drop_stop_token: bool = False  # its own `ucci_drop_stop_token`, or else that of `[router]`

    @property
    def stage(self) -> str:
        return build_candidate_stage(self.name)

    @property
    def candidate_name(self) -> str:
        return self.name


class GenerationConfig(Struct):
    """The `[generation]` table. `check_known_keys` allows DuDuClaw's other keys."""

    max_tokens: Annotated[int, Meta(ge=1)] = 2048
    stop: list[str] = []
    # These two are validated but never sent, because calibration requires temperature 0.
    temperature: float | None = None
    top_p: float | None = None


class RouterConfig(Struct):
    """The `[router]` table. `check_known_keys` allows DuDuClaw's other keys."""

    enabled: bool = True
    local_tools: bool = True
    fast_model: str | None = None
    strong_model: str | None = None
    ucci_fast_router: str | None = None
    ucci_strong_router: str | None = None
    ucci_observations: str | None = None
    ucci_drop_stop_token: bool = False
    ucci_shadow_strong: bool = False
    ucci_shadow_max_inflight: Annotated[int, Meta(ge=0)] = 1


def merge_server_settings(
    defaults: ServerConfig | None, overrides: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the `ServerConfig` fields of `defaults`, updated with `overrides`."""
    settings = {key: getattr(defaults, key) for key in ServerConfig.__struct_fields__ if defaults}
    if "api_key" in overrides:  # an inherited api_key_env would take precedence over it
        settings.pop("api_key_env", None)
    return {**settings, **overrides}


def validate_server(server: ServerConfig, location: str) -> None:
    """Raise `InputError` unless `server` has an HTTP(S) `base_url` and a `model`."""
    try:
        url = urlsplit(server.base_url)
        is_valid_url = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        is_valid_url = False
    if not is_valid_url:
        # The message omits the value, which may contain a password or an API key.
        raise InputError(
            f"{location}: base_url is missing or not a URL. "
            'Set it to an HTTP or HTTPS URL, such as "http://127.0.0.1:8081/v1".'
        )
    if not server.model:
        raise InputError(f'{location}: the required key model is missing. Add model = "NAME".')

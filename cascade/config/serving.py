"""The `[serving]` table of `inference.toml`."""

from typing import Annotated

from msgspec import Meta, Struct

MAX_WORKER_COUNT = 256


class ServingConfig(Struct, kw_only=True, forbid_unknown_fields=True):
    """The settings of the gate and its HTTP proxy. Field names are the TOML keys."""

    host: str = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65_535)] = 8090
    workers: Annotated[int, Meta(ge=1, le=MAX_WORKER_COUNT)] = 1
    api_key_env: str | None = None
    max_body_bytes: Annotated[int, Meta(ge=1)] = 32 << 20
    sample_rate: Annotated[float, Meta(ge=0, le=1)] | None = None  # None: see SamplingSchedule
    shadow_cloud: bool = False
    dry_run_max_inflight: Annotated[int, Meta(ge=1)] = 64
    check_stop_token: bool = True
    stream_usage: bool = True
    gated_options: tuple[str, ...] | None = None  # None: see ScopeCheck
    equivalent_servers: tuple[str, ...] = ()
    max_temperature: Annotated[float, Meta(ge=0)] = 1.0

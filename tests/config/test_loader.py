import pytest
from helpers.files import REPOSITORY_ROOT

from cascade import InputError
from cascade.config.loader import load_config, load_optional_config

DUDUCLAW_CONFIG = """
enabled = true
[openai_compat]
base_url = "http://127.0.0.1:1/v1"
model = "default"
api_key = "secret"
[router]
enabled = true
fast_model = "qwen/qwen3-4b"
strong_model = "big"
ucci_fast_router = "ucci/fast.json"
cloud_keywords = ["refactor"]
post_hoc_alpha = 4.0
"""
CLOUD_TIER = '[tiers.cloud]\nbase_url = "http://127.0.0.1:2/v1"\nmodel = "top"'


@pytest.fixture
def write_config(tmp_path):
    def write_text(text, encoding="utf-8", newline=None):
        (tmp_path / "inference.toml").write_text(text, encoding=encoding, newline=newline)
        return tmp_path / "inference.toml"

    return write_text


def test_load_config_reads_duduclaw_file(write_config, tmp_path):
    config = load_config(write_config(DUDUCLAW_CONFIG, encoding="utf-8-sig", newline="\r\n"))
    fast, strong = config.tiers
    assert (fast.model, fast.logprobs, fast.timeout_seconds) == ("qwen/qwen3-4b", True, 300)
    assert (strong.model, strong.logprobs, strong.get_api_key()) == ("big", False, "secret")
    assert fast.router_path == tmp_path / "ucci" / "fast.json"


def test_config_lists_ignored_router_keys(write_config):
    config = load_config(write_config(DUDUCLAW_CONFIG))
    assert config.ignored_keys == ["cloud_keywords", "post_hoc_alpha"]


def test_config_repr_omits_api_key(write_config):
    assert "secret" not in repr(load_config(write_config(DUDUCLAW_CONFIG)))


def test_tier_on_other_server_does_not_inherit_api_key(write_config):
    config = load_config(write_config(DUDUCLAW_CONFIG + CLOUD_TIER))
    assert config.tiers[2].get_api_key() is None


def test_tier_api_key_overrides_inherited_variable(write_config):
    text = DUDUCLAW_CONFIG.replace('api_key = "secret"', 'api_key_env = "SHARED_KEY"')
    fast, strong = load_config(write_config(text + '[tiers.fast]\napi_key = "own"')).tiers
    assert (fast.get_api_key(), strong.api_key_env) == ("own", "SHARED_KEY")


def test_logprobs_default_to_all_but_top_tier(write_config):
    config = load_config(write_config(DUDUCLAW_CONFIG + CLOUD_TIER))
    assert [tier.logprobs for tier in config.tiers] == [True, True, False]


@pytest.mark.parametrize(
    ("extra_toml", "expected"), [("", False), ("[generation]\nmax_tokens = 2048", True)]
)
def test_is_max_tokens_set_distinguishes_default(write_config, extra_toml, expected):
    config = load_config(write_config(DUDUCLAW_CONFIG + extra_toml))
    assert (config.generation.max_tokens, config.is_max_tokens_set) == (2048, expected)


@pytest.mark.parametrize(
    ("extra_toml", "message"),
    [
        ("ucci_drop_stop_token = True", "line 14"),
        ('ucci_drop_stop_token = "true"', "line 14.*ucci_drop_stop_token"),
        ('ucci_strong_ruoter = "r.json"', "line 14.*ucci_strong_router"),
        ("shadow_strong = true", "line 14.*ucci_shadow_strong"),
        ('[tiers.fast]\nbaseurl = "x"', "line 15.*base_url"),
        ('[tiers.fast]\nucci_strong_router = "x"', "ucci_strong_router"),
        ('[generation]\nucci_strong_router = "x"', r"under \[router\]"),
        ('[tiers.small]\nmodel = "x"', "fast, strong or cloud"),
        ('[tiers.cloud]\nmodel = "x"\nbase_url = "localhost:8080"', "not a URL"),
    ],
)
def test_load_config_reports_error_location(write_config, extra_toml, message):
    with pytest.raises(InputError, match=message):
        load_config(write_config(DUDUCLAW_CONFIG + extra_toml))


@pytest.mark.parametrize("table_name", ["serving", "dollars"])
def test_optional_table_is_validated_on_load(write_config, table_name):
    with pytest.raises(InputError, match=rf"line 15, \[{table_name}\] unknown"):
        load_config(write_config(f"{DUDUCLAW_CONFIG}[{table_name}]\nunknown = 1"))


@pytest.mark.parametrize(
    ("default_toml", "expected"),
    [("", [False, True, False]), ("timeout_seconds = 300", [True, True, False])],
)
def test_is_timeout_set_follows_inheritance(write_config, default_toml, expected):
    text = DUDUCLAW_CONFIG.replace("[router]", f"{default_toml}\n[router]")
    config = load_config(write_config(f"{text}[tiers.strong]\ntimeout_seconds = 5\n{CLOUD_TIER}"))
    assert [tier.is_timeout_set for tier in config.tiers] == expected


def test_load_config_finds_nearest_file_in_parents(write_config, tmp_path, monkeypatch):
    write_config("invalid")
    (tmp_path / "project" / "notebooks").mkdir(parents=True)
    (tmp_path / "project" / "inference.toml").write_text(DUDUCLAW_CONFIG)
    monkeypatch.chdir(tmp_path / "project" / "notebooks")
    assert load_config().paths.pairs == tmp_path / "project" / "data" / "pairs.jsonl"


def test_load_config_ignores_file_in_shared_parent(write_config, tmp_path, monkeypatch):
    write_config(DUDUCLAW_CONFIG)
    tmp_path.chmod(0o1777)
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    with pytest.raises(InputError, match="not found"):
        load_config()


def test_paths_use_configured_values_and_defaults(write_config, tmp_path):
    paths = load_config(write_config(DUDUCLAW_CONFIG + '[paths]\nprompts = "p.csv"')).paths
    assert (paths.prompts, paths.is_prompts_set) == (tmp_path / "p.csv", True)
    assert paths.get_router_path("both") == tmp_path / "ucci" / "fast.json"
    assert paths.get_router_path("local_strong") == tmp_path / "reports" / "strong-router.json"


def test_template_names_router_and_costs_but_no_prompts():
    config = load_config(REPOSITORY_ROOT / "inference.toml")
    assert config.tiers[0].router_path == REPOSITORY_ROOT / "reports" / "fast-router.json"
    assert config.resolve_fit_options().costs == (1, 12.6)
    assert not config.paths.is_prompts_set


def test_load_config_requires_tier(write_config):
    with pytest.raises(InputError, match="no tier is configured"):
        load_config(write_config(""))


def test_load_optional_config_allows_no_tier(write_config):
    config = load_optional_config(write_config("[dollars]\nmin_success = 0.5"))
    assert (config.has_file, config.tiers, config.dollars.min_success) == (True, [], 0.5)


def test_load_optional_config_returns_defaults_without_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = load_optional_config(None)
    assert (config.has_file, config.tiers, config.dollars) == (False, [], None)


def test_load_optional_config_requires_explicit_path_to_exist(tmp_path):
    with pytest.raises(InputError, match=r"missing\.toml"):
        load_optional_config(tmp_path / "missing.toml")

import pytest

from cascade.config.fit_table import save_fit_options
from cascade.config.loader import load_config
from cascade.errors import InputError, UsageError

PROJECT = """\
[fit]
max_loss = 0.02
extract = "json:intent"
[router]
ucci_fast_router = "reports/fast-router.json"
ucci_observations = "data/observations.jsonl"
[tiers.fast]
base_url = "http://127.0.0.1:1/v1"
model = "small"
api_key_env = "SMALL_KEY"
price_input = 0.1
[tiers.strong]
base_url = "http://127.0.0.1:2/v1"
model = "large"
"""


@pytest.fixture
def load(tmp_path):
    def load_text(text):
        (tmp_path / "inference.toml").write_text(PROJECT + text)
        return load_config(tmp_path / "inference.toml")

    return load_text


def test_application_has_own_files_and_shares_log(load, tmp_path):
    project = load("[applications.support]")
    support = project.select_application("support")
    assert support.paths.pairs == tmp_path / "data/support/pairs.jsonl"
    assert support.tiers[0].router_path == tmp_path / "reports/support/fast-router.json"
    assert support.tiers[1].router_path is None
    assert support.paths.observations == project.paths.observations
    assert project.tiers[0].router_path == tmp_path / "reports/fast-router.json"
    assert support.select_application(None) is project


def test_application_fit_replaces_target_and_removes_option(load):
    config = load('[applications.a.fit]\ntau = 0.9\nextract = ""\n[applications.b]')
    assert config.select_application("a").fit == {"tau": 0.9}
    assert config.select_application("b").fit == config.fit


def test_application_other_server_inherits_no_api_key(load):
    config = load('[applications.a.tiers.fast]\nbase_url = "http://127.0.0.1:3/v1"\nmodel = "m"')
    assert config.select_application("a").tiers[0].api_key_env is None


@pytest.mark.parametrize("table", ['tiers.fast]\nmodel = "m"', 'router]\nfast_model = "m"'])
def test_application_other_model_inherits_no_price(load, table):
    tier = load(f"[applications.a.{table}").select_application("a").tiers[0]
    assert (tier.model, tier.api_key_env, tier.price_input) == ("m", "SMALL_KEY", None)


def test_application_disabled_alone(load):
    config = load("[applications.a]\nenabled = false")
    assert config.is_gate_enabled
    assert not config.select_application("a").is_gate_enabled


@pytest.mark.parametrize(
    ("system_prompt", "logged_name", "expected"),
    [
        ("You are a support agent.", None, "a"),
        ("You are a support agent for billing.", None, "b"),
        ("You are a support agent.", "b", "b"),
        ("You are a support agent.", "removed", "a"),
        ("Translate.", None, None),
        (None, None, None),
    ],
)
def test_identify_application(load, system_prompt, logged_name, expected):
    config = load(
        '[applications.a]\nsystem_prompt_contains = "support agent"\n'
        '[applications.b]\nsystem_prompt_contains = ["support agent for billing"]'
    )
    assert config.identify_application(system_prompt, logged_name) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('[applications."../a"]', "the name must"),
        ("[applications.default]", "the name must"),
        ("[applications.a]\n[applications.A]", "the name must"),
        ("[applications.a]\nmax_loss = 0.1", r"line 16, \[applications.a\] max_loss"),
        ("[applications.a.fit]\nmax_loss = 2", r"line 16, \[applications.a.fit\] max_loss"),
        ("[applications.a.tiers.fast]\nmodle = 'm'", r"line 16, \[applications.a.tiers.fast\]"),
        ("[applications.a.serving]\nport = 1", "all applications"),
        ("[applications.a.paths]\npairs = 'data/pairs.jsonl'", "also a file of"),
        ("[applications.a]\nsystem_prompt_contains = ' '", "system_prompt_contains"),
        ("[candidates.fast]\nmodel = 'm'", "the name must"),
        ("[candidates.a]\nmodel = 'm'", r"\[candidates.a\].*base_url"),
        ("[candidates.a]\nmodle = 'm'", r"line 16.*Did you mean"),
        ("[columns]\npromt = 'question'", "Did you mean"),
    ],
)
def test_load_config_invalid_table(load, text, expected):
    with pytest.raises(InputError, match=expected):
        load(text)


def test_select_application_unknown(load):
    with pytest.raises(UsageError, match="one of support, default; got 'suport'"):
        load("[applications.support]").select_application("suport")


def test_candidate_is_called_as_small_model(load):
    config = load(
        '[candidates."m-1.5"]\nbase_url = "http://127.0.0.1:3/v1"\nmodel = "m"\n'
        "ucci_drop_stop_token = true"
    )
    candidate = config.candidates["m-1.5"]
    assert (candidate.candidate_name, candidate.stage) == ("m-1.5", "candidate:m-1.5")
    assert candidate.logprobs
    assert candidate.drop_stop_token


def test_save_fit_options_changes_only_application(load):
    path = load("[applications.a]\n[applications.b]\n").path
    save_fit_options(path, {"tau": 0.9, "extract": None}, application="a")
    config = load_config(path)
    assert config.select_application("a").fit == {"tau": 0.9}
    assert config.fit == config.select_application("b").fit != {"tau": 0.9}

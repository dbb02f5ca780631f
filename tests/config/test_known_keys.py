import pytest

from cascade import InputError
from cascade.config.loader import load_optional_config

DUDUCLAW_CONFIG = """
backend = "openai_compat"
models_dir = "models"
auto_load = true
[openai_compat]
api_key_enc = "x"
[generation]
capture_logprobs = false
ucci_drop_stop_token = false
gpu_layers = -1
[router]
fast_threshold = 0.0
[voice]
tts_provider = "kokoro"
[llamafile]
port = 8080
"""


def load_text(tmp_path, text):
    (tmp_path / "inference.toml").write_text(text)
    return load_optional_config(tmp_path / "inference.toml")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("enable = false\n[router]", "line 1, 'enable': unknown key.*'enabled'"),
        ("[router]\nenable = false", r"line 2, \[router\] enable: .*'enabled'"),
        ("[generation]\nmax_token = 5", "line 2.*'max_tokens'"),
        ("[router]\n[servng]\nport = 1", "line 2, 'servng': unknown table.*'serving'"),
        ("[tier.fast]\nmodel = 'a'", "line 1, 'tier': unknown table.*'tiers'"),
        ("[Dollars]", "'dollars'"),
        ("[openai_compat]\napi_key_evn = 'A'", "line 2.*'api_key_env'"),
        ("[serving]\nsamplerate = 0.1", "line 2.*'sample_rate'"),
        ("[paths]\nprompt = 'a'", "line 2.*'prompts'"),
        ("[fit]\nmax-loss = 0.1", "line 2.*'max_loss'"),
        ("[router]\npost_hoc_alfa = 1", "'post_hoc_alpha'"),
        ("[dollars]\nmin_sucess = 0.5", "line 2.*'min_success'"),
        ("[tiers.fats]", "'fast'"),
        ("max_loss = 0.1", r"Move it under \[fit\]"),
        ("min_success = 0.1", r"Move it under \[dollars\]"),
        ("[tiers.fast]\nmax_tokens = 5", r"Move it under \[generation\]"),
        ("[generation]\nucci_drop_stop_token = true", r"Move it under \[router\]"),
        ("[paths]\nzzz = 1", "one of: 'prompts', 'pairs', 'labels', 'report'"),
        ("[tiers.fast]\nmax_token = 5", "line 2.*'max_tokens'"),
        ("[fit.prices.small]\ninput = 1", "prices: unknown table"),
        ("[fit]\nmax_token = 5", r"'max_tokens'.*under \[generation\]"),
    ],
)
def test_unknown_key_is_rejected_with_correction(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        load_text(tmp_path, text)


@pytest.mark.parametrize("name", ["tiers", "router", "paths", "fit", "serving", "dollars"])
def test_scalar_instead_of_table_is_rejected(tmp_path, name):
    with pytest.raises(InputError, match=name):
        load_text(tmp_path, f"{name} = 1")


def test_duduclaw_keys_are_accepted(tmp_path):
    assert load_text(tmp_path, DUDUCLAW_CONFIG).ignored_keys == ["fast_threshold"]

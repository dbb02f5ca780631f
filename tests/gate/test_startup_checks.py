import pytest
from helpers.gate import ENABLE_LOG, ENABLE_SHADOWS

from cascade import InputError


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        ({"extra_toml": "[serving]\nsample_rate = 5"}, r"line \d+, \[serving\] sample_rate"),
        ({"extra_toml": "[serving]\nsample_rat = 0.1"}, "Did you mean 'sample_rate'"),
        ({"extra_toml": "[serving"}, "Fix the TOML"),
        ({"tiers": ("fast",)}, "needs two tiers"),
    ],
)
def test_gate_rejects_invalid_config(gate_harness, settings, expected_message):
    gate_harness.write_config(**settings)
    with pytest.raises(InputError, match=expected_message):
        gate_harness.open_gate()


def test_gate_rejects_dry_run_without_log(gate_harness):
    with pytest.raises(InputError, match="ucci_observations"):
        gate_harness.open_gate(dry_run=True)


def test_gate_ignores_pre_router_keys_with_one_warning(gate_harness, caplog):
    gate_harness.write_config('cloud_keywords = ["refactor"]\npost_hoc_enabled = true')
    assert gate_harness.send_request("refactor this").route.tier == "fast"
    (warning,) = [message for message in caplog.messages if "ignoring" in message]
    assert "cloud_keywords, post_hoc_enabled" in warning


@pytest.mark.parametrize(
    ("router_toml", "expected_warnings"),
    [
        (ENABLE_LOG, []),
        ("ucci_shadow_strong = true", ["No request is sampled"]),
        (ENABLE_SHADOWS, []),
    ],
)
def test_gate_warns_of_shadow_settings(gate_harness, caplog, router_toml, expected_warnings):
    gate_harness.write_config(router_toml)
    gate_harness.open_gate().close()
    for expected, message in zip(expected_warnings, caplog.messages, strict=True):
        assert expected in message


def test_gate_warns_of_explicit_full_sample_rate(gate_harness, caplog):
    gate_harness.write_config(ENABLE_SHADOWS, "[serving]\nsample_rate = 1")
    gate_harness.open_gate().close()
    assert "cancels the saving" in caplog.text

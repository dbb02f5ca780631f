import httpx
import pytest
from helpers.gate import ENABLE_LOG, ENABLE_SHADOWS, THREE_TIERS
from helpers.proxy import COMPLETIONS_PATH, REQUEST_BODY


def test_plan_bypasses_gated_tiers_when_disabled(gate_harness):
    gate_harness.write_config("enabled = false")
    assert gate_harness.send_request().route.reason == "disabled"
    assert gate_harness.called_tiers == ["strong"]


def test_plan_bypasses_gated_tiers_when_all_are_dropped(gate_harness):
    gate_harness.write_config(ENABLE_SHADOWS)
    gate_harness.write_fit_metadata(dropped=True)
    trace = gate_harness.send_request().route
    assert (trace.tier, trace.reason, trace.sampled) == ("strong", "dropped", False)
    assert [row["stage"] for row in gate_harness.read_log()] == ["local_strong"]


@pytest.mark.parametrize("is_reloaded_by_health_check", [False, True])
def test_plan_follows_reloaded_router(gate_harness, is_reloaded_by_health_check):
    with gate_harness.run_proxy() as base_url:
        for dropped in (False, True, False):
            gate_harness.write_fit_metadata(dropped=dropped)
            if is_reloaded_by_health_check:
                httpx.get(f"{base_url}/health")
            httpx.post(base_url + COMPLETIONS_PATH, json=REQUEST_BODY)
    assert gate_harness.called_tiers == ["fast", "strong", "fast"]


def test_plan_has_no_shadow_tiers_without_log(gate_harness):
    gate_harness.write_config("ucci_shadow_strong = true")
    assert not gate_harness.send_request().route.sampled
    assert gate_harness.called_tiers == ["fast"]
    file_names = {path.name for path in gate_harness.directory.iterdir()}
    assert file_names == {"inference.toml", "fast.json"}


@pytest.mark.parametrize(
    ("tiers", "router_toml", "shadow_cloud", "expected_tiers"),
    [
        (THREE_TIERS, ENABLE_SHADOWS, "false", ["fast", "strong"]),
        (THREE_TIERS, ENABLE_LOG, "true", ["fast", "strong", "cloud"]),
        (("fast", "cloud"), ENABLE_SHADOWS, "false", ["fast"]),
        (("strong", "cloud"), ENABLE_SHADOWS, "false", ["strong"]),
        (("fast", "cloud"), ENABLE_LOG, "true", ["fast", "cloud"]),
    ],
)
def test_plan_shadows_cloud_only_with_shadow_cloud(
    gate_harness, tiers, router_toml, shadow_cloud, expected_tiers
):
    gate_harness.write_config(router_toml, f"[serving]\nshadow_cloud = {shadow_cloud}", tiers=tiers)
    assert gate_harness.send_request().route.sampled == (len(expected_tiers) > 1)
    assert gate_harness.called_tiers == expected_tiers
    assert [row["model_id"] for row in gate_harness.read_log()] == expected_tiers

import httpx
import pytest
from helpers.gate import ENABLE_LOG, ENABLE_SHADOWS, HIGH_UNCERTAINTY, THREE_TIERS
from helpers.proxy import COMPLETIONS_PATH, REQUEST_BODY


def write_joint_router(gate_harness, tier, fit_id, **metadata):
    gate_harness.write_fit_metadata(
        tier, fit_id=fit_id, stage=f"local_{tier}", options={"stage": "both"}, **metadata
    )


def test_mixed_set_escalates_until_second_file_is_replaced(gate_harness):
    gate_harness.write_config(tiers=THREE_TIERS)
    write_joint_router(gate_harness, "fast", "old")
    write_joint_router(gate_harness, "strong", "old")
    with gate_harness.open_gate() as gate:
        traces = [gate.complete("Hello").route]
        for tier in ("fast", "strong"):
            write_joint_router(gate_harness, tier, "new")
            traces.append(gate.complete("Hello").route)
    assert [(trace.tier, trace.reason, trace.router_id) for trace in traces] == [
        ("fast", "confident", "old"),
        ("cloud", "router_mismatch", "new,old"),
        ("fast", "confident", "new"),
    ]


@pytest.mark.parametrize("joint_tier", ["fast", "strong"])
@pytest.mark.parametrize("other_file", ["not_configured", "missing", "separate_fit"])
def test_half_of_joint_fit_escalates(gate_harness, joint_tier, other_file):
    other_tier = {"fast": "strong", "strong": "fast"}[joint_tier]
    tiers_with_router = [joint_tier] if other_file == "not_configured" else None
    gate_harness.write_config(tiers=THREE_TIERS, tiers_with_router=tiers_with_router)
    write_joint_router(gate_harness, joint_tier, "joint")
    if other_file == "missing":
        gate_harness.get_router_path(other_tier).unlink()
    assert gate_harness.send_request().route.tier == "cloud"


@pytest.mark.parametrize(
    ("tiers", "served_shares", "expected_reason"),
    [
        (("fast", "strong"), [0.5, 0.3, 0.2], "router_mismatch"),
        (("strong", "cloud"), [0.5, 0.3, 0.2], "router_mismatch"),
        (("strong", "cloud"), [0.0, 0.8, 0.2], "confident"),
    ],
)
def test_joint_fit_allows_removal_of_unused_tier_only(
    gate_harness, tiers, served_shares, expected_reason
):
    gate_harness.write_config(tiers=tiers)
    write_joint_router(gate_harness, tiers[0], "a", validation={"served_shares": served_shares})
    assert gate_harness.send_request().route.reason == expected_reason


def test_separate_fits_are_served_together(gate_harness):
    gate_harness.write_config(tiers=THREE_TIERS)
    for tier in ("fast", "strong"):
        gate_harness.write_fit_metadata(tier, fit_id=tier, options={"stage": f"local_{tier}"})
    assert gate_harness.send_request().route.reason == "confident"


def test_running_request_keeps_routers_of_its_arrival(gate_harness):
    gate_harness.write_config(tiers=THREE_TIERS)
    for tier in ("fast", "strong"):
        write_joint_router(gate_harness, tier, "old")

    def replace_routers(body):
        for tier in ("fast", "strong"):
            write_joint_router(gate_harness, tier, "new", server={"drop_stop_token": True})
        assert not gate_harness.proxy_gate.get_health()["strong"].is_healthy
        return HIGH_UNCERTAINTY

    gate_harness.responses["fast"] = replace_routers
    with gate_harness.run_proxy() as base_url:
        headers = httpx.post(base_url + COMPLETIONS_PATH, json=REQUEST_BODY).headers
    assert (headers["x-cascade-tier"], headers["x-cascade-router"]) == ("strong", "old")


def test_router_id_is_in_rows_header_and_health(gate_harness):
    gate_harness.write_config(ENABLE_LOG)
    gate_harness.write_fit_metadata(fit_id="0123abcd")
    gate_harness.responses["fast"] = HIGH_UNCERTAINTY
    with gate_harness.run_proxy() as base_url:
        headers = httpx.post(base_url + COMPLETIONS_PATH, json=REQUEST_BODY).headers
        health = httpx.get(f"{base_url}/health").json()
    row_ids = [row["router_id"] for row in gate_harness.read_log()]
    assert [*row_ids, headers["x-cascade-router"], health["router_ids"]["fast"]] == ["0123abcd"] * 4


@pytest.mark.parametrize(
    ("router_toml", "expected_tiers"),
    [(ENABLE_LOG, ["fast", "cloud"]), (ENABLE_SHADOWS, ["fast", "cloud", "strong"])],
)
def test_joint_fit_serves_top_tier_while_fast_tier_is_unusable(
    gate_harness, router_toml, expected_tiers
):
    gate_harness.write_config(router_toml, tiers=THREE_TIERS)
    write_joint_router(gate_harness, "fast", "a", models={"small": "previous-model"})
    write_joint_router(gate_harness, "strong", "a")
    trace = gate_harness.send_request().route
    assert trace.escalations == {"fast": "other_model", "strong": "other_model"}
    assert (trace.tier, gate_harness.called_tiers) == ("cloud", expected_tiers)

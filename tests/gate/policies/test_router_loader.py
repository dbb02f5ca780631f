import msgspec
import pytest
from helpers.gate import THREE_TIERS
from helpers.router_files import write_router

from cascade.router.scope import RequestContext, learn_scope


def test_loader_without_router_path_serves_every_answer(gate_harness, caplog):
    gate_harness.write_config(tiers_with_router=())
    gate_harness.responses["fast"] = None
    assert gate_harness.send_request().route.reason == "no_router"
    assert "accepts EVERY answer" in caplog.text


@pytest.mark.parametrize(
    ("invalidate_router", "expected_reason"),
    [
        (lambda path: path.unlink(), "router_missing"),
        (lambda path: path.write_text("{"), "router_invalid"),
        (lambda path: write_router(path, cost_model="routing"), "router_invalid"),
        (lambda path: write_router(path, fit={"stage": "local_strong"}), "router_invalid"),
        (
            lambda path: write_router(path, fit={"server": {"drop_stop_token": True}}),
            "other_stop_token",
        ),
    ],
)
def test_loader_escalates_while_router_is_unusable(
    gate_harness, caplog, invalidate_router, expected_reason
):
    router_path = gate_harness.get_router_path()
    invalidate_router(router_path)
    with gate_harness.open_gate() as gate:
        assert "EVERY answer escalates" in caplog.text
        assert gate.complete("Hello").route.reason == expected_reason
        write_router(router_path)
        assert gate.complete("Hello").route.reason == "confident"
        invalidate_router(router_path)
        assert gate.complete("Hello").route.tier == "strong"
        assert gate.metrics.total("escalations", tier="fast", reason=expected_reason) == 2


def test_loader_skips_dropped_tier(gate_harness, caplog):
    gate_harness.write_config(tiers=THREE_TIERS)
    gate_harness.write_fit_metadata(dropped=True)
    assert gate_harness.send_request().route.reason == "confident"
    assert gate_harness.called_tiers == ["strong"]
    assert "requests skip it" in caplog.text


@pytest.mark.parametrize(
    ("address", "has_scope", "extra_toml", "expected_reason"),
    [
        ("http://old.test/v1", True, "", "other_server"),
        ("http://old.test/v1", True, 'equivalent_servers = ["http://old.test/v1"]', "confident"),
        ("http://fast.test/v1/", True, "", "confident"),
        (
            "http://localhost:81/v1",
            True,
            'equivalent_servers = ["http://127.0.0.1:81/v1"]',
            "confident",
        ),
        ("http://old.test/v1", False, "", "confident"),
    ],
)
def test_loader_escalates_if_scoped_router_is_from_other_server(
    gate_harness, address, has_scope, extra_toml, expected_reason
):
    gate_harness.write_config(extra_toml=f"[serving]\n{extra_toml}")
    scope = msgspec.to_builtins(learn_scope([(RequestContext(""), 100)])) if has_scope else None
    gate_harness.write_fit_metadata(server={"address": address}, scope=scope)
    assert gate_harness.send_request().route.reason == expected_reason

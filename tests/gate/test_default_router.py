"""A config with no router key uses the file that a fit writes by default."""

import pytest
from helpers.gate import HIGH_UNCERTAINTY
from helpers.router_files import write_router


@pytest.mark.parametrize(("is_fitted", "expected"), [(True, "uncertain"), (False, "no_router")])
def test_gate_without_router_key_loads_default_file(gate_harness, is_fitted, expected):
    gate_harness.write_config(tiers_with_router=[])
    gate_harness.responses["fast"] = HIGH_UNCERTAINTY
    if is_fitted:
        (gate_harness.directory / "reports").mkdir()
        write_router(gate_harness.directory / "reports/fast-router.json")
    assert gate_harness.send_request().route.reason == expected

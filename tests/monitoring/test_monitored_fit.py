import json

import pytest
from helpers.monitoring import make_priced_log
from helpers.synthetic_data import fit_rows, make_long_hard_rows


@pytest.fixture
def router_path(tmp_path):
    (path,) = fit_rows(make_long_hard_rows(), c_large=100).export(tmp_path / "router.json")
    return path


def test_monitor_needs_no_snapshot(monitor_rows, router_path):
    router_path.with_name("router.json.pairs.jsonl.gz").unlink()
    assert monitor_rows(make_priced_log(range(10), sampled=True), router_path).sampled_count == 10


@pytest.mark.parametrize("profile", [None, {"saving": "damaged"}])
def test_monitor_computes_missing_profile_from_snapshot(monitor_rows, router_path, profile):
    rows = make_priced_log(range(10), sampled=True)
    expected = monitor_rows(rows, router_path).fit.profile
    document = json.loads(router_path.read_text())
    document["fit"]["profile"] = profile
    router_path.write_text(json.dumps(document))
    assert monitor_rows(rows, router_path).fit.profile == expected

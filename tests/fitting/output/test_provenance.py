from datetime import UTC, datetime

import pytest
from helpers.demo_rows import make_demo_rows
from helpers.files import write_rows
from helpers.synthetic_data import COSTS, make_rows

from cascade.workbench import PairTable, fit, load_result, preview, read_pairs

OPTIONS = {"stage": "local_fast", "max_loss": 0.02, **COSTS}


def test_loaded_result_names_data_models_router_and_date(tmp_path):
    pairs_path = write_rows(tmp_path / "pairs.jsonl", make_rows())
    start_time = datetime.now(UTC).replace(microsecond=0)
    (router_path,) = fit(read_pairs(pairs_path), **OPTIONS).export(tmp_path / "router.json")

    result = load_result(router_path)

    fitted_at = datetime.fromisoformat(result.provenance.fitted_at)
    assert fitted_at >= start_time
    for expected in (pairs_path, "small → large", router_path, fitted_at.date()):
        assert str(expected) in str(result)


@pytest.mark.parametrize("function", [fit, preview])
@pytest.mark.parametrize(("make", "expected"), [(make_rows, False), (make_demo_rows, True)])
def test_result_says_demo_only_for_demo_rows(function, make, expected):
    assert ("Demo" in str(function(PairTable.from_rows(make()), **OPTIONS))) is expected

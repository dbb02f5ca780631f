import pytest
from helpers.synthetic_data import make_rows

from cascade.config.fit import DatasetOptions
from cascade.data.splits import compute_prompt_hash
from cascade.fitting.dataset_builder import build_dataset
from cascade.fitting.preprocessing.contexts import compute_request_hashes
from cascade.workbench import PairTable

JSON_FORMAT = {"response_format": "ab"}


def make_context_rows(count):
    return [
        row | {"prompt": f"question {index % 5}", "system_prompt": f"context {index}"}
        for index, row in enumerate(make_rows(count, split=None))
    ]


def test_build_dataset_counts_each_context_of_question():
    pairs = PairTable.from_rows(make_context_rows(600))
    assert len(build_dataset(pairs, DatasetOptions(stage="local_fast"))) == 600


@pytest.mark.parametrize(
    ("fields", "expected_count"),
    [
        ({"request_settings": JSON_FORMAT, "large_request_settings": JSON_FORMAT}, 2),
        ({"request_settings": {"top_n_sigma": "ab"}, "large_request_settings": {}}, 1),
        ({"request_settings": {}, "large_request_settings": {}, "system_prompt": ""}, 1),
    ],
)
def test_request_hash_depends_on_client_settings_only(fields, expected_count):
    (row,) = make_rows(1)
    pairs = PairTable.from_rows([row, row | {"id": "repeat"} | fields])
    assert len(set(compute_request_hashes(pairs))) == expected_count


def test_request_hashes_are_stable_under_appends():
    rows = make_context_rows(100)
    hashes = compute_request_hashes(PairTable.from_rows(rows)).tolist()
    assert hashes[:5] == [compute_prompt_hash(row["prompt"], None) for row in rows[:5]]
    assert compute_request_hashes(PairTable.from_rows(rows[:8])).tolist() == hashes[:8]

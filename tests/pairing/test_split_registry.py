from collections import Counter

import pytest
from helpers.files import write_rows
from helpers.pairing import make_request, run_pairing

from cascade.data.splits import compute_prompt_hash, get_split_name


def make_log(indices):
    """Return requests that ask one of five questions, each with its own system prompt."""
    return [
        row | {"prompt": f"question {index % 5}", "system_prompt": f"context {index}"}
        for index in indices
        for row in make_request(str(index))
    ]


def get_splits(pairs):
    return {row["request_id"]: row["split"] for row in pairs}


def test_pair_splits_by_whole_request(tmp_path):
    pairs, _ = run_pairing(tmp_path, make_log(range(600)))
    counts = Counter(row["split"] for row in pairs if row["prompt"] == "question 0")
    assert [counts[split] for split in ("cal", "val", "test")] == pytest.approx(
        [30, 60, 30], abs=15
    )


def test_pair_splits_prompt_with_one_context_by_its_text(tmp_path):
    log = [row for index in range(40) for row in make_request(str(index), system_prompt="s")]
    pairs, _ = run_pairing(tmp_path, log)
    expected = [get_split_name(compute_prompt_hash(row["prompt"], None)) for row in pairs]
    assert [row["split"] for row in pairs] == expected


def test_pair_keeps_splits_in_any_order_of_logs(tmp_path):
    expected = {}
    for indices in (range(50), range(100, 20, -1), range(100, -1, -3), range(101)):
        splits = get_splits(run_pairing(tmp_path, make_log(indices))[0])
        assert expected.items() <= splits.items()
        expected = splits


def test_pair_gives_new_repeat_the_stored_split(tmp_path):
    pairs, _ = run_pairing(tmp_path, make_log(range(40)))
    # Version 0.1.0 split by the prompt's text alone.
    stored = [
        row | {"split": get_split_name(compute_prompt_hash(row["prompt"], None))} for row in pairs
    ]
    write_rows(tmp_path / "pairs.jsonl", stored)
    repeats = [
        row | {"id": None, "request_id": f"again {row['request_id']}"}
        for row in make_log(range(40))
    ]
    pairs, _ = run_pairing(tmp_path, repeats)
    assert [row["split"] for row in pairs] == [row["split"] for row in stored] * 2

"""Files as version 0.1.0 wrote them. Never regenerate these: add a fixture for a new version.

The label file and the oracle have theirs in the tests of those parts.
"""

import json
import shutil

import pytest
from helpers.files import REPOSITORY_ROOT, read_rows

from cascade import Router
from cascade.signals.inputs import SignalInput
from cascade.workbench import load_result, pair

FIXTURES = REPOSITORY_ROOT / "tests" / "fixtures"


@pytest.mark.parametrize("merging", [False, True])
def test_pair_v1_observations_give_v1_pairs(tmp_path, merging):
    out = tmp_path / "pairs.jsonl"
    if merging:
        shutil.copy(FIXTURES / "pairs-v1.jsonl", out)
    pair(FIXTURES / "observations-v1.jsonl", stage="local_fast", out=out)
    for old, new in zip(read_rows(FIXTURES / "pairs-v1.jsonl"), read_rows(out), strict=True):
        assert old.items() <= new.items()


def test_load_result_v1_router_and_snapshot():
    router = Router.load(FIXTURES / "router-v1.json")
    assert [router.escalates(u) for u in (0.14527577744511244, 0.1452757775)] == [False, True]
    loss = load_result(FIXTURES / "router-v1.json").test.loss
    assert (loss.value, loss.count) == (7 / 59, 59)


def test_router_v1_learned_scores():
    signal = Router.load(FIXTURES / "learned-router-v1.json").signal
    rows = read_rows(FIXTURES / "pairs-v1.jsonl")
    scores = [signal.compute_score(SignalInput.from_mapping(row)) for row in rows]
    assert scores == pytest.approx([0.2529572246858729, 0.017136566710505167, 0.008168922665131962])


def list_key_paths(document, prefix=""):
    """Return the dotted path of every key in nested dictionaries."""
    if not isinstance(document, dict):
        return set()
    return {f"{prefix}{key}" for key in document}.union(
        *(list_key_paths(value, f"{prefix}{key}.") for key, value in document.items())
    )


def test_export_writes_every_v1_router_key(tmp_path):
    released = json.loads((FIXTURES / "router-v1.json").read_bytes())
    load_result(FIXTURES / "router-v1.json").export(tmp_path / "router.json")
    exported = json.loads((tmp_path / "router.json").read_bytes())
    assert list_key_paths(released) <= list_key_paths(exported)
    for key in ("options", "certificate", "models", "split", "validation", "test"):
        assert released["fit"][key].items() <= exported["fit"][key].items(), key


def test_export_writes_v1_sidecar(tmp_path):
    load_result(FIXTURES / "router-v1.json").export(tmp_path / "router.json")
    expected = read_rows(FIXTURES / "router-v1.json.reviewed.jsonl")
    assert read_rows(tmp_path / "router.json.reviewed.jsonl") == expected

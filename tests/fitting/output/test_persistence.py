import gzip
import json

import numpy as np
import pytest
from helpers.files import read_json, read_rows, write_rows
from helpers.synthetic_data import fit_rows, make_rows, remove_labels, run_fit
from ucci import UCCIRouter

from cascade import InputError, Router
from cascade.workbench import load_result


@pytest.fixture
def pairs_path(tmp_path):
    return write_rows(tmp_path / "pairs.jsonl", make_rows())


@pytest.fixture
def router_path(tmp_path):
    rows = make_rows(server="http://s/v1", drop_stop_token=True, system_prompt="zebra")
    (path,) = fit_rows(rows).export(tmp_path / "r.json")
    return path


def test_export_records_cost_model_server_and_certificate(router_path):
    document = read_json(router_path)
    assert document["cost_model"] == "sequential"
    assert document["fit"]["server"]["drop_stop_token"] is True
    assert document["fit"]["certificate"]["max_loss"] == 0.02


@pytest.mark.parametrize("name", ["r.json", "r.json.reviewed.jsonl"])
def test_export_writes_no_prompt_text_to_shared_file(router_path, name):
    text = router_path.with_name(name).read_text()
    assert "question" not in text
    assert "zebra" not in text


def test_export_writes_private_snapshot(router_path):
    assert router_path.with_name("r.json.pairs.jsonl.gz").stat().st_mode & 0o777 == 0o600


@pytest.fixture(params=range(5))
def partly_labelled_export(tmp_path, request):
    """The rows, the result and the router file of a fit on rows of which a third has no label."""
    rows = make_rows(800, request.param)
    rows = [remove_labels(row) if index % 3 == 0 else row for index, row in enumerate(rows)]
    result = fit_rows(rows, max_loss=0.05)
    (path,) = result.export(tmp_path / "router.json")
    return rows, result, path


def test_exported_router_escalates_exactly_above_certified_threshold(partly_labelled_export):
    rows, _, path = partly_labelled_export
    threshold = read_json(path)["fit"]["certificate"]["cut"]
    u = np.array([row["u"] for row in rows] + [threshold, np.nextafter(threshold, 1)])
    expected = (u > threshold).tolist()
    assert list(map(Router.load(path).escalates, u)) == expected
    assert UCCIRouter.load(path).route(u).escalate.tolist() == expected


def test_exported_router_equals_result_router(partly_labelled_export):
    _, result, path = partly_labelled_export
    assert Router.load(path).to_json() == result.router.to_json()


def test_exported_sidecar_has_no_null(partly_labelled_export):
    _, _, path = partly_labelled_export
    sidecar_rows = read_rows(path.with_name("router.json.reviewed.jsonl"))
    assert sidecar_rows
    assert all(None not in row.values() for row in sidecar_rows)


def test_load_result_restores_metrics_and_messages(tmp_path):
    result = fit_rows(make_rows() + make_rows(10, 1, sampled=False))
    (path,) = result.export(tmp_path / "r.json")
    loaded = load_result(path)
    assert loaded.test == result.test
    assert list(loaded.details()) == list(result.details())


def test_load_result_rejects_edited_snapshot(router_path):
    snapshot_path = router_path.with_name("r.json.pairs.jsonl.gz")
    lines = gzip.decompress(snapshot_path.read_bytes())
    edited_lines = lines.replace(b'"small_correct":0', b'"small_correct":1', 1)
    snapshot_path.write_bytes(gzip.compress(edited_lines))
    with pytest.raises(InputError, match="edited after the fit"):
        load_result(router_path)


def test_fit_command_lists_router_in_json_output(tmp_path, pairs_path, capsys):
    assert run_fit(pairs_path, tmp_path / "r.json", "--json") == 0
    assert json.loads(capsys.readouterr().out)["routers"] == [str(tmp_path / "r.json")]


@pytest.mark.parametrize(
    ("input_name", "output_name", "target", "expected_exit_code"),
    [
        ("pairs.jsonl", "r.json", ("--tau", "0.999"), 4),
        ("pairs.jsonl", "r.json", ("--max-loss", "2"), 2),
        ("pairs.jsonl", "pairs.jsonl", ("--max-loss", "0.02"), 3),
        ("pairs.jsonl", "log.json", ("--max-loss", "0.02"), 3),
        ("absent.jsonl", "r.json", ("--max-loss", "0.02"), 3),
    ],
)
def test_fit_command_changes_no_file_on_failure(
    tmp_path, pairs_path, input_name, output_name, target, expected_exit_code
):
    write_rows(tmp_path / "log.json", [{"request_id": "1"}])
    assert run_fit(pairs_path, tmp_path / "r.json") == 0
    expected_contents = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    exit_code = run_fit(tmp_path / input_name, tmp_path / output_name, target=target)
    assert exit_code == expected_exit_code
    assert {
        path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()
    } == expected_contents


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("prompts.jsonl", '{"prompt": "reset my wifi-router"}\n'),
        ("prompts.json", '{"question": "a"}\n{"question": "ucci-router"}\n'),
        ("settings.json", '{"theme": "dark"}'),
        ("array.json", '[{"format": "ucci-router"}]'),
        ("inference.toml", 'model = "my-router"\n'),
    ],
)
def test_fit_command_never_overwrites_non_router_file(tmp_path, pairs_path, name, content):
    output_path = tmp_path / name
    output_path.write_text(content)
    assert run_fit(pairs_path, output_path) == 3
    assert output_path.read_text() == content


def test_fit_command_replaces_existing_router_file(pairs_path, router_path):
    assert run_fit(pairs_path, router_path, target=("--max-loss", "0.05")) == 0
    assert read_json(router_path)["fit"]["options"]["max_loss"] == 0.05


def test_export_records_high_latency_quantile():
    rows = [row | {"small_latency_ms": 1 + index % 100} for index, row in enumerate(make_rows())]
    assert fit_rows(rows).router.metadata.latency.seconds == 0.1


def test_export_omits_unknown_latency(router_path):
    assert "latency" not in read_json(router_path)["fit"]

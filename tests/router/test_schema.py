import json
import sys

import pytest
from helpers.model_server import make_completion
from helpers.router_files import build_router_document
from ucci import UCCIRouter

from cascade import InputError, Router
from cascade.llm.completion import parse_completion
from cascade.router.metadata import FitMetadata
from cascade.signals.base import UncertaintySignal

MODEL = {
    "features_version": 2,
    "intercept": -3.0,
    "statistic_weights": {"confidence": [0.0, 0.0]},
    "bucket_weights": {},
}


def build_document(extract="json:intent", compare="exact", model=None):
    return build_router_document(
        format="cascade-router",
        score_calibrator={"x": [0, 1], "y": [0, 1]},
        answer={"extract": extract, "compare": compare},
        model=model,
    )


def save_router_on_u(path, **keywords):
    Router.from_fit(
        x=[0, 1],
        y=[0, 1],
        theta=0.5,
        c_small=1,
        c_large=10,
        tau=None,
        grid_step=0.005,
        signal=UncertaintySignal(),
        metadata=FitMetadata(),
        created_by="test",
        **keywords,
    ).save(path)
    return path


@pytest.mark.parametrize("keywords", [{"extract": "json:intent"}, {"is_validated": True}])
def test_router_that_reads_answer_is_rejected_by_ucci(tmp_path, keywords):
    path = save_router_on_u(tmp_path / "r.json", **keywords)
    assert "calibrator" not in json.loads(path.read_text())
    with pytest.raises(ValueError, match="format"):
        UCCIRouter.load(path)


def test_router_with_only_compare_is_read_by_ucci(tmp_path):
    assert UCCIRouter.load(save_router_on_u(tmp_path / "r.json", compare="text")).escalate(0.6)


def test_router_that_reads_answer_rejects_u_alone():
    with pytest.raises(InputError, match="escalates_row"):
        Router(build_document()).escalates(0.1)


@pytest.mark.parametrize(
    ("model", "answer", "u", "expected"),
    [
        (None, '{"intent": "a"}', 0.1, (False, False, ())),
        (None, '{"other": "a"}', 0.1, (True, True, ())),
        (None, '{"intent": "a"}', None, (True, False, ("u",))),
        (MODEL, '{"intent": "a", "confidence": 0.9}', None, (False, False, ())),
        (MODEL, '{"confidence": 0.9}', 0.1, (True, True, ())),
        (MODEL, '{"intent": "a"}', 0.1, (True, False, ("stated_confidence",))),
    ],
)
def test_evaluate_completion_gives_cause_of_missing_score(model, answer, u, expected):
    completion = parse_completion(make_completion(answer, u))
    decision = Router(build_document(model=model)).evaluate_completion(completion, "")
    assert (decision.escalates, decision.is_extraction_failed, decision.missing_inputs) == expected


@pytest.mark.parametrize(("answer", "expected"), [("{}", False), ("{", True)])
def test_escalates_row_validates_answer(answer, expected):
    options = {"response_format": {"type": "json_object"}}
    row = {"u": 0.1, "answer": answer, "request_options": options}
    assert Router(build_document(extract=None)).escalates_row(row) == expected


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"extract": "xml:intent"}, "extract must be"),
        ({"extract": "regex:("}, "regular expression"),
        ({"compare": "fuzzy"}, "compare must be"),
        ({"model": MODEL | {"features_version": 3}}, "features_version"),
        ({"model": MODEL | {"statistic_weights": {"later": [1.0]}}}, "newer version"),
        ({"model": MODEL | {"statistic_weights": {"u": [1.0]}}}, "2 finite weights"),
        ({"model": MODEL | {"bucket_weights": {"words": [1.0]}}}, "4096 finite weights"),
    ],
)
def test_router_rejects_invalid_answer_or_model(overrides, message):
    with pytest.raises(InputError, match=message):
        Router(build_document(**overrides))


@pytest.mark.parametrize("model", [None, MODEL])
def test_router_imports_function_only_if_caller_names_it(tmp_path, monkeypatch, model):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path)])
    (tmp_path / "own.py").write_text("open('imported', 'w').close()\nread = str.upper\n")
    document = build_document("python:own:read", model=model)
    row = {"u": 0.1, "answer": "yes, confidence: 90%"}
    for other_name in (None, "python:own:other"):
        with pytest.raises(InputError, match="cannot import code"):
            Router(document, extract=other_name).escalates_row(row)
    assert not (tmp_path / "imported").exists()
    assert not Router(document, extract="python:own:read").escalates_row(row)

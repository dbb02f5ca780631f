import json
import math

import numpy as np
import pytest
from helpers.files import REPOSITORY_ROOT
from helpers.router_files import build_router_document, write_router
from ucci import UCCIRouter

from cascade import InputError, Router
from cascade.router.model import is_within_threshold

FIXTURES = REPOSITORY_ROOT / "tests" / "fixtures"


def test_escalates_matches_ucci_including_ties(tmp_path):
    rng = np.random.default_rng(0)
    path = tmp_path / "router.json"
    for _ in range(30):
        x, y = np.sort(rng.random((2, rng.integers(1, 9))))
        u_values = np.concatenate([rng.random(50), x, [0, 1]])
        calibrator = {"x": x.tolist(), "y": y.tolist()}
        tied_theta = float(np.interp(u_values[0], x, y))
        Router(build_router_document(calibrator=calibrator, theta=tied_theta)).save(path)
        router = Router.load(path)
        expected = UCCIRouter.load(path).route(u_values).escalate.tolist()
        assert [router.escalates(u) for u in u_values] == expected
        assert not router.escalates(u_values[0])


@pytest.mark.parametrize(("u", "expected"), [(None, True), (0.1, False), (0.9, True)])
def test_escalates_and_escalates_row_agree(u, expected):
    router = Router(build_router_document())
    assert (router.escalates(u), router.escalates_row({"u": u})) == (expected, expected)


@pytest.mark.parametrize("u", [-2.3, 42, math.nan, True, "0.2"])
def test_escalates_rejects_invalid_u(u):
    with pytest.raises(InputError, match="between 0 and 1"):
        Router(build_router_document()).escalates(u)


def test_is_within_threshold_keeps_ties_and_not_nan():
    error_probabilities = np.array([0.4, 0.5, 0.6, np.nan])
    assert is_within_threshold(error_probabilities, 0.5).tolist() == [True, True, False, False]


@pytest.mark.parametrize(
    ("overrides", "key"),
    [
        ({"format": "other"}, "format"),
        ({"format": []}, "format"),
        ({"version": 1.0}, "version"),
        ({"version": 2}, "version"),
        ({"cost_model": "routing"}, "cost_model"),
        ({"theta": True}, "theta"),
        ({"theta": math.nan}, "theta"),
        ({"theta": math.inf}, "theta"),
        ({"theta": 10**400}, "theta"),
        ({"tau": math.nan}, "tau"),
        ({"c_small": 0}, "c_small"),
        ({"grid_step": 0.3}, "grid_step"),
        ({"calibrator": {"x": [0.1, 0.1], "y": [0, 1]}}, "calibrator"),
        ({"calibrator": {"x": [0.1, 0.2], "y": [1, 0]}}, "calibrator"),
        ({"calibrator": {"x": [0.1], "y": [2]}}, "calibrator"),
        ({"calibrator": {"x": [0.1], "y": [math.nan]}}, "calibrator"),
        ({"calibrator": {"x": [math.nan], "y": [0]}}, "calibrator"),
        ({"calibrator": {"x": [], "y": []}}, "calibrator"),
        ({"calibrator": None}, "calibrator"),
        ({"format": "cascade-learned-router"}, "score_calibrator"),
    ],
)
def test_load_names_invalid_file_and_key(tmp_path, overrides, key):
    with pytest.raises(InputError, match=rf"invalid\.json: .*{key}"):
        Router.load(write_router(tmp_path / "invalid.json", **overrides))


@pytest.mark.parametrize(
    "overrides",
    [
        {"features_version": 2},
        {"intercept": math.nan},
        {"statistic_weights": [0.0]},
        {"word_weights": [0.0]},
    ],
)
def test_learned_router_rejects_invalid_model(overrides):
    document = json.loads((FIXTURES / "learned-router-v1.json").read_bytes())
    document["model"] |= overrides
    with pytest.raises(InputError, match=next(iter(overrides))):
        Router(document)


def test_save_preserves_unknown_keys(tmp_path):
    document = build_router_document(fit={"split": {"seed": 3}}, later=[1], model="other")
    Router(document).save(tmp_path / "a.json")
    Router.load(tmp_path / "a.json").save(tmp_path / "b.json")
    assert json.loads((tmp_path / "b.json").read_text()) == document


@pytest.mark.parametrize("file_name", ["router-v1.json", "learned-router-v1.json"])
def test_from_fit_reproduces_released_bytes(file_name):
    content = (FIXTURES / file_name).read_bytes()
    document = json.loads(content)
    released = Router(document)
    router = Router.from_fit(
        x=np.array(released.x),
        y=np.array(released.y),
        theta=released.theta,
        c_small=released.c_small,
        c_large=released.c_large,
        tau=document["tau"],
        grid_step=document["grid_step"],
        signal=released.signal,
        metadata=released.metadata,
        created_by=document["created_by"],
    )
    assert router.to_json() == content

import itertools
import json
import shutil
from pathlib import Path

import pytest
from helpers.files import read_json
from helpers.interruptions import list_temporary_files, run_interrupted
from helpers.router_files import build_router_document, write_router
from helpers.synthetic_data import fit_rows, make_rows, make_three_tier_pairs

from cascade import InputError, Router
from cascade.cli import main
from cascade.fitting.pipeline import fit
from cascade.router.comparison import PropertyChange, compare_routers
from cascade.router.files import MODE_BY_SUFFIX, add_suffix, get_companion_path
from cascade.router.model import is_mixed_set
from cascade.router.versions import RouterHistory, replace_routers
from cascade.workbench import load_result

FIXTURES = Path(__file__).parents[1] / "fixtures"
FAST, STRONG = Path("reports/live.json"), Path("other/middle.json")
CONFIG = f"""
[router]
ucci_fast_router = "{FAST}"
ucci_strong_router = "{STRONG}"
[openai_compat]
base_url = "http://127.0.0.1:1/v1"
[tiers]
fast = {{model = "s"}}
strong = {{model = "m"}}
cloud = {{model = "l"}}
"""
DEMO_FIELDS = {"request_id": "callback-0", "time": "2027-01-05T09:30:00.000+00:00"}


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    (tmp_path / "inference.toml").write_text(CONFIG)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def fits():
    return [fit_rows(make_rows(800, seed), max_loss=0.05 + seed / 100) for seed in range(3)]


@pytest.fixture(scope="module")
def joint_fits():
    options = {"stage": "both", "c_small": 1, "c_middle": 4, "c_large": 40, "max_loss": 0.08}
    return [fit(make_three_tier_pairs(600, seed), **options) for seed in range(2)]


@pytest.fixture(scope="module")
def demo_fit():
    rows = [row | DEMO_FIELDS | {"request_id": f"callback-{row['id']}"} for row in make_rows(800)]
    return fit_rows(rows, max_loss=0.05)


def read_fit(*router_paths):
    paths = [add_suffix(path, suffix) for path in router_paths for suffix in MODE_BY_SUFFIX]
    return [path.read_bytes() if path.exists() else None for path in paths]


def export_all(results, paths=(FAST,)):
    """Export each result in turn, and return the content of its files."""
    return [result.export(paths[0]) and read_fit(*paths) for result in results]


def roll_back(*arguments):
    return main(["router", "rollback", *arguments])


def test_joint_export_writes_configured_files(joint_fits):
    paths = joint_fits[0].export(FAST)
    assert [path.resolve() for path in paths] == [FAST.resolve(), STRONG.resolve()]
    assert load_result(STRONG).test == joint_fits[0].test


def test_joint_export_finds_config_above_path(joint_fits, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path.parent)
    assert joint_fits[0].export(tmp_path / FAST) == [tmp_path / FAST, tmp_path / STRONG]


@pytest.mark.parametrize("has_id", [True, False])
def test_is_mixed_set_compares_fits(joint_fits, has_id):
    def convert(router):
        document = json.loads(router.to_json())
        if not has_id:
            del document["fit"]["fit_id"]
        return Router(document)

    old, new = ([*map(convert, result.routers)] for result in joint_fits)
    assert list(map(is_mixed_set, [old, new, [old[0], new[1]]])) == [False, False, True]


def test_load_result_rejects_mixed_set(joint_fits, fits):
    joint_fits[0].export(FAST)
    fits[0].export(FAST)
    with pytest.raises(InputError, match="must be from one fit"):
        load_result(STRONG)


def test_killed_export_leaves_one_whole_fit(joint_fits, tmp_path):
    old_fit, new_fit = joint_fits
    old_fit.export(FAST)
    old_content = read_fit(FAST, STRONG)
    states = []
    # Every step is tested in tests/io/test_transaction.py.
    for step in itertools.count(step=19):
        old_fit.export(FAST)
        if not run_interrupted(lambda: new_fit.export(FAST), step):
            break
        loaded = load_result(FAST)
        is_old = loaded.test == old_fit.test
        assert is_old or loaded.test == new_fit.test
        assert (read_fit(FAST, STRONG)[1::3] == old_content[1::3]) == is_old  # the sidecars
        states.append(is_old)
        old_fit.export(FAST)
        assert list_temporary_files(tmp_path) == []
    assert [state for state, _ in itertools.groupby(states)] == [True, False]


def test_versions_are_private(fits):
    fits[0].export(FAST)
    assert RouterHistory(FAST).directory.stat().st_mode & 0o777 == 0o700


def test_repeated_fit_adds_no_version(fits):
    export_all([fits[0], fits[1], fits[0]])
    ids = [version.fit_id for version in RouterHistory(FAST).list_versions()]
    assert ids == [fits[1].router.fit_id, fits[0].router.fit_id]


def test_rollback_steps_back_through_versions(fits):
    contents = export_all(fits)
    outcomes = [(roll_back(), read_fit(FAST)) for _ in range(3)]
    assert outcomes == [(0, contents[1]), (0, contents[0]), (3, contents[0])]


def test_rollback_restores_what_the_last_fit_replaced(fits):
    contents = export_all(fits[:2])
    roll_back()
    fits[2].export(FAST)
    assert (roll_back(), read_fit(FAST)) == (0, contents[0])


def test_rollback_selects_number_or_id(fits):
    contents = export_all(fits)
    assert (roll_back("1"), read_fit(FAST)) == (0, contents[0])
    assert (roll_back(fits[2].router.fit_id[:6]), read_fit(FAST)) == (0, contents[2])
    assert (roll_back("../live"), read_fit(FAST)) == (3, contents[2])


def test_rollback_restores_file_modes(fits):
    export_all(fits[:2])
    roll_back()
    modes = {suffix: add_suffix(FAST, suffix).stat().st_mode & 0o777 for suffix in MODE_BY_SUFFIX}
    assert modes == dict(MODE_BY_SUFFIX)


@pytest.mark.parametrize("path", [FAST, STRONG])
def test_rollback_restores_both_joint_files(joint_fits, path):
    contents = export_all(joint_fits, (FAST, STRONG))
    assert (roll_back("--router", str(path)), read_fit(FAST, STRONG)) == (0, contents[0])


def test_rollback_from_joint_fit_restores_separate_routers(fits, joint_fits):
    fits[0].export(FAST)
    fits[1].export(STRONG)
    content = read_fit(FAST, STRONG)
    joint_fits[0].export(FAST)
    assert (roll_back(), read_fit(FAST, STRONG)) == (0, content)


@pytest.mark.parametrize("suffixes", [tuple(MODE_BY_SUFFIX), ("",)])
def test_rollback_restores_released_router(fits, suffixes):
    FAST.parent.mkdir()
    for suffix in suffixes:
        shutil.copy(add_suffix(FIXTURES / "router-v1.json", suffix), add_suffix(FAST, suffix))
    content = read_fit(FAST)
    fits[0].export(FAST)
    assert (roll_back(), read_fit(FAST)) == (0, content)


def test_rollback_keeps_damaged_live_file(fits):
    (content,) = export_all(fits[:1])
    FAST.write_text("{")
    assert (roll_back(), read_fit(FAST)) == (0, content)
    assert RouterHistory(FAST).list_versions()[-1].path.read_text() == "{"


def test_list_command_marks_live_version(fits, capsys):
    export_all(fits[:2])
    assert main(["router", "list"]) == 0
    newest, oldest = (line.split() for line in capsys.readouterr().out.splitlines()[2:])
    assert newest[:3] == ["2", "live", fits[1].router.fit_id]
    assert oldest[:2] == ["1", fits[0].router.fit_id]


def test_diff_command_shows_only_changes(fits, capsys):
    export_all(fits[:2])
    assert main(["router", "diff"]) == 0
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["option", "max_loss", "0.05", str(fits[1].options.max_loss)] in lines
    assert "stage" not in [line[0] for line in lines]


def test_compare_routers_reports_edited_threshold(fits):
    document = read_json(fits[0].export(FAST)[0])
    changes = list(compare_routers(Router(document), Router(document | {"theta": 0.9})))
    assert changes == [PropertyChange("theta", str(document["theta"]), "0.9")]


def test_demo_export_never_writes_served_file(demo_fit):
    with pytest.raises(InputError, match="the config serves this file"):
        demo_fit.export(FAST)
    assert not FAST.parent.exists()


def test_demo_export_never_replaces_user_router(demo_fit):
    content = write_router(Path("mine.json")).read_bytes()
    with pytest.raises(InputError, match="a router for other data"):
        demo_fit.export("mine.json")
    assert Path("mine.json").read_bytes() == content


def test_demo_export_replaces_demo_router(demo_fit):
    export_all([demo_fit, demo_fit], [Path("demo.json")])
    assert Router.load("demo.json").metadata.is_demo


def test_rollback_never_restores_demo_over_user_router(demo_fit, fits):
    contents = export_all([demo_fit, fits[0]], [Path("r.json")])
    assert (roll_back("--router", "r.json"), read_fit(Path("r.json"))) == (3, contents[1])


def test_rollback_restores_router_on_u_of_same_fit():
    companion_path = get_companion_path(FAST)
    for fit_id in ("first", "second"):
        with replace_routers([FAST, companion_path]) as streams:
            for is_companion, stream_by_suffix in zip((False, True), streams, strict=True):
                document = build_router_document(
                    fit={"fit_id": fit_id, "is_companion": is_companion}
                )
                stream_by_suffix[""].write(Router(document).to_json())
    assert main(["router", "rollback"]) == 0
    assert [Router.load(path).fit_id for path in (FAST, companion_path)] == ["first", "first"]

import json
import random
from pathlib import Path

import pytest
from helpers.files import read_rows, write_rows

from cascade.cli import main
from cascade.errors import InputError
from cascade.model_selection import diagnostics
from cascade.router.model import Router
from cascade.workbench import compare_candidates, load_workspace

# The share of wrong answers, whether u identifies them, and the price per million tokens.
MODELS = {
    "fast": (0.4, False, 0.5),
    "accurate": (0.1, True, 0.5),
    "costly": (0.1, True, 6.0),
}
LARGE_PRICE = 10.0
SPLITS = ("cal", "val", "val", "test")


def format_model_table(table_name, model, price):
    prices = f"price_input = {price}\nprice_output = {price}\n" if price else ""
    return f'[{table_name}]\nbase_url = "http://127.0.0.1:1/v1"\nmodel = "{model}"\n{prices}'


def write_project(models=MODELS, request_count=1200, fit_lines=""):
    tables = [f"[fit]\n{fit_lines}\n", format_model_table("tiers.strong", "large", LARGE_PRICE)]
    for name, (*_, price) in models.items():
        table_name = "tiers.fast" if name == "fast" else f"candidates.{name}"
        tables.append(format_model_table(table_name, f"{name}-model", price))
    Path("inference.toml").write_text("".join(tables))
    generator = random.Random(0)
    rows = []
    for index in range(request_count):
        request = {
            **{"request_id": f"r{index}", "prompt": f"question {index}", "finish_reason": "stop"},
            **{"prompt_tokens": 90, "completion_tokens": 10, "split": SPLITS[index % 4]},
        }
        large = {"stage": "local_strong", "answer": "0", "generation_time_ms": 900}
        rows.append(request | large | {"model_id": "large", "requested_model": "large"})
        for number, (name, (error_rate, has_signal, _)) in enumerate(models.items(), 1):
            difficulty = generator.random()
            small = {
                "stage": "local_fast" if name == "fast" else f"candidate:{name}",
                "answer": str(number) if difficulty > 1 - error_rate else "0",
                "u": difficulty if has_signal else generator.random(),
                "generation_time_ms": 100 * number,
            }
            model = f"{name}-model"
            rows.append(request | small | {"model_id": model, "requested_model": model})
    write_rows(Path("observations.jsonl"), rows)


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def edit_log(edit_row):
    rows = map(edit_row, read_rows(Path("observations.jsonl")))
    write_rows(Path("observations.jsonl"), list(filter(None, rows)))


def test_compare_candidates_ranks_by_saving_at_own_price():
    write_project()

    ranking = compare_candidates()

    assert [model.name for model in ranking.models] == ["accurate", "fast", "costly"]
    accurate, fast, costly = ranking.models
    # Fast and the verifier are both correct on 54%, and together cost 10% of the large model.
    assert (fast.verifier, fast.saving) == ("accurate", pytest.approx(0.44, abs=0.05))
    # Each keeps its correct 90%, and the 3% of differing answers that max_loss is expected to
    # allow. A call costs 5% or 60% of the large model's.
    assert accurate.saving_alone == pytest.approx(0.88, abs=0.04)
    assert costly.saving_alone == pytest.approx(0.33, abs=0.04)
    assert (accurate.dollars_per_thousand, ranking.large_dollars_per_thousand) == pytest.approx(
        (0.05, 1.0)
    )
    assert (accurate.latency.p50, ranking.large_latency.p95) == (0.2, 0.9)


def test_compare_candidates_ignores_val_and_test_rows():
    write_project({name: MODELS[name] for name in ("fast", "accurate")})
    expected = compare_candidates().to_dict()
    changes = {"u": 0.5, "completion_tokens": 999, "generation_time_ms": 5}

    edit_log(lambda row: row if row["split"] == "cal" else row | changes | {"answer": row["stage"]})

    assert compare_candidates().to_dict() == expected
    assert sorted(path.name for path in Path().iterdir()) == [
        "inference.toml",
        "observations.jsonl",
    ]


def test_compare_candidates_ignores_zero_latency():
    write_project({"fast": MODELS["fast"]})
    edit_log(lambda row: row | {"generation_time_ms": 0} if row["request_id"] < "r8" else row)

    ranking = compare_candidates()

    assert (ranking.models[0].latency.p50, ranking.large_latency.p50) == (0.1, 0.9)


def test_compare_candidates_finds_verifier():
    # Neither u is informative, but two wrong answers never agree.
    write_project({"fast": (0.15, False, 0.3), "second": (0.15, False, 0.2)})

    ranking = compare_candidates()

    assert {(model.name, model.verifier) for model in ranking.models} == {
        ("fast", "second"),
        ("second", "fast"),
    }
    assert ranking.models[0].saving > ranking.models[0].saving_alone + 0.2


def test_compare_candidates_reports_uncollected_candidate():
    write_project({name: MODELS[name] for name in ("fast", "accurate")})
    edit_log(lambda row: None if row["stage"] == "candidate:accurate" else row)

    ranking = compare_candidates()

    assert [model.name for model in ranking.models] == ["fast"]
    assert ranking.diagnostics == [diagnostics.TooFewAnswers("accurate", 0, 50)]


def test_compare_candidates_uses_same_requests_for_all_models():
    write_project({name: MODELS[name] for name in ("fast", "accurate")})
    edit_log(
        lambda row: None if row["stage"] == "local_fast" and row["request_id"] == "r0" else row
    )

    ranking = compare_candidates()

    assert (ranking.cal_count, ranking.diagnostics[0]) == (299, diagnostics.UnansweredRequests(1))


@pytest.mark.parametrize(
    ("fit_lines", "expected_type"),
    [("c_small = 1\nc_large = 10", diagnostics.AssumedCost), ("", diagnostics.UnusableModel)],
)
def test_compare_candidates_reports_unpriced_candidate(fit_lines, expected_type):
    write_project({"fast": MODELS["fast"], "local": (0.1, True, None)}, fit_lines=fit_lines)

    ranking = compare_candidates()

    assert type(ranking.diagnostics[0]) is expected_type
    assert "fast" in [model.name for model in ranking.models]


def test_compare_candidates_omits_model_with_truncated_answers():
    write_project({name: MODELS[name] for name in ("fast", "accurate")})
    edit_log(lambda row: row | {"finish_reason": "length"} if "accurate" in row["stage"] else row)

    ranking = compare_candidates()

    assert [(model.name, model.verifier) for model in ranking.models] == [("fast", None)]
    assert list(map(type, ranking.diagnostics)) == [diagnostics.UnusableModel]


def test_compare_candidates_counts_accepted_references():
    write_project({"fast": MODELS["fast"]}, fit_lines='accept_labels = "reference"')
    edit_log(lambda row: row | {"reference": "0"})

    # Every differing answer is then a loss, and u identifies none of them.
    assert compare_candidates().models[0].saving < 0.05


def test_compare_candidates_too_few_rows():
    write_project(request_count=100)

    with pytest.raises(InputError, match="needs 50 cal rows"):
        compare_candidates()


def test_compare_command_advice_needs_no_new_calls(capsys):
    write_project({name: MODELS[name] for name in ("fast", "accurate")})
    assert main(["pair"]) == 0
    capsys.readouterr()
    assert main(["compare", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert "move the keys of [candidates.accurate] to [tiers.fast]" in result["next_step"]

    Path("inference.toml").write_text(
        format_model_table("tiers.fast", "accurate-model", 0.5)
        + format_model_table("tiers.strong", "large", LARGE_PRICE)
    )

    assert [main(["pair"]), main(["preview"])] == [0, 0]
    assert load_workspace().options["small_model"] == "accurate-model"


@pytest.mark.parametrize("application", [None, "support"])
def test_compare_advice_to_exchange_models_gives_verified_router(application):
    models = {"fast": (0.3, False, 0.1), "second": (0.1, False, 0.2)}
    write_project(models, fit_lines='accept_labels = "reference"')
    edit_log(lambda row: row | {"reference": "0", "application": application})
    config_path, prefix = Path("inference.toml"), ""
    flags = ["--application", application] if application else []
    text = config_path.read_text()
    if application:
        prefix = f"applications.{application}."
        config_path.write_text(text := f"{text}[applications.{application}]\n")
    ranking = compare_candidates(load_workspace(application=application))
    assert f"former keys in [{prefix}candidates.second]" in ranking.format_next_step()

    if not application:
        text = format_model_table("tiers.strong", "large", LARGE_PRICE)
    config_path.write_text(
        text
        + format_model_table(f"{prefix}tiers.fast", "second-model", 0.2)
        + format_model_table(f"{prefix}candidates.second", "fast-model", 0.1)
        + f'[{prefix}fit]\nverifier = "second"\naccept_labels = "reference"\n'
    )

    assert [main(["pair", *flags]), main(["fit", *flags])] == [0, 0]
    router = Router.load(load_workspace(application=application).router_path)
    assert (router.metadata.models.small, router.verifier.model) == ("second-model", "fast-model")
    saving = router.metadata.validation["saving"]
    assert saving == pytest.approx(ranking.models[0].saving, abs=0.1)

import pytest
from helpers.files import read_rows, write_rows
from helpers.pairing import make_request, run_pairing
from helpers.synthetic_data import make_observation

from cascade.comparison.extractor import AnswerExtractor
from cascade.config.loader import load_config
from cascade.data.pair_table import read_pairs
from cascade.llm.request_settings import extract_request_settings
from cascade.pairing.candidate_pairs import read_candidate_pairs
from cascade.pairing.diagnostics import CandidatePromoted
from cascade.schemas.row_details import decode_candidate_answers

THINKING = 'model = "small"\nextra_body = {think = true}'


def make_config(directory, fast='model = "small"', **candidates):
    tables = {"tiers.fast": fast, "tiers.strong": 'model = "large"'}
    tables |= {f"candidates.{name}": table for name, table in candidates.items()}
    path = directory / "inference.toml"
    path.write_text(
        "".join(
            f'[{name}]\nbase_url = "http://127.0.0.1:1/v1"\n{table}\n'
            for name, table in tables.items()
        )
    )
    return load_config(path)


def make_candidate_row(request_id, name, answer="c", **fields):
    fields = {"model_id": name, "requested_model": name, "u": 0.7} | fields
    return make_observation(request_id, f"candidate:{name}", answer, **fields)


def make_log(request_count=1):
    return [
        row
        for index in map(str, range(request_count))
        for row in (
            make_candidate_row(index, "mini", completion_tokens=7),
            *make_request(index, requested_model="small"),
        )
    ]


def get_candidate_texts(pair):
    return {name: each.answer for name, each in decode_candidate_answers(pair).items()}


def test_pair_stores_candidate_answers_beside_tiers(tmp_path):
    run_pairing(tmp_path, [*make_log(), make_candidate_row("0", "down", None)])
    (pair,) = read_pairs(tmp_path / "pairs.jsonl")
    answers = decode_candidate_answers(pair)
    assert (pair.answer, pair.large_answer) == ("a", "b")
    assert (answers["mini"].answer, answers["mini"].completion_tokens) == ("c", 7)
    assert (answers["down"].answer, answers["down"].model_id) == (None, None)


def test_pair_again_keeps_candidates_of_earlier_log(tmp_path):
    run_pairing(tmp_path, make_log())
    run_pairing(tmp_path, [*make_request("0"), make_candidate_row("0", "nano", "d")])
    (pair,) = read_pairs(tmp_path / "pairs.jsonl")
    assert get_candidate_texts(pair) == {"mini": "c", "nano": "d"}


def test_pair_uses_candidate_rows_of_new_fast_model(tmp_path):
    config = make_config(tmp_path, 'model = "mini"', previous='model = "small"')
    _, diagnostics = run_pairing(tmp_path, make_log(), config=config)
    (pair,) = read_pairs(tmp_path / "pairs.jsonl")
    assert (pair.id, pair.stage, pair.small_model) == ("0-local-fast", "local_fast", "mini")
    assert (pair.answer, pair.u, pair.completion_tokens) == ("c", 0.7, 7)
    assert get_candidate_texts(pair) == {"previous": "a"}
    assert diagnostics == {CandidatePromoted(): 1}


@pytest.mark.parametrize("is_fast_row_thinking", [False, True])
@pytest.mark.parametrize("is_tier_thinking", [False, True])
def test_pair_distinguishes_one_model_by_extra_body(
    tmp_path, is_fast_row_thinking, is_tier_thinking
):
    def get_fields(is_thinking):
        settings = extract_request_settings({"think": True} if is_thinking else {})
        return {"requested_model": "small", "request_settings": settings}

    log = [
        *make_request("0", **get_fields(is_fast_row_thinking)),
        make_candidate_row("0", "other", **get_fields(not is_fast_row_thinking)),
    ]
    config = make_config(tmp_path, THINKING) if is_tier_thinking else make_config(tmp_path)
    (row,), _ = run_pairing(tmp_path, log, config=config)
    assert row["answer"] == ("a" if is_fast_row_thinking == is_tier_thinking else "c")


def test_read_candidate_pairs_uses_stored_splits(tmp_path):
    rows, _ = run_pairing(tmp_path, make_log(20))
    pairs_path = write_rows(tmp_path / "pairs.jsonl", [row | {"split": "val"} for row in rows[:9]])
    expected_splits = [row["split"] for row in (*read_rows(pairs_path), *rows[9:])]
    config = make_config(tmp_path, mini='model = "mini"', unused='model = "unused"')
    tables = read_candidate_pairs(
        tmp_path / "log.jsonl", config, extractor=AnswerExtractor(), pairs_path=pairs_path
    )
    assert list(tables) == ["fast", "mini"]
    assert all([pair.split for pair in table] == expected_splits for table in tables.values())
    assert [(table[0].answer, get_candidate_texts(table[0])) for table in tables.values()] == [
        ("a", {"mini": "c"}),
        ("c", {"fast": "a"}),
    ]

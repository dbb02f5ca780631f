import json

import msgspec
import pytest
from helpers.files import read_rows, write_rows
from helpers.pairing import make_request, run_pairing
from helpers.structured_requests import INTENT_FORMAT, ROUTE_TOOL, make_tool_call
from helpers.synthetic_data import make_observation

from cascade.pairing.merge import pair
from cascade.pairing.pair_rows import COPIED_LAYOUT, JOINED_LAYOUT
from cascade.schemas.pair import Pair


def test_pair_writes_stored_keys_in_order(tmp_path):
    fields = {"top2_logprobs": [[-0.1, -2.0]], "u_reason": "none", "time": "1", "sampled": True}
    (row,), _ = run_pairing(tmp_path, make_request("1", u=None, team="x", **fields))
    assert " ".join(row) == (
        "id request_id stage system_prompt prompt u answer large_answer small_model large_model "
        "small_latency_ms large_latency_ms small_correct large_correct label_source split "
        "time u_reason top2_logprobs sampled team"
    )


def test_pair_labels_answers_by_reference(tmp_path):
    (row,), _ = run_pairing(tmp_path, make_request("1", "a", "b", reference="a"))
    assert (row["small_correct"], row["large_correct"], row["label_source"]) == (1, 0, "reference")


@pytest.mark.parametrize("layout", [JOINED_LAYOUT, COPIED_LAYOUT])
@pytest.mark.parametrize("user_columns", [{}, {"team": None}])
def test_build_row_writes_every_field_of_pair(layout, user_columns):
    values = {field: f"value of {field}" for field in Pair.__struct_fields__}
    row = layout.build_row(Pair(**values), user_columns)
    assert json.loads(msgspec.json.encode(row)) == values | user_columns


def pair_request(tmp_path, small_fields, large_fields, **options):
    rows = [
        make_observation("a", "local_fast", **small_fields),
        make_observation("a", "local_strong", **large_fields),
    ]
    write_rows(tmp_path / "log.jsonl", rows)
    pair(tmp_path / "log.jsonl", stage="local_fast", out=tmp_path / "pairs.jsonl", **options)
    return read_rows(tmp_path / "pairs.jsonl")


def test_pair_keeps_tool_calls_tokens_and_options(tmp_path):
    fields = {"request_options": {"tools": [ROUTE_TOOL]}, "tokens": ["a"], "token_logprobs": [-0.5]}
    fields["tool_calls"] = [make_tool_call("route", {})]
    large_calls = [make_tool_call("route", {}, "call_2")]
    (row,) = pair_request(tmp_path, fields, {"tool_calls": large_calls})
    assert row.items() >= (fields | {"large_tool_calls": large_calls}).items()


def test_pair_with_extract_replaces_labels_of_whole_answers(tmp_path):
    answers = {"answer": "3 * 6 is 18.", "reference": "18"}, {"answer": "18 - 1 is 17."}
    pair_request(tmp_path, *answers)
    (row,) = pair_request(tmp_path, *answers, extract="last_number")
    assert (row["small_correct"], row["large_correct"]) == (1, 0)


def test_pair_with_other_tools_is_added_beside_stored_pair(tmp_path):
    pair_request(tmp_path, {"request_options": {"tools": [ROUTE_TOOL]}}, {})
    rows = pair_request(tmp_path, {"request_options": {"response_format": INTENT_FORMAT}}, {})
    assert len({row["request_id"] for row in rows}) == 2

import json
import re
import tomllib

import numpy as np
import pytest
from helpers.synthetic_data import make_rows

from cascade.comparison.tool_calls import ToolCall, format_tool_calls
from cascade.workbench import PairTable, preview


def make_reply_rows(format_reply):
    """Return pairs whose replies have one of 8 values, equal in both models for 80% or more."""
    random = np.random.default_rng(0)
    rows = make_rows(600)
    for index, row in enumerate(rows):
        value = int(random.integers(8))
        small_value = value if random.random() < 0.8 else int(random.integers(8))
        row["answer"] = format_reply(small_value, f"small note {index}", row["prompt"])
        row["large_answer"] = format_reply(value, f"large note {index}", row["prompt"])
    return rows


def get_proposal(rows, **options):
    return preview(PairTable.from_rows(rows), stage="local_fast", max_loss=0.02, **options).proposal


def format_json_reply(value, note, _prompt):
    return json.dumps({"version": 1, "intent": f"intent {value}", "note": note})


@pytest.mark.parametrize(
    ("format_reply", "expected"),
    [
        (format_json_reply, {"extract": "json:intent"}),
        (
            lambda v, note, _: (
                f"```json\n{json.dumps({'a': {'b': v}, 'c': v % 2, 'd': note})}\n```"
            ),
            {"extract": "json:a.b,c"},
        ),
        (
            lambda v, note, prompt: json.dumps({"query": prompt, "intent": v, "note": note}),
            {"extract": "json:intent"},
        ),
        (
            lambda v, note, _: format_tool_calls(
                [ToolCall(f"f{v % 2}", {"unit": "m", "city": v, "why": note})]
            ),
            {"extract": "json:city"},
        ),
        (lambda v, note, _: f"By {note}, it is {v}.", {"extract": "last_number"}),
        (
            lambda v, note, _: (
                f"1. {note}\n2. So\nAnswer: {note[0].replace('s', 'L')}{'abcdefgh'[v]}"
            ),
            {"extract": r"regex:(?i)answer\**:[\s*]*(.+)", "compare": "case"},
        ),
        (
            lambda v, note, _: f"The city {v}." if "small" in note else f"city {v}",
            {"compare": "text"},
        ),
    ],
)
def test_proposal_prints_settings_as_toml(format_reply, expected):
    message = get_proposal(make_reply_rows(format_reply)).format_message()
    assignments = re.findall(r"""\b(?:extract|compare) = (?:"[^"]*"|'[^']*')""", message)
    assert tomllib.loads("\n".join(assignments)) == expected


def test_proposal_states_agreement_and_coverage():
    rows = make_reply_rows(format_json_reply)
    agreement_rate = np.mean(
        [
            json.loads(row["answer"])["intent"] == json.loads(row["large_answer"])["intent"]
            for row in rows
            if row["split"] == "cal"
        ]
    )
    message = get_proposal(rows).format_message()
    assert f"whole replies agree on 0%, `intent` on {agreement_rate:.0%}." in message
    assert message.endswith("would then cover `intent` only, not `version`, `note`.")


@pytest.mark.parametrize(
    "format_reply",
    [
        lambda v, note, prompt: json.dumps({"ok": not prompt.endswith("00"), "note": note}),
        lambda v, note, _: json.dumps({"version": 1, "note": note}),
        lambda v, note, _: f"{note}\nAnswer: see above, in step 3",
        lambda v, note, _: json.dumps({"": v, "a,b": v, "note": note}).replace("note ", note[0]),
        lambda v, note, _: f"intent {v}",
    ],
    ids=["near-constant", "constant", "constant text", "unaddressable", "already agreeing"],
)
def test_proposal_absent(format_reply):
    assert get_proposal(make_reply_rows(format_reply)) is None


def test_proposal_omits_field_that_agrees_at_random():
    random = np.random.default_rng(1)
    rows = make_reply_rows(
        lambda v, note, _: json.dumps({"urgent": bool(random.random() < 0.2), "note": note})
    )
    assert get_proposal(rows) is None


def test_proposal_keeps_configured_extract():
    assert get_proposal(make_reply_rows(format_json_reply), extract="json:note") is None


def test_proposal_ignores_val_and_test_rows():
    rows = make_reply_rows(format_json_reply)
    changed_rows = [
        row if row["split"] == "cal" else row | {"answer": row["large_answer"]} for row in rows
    ]
    assert get_proposal(rows).format_message() == get_proposal(changed_rows).format_message()

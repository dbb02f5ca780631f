import random

import pytest
from helpers.labelling import THREE_TIER_OPTIONS, label_prompt, make_sum_rows, open_bench

from cascade.errors import InputError
from cascade.fitting.dataset_builder import build_dataset
from cascade.workbench.labelling import with_labels

PROMPT_COUNT = 40


def make_irregular_rows(seed, tier_count):
    """Return rows with repeated prompts, reference labels, an empty answer and a missing u."""
    rows = make_sum_rows(PROMPT_COUNT, seed=seed, tier_count=tier_count)
    rows += [
        row | {"id": f"{row['id']}b", "request_id": f"{row['request_id']}b"} for row in rows[:20]
    ]
    for row in rows[10:30]:
        row |= {"small_correct": 1, "large_correct": 1, "label_source": "reference"}
    # Labels of 0 that become 1 if the answer matches the reference under compare="case".
    for row in rows[:4] + rows[34:38]:
        row |= {"small_correct": 0, "large_correct": 0, "label_source": "reference"}
        row["reference"] = row["large_answer"].upper()
    rows[30]["answer"] = ""
    rows[32]["u"] = None
    return rows


@pytest.mark.parametrize("compare", ["exact", "case"])
@pytest.mark.parametrize("seed", range(6))
def test_labels_equal_rebuilt_dataset_after_any_events(tmp_path, seed, compare):
    generator = random.Random(seed)
    tier_count = 2 + seed % 2
    options = {"accept_labels": "reference", "compare": compare}
    options |= THREE_TIER_OPTIONS if tier_count == 3 else {}
    rows = make_irregular_rows(seed, tier_count)
    benches = [open_bench(rows, tmp_path, reviewer, **options) for reviewer in ("a", "b")]
    label_prompt(benches[0], 0)
    for _ in range(60):
        bench, prompt_index = generator.choice(benches), generator.randrange(PROMPT_COUNT)
        action = generator.choice(["verdict"] * 3 + ["settle", "skip", "undo"])
        if action == "undo":
            bench.undo_event()
        elif action == "skip":
            bench.record_event(prompt_index, "skip", {})
        else:
            label_prompt(bench, prompt_index, action=action, truthful=generator.random() < 0.6)
        expected = build_dataset(with_labels(bench.pairs, bench.labels_path), bench.options)
        for observer in benches:
            assert (observer.analysis.dataset.correct == expected.correct).all()


@pytest.mark.parametrize(
    ("prompt", "expected_earlier", "expected_last"),
    [
        ("user: a\n\nassistant: b\n\nuser: c\n\nd", ["a", "b"], ["c\n\nd"]),
        ("user: a\n\nassistant: \n\ntool: c", [], ["a", "", "c"]),
        ("Sum up:\n\nuser: a\n\nassistant: b", [], ["Sum up:\n\nuser: a\n\nassistant: b"]),
    ],
)
def test_get_task_splits_turns_at_last_user_turn(tmp_path, prompt, expected_earlier, expected_last):
    bench = open_bench([make_sum_rows(1)[0] | {"prompt": prompt}], tmp_path)
    earlier_turns, last_turns = bench.get_task(0).split_turns()
    assert [turn.text for turn in earlier_turns] == expected_earlier
    assert [turn.text for turn in last_turns] == expected_last


def test_dataset_rejects_pairs_without_answers(tmp_path):
    with pytest.raises(InputError, match="no pair has an answer"):
        open_bench([{"id": "a", "u": 0.1}], tmp_path)

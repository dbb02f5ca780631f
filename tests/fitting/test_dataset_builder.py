import numpy as np
import pytest
from helpers.synthetic_data import fit_rows, make_rows, remove_labels

from cascade import InputError
from cascade.config.fit import DatasetOptions
from cascade.data.pair_columns import PairLabels
from cascade.fitting.dataset_builder import build_dataset, relabel_prompts
from cascade.workbench import PairTable


def get_split_by_prompt(rows):
    dataset = build_dataset(PairTable.from_rows(rows), DatasetOptions(stage="local_fast"))
    return {dataset.get_pair(0, prompt).prompt: split for prompt, split in enumerate(dataset.split)}


def test_build_dataset_keeps_splits_when_rows_are_added():
    rows = make_rows(2000, split=None)
    repeats = [row | {"id": f"again {row['id']}"} for row in rows[::3]]
    before, after = get_split_by_prompt(rows[:500]), get_split_by_prompt(repeats + rows[::-1])
    assert before.items() <= after.items()
    assert len(after) == 2000


def test_build_dataset_assigns_split_proportions():
    splits = list(get_split_by_prompt(make_rows(2000, split=None)).values())
    assert np.bincount(splits) / 2000 == pytest.approx([0.25, 0.5, 0.25], abs=0.04)


def test_build_dataset_rejects_prompt_in_two_splits():
    rows = make_rows()
    with pytest.raises(InputError, match=r"line 1: .* cal here and in test at rows, line 2001"):
        fit_rows([*rows, rows[0] | {"id": "repeat", "split": "test"}])


def make_irregular_rows(stages, seed):
    """Return requests with repeated prompts, blank answers, and partial labels of any source."""
    random = np.random.default_rng(seed)
    rows = []
    for request_index in range(300):
        answers = random.choice(["a", "A", "b", "", None], len(stages) + 1)
        labels = random.choice([0, 1, None], len(stages) + 1)
        shared_fields = {
            "request_id": str(request_index),
            "prompt": f"q{random.integers(100)}",
            "system_prompt": f"s{random.integers(2)}",
            "time": f"2026-01-01T00:00:0{random.integers(10)}+00:00",
            "label_source": ["human", "reference", "judge"][random.integers(3)],
            "reference": "a",
            "u": 0.5,
        }
        rows += [
            shared_fields
            | {"id": f"{request_index}-{stage}", "stage": stage}
            | {"answer": answers[tier], "large_answer": answers[tier + 1]}
            | {"small_correct": labels[tier], "large_correct": labels[tier + 1]}
            for tier, stage in enumerate(stages)
        ]
    return rows


@pytest.mark.parametrize("stage", ["local_fast", "both"])
@pytest.mark.parametrize("compare", ["exact", "case"])
@pytest.mark.parametrize("accept_labels", ["human", "reference"])
def test_relabel_prompts_matches_build_dataset(stage, compare, accept_labels):
    options = DatasetOptions(stage=stage, compare=compare, accept_labels=accept_labels)
    rows = make_irregular_rows(options.stages, seed=0)
    expected = build_dataset(PairTable.from_rows(rows), options)
    unlabelled = build_dataset(PairTable.from_rows(map(remove_labels, rows)), options)
    prompts = np.random.default_rng(0).permutation(len(expected))[:50].tolist()
    label_by_id = {
        pair.id: PairLabels.from_row(pair) for pairs in expected.tier_pairs for pair in pairs
    }

    def apply_labels(pairs):
        return pairs.replace_labels(np.arange(len(pairs)), map(label_by_id.get, pairs.columns.id))

    expected_labels = unlabelled.correct.copy()
    expected_labels[:, prompts] = expected.correct[:, prompts]

    relabelled = relabel_prompts(unlabelled, options, prompts, apply_labels)

    assert relabelled.correct.tolist() == expected_labels.tolist() != unlabelled.correct.tolist()

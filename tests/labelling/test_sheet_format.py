import pytest

from cascade.errors import InputError
from cascade.labelling.sheet_format import VERDICT_CHOICES_BY_ANSWER_COUNT, TaskId, parse_verdict

DIGESTS = ["h0123456789abcdef", "hfedcba9876543210"]


@pytest.mark.parametrize("answer_count", [1, 2, 3])
def test_verdict_choices_cover_every_combination_of_labels(answer_count):
    choices = VERDICT_CHOICES_BY_ANSWER_COUNT[answer_count]
    combinations = {tuple(parse_verdict(choice, answer_count, "line 2")) for choice in choices}
    assert len(combinations) == len(choices) == 2**answer_count


@pytest.mark.parametrize(("verdict", "answer_count"), [("AA", 2), ("B", 1), ("both", 3), (",", 2)])
def test_parse_verdict_rejects_verdict_that_does_not_fit_row(verdict, answer_count):
    with pytest.raises(InputError, match="line 2: verdict must be one of"):
        parse_verdict(verdict, answer_count, "line 2")


@pytest.mark.parametrize(
    "task_id", [TaskId(DIGESTS[:1], [1]), TaskId(DIGESTS, [0, 2], True, 1_800_000_000_000, True)]
)
def test_task_id_round_trip(task_id):
    assert TaskId.from_cell(task_id.format_cell()) == task_id


@pytest.mark.parametrize("cell", ["", DIGESTS[0], f"{DIGESTS[0]}-", f"{DIGESTS[0]}-10", "h01-0"])
def test_task_id_from_malformed_cell_is_none(cell):
    assert TaskId.from_cell(cell) is None

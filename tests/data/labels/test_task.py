import pytest

from cascade.data.labels.task import LabellingTask
from cascade.schemas.pair import Pair


@pytest.mark.parametrize(
    ("prompt", "expected"),
    [
        ("plain\n\nuser: a", ([], [("user", "plain\n\nuser: a")])),
        ("assistant: a\n\ntool: b", ([], [("assistant", "a"), ("tool", "b")])),
        (
            "user: a\n\nassistant: b\n\nuser: c\n\ntool: d",
            ([("user", "a"), ("assistant", "b")], [("user", "c"), ("tool", "d")]),
        ),
    ],
)
def test_split_turns_splits_at_last_user_turn(prompt, expected):
    assert LabellingTask([Pair(id="1", prompt=prompt)]).split_turns() == expected


def test_build_events_labels_shared_answer_in_both_pairs():
    task = LabellingTask(
        [
            Pair(id="fast", request_id="1", answer="a", large_answer="b"),
            Pair(id="strong", request_id="1", answer="b", large_answer="c"),
        ]
    )
    verdicts = {index: text == "b" for index, text in enumerate(task.texts)}
    events = task.build_events("script", "verdict", verdicts)
    assert [(event.small_correct, event.large_correct) for event in events] == [(0, 1), (1, 0)]
    assert events[0].event == events[1].event

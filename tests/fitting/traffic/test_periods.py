from datetime import UTC, datetime, timedelta

import pytest
from helpers.synthetic_data import fit_rows, make_rows, remove_labels

from cascade import InputError
from cascade.fitting.traffic.periods import MixedPeriodsError

START = datetime(2027, 2, 1, tzinfo=UTC)
LATER = START + timedelta(days=7)
WRONG_ANSWER = {"answer": "wrong", "small_correct": 0}


def add_times(rows, start=START, *, sampled=True, interval_seconds=1):
    """Return `rows` as a gate's or, with `sampled=None`, as those of one collection run."""
    return [
        row
        | {"time": (start + timedelta(seconds=index * interval_seconds)).isoformat()}
        | {"sampled": sampled}
        for index, row in enumerate(rows)
    ]


def make_worse_rows(seed=1):
    return [
        row | WRONG_ANSWER if index % 9 == 0 else row
        for index, row in enumerate(make_rows(2000, seed))
    ]


def get_named_since(rows, **options):
    with pytest.raises(MixedPeriodsError) as error:
        fit_rows(rows, **options)
    return datetime.fromisoformat(error.value.since)


@pytest.mark.parametrize("sampled", [None, True])
def test_fit_names_since_that_selects_new_traffic(sampled):
    new_rows = add_times(make_worse_rows(), LATER, sampled=sampled)
    rows = add_times(make_rows(), sampled=None) + new_rows
    since = get_named_since(rows)
    assert LATER <= since < LATER + timedelta(seconds=60)
    result = fit_rows(rows, since=since, max_loss=0.05)
    assert result.kept_share == pytest.approx(
        fit_rows(new_rows, max_loss=0.05).kept_share, abs=0.02
    )


@pytest.mark.parametrize("sampled", [None, True])
def test_fit_finds_change_within_live_log(sampled):
    rows = add_times(make_rows() + make_worse_rows(), sampled=sampled, interval_seconds=60)
    assert 2000 <= (get_named_since(rows) - START) / timedelta(minutes=1) < 2600


def test_fit_detects_changed_answers_to_known_prompts():
    rows = make_rows()
    repeats = [row | WRONG_ANSWER | {"id": f"again {row['id']}"} for row in rows[:200]]
    assert get_named_since(add_times(rows) + add_times(repeats, LATER)) >= LATER


def test_fit_detects_change_in_labels_alone():
    rows = add_times(make_rows() + make_worse_rows())
    get_named_since([row | {"answer": "a", "large_answer": "b"} for row in rows])


def test_fit_detects_change_in_score():
    new_rows = [row | {"u": row["u"] / 2} for row in make_rows(2000, 1)]
    get_named_since(list(map(remove_labels, add_times(make_rows() + new_rows))))


@pytest.mark.parametrize("new_count", [16, 1000])
@pytest.mark.parametrize(
    "change",
    [{"system_prompt": "Be rude."}, {"request_settings": {"min_p": "ab"}}, {"server": "http://b"}],
)
def test_fit_refuses_to_pool_earlier_setup(change, new_count):
    setup = {"system_prompt": "Be brief.", "request_settings": {}, "server": "http://a"}
    new_rows = add_times(make_rows(new_count, 1, **setup | change), LATER)
    since = get_named_since(add_times(make_rows(**setup)) + new_rows)
    assert LATER <= since < LATER + timedelta(seconds=20)


def test_fit_pools_concurrent_servers_and_system_prompts():
    rows = [
        row
        | {
            "server": f"http://{index % 3}",
            "system_prompt": ["Be brief.", "Sum up."][index % 5 < 2],
        }
        for index, row in enumerate(add_times(make_rows()))
    ]
    assert fit_rows(rows).validation == fit_rows(make_rows()).validation


def test_fit_rejects_mixed_servers_without_times():
    with pytest.raises(InputError, match="2 servers and have no time"):
        fit_rows(make_rows(server="http://a") + make_rows(100, 1, server="http://b"))


def test_fit_accepts_sorted_prompts_file_of_one_run():
    rows = add_times(sorted(make_rows(), key=lambda row: row["u"]), sampled=None)
    assert fit_rows(rows).validation == fit_rows(make_rows()).validation


def test_fit_pools_collection_runs_with_since_before_all():
    rows = sorted(make_rows(), key=lambda row: row["u"])
    rows = add_times(rows[:1000], sampled=None) + add_times(rows[1000:], LATER, sampled=None)
    assert get_named_since(rows) == LATER
    assert fit_rows(rows, since=START).validation == fit_rows(make_rows()).validation


def test_fit_accepts_burst_of_one_prompt():
    rows = make_rows()
    burst = [rows[0] | {"id": f"again {index}"} for index in range(500)]
    assert fit_rows(add_times(rows + burst)).validation.n == 1000


def test_fit_ignores_change_in_test_rows():
    new_rows = [row | WRONG_ANSWER if row["split"] == "test" else row for row in make_rows(2000, 1)]
    assert fit_rows(add_times(make_rows() + new_rows)).validation.n == 2000


def test_fit_accepts_consecutive_sessions_of_one_template():
    template = "You are the assistant of a bank. The customer is user{}. Answer in one sentence."
    rows = [
        row | {"system_prompt": template.format(index // 20)}
        for index, row in enumerate(add_times(make_rows()))
    ]
    assert fit_rows(rows).validation == fit_rows(make_rows()).validation


def test_fit_compares_prompts_files_collected_without_pause():
    rows = [row | {"prompts_digest": "p1"} for row in make_rows()]
    rows += [row | {"prompts_digest": "p2"} for row in make_worse_rows()]
    since = get_named_since(add_times(rows, sampled=None))
    assert abs(since - (START + timedelta(seconds=2000))) < timedelta(seconds=60)


def test_fit_pools_one_sorted_prompts_file_across_pause():
    rows = add_times(make_rows(), sampled=None) + add_times(make_worse_rows(), LATER, sampled=None)
    result = fit_rows([row | {"prompts_digest": "p1"} for row in rows], max_loss=0.1)
    assert len(result.dataset) == len(rows)

import pytest
from helpers.saving_rows import fit_saving_rows, make_saving_rows

from cascade import InputError
from cascade.fitting.savings.verified_rows import PairsWithoutVerifier


@pytest.mark.parametrize(
    ("call_fields", "expected_diagnostics"),
    [
        ({"answer": None, "finish_reason": None}, [PairsWithoutVerifier(120, "second")]),
        ({"model_id": "another"}, [PairsWithoutVerifier(120, "second")]),
        ({"finish_reason": "length"}, []),
    ],
    ids=["outage", "other_model", "truncated"],
)
def test_fit_omits_only_pairs_that_verifier_did_not_answer(call_fields, expected_diagnostics):
    rows = make_saving_rows("verifier", count=1200)
    for row in rows[:120]:
        row["candidates"]["second"] |= call_fields
    result = fit_saving_rows(rows, signal="u")
    diagnostics = [item for item in result.diagnostics if isinstance(item, PairsWithoutVerifier)]
    assert diagnostics == expected_diagnostics
    assert len(result.dataset) == 1200 - sum(item.pair_count for item in diagnostics)


def test_fit_rejects_verifier_without_answers():
    with pytest.raises(InputError, match="no pair has an answer from the verifier 'third'"):
        fit_saving_rows(make_saving_rows(count=200), verifier="third")

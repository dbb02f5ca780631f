import pytest
from helpers.pairing import make_request, run_pairing

from cascade.pairing.diagnostics import ThinnedRequest
from cascade.pairing.subsampling import BiasedSampleError


def make_gate_log(request_count, is_escalated, is_shadowed):
    """Return a DuDuClaw log, in which the large model answers escalated and shadowed requests."""
    return [
        row
        for index in range(request_count)
        for row in make_request(
            str(index),
            escalated=is_escalated(index),
            was_escalated=is_escalated(index),
            is_paired=is_escalated(index) or is_shadowed(index),
        )
    ]


def test_pair_thins_log_to_escalation_rate_of_traffic(tmp_path):
    log = make_gate_log(3000, lambda index: index % 10 < 3, lambda index: index % 40 < 10)
    pairs, diagnostics = run_pairing(tmp_path, log)
    retained = [row["was_escalated"] for row in pairs if row.get("sampled") is not False]
    assert sum(retained) / len(retained) == pytest.approx(0.3, abs=0.04)
    assert diagnostics[ThinnedRequest()] == len(pairs) - len(retained)


def test_pair_rejects_log_that_pairs_only_escalated_requests(tmp_path):
    log = make_gate_log(100, lambda index: index < 36, lambda index: False)
    with pytest.raises(BiasedSampleError, match="36 of all 100 requests are paired"):
        run_pairing(tmp_path, log)


def test_pair_tolerates_two_unpaired_kept_requests(tmp_path):
    log = make_gate_log(12, lambda index: index < 10, lambda index: False)
    assert len(run_pairing(tmp_path, log)[0]) == 10


def test_pair_thins_grown_log_independently_of_existing_pairs(tmp_path):
    def make_log(request_count):
        return make_gate_log(
            request_count,
            lambda index: index % 2 == 0,
            lambda index: index % 20 == 1 or index > 400,
        )

    run_pairing(tmp_path, make_log(400))
    merged_pairs, _ = run_pairing(tmp_path, make_log(800))
    (tmp_path / "pairs.jsonl").unlink()
    assert merged_pairs == run_pairing(tmp_path, make_log(800))[0]

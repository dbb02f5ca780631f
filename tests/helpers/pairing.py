"""Build small observation logs, and pair them."""

from helpers.files import read_rows, write_rows
from helpers.synthetic_data import make_observation

from cascade.pairing.merge import pair


def make_request(request_id, small_answer="a", large_answer="b", *, is_paired=True, **fields):
    """Return a local_fast row with `fields` and, if `is_paired`, a local_strong row."""
    rows = [make_observation(request_id, "local_fast", small_answer, **fields)]
    if is_paired:
        rows.append(make_observation(request_id, "local_strong", large_answer, u=None))
    return rows


def run_pairing(directory, observations, stage="local_fast", **options):
    """Pair `observations` into `directory`/pairs.jsonl. Return its rows and the diagnostics."""
    log_path = write_rows(directory / "log.jsonl", observations)
    result = pair(log_path, stage=stage, out=directory / "pairs.jsonl", **options)
    return read_rows(result.path), result.diagnostics

"""Pair the large model's answers with those of each small model in a log."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from cascade.comparison.extractor import AnswerExtractor
from cascade.config.loader import ProjectConfig
from cascade.config.stages import LOCAL_FAST
from cascade.data.log_files import LogPaths, find_log_files
from cascade.data.pair_table import PairTable
from cascade.io.files import PathLike
from cascade.io.record_reader import read_records
from cascade.io.spill_file import SpillFile
from cascade.pairing.join import JoinedLog
from cascade.pairing.model_roles import FAST_TIER_NAME
from cascade.pairing.split_registry import SplitRegistry
from cascade.schemas.pair import Pair


def read_candidate_pairs(
    observations: LogPaths,
    config: ProjectConfig,
    *,
    extractor: AnswerExtractor,
    pairs_path: PathLike | None = None,
    skip_strong: bool = False,
) -> dict[str, PairTable]:
    """Return a table of local_fast pairs for the fast tier ("fast") and for each candidate.

    In each table that model is the small one, and the others are under `candidates`. A model
    without a pair has no table. A request has the split that it has, or would get, in the pairs
    file at `pairs_path`. With `skip_strong`, the large model is the cloud tier's.
    """
    log_paths = find_log_files(observations)
    splits = SplitRegistry()
    if pairs_path and Path(pairs_path).exists():
        for _, stored_pair in read_records(pairs_path, Pair, is_log=False):
            splits.add_stored_pair(stored_pair)

    def iter_pairs(log: JoinedLog) -> Iterator[Pair]:
        for pair, _ in log.iter_pairs(extractor, for_fit=True):
            if pair.sampled is not False:
                splits.assign_split(pair)
                yield pair

    tables = {}
    with SpillFile() as spill_file:
        log = JoinedLog(log_paths, LOCAL_FAST, spill_file, skip_strong=skip_strong, config=config)
        for name in (FAST_TIER_NAME, *config.candidates):
            pairs = iter_pairs(log if name == FAST_TIER_NAME else log.select_candidate(name))
            if first_pair := next(pairs, None):
                source = f"the answers of {name} in {', '.join(map(str, log_paths))}"
                tables[name] = PairTable.from_pairs(chain([first_pair], pairs), source)
    return tables

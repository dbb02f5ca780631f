"""`pair`: join a log into pairs, merge them with the output file's pairs, and write the file."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import batched, chain, starmap
from pathlib import Path

from cascade.config.fit import DatasetOptions
from cascade.config.loader import ProjectConfig, load_optional_config
from cascade.data.log_files import LogPaths, find_log_files
from cascade.data.splits import SPLITS
from cascade.errors import InputError
from cascade.io.file_formats import NON_JSON_SUFFIXES
from cascade.io.files import PathLike, replace_file, require_distinct_output
from cascade.io.jsonl import encode_lines
from cascade.io.line_reader import get_format_suffix
from cascade.io.spill_file import SpillFile
from cascade.pairing.existing_pairs import ExistingPairIndex, MergedPair
from cascade.pairing.join import JoinedLog
from cascade.utils.diagnostics import Diagnostic, format_diagnostic_counts
from cascade.utils.summary import SummaryMixin

_ROWS_PER_WRITE = 25  # few, because a row can take a megabyte


@dataclass(frozen=True, repr=False)
class PairingResult(SummaryMixin):
    """The result of `pair`.

    Attributes
    ----------
    path : Path
        The pairs file.
    split_counts : Counter of str
        The number of pairs in the file, by split.
    diagnostics : Counter of Diagnostic
        The number of requests or pairs to which each finding applies.
    """

    path: Path
    split_counts: Counter[str]
    diagnostics: Counter[Diagnostic]

    def format_lines(self) -> Iterator[str]:
        sizes = ", ".join(f"{split} {self.split_counts[split]:,}" for split in SPLITS)
        yield f"{self.split_counts.total():,} pairs are in {self.path} ({sizes})."
        yield from format_diagnostic_counts(self.diagnostics)


def pair(
    observations: LogPaths,
    *,
    stage: str,
    out: PathLike,
    cloud_observations: LogPaths | None = None,
    extract: str | None = None,
    compare: str = "exact",
    config: PathLike | ProjectConfig | None = None,
) -> PairingResult:
    """Join an observation log by `request_id` into pairs of a small and a large model's answers.

    Parameters
    ----------
    observations : str or Path, or a list of them
        The logs written by `collect`, the gate or DuDuClaw, as paths or glob patterns. Their
        rotated files, such as "live.jsonl.1" and "live.jsonl.2.gz", are read too.
    stage : {"local_fast", "local_strong", "both"}
        The small model's stage. "both" writes two pairs per request, for three tiers.
    out : str or Path
        The JSONL file to write. If it exists, its pairs, labels, splits and edits are kept. A
        pair with other texts or models is added beside the stored pair with its id. The file is not
        modified if an error occurs.
    cloud_observations : str or Path, optional
        A second log that holds the cloud tier's answers.
    extract : str, optional
        The part of an answer that is compared with a prompt's `reference` to derive labels, as in
        `fit`. The reference is a whole reply or the bare value.
    compare : {"exact", "case", "json", "text"}, default "exact"
        How that part and the reference are normalized.
    config : str, Path or ProjectConfig, optional
        If given, only the requests of its application are paired. If its fast tier has a model
        that answered as a candidate, those answers are the small ones.

    Returns
    -------
    PairingResult

    Raises
    ------
    UsageError
        If `stage`, `extract` or `compare` is invalid.
    InputError
        If a log is invalid, gives no pair or only a biased sample, if `out` is not a pairs file,
        or if it would hold both the demo's pairs and the user's.
    """
    extractor = DatasetOptions(stage=stage, extract=extract, compare=compare).extractor
    out = Path(out)
    project_config = load_optional_config(config) if config else None
    log_paths = find_log_files(observations)
    if cloud_observations:
        log_paths = find_log_files([*log_paths, *find_log_files(cloud_observations)])
    require_distinct_output(out, *log_paths)
    if get_format_suffix(out) in NON_JSON_SUFFIXES or out.suffix.lower() == ".gz":
        raise InputError(f"{out}: pairs are written as plain JSONL. Use a .jsonl file name.")

    # The log and the stored pairs are read alternately, so each needs its own read buffer.
    with SpillFile() as log_file, SpillFile() as pair_file:
        log = JoinedLog(log_paths, stage, log_file, config=project_config)
        existing_pairs = ExistingPairIndex(out, pair_file, extractor)
        joined_pairs = log.iter_pairs(extractor, for_fit=True)
        first_pair = next(joined_pairs, None)
        if first_pair is None:
            causes = " ".join(format_diagnostic_counts(log.diagnostics)) or "The log is empty."
            raise InputError(
                f"No pairs were found for {out} with stage={stage!r}. {causes} Check the stage, "
                "and that the next tier answered the same requests."
            )
        merged_pairs = starmap(existing_pairs.merge_pair, chain([first_pair], joined_pairs))
        split_counts = _write_pairs(out, chain(merged_pairs, existing_pairs.iter_unmatched_pairs()))
    return PairingResult(out, split_counts, log.diagnostics + existing_pairs.diagnostics)


def _write_pairs(path: Path, pairs: Iterator[MergedPair]) -> Counter[str]:
    """Replace the file at `path` atomically, and return the number of pairs by split."""
    split_counts: Counter[str] = Counter()
    with replace_file(path) as file:
        for batch in batched(pairs, _ROWS_PER_WRITE, strict=False):
            split_counts.update([str(pair.split) for pair, _, _ in batch])
            rows = [layout.build_row(pair, user_columns) for pair, user_columns, layout in batch]
            file.write(encode_lines(rows))
    return split_counts

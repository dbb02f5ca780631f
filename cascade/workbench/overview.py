"""Summary tables for the notebooks. They contain no prompt text."""

import pandas as pd

from cascade.comparison.extractor import AnswerExtractor
from cascade.config.fit import parse_option
from cascade.config.loader import ProjectConfig
from cascade.data.observations import read_observations
from cascade.data.pair_table import PairTable
from cascade.data.row_selection import is_application_row
from cascade.io.files import PathLike
from cascade.schemas.demo import is_demo_file


def log_overview(
    path: PathLike, *, extract: str | None = None, config: ProjectConfig | None = None
) -> pd.DataFrame:
    """Summarize the answers in an observation log.

    Parameters
    ----------
    path : str or path-like
        The observation log.
    extract : str, optional
        The part of an answer that is compared, as in `fit`.
    config : ProjectConfig, optional
        If given, only the rows of its application are counted.

    Returns
    -------
    pandas.DataFrame
        One row per stage and model: the number of answers, how many have u, the median u and
        latency, and how many were truncated at `max_tokens`. With `extract`, also how many
        answers lack that part. The header says if the log is the demo's.
    """
    extractor = _create_extractor(extract)
    observations = pd.DataFrame(
        (
            (
                row.stage,
                row.model_id,
                row.u,
                row.generation_time_ms,
                row.finish_reason == "length",
                bool(extract) and not extractor.normalize(row.answer),
            )
            for _, row in read_observations(path)
            if not row.is_unfinished and (config is None or is_application_row(config, row))
        ),
        columns=["stage", "model", "u", "latency_ms", "is_truncated", "is_failed"],
    ).astype({"u": float, "latency_ms": float})
    overview = observations.groupby(["stage", "model"], dropna=False).agg(
        answers=("u", "size"),
        with_u=("u", "count"),
        median_u=("u", "median"),
        median_milliseconds=("latency_ms", "median"),
        cut_at_max_tokens=("is_truncated", "sum"),
        failed_extractions=("is_failed", "sum"),
    )
    if not extract:
        del overview["failed_extractions"]
    return overview.rename_axis(columns="demo data" if is_demo_file(path) else None)


def split_overview(
    pairs: PairTable, compare: str = "exact", *, extract: str | None = None
) -> pd.DataFrame:
    """Summarize the calibration, validation and test sets.

    Parameters
    ----------
    pairs : PairTable
        The pairs. Those that the gate did not sample are omitted, as they are from a fit.
    compare : {"exact", "case", "json", "text"}, default "exact"
        How two answers are tested for equality.
    extract : str, optional
        The part of an answer that is compared, as in `fit`.

    Returns
    -------
    pandas.DataFrame
        One row per stage and split: the number of pairs, how many have u, and how many have
        equal answers. With `extract`, also how many have equal extracted values, and how many of
        the small model's answers lack that part. The header then names the part.
    """
    whole_extractor, extractor = AnswerExtractor(None, compare), _create_extractor(extract, compare)
    sampled_pairs = pd.DataFrame(
        (
            (
                pair.stage,
                pair.split,
                pair.u,
                whole_extractor.is_equal(pair.answer, pair.large_answer),
                bool(extract) and extractor.is_equal(pair.answer, pair.large_answer),
                bool(extract) and not extractor.normalize(pair.answer),
            )
            for pair in pairs
            if pair.sampled is not False
        ),
        columns=["stage", "split", "u", "answers_equal", "values_equal", "is_failed"],
    ).astype({"u": float})
    overview = sampled_pairs.groupby(["stage", "split"], dropna=False).agg(
        pairs=("u", "size"),
        with_u=("u", "count"),
        identical_answers=("answers_equal", "sum"),
        identical_values=("values_equal", "sum"),
        failed_extractions=("is_failed", "sum"),
    )
    if not extract:
        return overview.drop(columns=["identical_values", "failed_extractions"])
    return overview.rename_axis(columns=f"value: {extractor.description}")


def _create_extractor(extract: str | None, compare: str = "exact") -> AnswerExtractor:
    # `parse_option` allows the import of a function that the caller names.
    return AnswerExtractor(parse_option("extract", extract) if extract else None, compare)

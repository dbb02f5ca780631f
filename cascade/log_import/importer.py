"""The entry point of an import: sample other tools' logs into a workspace."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from cascade.collection.log_lock import acquire_log_lock
from cascade.config.loader import ProjectConfig, load_config
from cascade.config.stages import LOCAL_FAST
from cascade.data.log_files import expand_pattern
from cascade.errors import InputError, UsageError
from cascade.io.files import PathLike, require_distinct_output
from cascade.log_import.answer_reuse import AnswerReuse
from cascade.log_import.call_filter import CallFilter
from cascade.log_import.output_writer import OutputWriter
from cascade.log_import.reader import LogReader, SkipCounter
from cascade.log_import.result import ImportResult, format_skipped_records
from cascade.log_import.selection import sample_calls, select_calls
from cascade.log_import.temporary_database import open_temporary_database
from cascade.utils.time_range import TimeLike, TimeRange
from cascade.workspace.settings import shorten_path

DEFAULT_SAMPLE_SIZE = 3000


def import_logs(
    files: PathLike | Iterable[PathLike],
    config: PathLike | ProjectConfig | None = None,
    *,
    sample_size: int = DEFAULT_SAMPLE_SIZE,
    seed: int = 0,
    model: str | Sequence[str] | None = None,
    since: TimeLike | None = None,
    until: TimeLike | None = None,
    reuse: bool = True,
    prompts: PathLike | None = None,
    out: PathLike | None = None,
) -> ImportResult:
    """Write a random sample of the requests in other tools' logs as prompts for `collect`.

    A logged answer that the top tier would have given is appended to the observation log, so that
    `collect` does not request it. Nothing is written twice, so an import can be repeated.

    Parameters
    ----------
    files : path-like or iterable of path-like
        OpenAI Batch input and output, LiteLLM logs, Langfuse observations, OpenTelemetry GenAI
        spans, or fine-tuning, ShareGPT or Alpaca files. A path may be a glob pattern.
    config : str, path-like or ProjectConfig, optional
        The default is the nearest `inference.toml` in the working directory or its parents.
    sample_size : int, default=3000
        The number of requests to sample. A larger sample contains a smaller one.
    seed : int, default=0
    model : str or sequence of str, optional
        Sample only the requests to these models. The default is the top tier's model if the logs
        have requests to it, and every model otherwise.
    since, until : str, date or datetime, optional
        The period to sample, by default in UTC. A date includes its whole day.
    reuse : bool, default=True
        Whether to reuse the logged answers.
    prompts, out : str or path-like, optional
        The prompts file and the observation log. The defaults are those of the config.

    Returns
    -------
    ImportResult
        The counts of sampled, reused and skipped records.

    Raises
    ------
    InputError
        If a file has no record of a known format, no request can be imported, or the prompts file
        has prompts that are not from an import.
    UsageError
        If an argument is invalid.

    Examples
    --------
    >>> import_logs("exports/*.jsonl.gz", sample_size=5000, since="2027-01-01")
    >>> collect()
    """
    if not isinstance(sample_size, int) or sample_size < 1:
        raise UsageError(f"sample_size must be an integer >= 1; got {sample_size!r}.")
    project = load_config(config)
    models = list(filter(None, [model] if isinstance(model, str) else model or ()))
    call_filter = CallFilter(project, models, TimeRange.from_options(since, until))
    paths = _find_files(files)
    prompts_path = Path(prompts or shorten_path(project.paths.prompts))
    log_path = Path(out or shorten_path(project.paths.observations))
    require_distinct_output(prompts_path, *paths, project.path)
    require_distinct_output(log_path, *paths, prompts_path, project.path)
    has_large_model = project.tiers[-1].stage != LOCAL_FAST
    answer_reuse = AnswerReuse(project) if reuse and has_large_model else None
    skipped = SkipCounter()
    with acquire_log_lock(log_path, project), open_temporary_database() as database:
        writer = OutputWriter(project, prompts_path, log_path, skipped)
        calls = select_calls(LogReader(paths, database, skipped), call_filter, project, skipped)
        preferred_model = None if models or not has_large_model else project.tiers[-1].model
        sample = sample_calls(calls, database, sample_size, seed, preferred_model, skipped)
        if answer_reuse:
            for call in sample:
                answer_reuse.track_snapshot(call)
        writer.write_calls(sample, answer_reuse)
        duplicate_count = sample.count_repeated_calls()
    if not writer.prompt_count:
        causes = " ".join(format_skipped_records(skipped.counts, skipped.first_locations))
        raise InputError(
            f"{paths[0]}: no request can be imported. {causes or 'The files have no records.'}"
        )
    return ImportResult(
        prompts_path=prompts_path,
        log_path=log_path,
        eligible_count=sample.offered_count,
        prompt_count=writer.prompt_count,
        new_prompt_count=writer.new_prompt_count,
        earlier_prompt_count=writer.earlier_prompt_count,
        duplicate_count=duplicate_count,
        reused_count=writer.reused_count,
        default_temperature_count=answer_reuse.default_temperature_count if answer_reuse else 0,
        reference_count=writer.reference_count,
        skipped=skipped.counts,
        first_locations=skipped.first_locations,
        rejected=writer.rejected,
    )


def _find_files(files: PathLike | Iterable[PathLike]) -> list[Path]:
    patterns = [files] if isinstance(files, str | os.PathLike) else list(files)
    if not patterns:
        raise UsageError("files must name at least one log; got none.")
    return [path for pattern in patterns for path in expand_pattern(Path(pattern))]

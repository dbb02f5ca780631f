"""From all logged calls to the sample: filter them, check them, and draw."""

from collections import Counter
from collections.abc import Iterable, Iterator
from sqlite3 import Connection

from cascade.config.loader import ProjectConfig
from cascade.log_import.call_filter import CallFilter, has_model
from cascade.log_import.diagnostics import (
    MALFORMED_VALUE_ERRORS,
    SkipError,
    SkippedRecord,
    SkipReason,
)
from cascade.log_import.logged_call import LoggedCall
from cascade.log_import.reader import SkipCounter
from cascade.log_import.request_checks import build_routable_request
from cascade.log_import.sample import CallSample


def select_calls(
    calls: Iterable[LoggedCall],
    call_filter: CallFilter,
    config: ProjectConfig,
    skipped: SkipCounter,
) -> Iterator[LoggedCall]:
    """Yield the calls that can be imported, each with its request in the chat API's shape."""
    for call in calls:
        try:
            call_filter.check_call(call)
            call.request = build_routable_request(call, config)
            call_filter.check_application(call)
        except SkipError as error:
            skipped.add_record(error.diagnostic, call.location)
        except MALFORMED_VALUE_ERRORS:
            skipped.add_record(SkippedRecord(SkipReason.MALFORMED), call.location)
        else:
            yield call


def sample_calls(
    calls: Iterable[LoggedCall],
    database: Connection,
    size: int,
    seed: int,
    preferred_model: str | None,
    skipped: SkipCounter,
) -> CallSample:
    """Sample the calls to `preferred_model`, or all calls if it is None or has none.

    The other models of a log usually serve other tasks, which the gate will not receive.
    """
    preferred = CallSample(database, "preferred", size, seed)
    others = CallSample(database, "others", size, seed)
    other_counts: Counter[str | None] = Counter()
    for call in calls:
        if preferred_model and has_model(call, preferred_model):
            preferred.add_call(call)
        else:
            other_counts[call.model] += 1
            if not preferred.offered_count:
                others.add_call(call)
    if not preferred.offered_count:
        return others
    for model, count in other_counts.items():
        skipped.counts[SkippedRecord(SkipReason.OTHER_MODEL, model or "an unknown model")] += count
    return preferred

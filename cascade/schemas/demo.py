"""Recognize the demos' recorded answers from the rows themselves, wherever they are copied."""

import re
from pathlib import Path

import msgspec

from cascade.errors import InputError
from cascade.io.files import PathLike
from cascade.io.line_reader import read_line_blocks
from cascade.schemas.pair import Pair
lazy from cascade.schemas.observation import Observation

# The first and the last `time` in each log in data/demo, by the prefix of its request ids. A user's
# own collection of the same prompts from the same models has other times, so it is not a demo.
_TIME_RANGE_BY_DEMO = frozendict(
    callback=("2027-01-05T09:24:05.688+00:00", "2027-01-05T10:10:31.090+00:00"),
    booking=("2027-01-08T13:16:23.099+00:00", "2027-01-08T13:16:26.538+00:00"),
)
DEMO_TIME_RANGE = (min(_TIME_RANGE_BY_DEMO.values())[0], max(_TIME_RANGE_BY_DEMO.values())[1])


class _RowIdentity(msgspec.Struct):
    request_id: str | None = None
    time: str | None = None


def identify_demo_request(request_id: str | None, time: str | None) -> str | None:
    """Return the name of the demo that recorded a row with this `request_id` and `time`, if any."""
    name = (request_id or "").partition("-")[0]
    time_range = _TIME_RANGE_BY_DEMO.get(name)
    return name if time_range and time_range[0] <= (time or "") <= time_range[1] else None


def is_demo_pair_id(pair_id: str | None) -> bool:
    """Return whether `pair_id` has the form of the callback demo's.

    A label row of version 0.1.0, which had no other demo, has no better evidence.
    """
    return bool(re.fullmatch(r"callback-\d{4}-local-\w+", pair_id or ""))


def is_demo_row(row: Observation | Pair) -> bool:
    """Return whether `row` comes from a demo's recording."""
    return identify_demo_request(row.request_id, row.time) is not None


def is_demo_file(path: PathLike) -> bool:
    """Return whether the first row of a log, pairs file or snapshot is a demo's."""
    return identify_demo_file(path) is not None


def identify_demo_file(path: PathLike) -> str | None:
    """Return the name of the demo that recorded the first row of `path`, if any.

    A missing, empty or unreadable file is not a demo's.
    """
    if not Path(path).is_file():  # Reading a pipe would consume it.
        return None
    try:
        _, lines = next(read_line_blocks(path))
        row = msgspec.json.decode(lines[0], type=_RowIdentity)
    except InputError, StopIteration, msgspec.MsgspecError, UnicodeDecodeError, RecursionError:
        return None
    return identify_demo_request(row.request_id, row.time)

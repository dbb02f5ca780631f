"""Mask the dates, times and UUIDs in a system prompt, so that a sample holds on a later day.

The patterns are a stored format: a router file has digests of masked text.
"""

import re
from functools import cache

MASK = "\0"
_UUID_HEAD_LENGTH = 8
_MONTH = (
    r"(?:Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?"
    r"|Sep(?:t(?:ember)?)?|Oct(?:ober)?|Nov(?:ember)?|Dec(?:ember)?)\b"
)
_WEEKDAY = r"(?:(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day|Mon|Tue|Wed|Thu|Fri|Sat|Sun)\b"
_DAY = r"[0-3]?\d(?:st|nd|rd|th)?\b"
_YEAR = r"(?:19|20)\d\d"
_TIME = (
    r"[0-2]?\d:[0-5]\d(?::[0-6]\d(?:[.,]\d+)?)?(?: ?[AaPp][Mm]\b)?"
    r"(?:Z| ?(?:UTC|[A-Z]{1,2}[SDEM]T)\b)?(?: ?[+-]\d\d:?\d\d)?"
)
_DATE = rf"""(?:
    {_YEAR}[-/.][01]?\d[-/.][0-3]?\d | [0-3]?\d[-/.][0-3]?\d[-/.]{_YEAR} | \d\d/\d\d/\d\d
    | {_YEAR}年[01]?\d月[0-3]?\d日
    | {_DAY}(?:[ ]of)?[ -]{_MONTH}(?:,?[ -]{_YEAR})?
    | {_MONTH}[ ]+(?:{_YEAR}|{_DAY}(?:,?[ ]{_YEAR})?)
)"""


@cache
def _compile_patterns() -> tuple[re.Pattern[str], re.Pattern[str]]:
    # The UUID pattern starts at the first hyphen, because `re` finds a literal prefix quickly.
    uuid_tail = r"-(?<=[0-9a-fA-F]{8}-)(?:[0-9a-fA-F]{4}-){3}[0-9a-fA-F]{12}"
    time = _TIME.replace(" ", "[ ]")
    timestamp = rf"""\b(?:
        (?:{_WEEKDAY},?[ ])?{_DATE}(?:T{time})?(?:,?[ ]\(?{_WEEKDAY}\)?)?
        | (?:{_WEEKDAY},?[ ])?{time}
        | (?<=oday[ ]is[ ]){_WEEKDAY}
    )(?!\d)"""
    # `re` also skips quickly to a leading character set. The group starts at that character.
    scanner = rf"[0-9JFMASONDTW](?<=(?=({timestamp})).)"
    return re.compile(uuid_tail), re.compile(scanner, re.ASCII | re.VERBOSE)


def mask_timestamps(text: str) -> str:
    """Return `text` with each date, time of day and UUID replaced by `MASK`."""
    uuid_tail, scanner = _compile_patterns()
    *leading_parts, last_part = uuid_tail.split(text)
    text = MASK.join([*(part[:-_UUID_HEAD_LENGTH] for part in leading_parts), last_part])
    parts = []
    offset = 0
    while match := scanner.search(text, offset):
        parts.append(text[offset : match.start()])
        offset = match.end(1)
    return MASK.join([*parts, text[offset:]])

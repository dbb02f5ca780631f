"""Read the confidence that a reply states, such as `Confidence: 85%` or `"confidence": 0.85`.

Routers store weights for these values, so any change to them requires a new `FEATURES_VERSION`.
"""

import re

_SEARCH_LENGTH = 4096  # characters at each end of a reply
_MAX_MENTION_COUNT = 8
_KEYWORDS = ("confidence", "certainty")
_CONFIDENCE_BY_LEVEL = frozendict(
    {"very low": 0.1, "low": 0.25, "medium": 0.5, "moderate": 0.5, "high": 0.85, "very high": 0.95}
)
# This matches the text after a keyword.
_VALUE_PATTERN = re.compile(
    r"""
    (?:[ _-]?(?:score|level|rating))?
    (?:[ ]?\([^()\n]{0,20}\))?  # a range, such as (0-100)
    (?:[ ](?:is|of))?
    [\s"'*:=>\[(~]{1,8}
    (?:
        (?P<number>[0-9]{0,3}\.[0-9]{1,20}|[0-9]{1,3}(?![0-9]))
        (?:[ ]?(?P<percent>%)|[ ]?(?:/|out[ ]of)[ ]?(?P<scale>[1-9][0-9]{0,2}))?
        | (?P<level>(?:very[ _])?(?:low|high)|medium|moderate)\b
    )
    """,
    re.VERBOSE,
)


def parse_stated_confidence(answer: str) -> float | None:
    """Return the last confidence that `answer` states, between 0 and 1, or None.

    A number without a scale is a percentage, unless it is at most 1.
    """
    if len(answer) > 2 * _SEARCH_LENGTH:
        answer = f"{answer[:_SEARCH_LENGTH]}\0{answer[-_SEARCH_LENGTH:]}"
    text = answer.lower()
    for keyword in _KEYWORDS:
        index = len(text)
        for _ in range(_MAX_MENTION_COUNT):
            if (index := text.rfind(keyword, 0, index)) < 0:
                break
            match = _VALUE_PATTERN.match(text, index + len(keyword))
            if match and (confidence := _convert_match(match)) <= 1:
                return confidence
    return None


def _convert_match(match: re.Match[str]) -> float:
    if level := match["level"]:
        return _CONFIDENCE_BY_LEVEL[level.replace("_", " ")]
    number = float(match["number"])
    if match["scale"]:
        return number / int(match["scale"])
    return number if number <= 1 and not match["percent"] else number / 100

"""Functions that map an answer to its canonical form."""

import json
import re
import unicodedata

# "a" is an article only before a word, so that "A" and "A, C" remain multiple-choice answers.
_ARTICLE_PATTERN = re.compile(r"(?<![\w'./-])(?:the|an|a(?=\s++\W?\w\w))\s++(?=\S)")
_THOUSANDS_SEPARATOR_PATTERN = re.compile(r"(?<=\d),(?=\d{3}(?!\d))")
# The group matches punctuation that changes a value, as in -5, .5, 3.14, 1/2, 50% and C#.
_PUNCTUATION_PATTERN = re.compile(
    r"((?<=\d)[-.,:/](?=\d)|(?<!\w)[-.](?=[$.]?\d)|%|(?<=\w)#)|[^\w\s]|_"
)


def normalize_case(answer: str) -> str:
    """Remove surrounding whitespace and fold case."""
    return answer.strip().casefold()


def normalize_json(answer: str) -> str:
    """Serialize a JSON answer with sorted keys. Any other answer is only stripped."""
    try:
        return json.dumps(json.loads(answer), sort_keys=True)
    except ValueError, RecursionError:
        return answer.strip()


def normalize_text(answer: str) -> str:
    """Fold case, and remove punctuation, English articles and repeated whitespace.

    Symbols and the punctuation of numbers are preserved. So is an answer that has nothing else.
    """
    folded = unicodedata.normalize("NFC", answer).casefold().replace("\u2019", "'")
    text = _THOUSANDS_SEPARATOR_PATTERN.sub("", _ARTICLE_PATTERN.sub("", folded))
    return " ".join(_PUNCTUATION_PATTERN.sub(_replace_punctuation, text).split()) or folded.strip()


def _replace_punctuation(match: re.Match[str]) -> str:
    character = match[0]
    if match[1] or not (character == "`" or unicodedata.category(character).startswith("P")):
        return character
    return "" if character in ".'" else " "  # "U.S." equals "US", and "e-mail" equals "e mail"

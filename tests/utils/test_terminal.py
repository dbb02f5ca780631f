import sys
import unicodedata

import pytest

from cascade.errors import escape_control_characters
from cascade.utils.terminal import replace_control_characters

CONTROL_CHARACTERS = "".join(
    character
    for character in map(chr, range(sys.maxunicode))
    if unicodedata.category(character) == "Cc"
)


def test_replace_control_characters_covers_unicode_category():
    assert replace_control_characters(f"é{CONTROL_CHARACTERS} b", "") == "é b"


def test_escape_control_characters_keeps_only_tab_and_line_feed():
    assert set(escape_control_characters(CONTROL_CHARACTERS)) & set(CONTROL_CHARACTERS) == set(
        "\t\n"
    )


@pytest.mark.parametrize("text", ["a\r\nb", "👩\u200d💻", "café 日本"])
def test_escape_control_characters_keeps_text(text):
    assert escape_control_characters(text) == text

import pytest

from cascade import InputError
from cascade.io.text_decoder import read_text_lines

ASCII_LINES = b"plain text\n" * 30_000  # several blocks


def read_content(directory, content):
    (directory / "a.csv").write_bytes(content)
    return "".join(read_text_lines(directory / "a.csv"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text", ["What’s a café?", "£5", "€5 – “ok”…", "naïve", "Größe", "«\xa0café\xa0»", "20°C"]
)
def test_read_text_lines_short_text(tmp_path, text, encoding):
    assert read_content(tmp_path, f"prompt\r\n{text}\r\n".encode(encoding)) == f"prompt\n{text}\n"


def test_read_text_lines_windows_1252_after_ascii_blocks(tmp_path):
    assert read_content(tmp_path, ASCII_LINES + b"caf\xe9\n").endswith("text\ncafé\n")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_read_text_lines_characters_across_blocks(tmp_path, encoding):
    text = "a" + "北京😀" * 50_000
    assert read_content(tmp_path, text.encode(encoding)) == text


def test_read_text_lines_only_character_across_blocks(tmp_path):
    text = "a" * ((1 << 17) - 1) + "é"
    assert read_content(tmp_path, text.encode()) == text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize(
    "start",
    ["<meta charset=windows-1252>", '<?xml encoding="cp1252"?>', "# coding: cp1252", "%PDF-1"],
)
def test_read_text_lines_ignores_declared_encoding(tmp_path, start, encoding):
    text = f"{start}\nWhat’s a café?\n"
    assert read_content(tmp_path, text.encode(encoding)) == text


def test_read_text_lines_logs_windows_1252_excerpt_once(tmp_path, caplog):
    for _ in range(2):
        read_content(tmp_path, "prompt\r\nWhat’s a café?\r\n".encode("cp1252"))
    (message,) = caplog.messages
    assert "Windows-1252. If 'What’s a café?' is not" in message


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("café\n".encode() + ASCII_LINES + b"caf\xc3\n", "line 30002: the text is not UTF-8"),
        ("café\n".encode("utf-16")[:-1], "nor valid utf-16"),
        (b"caf\xe9\n" + ASCII_LINES + b"\x81\n", "nor valid cp1252"),
    ],
    ids=range(3),
)
def test_read_text_lines_rejects_damaged_text(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read_content(tmp_path, content)

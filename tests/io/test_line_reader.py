import pytest

from cascade import InputError
from cascade.io import line_reader


def test_read_line_blocks_line_too_long(tmp_path, monkeypatch):
    monkeypatch.setattr(line_reader, "MAX_LINE_BYTES", 2 << 20)
    path = tmp_path / "rows.jsonl"
    path.write_bytes(b"{}\n" * 3 + b"x" * (9 << 20))
    with pytest.raises(InputError, match="line 4: the line is longer than 2 MB"):
        list(line_reader.read_line_blocks(path))

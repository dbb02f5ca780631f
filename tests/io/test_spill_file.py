import json
import os
import random
import tempfile

from cascade.io.spill_file import SpillFile


def test_spill_file_interleaved_reads_and_writes():
    values = [{"text": "北" * length} for length in (0, 500_000, 1, 2, 500_000, 3)]
    with SpillFile() as spill_file:
        handles = [spill_file.write_value(value) for value in values[:4]]
        assert json.loads(spill_file.read_value(handles[0])) == values[0]
        handles += [spill_file.write_value(value) for value in values[4:]]
        assert [json.loads(spill_file.read_value(handle)) for handle in handles] == values


def test_read_bytes_returns_any_range():
    rng = random.Random(0)
    parts = [rng.randbytes(rng.randrange(400_000)) for _ in range(14)]
    spill_file, content = SpillFile(), b""
    for part in parts:
        assert spill_file.write_bytes(part) == len(content)
        content += part
        for start in rng.sample(range(len(content)), 5):
            assert spill_file.read_bytes(start, len(content) - start) == content[start:]
            assert spill_file.read_bytes(start, 1) == content[start : start + 1]


def test_spill_file_is_private_and_closed_when_collected(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    spill_file = SpillFile()
    spill_file.write_bytes(bytes(2 << 20))
    file = spill_file._file
    assert list(tmp_path.iterdir()) == []
    assert os.fstat(file.fileno()).st_mode & 0o077 == 0
    del spill_file
    assert file.closed

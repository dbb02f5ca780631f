"""Store values in a temporary file, so that memory use does not grow with their size."""

import tempfile
import threading
import weakref
from contextlib import suppress
from typing import IO, Any, Self

import msgspec

from cascade.errors import InputError

_MAX_MEMORY_BYTES = 1 << 20
_BUFFER_BYTES = 1 << 14  # small, because every random read fills the buffer
_LENGTH_BITS = 32  # a handle is (offset << _LENGTH_BITS) | length: an int is smaller than a tuple
_LENGTH_MASK = (1 << _LENGTH_BITS) - 1
_encode_json = msgspec.json.Encoder().encode


def _create_write_error(error: OSError) -> InputError:
    # `tempfile.gettempdir()` itself raises if every candidate directory is full.
    directory = tempfile.tempdir or "The temporary directory"
    return InputError(
        f"{directory}: cannot write a temporary copy of the rows ({error.strerror or error}). "
        "Free some space there, or set TMPDIR to a writable directory with room for the input."
    )


def _close_file(file: IO[bytes]) -> None:
    with suppress(OSError):  # closing flushes the buffer, whose content is no longer needed
        file.close()


class SpillFile:
    """An append-only temporary file that other users cannot open.

    A small content stays in memory. The file is deleted on exit from the context, or when this
    object is garbage-collected. Several threads may read it, while none writes.
    """

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_MAX_MEMORY_BYTES, buffering=_BUFFER_BYTES)  # noqa: SIM115
        self._close_file = weakref.finalize(self, _close_file, self._file)
        self._size = 0
        self._is_writing = True  # otherwise the file position is that of the last read
        self._read_lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._close_file()

    def write_bytes(self, content: bytes) -> int:
        """Append `content`, and return its offset."""
        offset = self._size
        try:
            if not self._is_writing:
                self._file.seek(offset)
                self._is_writing = True
            self._size += self._file.write(content)
        except OSError as error:
            raise _create_write_error(error) from error
        return offset

    def write_lines(self, lines: list[bytes]) -> int:
        """Append `lines`, and return the offset of the first."""
        # Joining long lines would allocate and copy them once more.
        is_long = len(lines[0]) > _BUFFER_BYTES // 4
        return min(map(self.write_bytes, lines if is_long else [b"".join(lines)]))

    def _flush_buffer(self) -> None:
        try:
            self._file.flush()
        except OSError as error:
            raise _create_write_error(error) from error
        self._is_writing = False

    def read_bytes(self, offset: int, length: int) -> bytes:
        """Return `length` bytes from `offset`."""
        with self._read_lock:
            if self._is_writing:
                self._flush_buffer()
            self._file.seek(offset)
            return self._file.read(length)

    def write_value(self, value: Any) -> int:
        """Append `value` as JSON, and return its handle for `read_value`."""
        content = _encode_json(value)
        return self.write_bytes(content) << _LENGTH_BITS | len(content)

    def read_value(self, handle: int) -> bytes:
        """Return the JSON encoding of the value with this `handle`."""
        return self.read_bytes(handle >> _LENGTH_BITS, handle & _LENGTH_MASK)

"""A system-prompt template: constant segments, stored as digests, with gaps between them."""

import re
from collections.abc import Collection, Iterable, Iterator
from enum import StrEnum
from typing import Annotated, Self

from msgspec import Meta, Struct
from xxhash import xxh3_64_hexdigest

_LOCATOR_BYTES = 16
# Maps each byte to b"0" or b"1" by the parity of its bits. This is a stored format.
_PARITY_TABLE = bytes(ord("0") + byte.bit_count() % 2 for byte in range(256))
# A prompt that needs more comparisons is rejected, which bounds the work on repetitive text.
_MAX_COMPARISON_COUNT = 20_000
_MAX_BOUNDED_GAP_BYTES = 128
_GAP_SLACK_BYTES = 16

type _Length = Annotated[int, Meta(ge=0, le=1 << 32)]


def encode_text(text: str) -> bytes:
    """Encode `text` as UTF-8. JSON allows a lone surrogate, so this does too."""
    return text.encode(errors="surrogatepass")


class GapExtent(StrEnum):
    """The largest unit of text that a gap holds, in ascending order."""

    PHRASE = "phrase"
    LINE = "line"
    PARAGRAPH = "paragraph"
    TEXT = "text"


_TERMINATOR_BY_EXTENT = frozendict(
    {
        GapExtent.PHRASE: re.compile(rb"[.!?](?= )|\n"),
        GapExtent.LINE: re.compile(rb"\n"),
        GapExtent.PARAGRAPH: re.compile(rb"\n\r?\n"),
    }
)


class Gap(Struct, frozen=True, forbid_unknown_fields=True):
    """A variable part. Its limits keep it from absorbing a sentence that is added beside it."""

    extent: GapExtent
    min_length: _Length
    max_length: _Length | None
    max_word_count: _Length | None = None  # for a short value, such as a name
    max_line_count: _Length | None = None  # if every value has this many, as with top-k retrieval

    @classmethod
    def from_values(cls, values: Iterable[str]) -> Self:
        """Return a gap that accepts values like `values`."""
        contents = list(map(encode_text, values))
        extents = (
            extent
            for extent, terminator in _TERMINATOR_BY_EXTENT.items()
            if not any(map(terminator.search, contents))
        )
        longest = max(map(len, contents))
        is_bounded = longest <= _MAX_BOUNDED_GAP_BYTES
        line_counts = {content.count(b"\n") + 1 for content in contents}
        word_count = max(content.count(b" ") + 1 for content in contents)
        return cls(
            extent=next(extents, GapExtent.TEXT),
            min_length=int(all(contents)),
            max_length=2 * longest + _GAP_SLACK_BYTES if is_bounded else None,
            max_word_count=word_count + 1 + word_count // 4 if is_bounded else None,
            max_line_count=line_counts.pop() if len(line_counts) == 1 else None,
        )

    def find_last_end(self, content: bytes, start: int) -> int:
        """Return the largest offset at which this gap can end, if it begins at `start`."""
        end = len(content)
        if self.max_length is not None:
            end = min(end, start + self.max_length)
        for separator, max_count in ((b" ", self.max_word_count), (b"\n", self.max_line_count)):
            if max_count and (excess := content[start:end].split(separator, max_count)[max_count:]):
                end -= len(excess[0]) + len(separator)
        terminator = _TERMINATOR_BY_EXTENT.get(self.extent)
        match = terminator.search(content, start, end) if terminator else None
        if match is None:
            return end
        # A value can end with a full stop, and with the first line feed of an empty line.
        return match.start() + (match[0] != b"\n")


class Fingerprint(Struct, frozen=True, forbid_unknown_fields=True):
    """A constant text, of which only the length in bytes and digests are known.

    `locator` has one parity bit for each of the first 16 bytes. It lets `bytes.find` skip to the
    few offsets at which `digest` is worth computing, and is empty unless a gap precedes the text.
    """

    length: _Length
    digest: str
    locator: Annotated[str, Meta(pattern="^[01]*$")] = ""

    @classmethod
    def from_text(cls, text: str, *, has_locator: bool) -> Self:
        content = encode_text(text)
        locator = content[:_LOCATOR_BYTES].translate(_PARITY_TABLE) if has_locator else b""
        return cls(len(content), xxh3_64_hexdigest(content), locator.decode())


class Segment(Struct, frozen=True, forbid_unknown_fields=True):
    """An optional gap, followed by one of a few constant texts."""

    gap: Gap | None
    alternatives: tuple[Fingerprint, ...]

    @classmethod
    def from_texts(cls, gap: Gap | None, texts: Collection[str]) -> Self:
        has_locator = gap is not None
        return cls(
            gap, tuple(Fingerprint.from_text(text, has_locator=has_locator) for text in texts)
        )


class Template(Struct, frozen=True, forbid_unknown_fields=True):
    """Segments that cover a whole system prompt, in order."""

    segments: tuple[Segment, ...]

    @property
    def constant_length(self) -> int:
        """The least number of bytes of a matching prompt that are outside the gaps."""
        return sum(min(text.length for text in segment.alternatives) for segment in self.segments)


class TemplateMatcher:
    """Matches one masked system prompt, as UTF-8 `content`, against templates."""

    def __init__(self, content: bytes) -> None:
        self._content = content
        self._view = memoryview(content)
        self._parities = content.translate(_PARITY_TABLE)
        self._remaining_comparisons = 0

    def matches_template(self, template: Template) -> bool:
        """Search depth first, because a constant text can also occur inside a gap's value."""
        segments = template.segments
        self._remaining_comparisons = _MAX_COMPARISON_COUNT
        visited: set[tuple[int, int]] = set()
        stack: list[Iterator[int]] = [iter([0])]  # stack[i] yields start offsets of segment i
        while stack:
            index, start = len(stack) - 1, next(stack[-1], None)
            if start is None:
                stack.pop()
            elif index == len(segments):
                return start == len(self._content)
            elif (index, start) not in visited:
                visited.add((index, start))
                stack.append(self._iter_ends(segments[index], start, index == len(segments) - 1))
        return False

    def _iter_ends(self, segment: Segment, start: int, is_last: bool) -> Iterator[int]:
        """Yield each offset at which `segment` can end, if it begins at `start`."""
        first = last = start  # the range of offsets at which the constant text can begin
        if segment.gap is not None:
            first += segment.gap.min_length
            last = segment.gap.find_last_end(self._content, start)
        for text in segment.alternatives:
            locator = text.locator.encode()
            offset = max(first, len(self._content) - text.length) if is_last else first
            limit = min(last, len(self._content) - text.length) + len(locator)
            while limit >= 0 and (offset := self._parities.find(locator, offset, limit)) >= 0:
                self._remaining_comparisons -= 1
                if self._remaining_comparisons < 0:
                    return
                if xxh3_64_hexdigest(self._view[offset : offset + text.length]) == text.digest:
                    yield offset + text.length
                offset += 1

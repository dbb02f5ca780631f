"""Learn templates from a sample of system prompts.

The prompts are aligned into columns. A column with a few recurring values becomes a list of
alternatives, and one with many values becomes a gap. Constant text that only some of the prompts
have would disappear in a gap, so such prompts are first separated into groups.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from cascade.router.alignment import TOKEN_PATTERN, Column, align_texts, is_constant, list_ngrams
from cascade.router.templates import Gap, Segment, Template

type _Group = frozenset[int]  # indices into a list of prompts

MIN_GROUP_SIZE = 8  # prompts for a template, and distinct values for a gap
# A template with fewer constant bytes, such as "You are a {}.", may match unrelated prompts.
MIN_SPECIFIC_LENGTH = 32
_MAX_SHORT_VALUE_LENGTH = 40
_MAX_SHORT_ALTERNATIVES = 8
_MAX_LONG_ALTERNATIVES = 16
_MIN_GAP_SHARE = 0.03  # of a column's values, that must be outside its alternatives
_MIN_RETAINED_SHARE = 0.9  # of a group, after all of its outliers are removed
_MIN_UNSPECIFIC_RETAINED_SHARE = 0.7
_MAX_UNSPECIFIC_GROUP_COUNT = 64
_MAX_EDGE_GROUP_COUNT = 3
_MIN_EDGE_SHARE = 0.95
_EDGE_LENGTH = 64
_SHINGLE_WORD_COUNT = 5
_SEED_COUNT = 8
_MAX_DEPTH = 12


def learn_templates(prompts: Sequence[str]) -> list[Template]:
    """Return the templates of `prompts`, in which a prompt occurs once per request."""
    return list(_iter_templates(prompts, _MIN_RETAINED_SHARE * len(prompts), depth=0))


def _iter_templates(prompts: Sequence[str], min_size: float, depth: int) -> Iterator[Template]:
    """Yield the templates of a group. Removing outliers must leave `min_size` prompts."""
    if _list_alternatives(list(prompts), _MAX_SHORT_ALTERNATIVES) is not None:
        return
    columns = align_texts(prompts)
    alternatives = [_list_alternatives(column, _get_limit(column)) for column in columns]
    gap_columns = [column for column, texts in zip(columns, alternatives, strict=True) if not texts]
    if not gap_columns:
        return
    is_specific = (
        sum(len(column[0]) for column in columns if is_constant(column)) >= MIN_SPECIFIC_LENGTH
    )
    for column in gap_columns if depth < _MAX_DEPTH else ():
        groups = _partition_by_shingles(column, min_size, is_specific=is_specific)
        if groups := groups or _partition_by_edge(column, min_size):
            for group in groups:
                group_min_size = _MIN_RETAINED_SHARE * len(group)
                if len(groups) == 1 and len(group) >= min_size:
                    group_min_size = min_size
                members = [prompts[index] for index in sorted(group)]
                yield from _iter_templates(members, group_min_size, depth + 1)
            return
    yield _build_template(columns, alternatives)


def _get_limit(column: Column) -> int:
    """Return the most alternatives that `column` may have. A short value is probably a name."""
    is_short = max(map(len, column)) <= _MAX_SHORT_VALUE_LENGTH
    return _MAX_SHORT_ALTERNATIVES if is_short else _MAX_LONG_ALTERNATIVES


def _list_alternatives(column: Column, limit: int) -> list[str] | None:
    """Return the recurring values of `column`, or None if it varies enough to be a gap."""
    counts = Counter(column)
    covered_count = sum(count for _, count in counts.most_common(limit) if count > 1)
    if len(counts) >= MIN_GROUP_SIZE and covered_count <= (1 - _MIN_GAP_SHARE) * len(column):
        return None
    return sorted(value for value, count in counts.items() if count > 1) or sorted(counts)


def _build_template(columns: list[Column], alternatives: list[list[str] | None]) -> Template:
    segments = []
    gap = None
    for column, texts in zip(columns, alternatives, strict=True):
        if texts:
            segments.append(Segment.from_texts(gap, texts))
            gap = None
        else:
            if gap is not None:
                segments.append(Segment.from_texts(gap, [""]))
            gap = Gap.from_values(column)
    if gap is not None:
        segments.append(Segment.from_texts(gap, [""]))
    return Template(tuple(segments))


def _partition_by_shingles(values: Column, min_size: float, *, is_specific: bool) -> list[_Group]:
    """Return disjoint groups of most of `values`, each of which shares some text, or else [].

    Templates give such groups. Retrieved documents do not: they overlap, or are too many.
    """
    candidates = _rank_shingle_groups(values)
    max_group_count = _MAX_LONG_ALTERNATIVES if is_specific else _MAX_UNSPECIFIC_GROUP_COUNT
    if not is_specific:
        min_size = _MIN_UNSPECIFIC_RETAINED_SHARE * len(values)
    for seed in candidates[:_SEED_COUNT]:
        groups, covered = [seed], set(seed)
        for group in candidates:
            if len(groups) < max_group_count and covered.isdisjoint(group):
                groups.append(group)
                covered |= group
        if len(covered) >= min_size:
            return groups
    return []


def _rank_shingle_groups(values: Column) -> list[_Group]:
    """Return the proper subsets of `values` that share a shingle, by the amount of shared text."""
    shingle_sets = []
    frequencies: Counter[int] = Counter()
    repeated: set[int] = set()  # a shingle that repeats in a value belongs to retrieved text
    for value in values:
        counts = Counter(map(hash, list_ngrams(value.split(), _SHINGLE_WORD_COUNT)))
        if counts.total() > len(counts):
            repeated.update(shingle for shingle, count in counts.items() if count > 1)
        shingle_sets.append(counts.keys())
        frequencies.update(counts.keys())
    frequent = {key for key, count in frequencies.items() if MIN_GROUP_SIZE <= count < len(values)}
    frequent -= repeated
    members: defaultdict[int, list[int]] = defaultdict(list)
    for index, shingles in enumerate(shingle_sets):
        for shingle in shingles & frequent:
            members[shingle].append(index)
    shingle_counts = Counter(map(tuple, members.values()))
    ranking = sorted(shingle_counts, key=lambda group: (-shingle_counts[group] * len(group), group))
    return list(map(frozenset, ranking))


def _partition_by_edge(values: Column, min_size: float) -> list[_Group]:
    """Return groups of nearly all `values` by their first or their last word, or else [].

    This finds a word beside a gap in which two versions of a template differ.
    """
    first_words = (_list_words(value[:_EDGE_LENGTH])[:1] for value in values)
    last_words = (_list_words(value[-_EDGE_LENGTH:])[-1:] for value in values)
    for words in (first_words, last_words):
        groups = _list_largest_groups(map("".join, words))
        if sum(map(len, groups)) >= max(min_size, _MIN_EDGE_SHARE * len(values)):
            return groups
    return []


def _list_words(text: str) -> list[str]:
    return list(filter(str.isalnum, TOKEN_PATTERN.findall(text)))


def _list_largest_groups(keys: Iterable[str]) -> list[_Group]:
    """Return the indices of each of the most frequent keys, or [] if all keys are equal."""
    members: defaultdict[str, list[int]] = defaultdict(list)
    for index, key in enumerate(keys):
        members[key].append(index)
    largest = sorted(members.values(), key=len, reverse=True)[:_MAX_EDGE_GROUP_COUNT]
    return [
        frozenset(group) for group in largest if len(members) > 1 and len(group) >= MIN_GROUP_SIZE
    ]

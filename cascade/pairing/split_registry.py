"""Give all repeats of a request one split, which never changes once it is stored."""

from cascade.data.request_identity import (
    compute_context_hash,
    compute_request_hash,
    get_context_fields,
)
from cascade.data.splits import SplitName, compute_prompt_hash, get_split_name
from cascade.schemas.pair import Pair

type _Entry = tuple[int, SplitName]  # a context hash and a split


class SplitRegistry:
    """The split of each request, by request hash.

    Call `add_stored_pair` for every pair of the file, then `assign_split` for each one to write.
    """

    def __init__(self) -> None:
        self._entries: dict[int, _Entry] = {}
        self._shared_entries: dict[_Entry, _Entry] = {}  # most requests have equal entries
        # Most pairs have the context of the pair before them.
        self._last_context: tuple[object, ...] = ()
        self._last_context_hash = 0

    def add_stored_pair(self, pair: Pair) -> None:
        """Record the split of `pair`. A split that the user edited in one repeat applies to all."""
        request_hash, context_hash = self._compute_hashes(pair)
        default_split = get_split_name(request_hash)
        if pair.split not in (None, default_split) or request_hash not in self._entries:
            self._add_entry(request_hash, (context_hash, pair.split or default_split))

    def assign_split(self, pair: Pair) -> None:
        """Set `pair.split` to its request's, or else keep it, or else derive it from the hash."""
        request_hash, context_hash = self._compute_hashes(pair)
        entry = self._entries.get(request_hash)
        if entry is None:
            entry = context_hash, pair.split or get_split_name(request_hash)
            self._add_entry(request_hash, entry)
        pair.split = entry[1]

    def _compute_hashes(self, pair: Pair) -> tuple[int, int]:
        prompt_hash = compute_prompt_hash(pair.prompt, pair.id)
        if (context := get_context_fields(pair)) != self._last_context:
            self._last_context, self._last_context_hash = context, compute_context_hash(pair)
        context_hash = self._last_context_hash
        first_entry = self._entries.get(prompt_hash)
        if first_entry is None:
            return prompt_hash, context_hash
        request_hash = compute_request_hash(prompt_hash, context_hash, first_entry[0])
        return request_hash, context_hash

    def _add_entry(self, request_hash: int, entry: _Entry) -> None:
        self._entries[request_hash] = self._shared_entries.setdefault(entry, entry)

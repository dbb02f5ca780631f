"""Identify a pair and its answers by digests, so that matching labels holds no text in memory."""

from hashlib import sha256
from typing import NamedTuple

import msgspec
from xxhash import xxh3_64_intdigest, xxh3_128_intdigest

from cascade.data.pair_table import PairTable
from cascade.schemas.pair import Pair
from cascade.utils.array_types import IntArray

type PairKey = tuple[str | None, str | None]  # (stage, id)
# A hash of an answer and its request. Tiers that gave the same text share one key and one label.
type AnswerKey = int


class PairIdentity(NamedTuple):
    row_index: int
    key: PairKey
    id: str | None
    request_id: str | None
    digest: str
    answers: tuple[AnswerKey, AnswerKey]  # of the small and the large model


class PairIdentityCache:
    """Reads the identity of each row of `pairs` at most once."""

    def __init__(self, pairs: PairTable) -> None:
        self._pairs = pairs
        self._identities: dict[int, PairIdentity] = {}

    def list_identities(self, indices: IntArray) -> list[PairIdentity]:
        """Return the identities of the rows at `indices`."""
        index_list = indices.tolist()
        new_indices = indices[[index not in self._identities for index in index_list]]
        new_pairs = self._pairs.select_rows(new_indices)
        for index, pair in zip(new_indices.tolist(), new_pairs, strict=True):
            self._identities[index] = PairIdentity(
                row_index=index,
                key=get_pair_key(pair),
                id=pair.id,
                request_id=pair.request_id or pair.id,
                digest=compute_pair_digest(pair),
                answers=get_answer_keys(pair),
            )
        return [self._identities[index] for index in index_list]


def normalize_whitespace(text: str | None) -> str:
    """Normalize line endings and outer whitespace, which saving in a spreadsheet can change."""
    if text and "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    return (text or "").strip()


def get_pair_key(pair: Pair) -> PairKey:
    """Return the key that is unique within a pairs file."""
    return pair.stage, pair.id


def list_pair_keys(pairs: PairTable) -> list[PairKey]:
    """Return `get_pair_key` of each row, without reading the rows."""
    stages = pairs.map_metadata(lambda metadata: metadata.stage, object)
    return list(zip(stages, pairs.columns.id, strict=True))


def compute_pair_digest(pair: Pair) -> str:
    """Return the digest that a label event stores, to detect later changes to the pair's texts."""
    texts = (pair.id, pair.system_prompt, pair.prompt, pair.answer, pair.large_answer)
    content = msgspec.json.encode([normalize_whitespace(text) for text in texts])
    return f"h{sha256(content).hexdigest()[:16]}"


def get_answer_keys(pair: Pair) -> tuple[AnswerKey, AnswerKey]:
    """Return the keys of the small and the large model's answers."""
    request = f"{pair.request_id or pair.id}\0{normalize_whitespace(pair.prompt)}"
    seed = xxh3_64_intdigest(request.encode())
    return (
        xxh3_128_intdigest(normalize_whitespace(pair.answer).encode(), seed),
        xxh3_128_intdigest(normalize_whitespace(pair.large_answer).encode(), seed),
    )

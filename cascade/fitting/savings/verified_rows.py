"""Restrict a fit with a verifier to the requests that the verifier answered.

The gate escalates if the verifier fails. To count a recorded outage as escalations would hide the
losses that the same requests have once it works, so those requests are not part of the sample.
"""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cascade.data.pair_table import PairTable
from cascade.errors import InputError
from cascade.fitting.call_records import CallRecords, VerifierCalls
from cascade.schemas.row_details import decode_candidate_answers
from cascade.utils.diagnostics import Diagnostic

_FIX = "Run `cascade collect` and `cascade pair` to add its answers, or unset verifier."


@dataclass(frozen=True)
class PairsWithoutVerifier(Diagnostic):
    pair_count: int
    name: str

    def format_message(self) -> str:
        return (
            f"{self.pair_count:,} pairs have no answer from the verifier {self.name!r}, or one "
            f"from another model, and are left out. {_FIX}"
        )


class VerifiedRows(NamedTuple):
    tier_pairs: list[PairTable]
    calls: VerifierCalls | None
    diagnostics: list[Diagnostic]


def select_verified_rows(tier_pairs: list[PairTable], name: str | None) -> VerifiedRows:
    """Return the requests that the most frequent model of the candidate `name` answered.

    Raise `InputError` if there is none. Without a `name`, all requests are returned.
    """
    if not name:
        return VerifiedRows(tier_pairs, None, [])
    rows = tier_pairs[0]
    values = np.full((len(CallRecords._fields), len(rows)), np.nan)
    model_by_index: dict[int, str | None] = {}
    for index, pair in enumerate(rows):
        call = decode_candidate_answers(pair).get(name)
        if call and (call.answer is not None or call.finish_reason):
            model_by_index[index] = call.model_id
            values[:, index] = (
                call.prompt_tokens,
                call.completion_tokens,
                call.cached_tokens or 0,
                call.cache_write_tokens or 0,
                call.generation_time_ms,
            )
    if not model_by_index:
        raise InputError(f"{rows.source}: no pair has an answer from the verifier {name!r}. {_FIX}")
    ((model, _),) = Counter(model_by_index.values()).most_common(1)
    indices = np.array([index for index, other in model_by_index.items() if other == model])
    excluded_count = len(rows) - len(indices)
    return VerifiedRows(
        [tier_rows.select_rows(indices) for tier_rows in tier_pairs],
        VerifierCalls(model, CallRecords(*values[:, indices])),
        [PairsWithoutVerifier(excluded_count, name)] if excluded_count else [],
    )

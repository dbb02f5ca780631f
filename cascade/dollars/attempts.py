"""Record each candidate's attempt at a run, with every call that the attempt made."""

from msgspec import Struct

from cascade.dollars.billing import price_answer_calls, price_call
from cascade.dollars.candidates import Candidate
from cascade.dollars.model_names import find_model_index
from cascade.dollars.router import DollarRouter
from cascade.dollars.runs import BilledCall, Call
from cascade.errors import ServerError
from cascade.gate.call_observer import VERIFIER_TIER_NAME, CallRecord
from cascade.gate.metrics import Purpose
from cascade.llm.error_classification import is_prompt_blocked, is_prompt_error
from cascade.llm.pricing import Tokens

_INVALID_REQUEST_STATUSES = (400, 413, 422)


class Attempt(Struct):
    """One candidate's calls for one run. It failed if it has an `error_message`."""

    candidate: Candidate
    records: list[CallRecord] = []
    error_message: str | None = None


def should_fail_over(error: ServerError) -> bool:
    """Return whether `error` is the fault of a model or its server, and not of the request."""
    if is_prompt_error(error):  # another model may accept a longer prompt
        return not is_prompt_blocked(error)
    return error.fatal or error.status not in _INVALID_REQUEST_STATUSES


def record_extra_calls(
    router: DollarRouter, run_id: int, candidate: Candidate, records: list[CallRecord]
) -> list[BilledCall]:
    """Add calls that led to no answer to the cost of a run, and return them with their costs."""
    if not records:
        return []
    created_at = router.run_store.get_run(run_id).created_at
    calls = [
        price_call(
            Call(record.model, Tokens.from_usage(record.usage)),
            candidate.name,
            router.catalog.resolve_server(record.server),
            created_at,
        )
        for record in records
    ]
    router.add_extra_calls(run_id, calls)
    return calls


def record_last_attempt(router: DollarRouter, run_id: int, attempt: Attempt) -> list[BilledCall]:
    """Close a run with its last attempt, and return that attempt's calls with their costs."""
    candidate, records = attempt.candidate, attempt.records
    with router.run_store.open_transaction():
        if attempt.error_message is not None:
            router.record_error(run_id, attempt.error_message, calls=())
            return record_extra_calls(router, run_id, candidate, records)
        answer_calls = [
            Call(_get_model_name(record, candidate), Tokens.from_usage(record.usage))
            for record in records
            if _leads_to_answer(record)
        ]
        other_records = [record for record in records if not _leads_to_answer(record)]
        run = router.finish(run_id, answer_calls)
        extra_calls = record_extra_calls(router, run_id, candidate, other_records)
    return price_answer_calls(run, router.catalog) + extra_calls


def _leads_to_answer(record: CallRecord) -> bool:
    return record.purpose is Purpose.SERVING and record.tier != VERIFIER_TIER_NAME


def _get_model_name(record: CallRecord, candidate: Candidate) -> str:
    """Return the reported name, unless it would not identify the tier of a cascade."""
    if candidate.gate_config and find_model_index(record.model, [record.server.model]) is None:
        return record.server.model
    return record.model

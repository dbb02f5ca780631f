"""OpenAI's Batch API: input files have the requests, and output files the responses."""

import sqlite3
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from typing import Any

import msgspec

from cascade.log_import.diagnostics import RejectionReason, SkipReason
from cascade.log_import.formats.values import (
    Fields,
    compute_content_digest,
    parse_name,
    parse_object,
    parse_time,
)
from cascade.log_import.logged_call import LoggedCall

FORMAT_NAME = "openai_batch"
_CHAT_ENDPOINTS = ("/chat/completions", "/responses")


def is_batch_record(fields: Fields) -> bool:
    return "customid" in fields and not {"body", "response", "error"}.isdisjoint(fields)


class BatchJoin:
    """Joins the inputs and the outputs by `custom_id`, on disk, as they come in any order."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        database.execute("CREATE TABLE batch (custom_id, digest, is_input, call)")
        database.execute("CREATE UNIQUE INDEX batch_index ON batch (custom_id, digest)")

    def add_record(self, fields: Fields, path: str, line_number: int) -> None:
        custom_id, is_input = str(fields["customid"]), "body" in fields
        call = _convert_input(fields) if is_input else _convert_output(fields)
        digest = compute_content_digest([call.request, call.response])
        call.identity, call.path, call.line_number = f"{custom_id} {digest}", path, line_number
        self._database.execute(
            "INSERT OR IGNORE INTO batch VALUES (?, ?, ?, ?)",
            (custom_id, digest, is_input, msgspec.json.encode(call)),
        )

    def iter_calls(self) -> Iterator[LoggedCall]:
        """Yield each input with its response, and each output that has no input."""
        query = "SELECT custom_id, is_input, call FROM batch ORDER BY custom_id"
        for _, rows in groupby(self._database.execute(query), key=itemgetter(0)):
            inputs: list[LoggedCall] = []
            outputs: list[LoggedCall] = []
            for _, is_input, encoded in rows:
                call = msgspec.json.decode(encoded, type=LoggedCall)
                (inputs if is_input else outputs).append(call)
            yield from _join_calls(inputs, outputs)


def _join_calls(inputs: list[LoggedCall], outputs: list[LoggedCall]) -> list[LoggedCall]:
    """Join the distinct records of one `custom_id`, which is unique only within a batch."""
    if not inputs:
        for call in outputs:
            call.skip_reason = SkipReason.NO_BATCH_INPUT
        return outputs
    successes = [call for call in outputs if call.response]
    for call in inputs:
        if not outputs:
            call.missing_answer_reason = RejectionReason.NO_BATCH_OUTPUT
        elif len(inputs) > 1 or len(successes) > 1:
            call.missing_answer_reason = RejectionReason.AMBIGUOUS_BATCH
        elif successes:
            call.response, call.timestamp = successes[0].response, successes[0].timestamp
            call.responding_model = successes[0].responding_model
        else:
            call.skip_reason = call.skip_reason or SkipReason.FAILED
    return inputs


def _create_call(**attributes: Any) -> LoggedCall:
    return LoggedCall(source_format=FORMAT_NAME, identity="", has_arrival_time=False, **attributes)


def _convert_input(fields: Fields) -> LoggedCall:
    body = parse_object(fields["body"])
    is_chat = str(fields.get("url", _CHAT_ENDPOINTS[0])).strip().endswith(_CHAT_ENDPOINTS)
    return _create_call(
        request=body,
        requested_model=parse_name(body.get("model")),
        skip_reason=None if is_chat else SkipReason.NOT_CHAT,
    )


def _convert_output(fields: Fields) -> LoggedCall:
    response = parse_object(fields.get("response"))
    body = parse_object(response.get("body"))
    if fields.get("error") or response.get("status_code", 200) != 200 or not body:
        return _create_call()
    return _create_call(
        response=body,
        responding_model=parse_name(body.get("model")),
        timestamp=parse_time(body.get("created") or body.get("created_at")),
    )

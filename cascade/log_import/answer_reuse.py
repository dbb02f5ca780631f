"""Decide whether a logged answer can stand for the top tier's."""

import math
from collections.abc import Mapping
from typing import Any

from cascade.collection.log_rows import build_observation
from cascade.collection.prompts import Prompt
from cascade.collection.request_body import build_collection_body
from cascade.config.loader import ProjectConfig
from cascade.errors import ServerError
from cascade.llm.answer_defects import AnswerDefect
from cascade.llm.client import TimedResponse
from cascade.llm.completion import ParsedCompletion
from cascade.llm.model_names import get_snapshot_date, is_same_model
from cascade.llm.pricing import Tokens, TokenUsage
from cascade.llm.request_body import get_token_limit
from cascade.llm.request_settings import (
    SAMPLING_OPTIONS,
    extract_request_settings,
    list_changed_options,
)
from cascade.log_import.api_shapes import parse_logged_response
from cascade.log_import.diagnostics import MALFORMED_VALUE_ERRORS, RejectedAnswer, RejectionReason
from cascade.log_import.logged_call import LoggedCall
from cascade.log_import.request_checks import find_removed_text
from cascade.schemas.observation import Observation


class AnswerReuse:
    """Converts the logged answers that the top tier would have given to its observations.

    Pass every call to `track_snapshot` first.

    Attributes
    ----------
    default_temperature_count : int
        The number of reused answers whose request set no temperature, where the gate sends 0.
    """

    def __init__(self, config: ProjectConfig) -> None:
        self.default_temperature_count = 0
        self._config = config
        self._tier = config.tiers[-1]
        self._latest_name = self._tier.model
        self._latest_timestamp = -math.inf

    def track_snapshot(self, call: LoggedCall) -> None:
        """Track the latest name under which the top tier's model answered.

        An undated name may have selected several snapshots over time. Only the last is current.
        """
        timestamp = call.timestamp or 0
        if timestamp > self._latest_timestamp and call.model and not self._check_model(call):
            self._latest_name, self._latest_timestamp = call.model, timestamp

    def convert_answer(self, call: LoggedCall, prompt: Prompt) -> Observation | RejectedAnswer:
        """Return the top tier's observation for `prompt`, or why `call` has none."""
        if (completion := _parse_whole_answer(call)) is None:
            return RejectedAnswer(call.missing_answer_reason)
        if rejection := self._check_model(call):
            return rejection
        if not is_same_model(str(call.model), self._latest_name):
            return RejectedAnswer(RejectionReason.OTHER_SNAPSHOT, call.model)
        body = build_collection_body(self._config, self._tier, prompt)
        is_temperature_added = "temperature" in body and "temperature" not in call.request
        # The gate's default temperature does not count as a change: a scope covers every
        # temperature, and the logged answer is the one that the traffic gets without a gate.
        if is_temperature_added and "temperature" not in self._tier.extra_body:
            del body["temperature"]
        if option := _find_changed_option(call.request, body, completion):
            return RejectedAnswer(RejectionReason.OTHER_SETTING, option)
        self.default_temperature_count += is_temperature_added
        completion.model = call.model
        response = TimedResponse(completion, b"", 0)
        observation = build_observation(self._config, self._tier, prompt, response)
        observation.generation_time_ms = call.latency_ms
        observation.server = None
        observation.imported_from = call.source_format
        return observation

    def _check_model(self, call: LoggedCall) -> RejectedAnswer | None:
        if call.model is None:
            return RejectedAnswer(RejectionReason.UNKNOWN_MODEL)
        expected_name = self._tier.model
        # A deployment's name says nothing of its model, but `price_as` does.
        is_requested = expected_name in (call.requested_model, call.model_group)
        if is_requested and not is_same_model(call.model, expected_name):
            expected_name = (self._tier.price_as or expected_name).rpartition("/")[2]
        if not is_same_model(call.model, expected_name):
            return RejectedAnswer(RejectionReason.OTHER_MODEL, call.model)
        if get_snapshot_date(expected_name):
            is_other_snapshot = not get_snapshot_date(call.model)
        else:  # the undated name may select another snapshot than the one that the client pinned
            is_other_snapshot = bool(get_snapshot_date(call.requested_model or ""))
        if is_other_snapshot:
            return RejectedAnswer(RejectionReason.OTHER_SNAPSHOT, call.model)
        return None


def _parse_whole_answer(call: LoggedCall) -> ParsedCompletion | None:
    """Return the logged completion, or None if it is missing, malformed or not logged in full."""
    try:
        completion = parse_logged_response(call.response or {})
        answer = completion.canonical_answer
        if completion.defect is AnswerDefect.EMPTY or find_removed_text(answer):
            return None
    except (ServerError, *MALFORMED_VALUE_ERRORS):
        return None
    if answer is None and completion.finish_reason is None:
        return None
    if Tokens.from_usage(completion.usage) is None:
        completion.usage = TokenUsage()
    if completion.finish_reason is None:
        token_limit = get_token_limit(call.request) or math.inf
        if (completion.usage.completion_tokens or 0) >= token_limit:
            completion.finish_reason = "length"
        else:
            completion.finish_reason = "tool_calls" if completion.tool_calls else "stop"
    return completion


def _find_changed_option(
    logged_body: Mapping[str, Any], body: Mapping[str, Any], completion: ParsedCompletion
) -> str | None:
    """Return an option of the top tier's `body` with which the answer could have been another."""
    changed = list_changed_options(
        extract_request_settings(logged_body), extract_request_settings(body)
    )
    answer = completion.answer or ""
    is_stop_added = "stop" in changed and not logged_body.get("stop")
    if is_stop_added and not any(stop in answer for stop in body["stop"]):
        changed.remove("stop")
    changed += sorted(name for name in SAMPLING_OPTIONS if logged_body.get(name) != body.get(name))
    token_limit = get_token_limit(body)
    is_truncated = completion.defect is AnswerDefect.TRUNCATED
    if token_limit != get_token_limit(logged_body) or (is_truncated and token_limit is None):
        # A token has at least one byte.
        token_count = completion.usage.completion_tokens or len(answer.encode())
        if is_truncated or token_count > (token_limit or math.inf):
            changed.append("max_tokens")
    return changed[0] if changed else None

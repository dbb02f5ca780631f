"""Why a record is not imported, and why a logged answer is not reused."""

from dataclasses import dataclass
from enum import Enum

from cascade.utils.diagnostics import Diagnostic
from cascade.utils.messages import truncate_repr


class SkipReason(Enum):
    """Each value continues the sentence "<count> records are skipped: "."""

    OUTSIDE_PERIOD = "they are outside the period that `since` and `until` select."
    NO_TIME = "they have no ISO 8601 or Unix time to compare with `since` and `until`."
    UNSELECTED_MODEL = "they went to {detail}, which `model` does not name."
    OTHER_MODEL = "they went to {detail}, not to the top tier's model. Set `model` to sample them."
    OTHER_APPLICATION = "their system prompt belongs to the application {detail}."
    NOT_CHAT = "they are not chat requests, but embeddings, tool runs or the like."
    FAILED = "the call failed."
    CACHE_HIT = "the gateway's cache answered them, so no model was called."
    NO_PROMPT = (
        "the log has no prompt for them. Enable store_prompts_in_spend_logs in LiteLLM, content "
        "capture in OpenTelemetry, or the input and output fields of a Langfuse export."
    )
    UNKNOWN_API = "their prompt is not in the shape of the chat, Responses or Messages API."
    REDACTED = "the prompt is redacted."
    TRUNCATED = (
        "the log has only part of the prompt. The sample then lacks long prompts, which a router "
        "would still serve. Export the whole text (in LiteLLM, raise "
        "MAX_STRING_LENGTH_PROMPT_IN_DB), or record a dry run instead."
    )
    NOT_TEXT = "they have images, audio or files, which always go to the top tier."
    UNGATED_OPTION = "they always go to the top tier, because of {detail}."
    UNKNOWN_ROLE = "they always go to the top tier, because a message has the role {detail}."
    PREFILL = "they end in an assistant message, which a prompts file would read as a gold answer."
    MISSING_OPTION = "the log does not record their {detail}, so the request cannot be repeated."
    NO_BATCH_INPUT = "no batch input has their custom_id. Pass the batch's input file too."
    UNKNOWN_FORMAT = "they have none of the known formats."
    MALFORMED = "they are malformed."


@dataclass(frozen=True)
class SkippedRecord(Diagnostic):
    reason: SkipReason
    detail: str | None = None

    def format_message(self) -> str:
        cause = self.reason.value.format(detail=truncate_repr(self.detail))
        return f"records are skipped: {cause}"


class SkipError(Exception):
    """The record that is being converted cannot be imported."""

    def __init__(self, reason: SkipReason, detail: str | None = None) -> None:
        self.diagnostic = SkippedRecord(reason, detail)


# What code that reads a record raises if a value is missing or has another type.
MALFORMED_VALUE_ERRORS = (
    ArithmeticError,
    AttributeError,
    LookupError,
    RecursionError,
    TypeError,
    ValueError,
)


class RejectionReason(Enum):
    """Each value continues the sentence "<count> prompts need a call to the top tier: "."""

    NO_ANSWER = "the log has no whole answer to them."
    NO_BATCH_OUTPUT = "no batch output has their custom_id. Pass the batch's output file too."
    AMBIGUOUS_BATCH = "several batches use their custom_id. Import one batch at a time."
    UNKNOWN_MODEL = "the log does not say which model answered."
    OTHER_MODEL = "{detail} answered them, which is not the top tier's model."
    OTHER_SNAPSHOT = (
        "{detail} answered them, which may not be the snapshot that the top tier's name selects. "
        "If it is, use that name in the config."
    )
    OTHER_SETTING = "the top tier's config changes {detail} of the logged request."


@dataclass(frozen=True)
class RejectedAnswer(Diagnostic):
    reason: RejectionReason
    detail: str | None = None

    def format_message(self) -> str:
        cause = self.reason.value.format(detail=truncate_repr(self.detail))
        return f"prompts need a call to the top tier: {cause}"

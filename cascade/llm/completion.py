"""Parse a chat completion into its answer, its token usage and its uncertainty u."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import UNSET, Struct, UnsetType

from cascade.comparison.tool_calls import format_canonical_answer
from cascade.errors import ServerError
from cascade.llm.answer_defects import AnswerDefect, find_answer_defect
from cascade.llm.pricing import TokenUsage
from cascade.llm.uncertainty import (
    TokenLogprobs,
    Top2Logprobs,
    UncertaintyResult,
    compute_uncertainty,
    list_chosen_logprobs,
)

# These structs declare only the keys that are read, so that msgspec skips all others. They cannot
# form reference cycles, and gc=False saves the garbage collector's work on each of them.


class _Logprobs(Struct, gc=False):
    content: list[TokenLogprobs] | None = None
    token_logprobs: Any = None  # the layout of the legacy completions API


class _ContentPart(Struct, gc=False):
    text: str | None = None


class _Message(Struct, gc=False):
    content: str | list[_ContentPart] | UnsetType | None = UNSET
    tool_calls: Any = None
    function_call: Any = None
    refusal: Any = None


class _Choice(Struct, gc=False):
    message: _Message | None = None
    logprobs: _Logprobs | None = None
    finish_reason: str | None = None
    error: Any = None


class _Completion(Struct, gc=False):
    choices: list[_Choice] | None = None
    model: str | None = None
    usage: TokenUsage | None = None
    error: Any = None


class _Token(TokenLogprobs, kw_only=True):
    token: str


class _TokenList(_Logprobs):
    content: list[_Token] | None = None  # type: ignore[assignment]


class _TokenChoice(_Choice):
    logprobs: _TokenList | None = None


class _TokenCompletion(_Completion):
    """A completion with its token texts, which a learned signal and the log read."""

    choices: list[_TokenChoice] | None = None  # type: ignore[assignment]


class ParsedCompletion(Struct, gc=False):
    """The first choice of a chat completion."""

    answer: str | None  # the message's content
    model: str | None  # the name that the server reports
    finish_reason: str | None
    usage: TokenUsage
    u: float | None = None
    u_reason: str | None = None  # why u is None; this text is stored in observations
    mean_logprob: float | None = None
    top2_logprobs: Top2Logprobs | None = None  # includes the stop token if it has two candidates
    sentinel_tokens: int = 0  # the number of generated tokens that the server gave probability 0
    # The only token is the answer, so it was not dropped as a stop token. DuDuClaw has no u here.
    is_stop_token_missing: bool = False
    tool_calls: list[Any] | None = None  # as the server sent them
    token_entries: list[TokenLogprobs] | None = None

    @property
    def canonical_answer(self) -> str | None:
        """What is logged, validated and compared: the text of the tool calls, or else `answer`."""
        return format_canonical_answer(self.answer, self.tool_calls)

    def decode_tokens(self) -> list[str] | None:
        """Return the text of every token, with any stop token, or None if the server sent none."""
        entries: Any = self.token_entries
        if not (entries and isinstance(entries[0], _Token)):
            return None
        return [entry.token for entry in entries]

    def get_token_logprobs(self) -> list[float] | None:
        """Return the logprob of every token, or None unless the server sent all of them."""
        return list_chosen_logprobs(self.token_entries or ())

    @property
    def defect(self) -> AnswerDefect | None:
        """Why this answer can never be kept, or None if it can."""
        return find_answer_defect(self.canonical_answer or "", self.finish_reason)


class CompletionError(ServerError):
    """A response with a success status contains an error object in place of a completion."""

    def __init__(self, error_object: Any) -> None:
        super().__init__(f"the response contains an error: {error_object}", retryable=True)
        self.error_object = error_object


def uncertainty(
    reply: bytes | str | Mapping[str, Any], drop_stop_token: bool = False
) -> float | None:
    """Return the uncertainty u of a chat completion.

    u = 1 - mean(p1 - p2) over the tokens of the first choice, where p1 and p2 are the two
    highest probabilities at a token position.

    Parameters
    ----------
    reply : bytes, str or mapping
        A chat completion that was requested with `logprobs=True` and `top_logprobs=2`, as JSON
        or as a parsed object.
    drop_stop_token : bool, default=False
        Whether to exclude the last token if `finish_reason` is "stop". Set it for servers that
        report the logprobs of the stop token, such as llama-server and vLLM. A single token
        that is the whole answer is never excluded.

    Returns
    -------
    float or None
        u, between 0 and 1. None if `reply` is not a completion, is a tool call or a refusal, or
        has no usable logprobs.
    """
    try:
        return parse_completion(reply, drop_stop_token=drop_stop_token).u
    except ServerError:
        return None


def parse_completion(
    body: bytes | str | Mapping[str, Any], *, drop_stop_token: bool = False
) -> ParsedCompletion:
    """Parse the chat completion in `body`. Raise a retryable `ServerError` if it has none."""
    completion = _decode_completion(body)
    choice = completion.choices[0] if completion.choices else None
    if error_object := completion.error or (choice and choice.error):
        raise CompletionError(error_object)
    if choice is None or choice.finish_reason == "error":
        raise ServerError("the response contains no answer", retryable=True)
    message = choice.message or _Message()
    content = message.content
    if isinstance(content, list):
        content = "".join(part.text or "" for part in content)
    drop_last_token = drop_stop_token and choice.finish_reason == "stop"
    is_stop_token_missing = drop_last_token and _is_answer_only_token(choice, content, body)
    result = _compute_choice_uncertainty(
        choice, message, drop_last_token and not is_stop_token_missing
    )
    tool_calls = message.tool_calls or message.function_call or None
    return ParsedCompletion(
        answer=content if isinstance(content, str) else None,
        model=completion.model,
        # Rows store no refusal text, so the finish reason records the refusal.
        finish_reason="content_filter" if message.refusal else choice.finish_reason,
        usage=completion.usage or TokenUsage(),
        u=result.u,
        u_reason=result.u_reason,
        mean_logprob=result.mean_logprob,
        top2_logprobs=result.top2_logprobs,
        sentinel_tokens=result.sentinel_tokens,
        is_stop_token_missing=is_stop_token_missing,
        tool_calls=tool_calls if isinstance(tool_calls, list | None) else [tool_calls],
        token_entries=choice.logprobs.content if choice.logprobs else None,
    )


def decode_json(text: bytes | str) -> Any:
    """Decode JSON that may contain -Infinity or NaN, as some servers' logprobs do."""
    try:
        return msgspec.json.decode(text)
    except ValueError:
        return json.loads(text)  # slower than msgspec, but it accepts those values


def get_last_token(body: bytes | str | Mapping[str, Any]) -> str | None:
    """Return the text of the last token in the logprobs of the completion `body`, if it has one."""
    try:
        completion = body if isinstance(body, Mapping) else decode_json(body)
        return str(completion["choices"][0]["logprobs"]["content"][-1]["token"])
    except LookupError, TypeError, ValueError:
        return None


def _is_answer_only_token(
    choice: _Choice, answer: object, body: bytes | str | Mapping[str, Any]
) -> bool:
    """Return whether the logprobs have exactly one token, and that token is the whole answer.

    llama-server reports no stop token for an answer that ends on a stop string.
    """
    if not (choice.logprobs and len(choice.logprobs.content or ()) == 1):
        return False
    token = (get_last_token(body) or "").strip()
    return bool(token) and isinstance(answer, str) and token == answer.strip()


def _decode_leniently[T](body: bytes | str | Mapping[str, Any], struct_type: type[T]) -> T:
    if isinstance(body, Mapping):
        return msgspec.convert(body, struct_type)
    try:
        return msgspec.json.decode(body, type=struct_type)
    except ValueError:
        result = msgspec.convert(decode_json(body), struct_type)
        # This raises on a lone surrogate, which could be neither logged nor served.
        msgspec.json.encode(result)
        return result


def _decode_completion(body: bytes | str | Mapping[str, Any]) -> _Completion:
    with suppress(ValueError, RecursionError):  # u does not need valid token texts
        return _decode_leniently(body, _TokenCompletion)
    try:
        return _decode_leniently(body, _Completion)
    except (ValueError, RecursionError) as error:
        raise ServerError(
            f"the response is not a chat completion ({error})", retryable=True
        ) from error


def _compute_choice_uncertainty(
    choice: _Choice, message: _Message, drop_last_token: bool
) -> UncertaintyResult:
    if message.tool_calls or message.function_call:
        # DuDuClaw defines no u for a tool call, but a learned signal can use the candidates.
        entries = (choice.logprobs and choice.logprobs.content) or []
        top2_logprobs = compute_uncertainty(entries, drop_last_token=drop_last_token).top2_logprobs
        return UncertaintyResult(u_reason="the reply is a tool call", top2_logprobs=top2_logprobs)
    if message.refusal or choice.finish_reason == "content_filter":
        reason = "the answer was refused or filtered"
    elif message.content is None:
        reason = "the reply has no text"
    elif choice.logprobs and choice.logprobs.content:
        return compute_uncertainty(choice.logprobs.content, drop_last_token=drop_last_token)
    elif choice.logprobs and choice.logprobs.token_logprobs:
        reason = "the server uses the old tokens/token_logprobs layout; upgrade it"
    else:
        reason = "the server sent no logprobs"
    return UncertaintyResult(u_reason=reason)

"""Detect which logprobs a gated tier returns, and whether they would give a wrong u."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import Any

from cascade.config.loader import ProjectConfig
from cascade.config.models import TierConfig
from cascade.llm.client import TimedResponse
from cascade.llm.completion import get_last_token
from cascade.llm.uncertainty import compute_uncertainty
from cascade.utils.diagnostics import Diagnostic

# The first alternative is empty, because some servers report the stop token as an empty string.
# U+FF5C is the full-width vertical bar in DeepSeek's special tokens.
_STOP_TOKEN_PATTERN = re.compile(
    r"|</s>|<eos>|<end_of_turn>|<turn\|>|<[|\uff5c][^<>]*(end|eo[tms]|return)[^<>]*[|\uff5c]>",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class StopTokenMismatch(Diagnostic):
    """`ucci_drop_stop_token` differs from `sends_stop_token`, the server's observed behaviour."""

    server_name: str
    sends_stop_token: bool
    config_path: Path
    table_name: str = "router"

    def format_message(self) -> str:
        cause = (
            "ends its logprobs with a stop token, which would be scored as part of the answer"
            if self.sends_stop_token
            else "sends no stop token, so the last token of each answer would be dropped"
        )
        return (
            f"{self.server_name} {cause}. Set ucci_drop_stop_token = "
            f"{str(self.sends_stop_token).lower()} under [{self.table_name}] in {self.config_path}."
        )


class LogprobLevel(Enum):
    """The most that a server reports about each token."""

    TOP2 = auto()
    CHOSEN = auto()
    NONE = auto()


@dataclass(frozen=True)
class LogprobSupport(Diagnostic):
    """What a server's responses contain, and therefore what its answers are scored with."""

    server_name: str
    level: LogprobLevel

    def format_message(self) -> str:
        if self.level is LogprobLevel.TOP2:
            return f"{self.server_name} returns top-2 logprobs, so either signal can be fitted."
        returned, inputs = "no logprobs", ""
        if self.level is LogprobLevel.CHOSEN:
            returned, inputs = "only the logprobs of the chosen tokens", "those logprobs, "
        return (
            f'{self.server_name} returns {returned}, so there is no u. With signal = "auto" or '
            f'"learned", the fit uses {inputs}the length and value of the answer, any confidence '
            "that it states, and the words of the prompt."
        )


@dataclass(frozen=True)
class ZeroUncertainty(Diagnostic):
    """Every u is 0."""

    server_name: str

    def format_message(self) -> str:
        return (
            f"{self.server_name} returns no usable logprobs: u is exactly 0 for every response, "
            "which happens if logprobs are computed after sampling. Configure the server to "
            "return raw logprobs, or use another server."
        )


def detect_logprob_level(responses: Sequence[TimedResponse]) -> LogprobLevel:
    """Return the highest level that one of `responses` has."""
    completions = [response.completion for response in responses]
    if any(
        completion.top2_logprobs
        or compute_uncertainty(completion.token_entries or [], drop_last_token=False).top2_logprobs
        for completion in completions
    ):
        return LogprobLevel.TOP2
    if any(completion.get_token_logprobs() for completion in completions):
        return LogprobLevel.CHOSEN
    return LogprobLevel.NONE


def check_logprobs(
    config: ProjectConfig,
    tier: TierConfig,
    responses: Sequence[TimedResponse],
    request_bodies: Sequence[Mapping[str, Any]],
) -> Diagnostic | None:
    """Return the first problem with u that `responses` show, or None."""
    if detect_logprob_level(responses) is not LogprobLevel.TOP2:
        return None
    body_with_stop = next((body for body in request_bodies if body.get("stop")), {})
    if mismatch := check_stop_token(config, tier, responses, body_with_stop):
        return mismatch
    if {response.completion.u for response in responses} - {None} == {0}:
        return ZeroUncertainty(tier.display_name)
    return None


def check_stop_token(
    config: ProjectConfig,
    tier: TierConfig,
    responses: Sequence[TimedResponse],
    request_body: Mapping[str, Any],
) -> StopTokenMismatch | None:
    """Return a mismatch if `responses` contradict `ucci_drop_stop_token`, and otherwise None.

    `responses` are unstreamed, and their requests had the stop strings of `request_body`.
    """
    last_tokens = [
        token
        for response in responses
        if response.completion.finish_reason == "stop"
        and (token := get_last_token(response.body)) is not None
    ]
    sends_stop_token = any(map(_STOP_TOKEN_PATTERN.fullmatch, last_tokens))
    # If a stop string ends the answer, the last token is ordinary text on every server.
    is_conclusive = sends_stop_token or (last_tokens and not request_body.get("stop"))
    if is_conclusive and sends_stop_token != config.get_drop_stop_token(tier):
        table_name = f"candidates.{tier.name}" if tier.candidate_name else "router"
        return StopTokenMismatch(tier.display_name, sends_stop_token, config.path, table_name)
    return None

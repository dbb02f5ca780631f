"""The features of the learned signal. The fit and the gate both compute them with this code.

Features come in named groups, and a model uses only the groups whose inputs its traffic has. A new
group can be added at any time. A change to a group's values requires a new `FEATURES_VERSION`.
"""

from collections.abc import Callable, Iterable
from functools import cache, cached_property
from math import exp, log1p
from typing import NamedTuple
from zlib import crc32

from cascade.comparison.extractor import AnswerExtractor, Extraction
from cascade.signals.inputs import (
    COMPLETION_TOKENS,
    OPTIONAL_INPUTS,
    PROMPT_TOKENS,
    STATED_CONFIDENCE,
    TOKEN_LOGPROBS,
    TOKENS,
    TOP2_LOGPROBS,
    VERIFIER_ANSWER,
    SignalInput,
    U,
)
from cascade.signals.stated_confidence import parse_stated_confidence
from cascade.signals.token_features import (
    REPLY_STATISTIC_COUNT,
    VALUE_STATISTIC_COUNT,
    ValueTokens,
    compute_log,
    locate_value_tokens,
    summarize_reply,
    summarize_value,
)
from cascade.signals.word_features import (
    FIELD_SEED,
    REPLY_WORD_SEED,
    get_question,
    hash_question_and_answer,
    hash_words,
    split_words,
)

FEATURES_VERSION = 2
WORDS = "words"
VALUE_BY_WORD = "value_by_word"
VERIFIER = "verifier"
AGREEMENT_INDEX = 0  # in the verifier's group
_UNSTATED_CONFIDENCE = 0.5
_MIN_DOUBT = 0.01  # a stated confidence of 100% is not infinitely more than one of 99%


class ReplyFeatures:
    """Computes the feature groups of one reply, and caches what several groups share.

    A method may be called only if `signal_input` has the inputs of its group.
    """

    def __init__(
        self, signal_input: SignalInput, extraction: Extraction | None, extractor: AnswerExtractor
    ) -> None:
        self._input = signal_input
        self._extractor = extractor
        self._statistics: dict[str, list[float]] = {}
        self._buckets: dict[str, set[int]] = {}
        self._extraction = extraction
        self._answer = signal_input.answer or ""
        self._prompt = signal_input.prompt or ""
        self._question = get_question(self._prompt)
        self._fields = extraction.fields if extraction else ()
        # The value as the model wrote it, so that it can be found in the prompt.
        self._value = extraction.value if extraction else ""
        if len(self._fields) == 1 and (span := self._fields[0].span):
            self._value = self._answer[span[0] : span[1]]

    def get_statistics(self, group_name: str) -> list[float]:
        if (values := self._statistics.get(group_name)) is None:
            values = self._statistics[group_name] = STATISTIC_GROUPS[group_name].compute(self)
        return values

    def get_buckets(self, group_name: str) -> set[int]:
        if (buckets := self._buckets.get(group_name)) is None:
            buckets = self._buckets[group_name] = BUCKET_GROUPS[group_name](self)
        return buckets

    @cached_property
    def _question_words(self) -> list[bytes]:
        return split_words(self._question)

    @cached_property
    def _margin_uncertainties(self) -> list[float]:
        # abs() covers a logprob that rounding has put above 0.
        top2_logprobs = self._input.top2_logprobs or ()
        return [abs(1.0 - exp(first) + exp(second)) for first, second in top2_logprobs]

    @cached_property
    def _surprisals(self) -> list[float]:
        return list(map(abs, self._input.token_logprobs or ()))

    @cached_property
    def _value_tokens(self) -> ValueTokens:
        return locate_value_tokens(self._extraction, self._answer, self._input.tokens or ())

    def compute_text_statistics(self) -> list[float]:
        """Return the lengths and the form of the reply, and how its value relates to the prompt."""
        answer, value = self._answer.strip(), self._value
        value_words = set(split_words(value))
        copied_words = value_words.intersection(self._question_words)
        return [
            log1p(len(answer)),
            log1p(len(self._prompt)),
            log1p(len(value)),
            log1p(len(self._fields)),
            self._input.finish_reason not in (None, "stop", "tool_calls"),
            answer[-1:].isalnum(),
            answer[:1] + answer[-1:] in ("{}", "[]"),  # JSON without a code fence or prose
            value in self._prompt,
            len(copied_words) / max(len(value_words), 1),
            log1p(answer.count(value)),
        ]

    def compute_u_statistics(self) -> list[float]:
        u = self._input.u or 0.0
        return [u, compute_log(u)]

    def compute_margin_statistics(self) -> list[float]:
        assert self._input.top2_logprobs
        first_alternative_probability = exp(self._input.top2_logprobs[0][1])
        return [*summarize_reply(self._margin_uncertainties), first_alternative_probability]

    def compute_logprob_statistics(self) -> list[float]:
        return summarize_reply(self._surprisals)

    def compute_value_margin_statistics(self) -> list[float]:
        return summarize_value(self._margin_uncertainties, self._value_tokens)

    def compute_value_logprob_statistics(self) -> list[float]:
        return summarize_value(self._surprisals, self._value_tokens)

    def compute_confidence_statistics(self) -> list[float]:
        return _summarize_confidence(self._input.stated_confidence or 0.0)

    def compute_usage_statistics(self) -> list[float]:
        return [log1p(self._input.prompt_tokens or 0), log1p(self._input.completion_tokens or 0)]

    def compute_verifier_statistics(self) -> list[float]:
        """Return whether the verifier's answer agrees, its length and its confidence."""
        answer = self._input.verifier_answer or ""
        value = self._extractor.normalize(answer)
        is_equal = self._extraction is not None and value == self._extraction.value
        confidence = parse_stated_confidence(answer)
        confidences = _summarize_confidence(
            _UNSTATED_CONFIDENCE if confidence is None else confidence
        )
        interactions = [is_equal * statistic for statistic in confidences]
        return [is_equal, not value, log1p(len(answer)), *confidences, *interactions]

    def hash_words(self) -> set[int]:
        """Return the buckets of the prompt, the value, each field, and the end of the reply."""
        buckets = hash_question_and_answer(self._question, self._value)
        if len(self._fields) > 1:
            items = (f"{field.name}={field.value}".encode() for field in self._fields)
            buckets |= hash_words(items, FIELD_SEED)
        if self._value != self._answer.strip():
            buckets |= hash_words(split_words(self._answer), REPLY_WORD_SEED)
        return buckets

    def hash_value_by_word(self) -> set[int]:
        """Return a bucket for each word of the prompt combined with the first field's value.

        If that value is a category or a function's name, a word is evidence for some values and
        against the others.
        """
        category = str(self._fields[0].value) if self._fields else ""
        return hash_words(self._question_words, crc32(category.encode()))


def _summarize_confidence(confidence: float) -> list[float]:
    return [confidence, compute_log(1 - confidence + _MIN_DOUBT)]


class StatisticGroup(NamedTuple):
    """`size` numeric features, which `compute` returns for a reply that has `inputs`."""

    inputs: tuple[str, ...]
    size: int
    compute: Callable[[ReplyFeatures], list[float]]


STATISTIC_GROUPS = frozendict(
    text=StatisticGroup((), 10, ReplyFeatures.compute_text_statistics),
    u=StatisticGroup((U,), 2, ReplyFeatures.compute_u_statistics),
    margins=StatisticGroup(
        (TOP2_LOGPROBS,), REPLY_STATISTIC_COUNT + 1, ReplyFeatures.compute_margin_statistics
    ),
    logprobs=StatisticGroup(
        (TOKEN_LOGPROBS,), REPLY_STATISTIC_COUNT, ReplyFeatures.compute_logprob_statistics
    ),
    value_margins=StatisticGroup(
        (TOP2_LOGPROBS, TOKENS),
        VALUE_STATISTIC_COUNT,
        ReplyFeatures.compute_value_margin_statistics,
    ),
    value_logprobs=StatisticGroup(
        (TOKEN_LOGPROBS, TOKENS),
        VALUE_STATISTIC_COUNT,
        ReplyFeatures.compute_value_logprob_statistics,
    ),
    confidence=StatisticGroup((STATED_CONFIDENCE,), 2, ReplyFeatures.compute_confidence_statistics),
    usage=StatisticGroup(
        (PROMPT_TOKENS, COMPLETION_TOKENS), 2, ReplyFeatures.compute_usage_statistics
    ),
    verifier=StatisticGroup((VERIFIER_ANSWER,), 7, ReplyFeatures.compute_verifier_statistics),
)
# Each of these groups has `BUCKET_COUNT` binary features, and requires no optional input.
BUCKET_GROUPS = frozendict(
    {WORDS: ReplyFeatures.hash_words, VALUE_BY_WORD: ReplyFeatures.hash_value_by_word}
)


@cache
def list_usable_groups(missing_inputs: tuple[str, ...]) -> tuple[str, ...]:
    """Return the statistic groups that can be computed without `missing_inputs`."""
    return tuple(
        name
        for name, group in STATISTIC_GROUPS.items()
        if set(group.inputs).isdisjoint(missing_inputs)
    )


def list_required_inputs(group_names: Iterable[str]) -> tuple[str, ...]:
    """Return the optional inputs that the statistic groups `group_names` read."""
    inputs = {name for group_name in group_names for name in STATISTIC_GROUPS[group_name].inputs}
    return tuple(name for name in OPTIONAL_INPUTS if name in inputs)

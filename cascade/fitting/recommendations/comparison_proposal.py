"""Propose `extract` and `compare` settings, on the calibration set, if answers seldom agree."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from cascade.comparison.extractor import AnswerExtractor
from cascade.comparison.json_values import find_json
from cascade.comparison.tool_calls import parse_tool_calls
from cascade.config.fit import DatasetOptions
from cascade.data.splits import CAL
from cascade.fitting.dataset import FitDataset
from cascade.utils.diagnostics import Diagnostic

_MIN_PAIR_COUNT = 20
_MAX_PAIR_COUNT = 500
_MAX_FIELD_COUNT = 20
_MAX_FIELD_DEPTH = 4
_FREQUENT_AGREEMENT_RATE = 0.5
_MIN_PROPOSED_AGREEMENT_RATE = 0.3
_MIN_AGREEMENT_INCREASE = 0.1
_AGREEMENT_TOLERANCE = 0.02  # a stricter setting is preferred if it agrees about as often
_MIN_EXTRACTED_SHARE = 0.8  # of the large model's answers
# Agreement on a value says nothing about an answer if one value dominates, or if the models agree
# little more often than they would on unrelated prompts (Cohen's kappa).
_MAX_MODE_SHARE = 0.9
_MIN_KAPPA = 0.25
_COMPARE_VALUES = ("exact", "json", "case", "text")  # from the strictest
_FIELD_NAME_PATTERN = re.compile(r"\w+(?:[ -]\w+)*")  # what a "json:" path can address
_DESCRIPTION_BY_TEXT_EXTRACT = frozendict(
    {
        r"regex:(?i)answer\**:[\s*]*(.+)": "the text after the last `Answer:`",
        r"regex:(?i)answer is:?\s*(.+)": "the text after the last `answer is`",
        r"regex:\\boxed\{(.+)\}": r"the text in the last `\boxed{}`",
        r"regex:####\s*(.+)": "the text after the last `####`",
        "last_number": "the last number",
    }
)


@dataclass(frozen=True, kw_only=True)
class ComparisonProposal(Diagnostic):
    """Settings under which the answers of the calibration set agree more often than now.

    Attributes
    ----------
    current, proposed : AnswerExtractor
    current_agreement_rate, agreement_rate : float
    omitted_fields : sequence of str
        The JSON fields of the answers that `proposed` does not compare.
    """

    current: AnswerExtractor
    proposed: AnswerExtractor
    current_agreement_rate: float
    agreement_rate: float
    omitted_fields: Sequence[str] = ()

    def format_message(self) -> str:
        current, proposed = self.current, self.proposed
        subject = f"replies agree in {current.description}" if current.extract else None
        start = (
            f"On the cal rows, {subject or 'whole replies agree'} on "
            f"{self.current_agreement_rate:.0%}"
        )
        compare = f'compare = "{proposed.compare}"'
        if proposed.extract == current.extract:
            return (
                f"{start}, and on {self.agreement_rate:.0%} with {compare}. Set that under [fit] "
                "if the differences that it ignores do not matter: the guarantee would not cover "
                "them."
            )
        description = _DESCRIPTION_BY_TEXT_EXTRACT.get(proposed.extract or "", proposed.description)
        is_regex = "\\" in (proposed.extract or "")  # a TOML literal string needs no escapes
        value = (
            f"'{proposed.extract}'"
            if is_regex
            else json.dumps(proposed.extract, ensure_ascii=False)
        )
        settings = f"extract = {value}"
        if proposed.compare != current.compare:
            settings += f" and {compare}"
        omitted = ", ".join(f"`{name}`" for name in self.omitted_fields) or "the rest of a reply"
        return (
            f"{start}, {description} on {self.agreement_rate:.0%}. If that is the part that "
            f"matters, set {settings} under [fit]. The guarantee would then cover {description} "
            f"only, not {omitted}."
        )


class _AnswerPair(NamedTuple):
    prompt: str
    small_answer: str
    large_answer: str


class _Agreement(NamedTuple):
    extractor: AnswerExtractor
    rate: float
    is_informative: bool


def propose_comparison(dataset: FitDataset, options: DatasetOptions) -> ComparisonProposal | None:
    """Return better settings, or None if answers often agree or no setting helps.

    An `extract` that is set is never replaced. The validation set is not read.
    """
    prompts = dataset.get_split_indices(CAL)[:_MAX_PAIR_COUNT]
    pairs = [
        _AnswerPair(pair.prompt or "", pair.answer, pair.large_answer)
        for _, pair in dataset.iter_pairs(-1, prompts)
        if pair.answer and pair.large_answer
    ]
    if len(pairs) < _MIN_PAIR_COUNT:
        return None
    current_rate = _measure_agreement(pairs, options.extractor).rate
    if current_rate >= _FREQUENT_AGREEMENT_RATE:
        return None

    candidates = [_select_compare(pairs, options.extract, options.compare)]
    field_names = [] if options.extract else _list_field_names(pairs)
    selected_names: list[str] = []
    if field_names:
        selected_names = _select_fields(pairs, field_names, options.compare)
        extracts = [_format_json_extract(selected_names)] if selected_names else []
    else:
        extracts = [] if options.extract else list(_DESCRIPTION_BY_TEXT_EXTRACT)
    # A comparison of whole replies covers more, so a part is proposed only if that is not enough.
    if candidates[0].rate < max(_FREQUENT_AGREEMENT_RATE, current_rate + _MIN_AGREEMENT_INCREASE):
        parts = (_select_compare(pairs, extract, options.compare) for extract in extracts)
        candidates += [part for part in parts if part.is_informative]
    best = _select_first_best(candidates)
    if best.rate < max(_MIN_PROPOSED_AGREEMENT_RATE, current_rate + _MIN_AGREEMENT_INCREASE):
        return None
    omitted_names = [name for name in field_names if name not in selected_names]
    return ComparisonProposal(
        current=options.extractor,
        proposed=best.extractor,
        current_agreement_rate=current_rate,
        agreement_rate=best.rate,
        omitted_fields=omitted_names if best.extractor.extract else (),
    )


def _measure_agreement(pairs: Sequence[_AnswerPair], extractor: AnswerExtractor) -> _Agreement:
    small_values = [extractor.normalize(pair.small_answer) for pair in pairs]
    large_values = [extractor.normalize(pair.large_answer) for pair in pairs]
    value_pairs = [values for values in zip(small_values, large_values, strict=True) if all(values)]
    equal_count = sum(small == large for small, large in value_pairs)
    small_counts = Counter(small for small, _ in value_pairs)
    large_counts = Counter(large for _, large in value_pairs)
    count = len(value_pairs)
    expected_equal_count = sum(n * large_counts[value] for value, n in small_counts.items()) / max(
        count, 1
    )
    is_informative = (
        sum(map(bool, large_values)) >= _MIN_EXTRACTED_SHARE * len(pairs)
        and max(large_counts.values(), default=0) < _MAX_MODE_SHARE * count
        and equal_count - expected_equal_count >= _MIN_KAPPA * (count - expected_equal_count)
    )
    return _Agreement(extractor, equal_count / len(pairs), is_informative)


def _select_first_best(agreements: Sequence[_Agreement]) -> _Agreement:
    min_rate = max(agreement.rate for agreement in agreements) - _AGREEMENT_TOLERANCE
    return next(agreement for agreement in agreements if agreement.rate >= min_rate)


def _select_compare(pairs: Sequence[_AnswerPair], extract: str | None, compare: str) -> _Agreement:
    """Return the agreement on `extract` under `compare` or, if clearly higher, a looser value."""
    names = _COMPARE_VALUES[_COMPARE_VALUES.index(compare) :]
    return _select_first_best(
        [_measure_agreement(pairs, AnswerExtractor(extract, name)) for name in names]
    )


def _select_fields(pairs: Sequence[_AnswerPair], names: Sequence[str], compare: str) -> list[str]:
    """Return the informative field that agrees most, and others while agreement is frequent."""
    agreements = {
        name: _select_compare(pairs, _format_json_extract([name]), compare) for name in names
    }
    selected_names: list[str] = []
    for name in sorted(names, key=lambda name: -agreements[name].rate):
        if not agreements[name].is_informative or _is_uninformative_field(pairs, name):
            continue
        joint = _select_compare(pairs, _format_json_extract([*selected_names, name]), compare)
        if not selected_names or joint.rate >= _FREQUENT_AGREEMENT_RATE:
            selected_names.append(name)
    return [name for name in names if name in selected_names]


def _is_uninformative_field(pairs: Sequence[_AnswerPair], name: str) -> bool:
    """Return whether the field `name` mostly repeats the prompt, or mostly has one value.

    A tool call's comparable value includes its function's name, which hides a constant argument.
    """
    values = [dict(_iter_fields(_parse_document(pair.large_answer))).get(name) for pair in pairs]
    echo_count = sum(value == pair.prompt for value, pair in zip(values, pairs, strict=True))
    mode_count = max(Counter(map(repr, values)).values())
    return 2 * echo_count >= len(pairs) or mode_count >= _MAX_MODE_SHARE * len(pairs)


def _format_json_extract(field_names: Sequence[str]) -> str:
    return f"json:{','.join(field_names)}"


def _list_field_names(pairs: Sequence[_AnswerPair]) -> list[str]:
    """Return the paths of the fields that most large answers have."""
    counts = Counter(
        name for pair in pairs for name, _ in _iter_fields(_parse_document(pair.large_answer))
    )
    most_common = counts.most_common(_MAX_FIELD_COUNT)
    return [name for name, count in most_common if 2 * count >= len(pairs)]


def _parse_document(answer: str) -> Any:
    """Return the JSON of `answer` or the arguments of its first tool call; None without either."""
    if calls := parse_tool_calls(answer):
        return calls[0].arguments
    with suppress(ValueError):
        return find_json(answer)[0]
    return None


def _iter_fields(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, Any]]:
    """Yield the path and the value of each leaf of `value`. An array is one leaf."""
    if isinstance(value, dict) and len(path) < _MAX_FIELD_DEPTH:
        for key, member in value.items():
            if _FIELD_NAME_PATTERN.fullmatch(key):
                yield from _iter_fields(member, (*path, key))
    elif path:
        yield ".".join(path), value

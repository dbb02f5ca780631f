"""Compute the test metrics separately for each value of a column."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from cascade.data.splits import TEST
from cascade.errors import InputError
from cascade.fitting.dataset import FitDataset
from cascade.fitting.metrics import EvaluationMetrics
from cascade.fitting.result import FitResult
from cascade.io.column_names import normalize_column_name
from cascade.utils.array_types import IntArray
from cascade.utils.messages import format_suggestion

MAX_SEGMENT_COUNT = 30
# The fields of `Pair` that can define segments, in addition to the user's columns.
_BUILT_IN_COLUMNS = ("finish_reason", "system_prompt", "label_source", "application")


@dataclass(frozen=True)
class Segment:
    """The test prompts that share one value of a column.

    Attributes
    ----------
    name : str
        The value, as text.
    metrics : EvaluationMetrics
        The router's metrics on these prompts.
    has_excess_loss : bool
        Whether the segment's whole confidence interval for the loss is above both zero and the
        overall loss. Without test labels, the share of changed answers is used instead.
    """

    name: str
    metrics: EvaluationMetrics
    has_excess_loss: bool


def compute_segments(result: FitResult, column: str) -> list[Segment]:
    """Return the segments of `column`, largest first.

    Those after the first `MAX_SEGMENT_COUNT` are combined into one more segment.
    """
    groups = _group_test_prompts(result.dataset, column)
    ranked_groups = sorted(groups.items(), key=lambda group: (-len(group[1]), group[0]))
    if small_groups := ranked_groups[MAX_SEGMENT_COUNT:]:
        other_indices = [index for _, indices in small_groups for index in indices]
        ranked_groups[MAX_SEGMENT_COUNT:] = [(f"({len(small_groups):,} others)", other_indices)]
    return [build_segment(result, name, np.array(prompts)) for name, prompts in ranked_groups]


def build_segment(result: FitResult, name: str, prompts: IntArray) -> Segment:
    """Return the segment of the test prompts with the indices `prompts`."""
    metrics = result.compute_metrics(prompts)
    return Segment(name, metrics, _has_excess_loss(metrics, result.test))


def _group_test_prompts(dataset: FitDataset, column: str) -> dict[str, list[int]]:
    """Return the indices of the test prompts for each value of `column`."""
    requested_column = normalize_column_name(column)
    available_columns = set(_BUILT_IN_COLUMNS)
    groups: defaultdict[str, list[int]] = defaultdict(list)
    for prompt_index, pair in dataset.iter_pairs(0, dataset.get_split_indices(TEST)):
        values = {
            normalize_column_name(name): value for name, value in pair.get_extra_columns().items()
        }
        values |= {name: getattr(pair, name) for name in _BUILT_IN_COLUMNS}
        # A prompts file's column with this name is renamed, as it is a field of the log.
        values["application"] = values.get("own_application", pair.application)
        available_columns.update(values)
        value = values.get(requested_column)
        text = "" if value is None else str(value).strip()
        groups[text or "(empty)"].append(prompt_index)
    if groups and requested_column not in available_columns:
        raise InputError(
            f"{dataset.source}: the segment column must be one of "
            f"{', '.join(sorted(available_columns))}; got {column!r}."
            f"{format_suggestion(requested_column, available_columns)} To use another column, add "
            "it to the prompts or the pairs, and fit again."
        )
    return groups


def _has_excess_loss(segment: EvaluationMetrics, overall: EvaluationMetrics) -> bool:
    segment_loss = segment.loss if overall.loss else segment.changed
    overall_loss = overall.loss or overall.changed
    if segment_loss is None or overall_loss is None:
        return False
    return bool(segment_loss.low > max(overall_loss.value, 0))

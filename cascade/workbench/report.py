"""Render a fitted router's report as one self-contained HTML page."""

import base64
import io
from collections.abc import Mapping, Sequence
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

import jinja2
import numpy as np
from matplotlib.figure import Figure

from cascade.comparison.field_selectors import describe_extract_option
from cascade.config.application_proposal import create_application_name, format_application_table
from cascade.config.targets import Budget, MaxLoss
from cascade.data.splits import SPLITS, TEST
from cascade.errors import InputError
from cascade.evaluation.latency import compare_latency
from cascade.evaluation.segments import MAX_SEGMENT_COUNT, Segment, compute_segments
from cascade.evaluation.spending import compare_costs, compute_cost_bands
from cascade.fitting.costs.call_plan import CallPlan
from cascade.fitting.dataset import FitDataset
from cascade.fitting.result import FitResult
from cascade.io.files import PRIVATE_MODE, SHARED_MODE, PathLike, replace_file
from cascade.stats.significance import ALPHA, CONFIDENCE
from cascade.workbench.plots import plot_frontier, plot_reliability


class _SplitSize(NamedTuple):
    name: str
    prompt_count: int
    labelled_count: int


class _RouterSection(NamedTuple):
    signal_name: str
    result: FitResult
    reliability_images: list[str]  # one per gated tier


class _ApplicationProposal(NamedTuple):
    """The config that gives one segment its own router, or none."""

    column: str
    segment_name: str
    name: str
    gated_table: str
    ungated_table: str


class _LossExample(NamedTuple):
    prompt: str | None
    served_answer: str | None
    large_answer: str | None


def write_report(
    result: FitResult, path: PathLike, *, segments: Sequence[str] = (), examples: int = 0
) -> Path:
    """Write an HTML report that evaluates a router on the test set.

    By default the report contains no prompt and no column value. With `segments` or `examples`
    it does, so the file is then readable only by its owner.

    Parameters
    ----------
    result : FitResult
        The result of `fit` or `load_result`.
    path : str or path-like
        The output file. Its suffix must be .html or .htm.
    segments : sequence of str, default ()
        Columns of the pairs. The metrics are also reported for each value of each column.
    examples : int, default 0
        The maximum number of losses to quote, with their prompts and answers.

    Returns
    -------
    pathlib.Path
        The path of the report.

    Raises
    ------
    InputError
        If `path` has another suffix, or a column in `segments` does not exist.
    """
    if Path(path).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{path}: the report is an HTML page, so its path must end in .html.")
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    template = environment.from_string((files(__package__) / "report.html").read_text("utf-8"))
    target, extract = result.options.target, result.options.extract
    columns = [column.strip() for column in segments if column.strip()]
    segments_by_column = {column: compute_segments(result, column) for column in columns}
    page = template.render(
        result=result,
        provenance=result.provenance,
        options=result.options,
        test=result.test,
        alpha=ALPHA,
        confidence=CONFIDENCE,
        is_budget_target=isinstance(target, Budget),
        is_max_loss_target=isinstance(target, MaxLoss),
        is_target_violated=result.test.is_target_violated(target),
        models=[model or "(unnamed)" for model in result.dataset.models],
        frontier_image=_render_frontier(result),
        extracted_value=extract and describe_extract_option(extract),
        routers=[_build_router_section(fit) for fit in (result, result.u_result) if fit],
        split_sizes=_count_split_sizes(result.dataset),
        segments_by_column=segments_by_column,
        segment_proposals=_propose_applications(segments_by_column),
        costs=compare_costs(result),
        cost_bands=compute_cost_bands(result),
        format_cost=partial(_format_cost, is_in_dollars=result.summary.is_in_dollars),
        option_details=_describe_options(result),
        latency=compare_latency(result),
        loss_examples=_list_loss_examples(result, examples),
    )
    with replace_file(path, PRIVATE_MODE if examples or columns else SHARED_MODE) as file:
        file.write(page.encode())
    return Path(path)


def _format_cost(cost: float, *, is_in_dollars: bool) -> str:
    """Format the cost of one request: in dollars per 1,000 requests, or else as it is."""
    if not is_in_dollars:
        return f"{cost:.4g}"
    dollars = 1000 * cost
    decimal_count = 2 if dollars >= 1 else 3 if dollars >= 0.01 else 5
    return f"${dollars:,.{decimal_count}f}"


def _describe_options(result: FitResult) -> dict[str, str]:
    """Return what each option that changes the first tier's calls does, by its name."""
    plan = result.call_plans[0] if result.call_plans else CallPlan()
    details = {}
    if plan.has_verifier:
        details["verifier"] = f"calls {result.options.verifier}"
    if plan.token_cap is not None:
        details["token_cap"] = f"ends the small model's reply at {plan.token_cap:,} tokens"
    if plan.is_skipped is not None:
        share = np.average(plan.is_skipped, weights=result.dataset.request_counts)
        details["pre_router"] = f"skips the small model for {share:.0%} of requests"
    return details


def _propose_applications(
    segments_by_column: Mapping[str, Sequence[Segment]],
) -> list[_ApplicationProposal]:
    """Return a proposal for each segment that has an excess loss."""
    proposals: list[_ApplicationProposal] = []
    for column, segments in segments_by_column.items():
        for segment in segments[:MAX_SEGMENT_COUNT]:
            if segment.has_excess_loss:
                name = create_application_name(segment.name, [other.name for other in proposals])
                gated, ungated = (
                    format_application_table(name, is_gated=is_gated) for is_gated in (True, False)
                )
                proposals.append(_ApplicationProposal(column, segment.name, name, gated, ungated))
    return proposals


def _create_figure() -> Figure:
    return Figure(figsize=(8.6, 4.4), layout="constrained")


def _encode_data_url(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=150)
    return f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _render_frontier(result: FitResult) -> str:
    figure = _create_figure()
    plot_frontier(result, ax=figure.subplots())
    return _encode_data_url(figure)


def _render_reliability(result: FitResult, tier: int) -> str:
    figure = _create_figure()
    raw_ax, calibrated_ax = figure.subplots(1, 2)
    plot_reliability(result, calibrated=False, tier=tier, ax=raw_ax)
    plot_reliability(result, calibrated=True, tier=tier, ax=calibrated_ax)
    return _encode_data_url(figure)


def _build_router_section(result: FitResult) -> _RouterSection:
    rules = result.decision_rules
    signal_name = " and ".join(dict.fromkeys(rule.signal.name for rule in rules))
    images = [_render_reliability(result, tier) for tier in range(len(rules))]
    return _RouterSection(signal_name, result, images)


def _count_split_sizes(dataset: FitDataset) -> list[_SplitSize]:
    is_labelled = dataset.get_labelled_mask()
    sizes = []
    for split, name in enumerate(SPLITS):
        is_in_split = dataset.split == split
        sizes.append(_SplitSize(name, int(is_in_split.sum()), int(is_labelled[is_in_split].sum())))
    return sizes


def _list_loss_examples(result: FitResult, max_count: int) -> list[_LossExample]:
    """Return test prompts whose served answer is a loss, or counts as one for lack of a label."""
    dataset = result.dataset
    test_indices = dataset.get_split_indices(TEST)
    serving_tiers = result.serving_tiers[test_indices]
    losses = dataset.compute_accuracy_losses(test_indices)
    is_loss = losses[serving_tiers, np.arange(len(test_indices))] > 0
    examples = []
    for prompt_index in test_indices[is_loss][: max(max_count, 0)]:
        answers = dataset.get_answers(prompt_index)
        examples.append(
            _LossExample(
                prompt=dataset.get_pair(0, prompt_index).prompt,
                served_answer=answers[result.serving_tiers[prompt_index]],
                large_answer=answers[-1],
            )
        )
    return examples

"""The losses of the sampled live requests.

The gate samples a request on arrival, whatever its prompt and answers. Every sampled request
therefore counts once, so that a mean estimates the served traffic without bias. Counting only the
first request of a prompt would miss a change, and counting only changed answers would overstate it.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from hashlib import blake2b
from itertools import chain, groupby
from operator import attrgetter
from pathlib import Path

import msgspec
import numpy as np

from cascade.config.fit import FitOptions
from cascade.config.targets import MaxLoss
from cascade.data.answer_hashes import MISSING_HASH
from cascade.data.labels.resolution import with_labels
from cascade.data.labels.reviewed_pairs import read_reviewed_pairs
from cascade.data.pair_table import PairTable
from cascade.fitting.checker import CheckerFailures, is_checker_active, label_rows
from cascade.fitting.dataset_builder import build_dataset
from cascade.fitting.output.profile import compare_served_answers
from cascade.io.files import PathLike
from cascade.monitoring.call_log import IS_UNDECIDED
from cascade.monitoring.monitored_fit import MonitoredFit
from cascade.monitoring.traffic import Traffic
from cascade.pairing.join import JoinedLog
from cascade.pairing.pair_rows import UserColumns
from cascade.schemas.pair import Pair
from cascade.utils.array_types import BoolArray, IntArray

type _RequestPairs = Sequence[Pair]  # one pair per gated tier

_get_variant_fields = attrgetter(
    "system_prompt",
    "prompt",
    "request_settings",
    "request_options",
    "answer",
    "large_answer",
    "finish_reason",
    "large_finish_reason",
)


@dataclass(frozen=True, kw_only=True)
class LiveSample:
    """The sampled requests. The arrays have one element per request, oldest first.

    Requests with the same prompt, settings and answers are one *variant*, and share their labels.

    Attributes
    ----------
    pairs : PairTable
        The pairs of the requests, in log order.
    pair_indices : array of shape (request, gated tier)
        The indices in `pairs`.
    request_indices : IntArray
        The index of each request in the arrays of `Traffic`.
    variants : IntArray
        An identifier of each request's variant.
    worst_losses, best_losses : IntArray
        The target's loss of the served answer, if every missing label is against the router, or
        in its favour.
    is_comparable : BoolArray
        Whether a gated tier's answer was served, and the top tier answered too.
    is_differing : BoolArray
        Whether the served answer differs from the top tier's.
    may_lose_accuracy : BoolArray
        Whether it differs, and no label shows that it is as good.
    unchecked_count : int
        The number of pairs on which the checker failed.
    """

    pairs: PairTable
    pair_indices: IntArray
    request_indices: IntArray
    variants: IntArray
    worst_losses: IntArray
    best_losses: IntArray
    is_comparable: BoolArray
    is_differing: BoolArray
    may_lose_accuracy: BoolArray
    unchecked_count: int = 0

    def __len__(self) -> int:
        return len(self.request_indices)

    @property
    def needs_label(self) -> BoolArray:
        return np.asarray(self.worst_losses != self.best_losses)

    def select_unlabelled_pairs(self) -> PairTable:
        """Return the pairs of one request per variant that needs a label, latest variant first.

        A variant's first request represents it, so that later runs ask for the same pair. In this
        order, any prefix completes the labels of the most recent traffic.
        """
        indices = np.flatnonzero(self.needs_label)
        variants = self.variants[indices]
        _, first_offsets = np.unique(variants, return_index=True)
        _, offsets_from_end = np.unique(variants[::-1], return_index=True)
        representatives = indices[first_offsets[np.argsort(offsets_from_end)]]
        return self.pairs.select_rows(self.pair_indices[representatives].ravel())


def read_live_sample(
    log: JoinedLog,
    traffic: Traffic,
    fit: MonitoredFit,
    *,
    source: str,
    labels_path: PathLike | None,
) -> LiveSample | None:
    """Return the sampled requests of `traffic`, or None if none has a small answer or a u.

    The requests of a dry run are decided in `traffic` meanwhile, because that takes their pairs.
    Raises `BiasedSampleError` if the pairs of `log` cannot represent its traffic.
    """
    has_checker = is_checker_active(fit.options) and fit.options.target.requires_labels
    columns_by_request: dict[str | None, UserColumns] = {}

    def iter_live_pairs() -> Iterator[Pair]:
        for pair, user_columns in log.iter_pairs(fit.options.extractor):
            if hash(pair.request_id) in traffic.request_indices and pair.sampled is not False:
                if has_checker and user_columns:
                    columns_by_request[pair.request_id] = user_columns
                yield pair

    log_order_indices: list[int] = []

    def iter_sampled_pairs() -> Iterator[Pair]:
        for request in _iter_requests(iter_live_pairs(), fit):
            index = traffic.request_indices[hash(request[0].request_id)]
            log_order_indices.append(index)
            if traffic.tiers[0].flags[index] & IS_UNDECIDED:
                traffic.apply_routers(index, request, fit)
            yield from request

    sampled_pairs = iter_sampled_pairs()
    if (first_pair := next(sampled_pairs, None)) is None:
        return None
    pairs = PairTable.from_pairs(chain([first_pair], sampled_pairs), source)
    if np.isnan(pairs.columns.u).all() and (pairs.columns.answer_hash == MISSING_HASH).all():
        return None
    if has_checker:
        pairs = _apply_checker(pairs, fit.options, columns_by_request)
    reviewed_pairs: Iterable[Pair] = ()
    if labels_path and Path(labels_path).exists():
        extract, compare = fit.options.extract, fit.options.compare
        pairs = with_labels(pairs, labels_path, extract=extract, compare=compare)
        # A verdict outlives the log file of the request on which it was given.
        if stored_pairs := read_reviewed_pairs(labels_path):
            stored_table = PairTable.from_pairs(stored_pairs, f"the pairs of {labels_path}")
            reviewed_pairs = with_labels(
                stored_table, labels_path, extract=extract, compare=compare
            )

    # The live requests come first, so their indices in the dataset are those of `pairs`.
    variant_rows = chain(
        _iter_variant_rows(_iter_requests(pairs, fit), "live"),
        _iter_variant_rows(_iter_requests(reviewed_pairs, fit), "reviewed"),
    )
    options = replace(fit.options, small_model=None, large_model=None, since=None, verifier=None)
    dataset = build_dataset(
        PairTable.from_pairs(variant_rows, source), options, scopes=[None] * len(fit.routers)
    )
    order = np.argsort(log_order_indices)
    request_indices = np.array(log_order_indices)[order]
    variants = dataset.prompt_by_request[order]
    serving_tiers = traffic.compute_serving_tiers()[request_indices]
    served = serving_tiers, np.arange(len(variants))
    worst_losses = dataset.compute_losses(options.target, variants)
    best_losses = dataset.compute_losses(options.target, variants, best_case=True)
    is_comparable, is_differing = compare_served_answers(dataset, serving_tiers, variants)
    return LiveSample(
        pairs=pairs,
        pair_indices=np.arange(len(pairs)).reshape(len(order), -1)[order],
        request_indices=request_indices,
        variants=variants,
        worst_losses=worst_losses[served].astype(int),
        best_losses=best_losses[served].astype(int),
        is_comparable=is_comparable,
        is_differing=is_differing,
        may_lose_accuracy=is_differing & (dataset.compute_accuracy_losses(variants)[served] > 0),
        unchecked_count=sum(
            diagnostic.pair_count
            for diagnostic in pairs.diagnostics
            if isinstance(diagnostic, CheckerFailures)
        ),
    )


def _apply_checker(
    pairs: PairTable, options: FitOptions, columns_by_request: Mapping[str | None, UserColumns]
) -> PairTable:
    """Label the pairs whose loss can depend on a label."""
    assert options.checker is not None
    is_selected = np.ones(len(pairs), dtype=bool)
    if isinstance(options.target, MaxLoss):
        is_selected = pairs.columns.answer_hash != pairs.columns.large_answer_hash
    return label_rows(
        pairs,
        is_selected,
        options.checker,
        lambda pair: columns_by_request.get(pair.request_id, {}),
    )


def _iter_requests(pairs: Iterable[Pair], fit: MonitoredFit) -> Iterator[_RequestPairs]:
    """Group consecutive pairs by request, and yield the requests that `fit`'s models answered.

    A request of other models predates the fitted ones, or else the monitor asks for a refit.
    """
    stages = list(fit.options.stages)
    for _, group in groupby(pairs, attrgetter("request_id")):
        request = list(group)
        models = [*(pair.small_model for pair in request), request[-1].large_model]
        if [pair.stage for pair in request] == stages and fit.find_other_model(models) is None:
            yield request


def _iter_variant_rows(requests: Iterable[_RequestPairs], id_prefix: str) -> Iterator[Pair]:
    """Yield rows whose prompt is a digest of the variant, which thus gets one dataset column."""
    for request in requests:
        content = msgspec.json.encode(list(map(_get_variant_fields, request)), order="sorted")
        digest = blake2b(content, digest_size=16).hexdigest()
        for pair in request:
            yield Pair(
                id=f"{id_prefix}-{pair.id}",
                request_id=f"{id_prefix}-{pair.request_id}",
                stage=pair.stage,
                prompt=digest,
                u=pair.u,
                answer=pair.answer,
                large_answer=pair.large_answer,
                finish_reason=pair.finish_reason,
                large_finish_reason=pair.large_finish_reason,
                small_correct=pair.small_correct,
                large_correct=pair.large_correct,
                label_source=pair.label_source,
                reference=pair.reference,
            )

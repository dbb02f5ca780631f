"""A fit's dataset whose labels are updated one prompt at a time as verdicts arrive."""

from cascade.config.fit import DatasetOptions
from cascade.data.answer_hashes import is_blank
from cascade.data.labels.pair_identity import PairKey, list_pair_keys
from cascade.data.labels.resolution import ResolvedLabels
from cascade.data.labels.task import LabellingTask
from cascade.data.pair_columns import PairLabels
from cascade.data.pair_table import PairTable
from cascade.errors import InputError
from cascade.fitting.dataset_builder import build_dataset, relabel_prompts


class IncrementalDataset:
    """Keeps `dataset` equal to the one that a fit would build, without rebuilding it.

    A prompt index is a column of `dataset`. Prompts are in hash order.
    """

    def __init__(self, pairs: PairTable, options: DatasetOptions) -> None:
        self._options = options
        self.dataset = build_dataset(pairs, options)
        tier_pairs = self.dataset.tier_pairs
        columns = tier_pairs[0].columns
        if (is_blank(columns.answer_hash) & is_blank(columns.large_answer_hash)).all():
            raise InputError(
                f"{pairs.source}: no pair has an answer or a large_answer to label. "
                "Create the pairs with `cascade pair`."
            )
        prompt_indices = self.dataset.prompt_by_request.tolist()
        self.prompt_index_by_pair_key: dict[PairKey, int] = {}
        for rows in tier_pairs:
            self.prompt_index_by_pair_key |= zip(list_pair_keys(rows), prompt_indices, strict=True)
        self._applied_labels: dict[PairKey, PairLabels] = {}

    def get_task(self, prompt_index: int) -> LabellingTask:
        """Return the task for the request that represents the prompt."""
        tiers = range(len(self.dataset.tier_pairs))
        pairs = [self.dataset.get_pair(tier, prompt_index) for tier in tiers]
        return LabellingTask.from_extractor(pairs, self._options.extractor)

    def apply_labels(self, resolved_labels: ResolvedLabels) -> None:
        """Replace `dataset` if the labels of any of its prompts have changed."""
        changed_indices = {
            self.prompt_index_by_pair_key[key]
            for key, _ in self._applied_labels.items() ^ resolved_labels.new_labels.items()
            if key in self.prompt_index_by_pair_key
        }
        if changed_indices:
            self.dataset = relabel_prompts(
                self.dataset, self._options, changed_indices, resolved_labels.apply_to_pairs
            )
        self._applied_labels = resolved_labels.new_labels

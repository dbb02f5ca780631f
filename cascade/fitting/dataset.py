"""The data of a fit as arrays, and the loss of each answer."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import permutations
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from cascade.config.targets import Budget, MaxLoss, MinAccuracy, Target
from cascade.data.pair_table import PairTable
from cascade.data.splits import CAL, TEST
from cascade.fitting.call_records import VerifierCalls
from cascade.router.scope import Scope
from cascade.schemas.pair import Pair
from cascade.stats.looks import Look
from cascade.utils.array_types import BoolArray, FloatArray, IntArray
from cascade.utils.diagnostics import Diagnostic

UNKNOWN = -1  # the label of an answer that has no label that counts
UNUSED = 3  # the split of the validation prompts beyond `val_sample`

type LabelArray = NDArray[np.int8]
type TierSettings = Mapping[str, set[Any]]  # the distinct values of each field in a tier's rows


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class FitDataset:
    """One column per distinct prompt, in hash order.

    A prompt is a whole request: the same text with another system prompt, or with other client
    settings, is another prompt.

    Tiers are indexed from the cheapest to the top tier. All but the top tier are gated, that is,
    their answers can be escalated. Copies share arrays, so never write into an array.

    Attributes
    ----------
    source : str
        The name of the pairs file, for messages.
    tier_pairs : list of PairTable
        For each gated tier, one row per request, including the repeats of a prompt.
    settings : list of mapping
        For each gated tier, the values of the model and server fields in its rows.
    scopes : list of (Scope or None)
        The scope of each gated tier. None for a router file that records none.
    prompt_by_request : array of shape (request,)
        The prompt of each row of `tier_pairs`.
    request_agreement : array of shape (gated tier, request)
        Whether each row's answer equals the top tier's answer to the same request.
    representative_indices : array of shape (prompt,)
        The index in `tier_pairs` of the request that represents each prompt.
    split : array of shape (prompt,)
        `CAL`, `VAL`, `TEST` or `UNUSED`.
    request_counts : array of shape (prompt,)
        The number of requests with each prompt.
    is_frequent : array of shape (prompt,)
        Whether the prompt recurs so often that its own loss matters, whatever its split.
    is_eligible : array of shape (gated tier, prompt)
        False where the gate escalates at any score: the answer is defective, invalid or longer
        than the router's token limit, or the request is out of scope.
    u : array of shape (gated tier, prompt)
        NaN where the row has no u, or is not eligible.
    correct : array of shape (tier, prompt)
        1, 0 or `UNKNOWN`.
    answers_equal : array of shape (tier, tier, prompt)
    answer_empty : array of shape (tier, prompt)
        Whether a gated tier's answer is empty or missing. Such an answer is never correct.
    answer_missing : array of shape (tier, prompt)
        Whether the model returned no answer, so that there is nothing to review.
    answer_defective : array of shape (tier, prompt)
        Whether the answer is missing, empty, truncated or filtered. It equals no other answer.
    answer_invalid : array of shape (gated tier, prompt)
        Whether the answer is not defective, but fails validation or the `extract` option.
    extraction_failed : array of shape (tier, prompt)
        Whether the answer is not defective, but has no comparable value. It equals no other answer.
    is_validated : bool
        Whether a request has a response format or tools, or an answer fails validation.
    is_top_presumed_correct : array of shape (prompt,)
        Whether the loss counts the top tier's answer as correct whatever its label, because it is
        defective or may differ from its reference in format only.
    label_sources : dict
        The number of labelled rows of each accepted `label_source`.
    verifier_calls : VerifierCalls or None
        The token counts and latencies of the `verifier` option's candidate, by request.
    diagnostics : tuple of Diagnostic
    looks : tuple of Look
        The tests on nested validation samples, of which `VAL` is the last. Empty if there is one
        test, at the whole level.
    withheld_val_count : int
        The number of validation prompts that were not read, but that a forecast counts.
    """

    source: str
    tier_pairs: list[PairTable]
    settings: list[TierSettings]
    scopes: list[Scope | None]
    prompt_by_request: IntArray
    request_agreement: BoolArray
    representative_indices: IntArray
    split: LabelArray
    request_counts: IntArray
    is_frequent: BoolArray
    is_eligible: BoolArray
    u: FloatArray
    correct: LabelArray
    answers_equal: BoolArray
    answer_empty: BoolArray
    answer_missing: BoolArray
    answer_defective: BoolArray
    answer_invalid: BoolArray
    extraction_failed: BoolArray
    is_validated: bool = False
    is_top_presumed_correct: BoolArray
    label_sources: dict[str, int]
    verifier_calls: VerifierCalls | None = None
    diagnostics: tuple[Diagnostic, ...] = ()
    looks: tuple[Look, ...] = ()
    withheld_val_count: int = 0

    def __len__(self) -> int:
        return len(self.representative_indices)

    def get_pair(self, tier: int, prompt: int) -> Pair:
        """Return the row of `prompt` in which the gated `tier` is the small model."""
        return self.tier_pairs[tier][self.representative_indices[prompt]]

    def iter_pairs(self, tier: int, prompts: IntArray) -> Iterator[tuple[int, Pair]]:
        """Yield `(prompt, get_pair(tier, prompt))` in file order.

        The rows are on disk, so file order is faster than hash order.
        """
        rows = self.tier_pairs[tier]
        line_numbers = rows.columns.line_number[self.representative_indices[prompts]]
        sorted_prompts = prompts[np.argsort(line_numbers)]
        sorted_rows = rows.select_rows(self.representative_indices[sorted_prompts])
        return zip(sorted_prompts.tolist(), sorted_rows, strict=True)

    def get_answers(self, prompt: int) -> list[str | None]:
        """Return the answer of each tier to `prompt`."""
        rows = [self.get_pair(tier, prompt) for tier in range(len(self.tier_pairs))]
        return [*(row.answer for row in rows), rows[-1].large_answer]

    def get_split_indices(self, split: int) -> IntArray:
        return np.flatnonzero(self.split == split)

    def get_setting(self, tier: int, field: str) -> Any:
        """Return the value of `field` in a gated tier's rows; None unless there is exactly one."""
        values = self.settings[tier][field]
        return next(iter(values)) if len(values) == 1 else None

    @cached_property
    def models(self) -> list[str | None]:
        """The model of each tier, or None where the rows name none."""
        gated_models = [self.get_setting(tier, "small_model") for tier in range(len(self.settings))]
        return [*gated_models, self.get_setting(-1, "large_model")]

    def get_labelled_mask(self) -> BoolArray:
        """Return whether each prompt has a label for the answer of every tier."""
        return np.asarray((self.correct != UNKNOWN).all(axis=0))

    def get_targeted_mask(self) -> BoolArray:
        """Return the calibration and test prompts that can have a label only for being frequent.

        These splits are labelled in hash order, so that the labelled prompts are a random sample.
        A frequent prompt beyond the point that this order has reached is not part of that sample.
        """
        is_targeted = np.zeros(len(self), dtype=bool)
        if not self.is_frequent.any():
            return is_targeted
        has_label = (self.correct != UNKNOWN).any(axis=0)
        for prompts in map(self.get_split_indices, (CAL, TEST)):
            last_random = prompts[has_label[prompts] & ~self.is_frequent[prompts]].max(initial=-1)
            first_pending = prompts[~has_label[prompts] & (prompts > last_random)].min(
                initial=len(self)
            )
            is_targeted[prompts] = self.is_frequent[prompts] & (prompts > first_pending)
        return is_targeted

    def get_calibration_mask(self, scores: FloatArray) -> BoolArray:
        """Return the answers that a calibration curve uses, of shape (gated tier, prompt)."""
        is_random = (self.split == CAL) & ~self.get_targeted_mask()
        return np.asarray((self.correct[:-1] != UNKNOWN) & ~np.isnan(scores) & is_random)

    def replace_labels(self, correct: LabelArray) -> Self:
        """Return a copy with the labels `correct`, of shape (tier, prompt)."""
        return replace(self, correct=correct)

    def propagate_labels(self) -> Self:
        """Return a copy in which a label also applies to unlabelled equal answers of other tiers.

        An empty answer that is labelled as correct becomes incorrect.
        """
        correct = self.correct.copy()
        for tier, other_tier in permutations(range(len(correct)), 2):
            takes_label = self.answers_equal[tier, other_tier] & (correct[tier] == UNKNOWN)
            np.copyto(correct[tier], correct[other_tier], where=takes_label)
        correct[self.answer_empty & (correct == 1)] = 0
        return self.replace_labels(correct)

    def compute_losses(
        self, target: Target, prompts: IntArray, *, best_case: bool = False
    ) -> LabelArray:
        """Return the loss whose mean `target` limits, if each tier were to serve each prompt.

        Parameters
        ----------
        target : Target
            For a `Budget`, which no label affects, the result is whether the prompt is escalated.
        prompts : array of shape (prompt,)
        best_case : bool, default False
            An unlabelled answer takes the label that gives the largest loss or, if this is true,
            the smallest loss that a review could give.

        Returns
        -------
        array of shape (tier, prompt)
        """
        match target:
            case MaxLoss():
                return self.compute_accuracy_losses(prompts, best_case=best_case)
            case MinAccuracy():
                return (~self._get_correct_mask(prompts, best_case)).astype(np.int8)
            case Budget():
                escalations = np.zeros((len(self.correct), len(prompts)), dtype=np.int8)
                escalations[-1] = 1
                return escalations
        raise TypeError(f"target must be a MaxLoss, MinAccuracy or Budget; got {target!r}.")

    def compute_accuracy_losses(self, prompts: IntArray, *, best_case: bool = False) -> LabelArray:
        """Return the top tier's correctness minus each tier's, as in `compute_losses`.

        An answer that equals the top tier's has loss 0 whatever its label.
        """
        top_labels = self.correct[-1, prompts]
        is_top_correct = top_labels != 0
        if best_case:
            is_top_correct &= top_labels == 1
        is_top_correct |= self.is_top_presumed_correct[prompts]
        losses = is_top_correct.astype(np.int8) - self._get_correct_mask(prompts, best_case)
        losses[self.answers_equal[:, -1, prompts]] = 0
        return losses

    def _get_correct_mask(self, prompts: IntArray, best_case: bool) -> BoolArray:
        """Return which answers are labelled correct or, in the best case, could still be."""
        labels = self.correct[:, prompts]
        if not best_case:
            return labels == 1
        has_content = ~self.answer_missing[:, prompts] & ~self.answer_empty[:, prompts]
        return (labels == 1) | ((labels == UNKNOWN) & has_content)

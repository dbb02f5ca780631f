"""A logistic regression from the hashed words of a task to its category.

It has the features of the learned signal. It is trained in pure Python, because the proxy and
`cascade route` must not import numpy or scikit-learn.
"""

import random
import re
from collections.abc import Mapping
from itertools import pairwise
from math import exp, sqrt
from typing import Self

from msgspec import Struct

from cascade.config.dollars import TOP_CAPABILITY, CategoryConfig
from cascade.dollars.categories.excerpt import extract_excerpt
from cascade.signals.word_features import BUCKET_COUNT, hash_words, split_words

_WORD_SEED = 0
_STEM_SEED = 1
_STEM_LENGTH = 4
_FIRST_UNSPACED_CHARACTER = "\u0e00"  # Thai, and later Chinese and Japanese
_EPOCH_COUNT = 10
_LEARNING_RATE = 2.0
_NOISE_SIZE = 16  # buckets in a random task of the class "none of these"
_MIN_GRADIENT = 1e-3
_MAX_SHORT_LENGTH = 400
_MIN_LOGIT = 0.5  # below it, a task is too unlike the examples
_STOP_WORDS = frozenset(
    b"""a about all also am an and any are as at be been but by can could d did do does for from get
    had has have he hello her hi his how i if in into is it its just like ll m me my need no not of
    on or our please re s she should so some t thanks that the their them then there these they this
    to up us ve want was we were what when where which who why will with would you your""".split()
)


class ExampleModel(Struct, frozen=True):
    """A multinomial model without intercepts. The class "none of these" has the logit 0."""

    category_names: list[str]
    weights: dict[int, list[float]]  # by bucket, one for each of `category_names`

    @classmethod
    def from_categories(cls, categories: Mapping[str, CategoryConfig]) -> Self:
        """Fit the categories that have examples, by seeded stochastic gradient descent.

        Their keywords are examples too. Those of the other categories that require the most capable
        models are examples of "none of these", so that a few shared words do not override them.
        """
        model = cls([name for name, category in categories.items() if category.examples], {})
        rows = [
            (name, buckets)
            for name, category in categories.items()
            for text in (*category.examples, *category.keywords)
            if category.examples or category.floor >= TOP_CAPABILITY
            if (buckets := _hash_task(extract_excerpt(text)))
        ]
        generator = random.Random(0)
        for _ in range(_EPOCH_COUNT):
            generator.shuffle(rows)
            for name, buckets in rows:
                model._update_weights(name, buckets)
                # Without these, unknown words that share a bucket with an example's would count.
                model._update_weights(None, generator.sample(range(BUCKET_COUNT), _NOISE_SIZE))
        return model

    def predict_category(self, text: str) -> str | None:
        """Return the category whose examples the excerpt `text` resembles, or None.

        In a long text, pasted material may outweigh the instruction, so the first and the last
        sentence are tried too.
        """
        sentences = re.split(r"[.:?!] ", text) if len(text) > _MAX_SHORT_LENGTH else [text]
        for part in dict.fromkeys([text, sentences[0], sentences[-1]]):
            logits = self._compute_logits(_hash_task(part))
            if (max_logit := max(logits)) >= _MIN_LOGIT:
                return self.category_names[logits.index(max_logit)]
        return None

    def _compute_logits(self, buckets: list[int]) -> list[float]:
        """The feature vector has length 1, so that one shared word counts less in a long task."""
        rows = [self.weights[bucket] for bucket in buckets if bucket in self.weights]
        if not rows:
            return [0.0] * len(self.category_names)
        return [sum(column) / sqrt(len(buckets)) for column in zip(*rows, strict=True)]

    def _update_weights(self, target_name: str | None, buckets: list[int]) -> None:
        odds = [exp(logit) for logit in self._compute_logits(buckets)]
        total_odds = 1 + sum(odds)
        step_size = _LEARNING_RATE / sqrt(len(buckets))
        rows = [self.weights.setdefault(bucket, [0.0] * len(odds)) for bucket in buckets]
        for index, name in enumerate(self.category_names):
            gradient = odds[index] / total_odds - (name == target_name)
            if abs(gradient) > _MIN_GRADIENT:
                for row in rows:
                    row[index] -= step_size * gradient


def _hash_task(text: str) -> list[int]:
    """Return the buckets of the words of `text` that are not stop words, and of their stems."""
    words = []
    for token in text.replace("\u2019", "'").split():
        if max(token) >= _FIRST_UNSPACED_CHARACTER and len(token) > 1:
            token = " ".join(map("".join, pairwise(token)))
        words += [word for part in token.split() for word in split_words(part)]
    words = [word for word in words if word not in _STOP_WORDS]
    stems = [word.decode()[:_STEM_LENGTH].encode() for word in words]
    return sorted(hash_words(words, _WORD_SEED) | hash_words(stems, _STEM_SEED))

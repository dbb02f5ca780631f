"""Classify a task by the categories' example tasks, or else by their keywords."""

from collections.abc import Mapping
from functools import cached_property
lazy from hashlib import sha256

import msgspec

from cascade.config.dollars import CategoryConfig
from cascade.dollars.categories.excerpt import extract_excerpt
from cascade.dollars.categories.keywords import match_keywords
from cascade.dollars.oracle.run_store import RunStore
lazy from cascade.dollars.categories.example_model import ExampleModel

_MODEL_FORMAT = 1  # part of the cache key; increase it when the features or the training change


class TaskClassifier:
    """Assigns tasks to `categories`. The model of their examples is cached in `run_store`."""

    def __init__(self, categories: Mapping[str, CategoryConfig], run_store: RunStore) -> None:
        self._categories = categories
        self._run_store = run_store
        self._unsaved_key: str | None = None

    def classify_task(self, task: str) -> str:
        text = extract_excerpt(task)
        category = self._model and self._model.predict_category(text)
        return category or match_keywords(text, self._categories)

    def save_model(self) -> None:
        """Cache a newly trained model. A dry run omits this, and writes nothing."""
        if self._unsaved_key:
            content = msgspec.msgpack.encode(self._model)
            self._run_store.save_category_model(self._unsaved_key, content)
            self._unsaved_key = None

    @cached_property
    def _model(self) -> ExampleModel | None:
        if not any(category.examples for category in self._categories.values()):
            return None
        cache_key = sha256(msgspec.json.encode([_MODEL_FORMAT, self._categories])).hexdigest()
        if content := self._run_store.find_category_model(cache_key):
            return msgspec.msgpack.decode(content, type=ExampleModel)
        model = ExampleModel.from_categories(self._categories)
        self._unsaved_key = cache_key
        return model

"""Pairs whose answers are JSON objects with an `intent` and a free-text field."""

import json

from helpers.synthetic_data import make_rows

from cascade.config.fit import DatasetOptions
from cascade.data.pair_table import PairTable
from cascade.fitting.dataset_builder import build_dataset

EXTRACT = "json:intent"


def format_reply(intent, note="text"):
    return json.dumps({"intent": intent, "note": note})


def make_json_rows(count=2000, seed=0, **fields):
    """Return `make_rows` with each answer as the `intent` of replies that never match whole."""
    return [
        row
        | {
            "answer": format_reply(row["answer"], "small"),
            "large_answer": format_reply(row["large_answer"], "large"),
        }
        | fields
        for row in make_rows(count, seed)
    ]


def build_single_dataset(row, **options):
    """Return the dataset of one row, with no scope."""
    pairs = PairTable.from_rows([{"id": "a", "prompt": "question", "u": 0.1} | row])
    return build_dataset(pairs, DatasetOptions(stage="local_fast", **options), scopes=[None])

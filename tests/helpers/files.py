"""Read and write the JSON files of tests."""

import json
from pathlib import Path

REPOSITORY_ROOT = Path(__file__).parents[2]


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return path


def read_rows(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def read_json(path):
    return json.loads(path.read_bytes())

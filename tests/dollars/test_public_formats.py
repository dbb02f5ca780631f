"""The SQL columns and `--json` keys, which must survive any renaming of fields."""

import json
import sqlite3
from contextlib import closing
from unittest.mock import ANY

import pytest
from helpers.dollars import FIXTURES, TASK
from pytest import approx

CONFIG = """
[dollars.models.small]
price_input = 1
price_output = 2
price_cached = 0.5

[dollars.models.large]
price_input = 10
price_output = 20
capability = 2

[dollars.models.unused]
categories = []
"""
RECORD_FLAGS = "--input-tokens 900 --output-tokens 100 --cached-tokens 200 --outcome success"


def select_rows(path, query):
    with closing(sqlite3.connect(path)) as connection:
        connection.row_factory = sqlite3.Row
        return [dict(row) for row in connection.execute(query)]


def describe_schema(path):
    tables = {
        table: select_rows(path, f"PRAGMA table_info({table})")
        for table in ("runs", "cells", "quotes", "category_models")
    }
    pragmas = [select_rows(path, f"PRAGMA {name}") for name in ("application_id", "user_version")]
    return tables, pragmas, select_rows(path, "SELECT type, name FROM sqlite_master ORDER BY name")


@pytest.fixture
def recorded_run(cli):
    cli.config_path.write_text(CONFIG)
    cli.run_command("route", TASK)
    return cli.run_json("record", 1, *RECORD_FLAGS.split())


def test_schema_matches_version_2(cli, recorded_run):
    with closing(sqlite3.connect("released.sqlite")) as connection:
        connection.executescript((FIXTURES / "oracle-v2.sql").read_text())
    assert describe_schema(cli.oracle_path) == describe_schema("released.sqlite")


def test_runs_table_values(cli, recorded_run):
    assert select_rows(cli.oracle_path, "SELECT * FROM runs") == [
        {
            "id": 1,
            "created": ANY,
            "category": "fix",
            "task_characters": 21,
            "chosen": "small",
            "basis": "Cold start",
            "predicted_input": 6,
            "predicted_output": 500,
            "predicted_cost": approx(1006e-6),
            "status": "finished",
            "gateway": None,
            "session": None,
            "finished": ANY,
            "model": "small",
            "calls": '[["small",[900,100,200,0]]]',
            "named_by_hand": 1,
            "token_source": "measured",
            "escalated": None,
            "cost": approx(0.001),
            "baseline": "large",
            "baseline_cost": approx(0.011),
            "success": 1,
            "error": None,
            "fallback": None,
            "extra_calls": "[]",
            "partial_cost": None,
            "unpriced_calls": 0,
        }
    ]


def test_cells_table_values(cli, recorded_run):
    assert select_rows(cli.oracle_path, "SELECT * FROM cells") == [
        {
            "category": "fix",
            "model": "small",
            "day": ANY,
            "samples": 1,
            "successes": 1,
            "failures": 0,
            "gated": 0,
            "escalated": 0,
            "counted": 1,
            "split": 0,
            "input": 900,
            "output": 100,
            "cached": 200,
            "characters": 21,
            "characters_squared": 441,
            "characters_by_input": 18_900,
        }
    ]


def test_quotes_table_values(cli):
    cli.config_path.write_text('[dollars.models."anthropic/claude-haiku-4-5"]')
    cli.run_command("route", TASK)
    (row,) = select_rows(cli.oracle_path, "SELECT * FROM quotes")
    assert row["key"] == "2 None anthropic/claude-haiku-4-5 ://"
    assert json.loads(row["quote"]) == {
        "source": "anthropic/claude-haiku-4-5",
        "token_prices": approx(
            {"input": 1, "output": 5, "cached": 0.1, "cache_write": 1.25, "per_call": 0}
        ),
    }


def test_record_json_keys(recorded_run):
    assert recorded_run == {
        "prediction": 1,
        "status": "finished",
        "category": "fix",
        "model": "small",
        "answered_by": "small",
        "tokens": {
            "input": 900,
            "output": 100,
            "cached": 200,
            "cache_write": 0,
            "source": "measured",
        },
        "cost": approx(0.001),
        "unpriced_calls": 0,
        "outcome": "success",
        "error": None,
    }


def test_route_json_keys(cli, recorded_run):
    estimate = {
        "basis": "Measured",
        "estimated_cost": approx(0.001),
        "estimated_tokens": {
            "input": 900,
            "output": 100,
            "cached": 200,
            "cache_write": 0,
            "total": 1000,
            "source": "measured",
        },
    }
    price = {
        "source": "config",
        "input": 1,
        "output": 2,
        "cached": 0.5,
        "cache_write": 1.25,
        "per_call": 0,
    }
    interval = {"low": approx(0.05, abs=1e-6), "high": 1}
    small_candidate = {
        "model": "small",
        "capability": 0,
        **estimate,
        "prices": [{"model": "small", **price, "max_input": 10**10}],
        "runs": 1,
        "success": {"successes": 1, "failures": 0, "rate": 1, **interval},
        "fit_test": None,
        "why_lost": None,
    }
    assert cli.run_json("route", TASK) == {
        "prediction": 2,
        "category": "fix",
        "capability_floor": 0,
        "min_success": 0.75,
        "model": "small",
        **estimate,
        "confidence": approx(0.25),
        "mode": "cheapest",
        "reason": ANY,
        "candidates": [
            small_candidate,
            dict.fromkeys(small_candidate, ANY),
            {"model": "unused", "why_lost": ANY},
        ],
    }


def test_savings_json_keys(cli, recorded_run):
    totals = {"tasks": 1, "cost": approx(0.001), "baseline_cost": approx(0.011)}
    assert cli.run_json("savings") == {
        "baseline": "large",
        "models": {"small": totals},
        **totals,
        "saved": approx(0.01),
        "saved_share": approx(10 / 11),
        "unpriced_calls": 0,
        "notes": [],
    }

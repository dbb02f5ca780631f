import pytest
from helpers.dollars import TASK, THREE_MODELS

from cascade.dollars.categories.example_model import ExampleModel

EXAMPLE_TABLES = """
[dollars.categories.billing]
examples = [
    "I was charged twice this month",
    "Please refund my last invoice",
    "Add a new card for my subscription",
    "Why did my invoice go up?",
]

[dollars.categories.contracts]
floor = 2
keywords = ["nda"]
examples = [
    "Is this indemnity clause enforceable?",
    "Draft a termination clause for a supplier contract",
    "Who is liable under this agreement?",
    "合同的违约责任是什么",
]
"""


@pytest.mark.parametrize(
    ("task", "expected"),
    [
        (TASK, "fix"),
        ("Fix the failing tests", "fix"),
        ("FIXING a prefix", "fix"),
        ("the suffix of an address", "general"),
        ("fix this security hole", "security"),
        ("find the root\ncause", "debug"),
        ("summarize: " + "word " * 200 + "security " + "word " * 200, "summarize"),
        ("word " * 500 + "Translate that.", "translate"),
        ("migrating the database", "refactor"),
        ("I debugged it", "debug"),
        ("a root-cause analysis", "debug"),
        ("list the vulnerabilities", "security"),
        ("threat modelling", "security"),
        ("I forgot my security question", "general"),
        ("my security question leaks: improve its security", "security"),
        ("reset my password for security reasons", "general"),
        ("Is this code vulnerable to XSS?", "security"),
        ("securing the endpoint", "security"),
        ("How do I secure a loan?", "general"),
        ("Who designed this cathedral?", "general"),
        ("Are securities taxed?", "general"),
        ("security at the airport", "general"),
        ("the security of the airport's API", "security"),
        ("Which security headers?", "security"),
        ("When does the building close?", "general"),
        ("I am building a bot", "feature"),
        ("How do I prove my address?", "general"),
        ("proving the lemma", "design"),
    ],
    ids=lambda value: value[:40],
)
def test_classify_task_with_built_in_keywords(cli, task, expected):
    assert cli.create_router().route(task).category == expected


def test_category_floor_override_keeps_built_in_keywords(cli):
    cli.write_config(THREE_MODELS + "[dollars.categories.fix]\nfloor = 1")
    assert cli.run_json("route", TASK)["model"] == "middle"


@pytest.mark.parametrize("task", ["请修复解析器", "C++ templates"])
def test_category_keywords_match_symbols_and_unspaced_scripts(cli, task):
    cli.write_config(THREE_MODELS + '[dollars.categories.code]\nkeywords = ["c++", "修复"]')
    assert cli.run_json("route", task)["category"] == "code"


def test_category_flag_overrides_keywords(cli):
    cli.write_config()
    assert cli.run_json("route", TASK, "--category", "design")["model"] == "large"


def test_category_flag_suggests_closest_name(cli):
    cli.write_config()
    message = cli.run_command("route", TASK, "--category", "desing", exit_code=3)
    assert "Did you mean 'design'" in message


def test_default_categories_false_leaves_general(cli):
    cli.write_config(dollars_toml="default_categories = false")
    assert cli.run_json("route", TASK)["category"] == "general"


def test_configured_keyword_matches_in_every_sense(cli):
    cli.write_config(THREE_MODELS + '[dollars.categories.account]\nkeywords = ["security"]')
    assert cli.run_json("route", "I forgot my security question")["category"] == "account"


@pytest.mark.parametrize(
    ("task", "expected"),
    [
        ("Can I get a refund for the second charge?", "billing"),
        ("add my card", "billing"),  # examples take precedence over the keyword "add"
        ("Does the termination clause protect us?", "contracts"),
        ("Explain the indemnity clause: " + " ".join(map(str, range(900))), "contracts"),
        ("违约责任", "contracts"),
        ("an NDA", "contracts"),
        (TASK, "fix"),
        ("Audit the invoice service for security vulnerabilities", "security"),
        ("What is the capital of Peru?", "general"),
        ("?", "general"),
    ],
    ids=lambda value: value[:40],
)
def test_classify_task_with_examples(cli, task, expected):
    assert cli.create_router(THREE_MODELS + EXAMPLE_TABLES).route(task).category == expected


def test_example_model_is_cached_until_examples_change(cli, monkeypatch):
    cli.write_config(THREE_MODELS + EXAMPLE_TABLES)
    cli.run_command("route", TASK)
    with monkeypatch.context() as context:
        context.delattr(ExampleModel, "from_categories")
        assert cli.run_json("route", "refund the invoice")["category"] == "billing"
    assert b"invoice" not in cli.oracle_path.read_bytes()
    cli.write_config(THREE_MODELS + EXAMPLE_TABLES.replace("billing", "payments"))
    assert cli.run_json("route", "refund the invoice")["category"] == "payments"

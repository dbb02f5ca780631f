import pytest

from cascade.cli.app import build_parser
from cascade.cli.messages import format_for_command


def format_message(message, command):
    return format_for_command(message, build_parser([]).parse_args(command.split()))


@pytest.mark.parametrize(
    ("command", "message", "expected"),
    [
        ("fit", "Raise max_loss, or c_large.", "Raise --max-loss, or --c-large."),
        ("fit", "tau must be a proportion", "--tau must be a proportion"),
        ("fit", "Set val_sample=300.", "Set --val-sample 300."),
        ("fit", "Set max_loss=0.05.", "Set --max-loss 0.05."),
        ("fit", "got stage='both', c_middle=None.", "got --stage both, no --c-middle."),
        ("fit", "the model's max_loss isn't met", "the model's --max-loss isn't met"),
        ("report", "Use since='2027-01-31T10:00+00:00'.", "Use --since 2027-01-31T10:00+00:00."),
        ("report", "`segments` has no such column", "--by has no such column"),
        ("collect", "set `out` to a file, or probe=False", "set --out to a file, or --no-probe"),
    ],
)
def test_format_for_command_replaces_parameter(command, message, expected):
    assert format_message(message, command) == expected


@pytest.mark.parametrize(
    "message",
    [
        "the stage has no labels since the budget ran out",
        "inference.toml, line 3, [fit] max_loss: wrong",
        "Add max_loss = 0.05 to the file",
        "missing required field 'small_model'",
        "runs/max_loss/a, c_small.jsonl and my_c_small",
        "truncated at max_tokens=32",
        "run `cascade fit --max-loss 0.1`",
    ],
)
def test_format_for_command_keeps_other_text(message):
    assert format_message(message, "fit") == message


def test_format_for_command_keeps_parameters_for_notebook():
    assert format_message("Raise max_loss.", "run 04_fit") == "Raise max_loss."


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("fit", "fit --application a"),
        ("router rollback 3", "router rollback --application a 3"),
        ("sheet import --application a", "sheet import --application a"),
        ("serve --dry-run", "serve --dry-run"),
    ],
)
def test_format_for_command_adds_application_to_suggested_command(command, expected):
    message = format_message(f"Run `cascade {command}`.", "report --application a")

    assert message == f"Run `cascade {expected}`."

import io
import re
import shlex
import subprocess
import sys

import pytest
from helpers.dollars import TASK, THREE_MODELS, format_model_table, get_rejection_reasons
from helpers.files import REPOSITORY_ROOT
from helpers.model_server import make_completion, run_scripted_server


def read_manual_blocks(language):
    page = (REPOSITORY_ROOT / "docs/dollar-routing.md").read_text(encoding="utf-8")
    return re.findall(rf"```{language}\n(.*?)```", page, re.S)


@pytest.fixture
def open_run(cli):
    cli.write_config()
    cli.run_command("route", TASK)


def test_route_without_config_uses_built_in_models(cli):
    output = cli.run_command("route", TASK)
    assert "fix (capability floor 0)" in output
    assert "anthropic/claude-haiku-5-5  [Cold start, confidence 0.00]" in output
    assert re.search(r"\$0\.00\d+ \(\d+ tokens, prior\)", output)
    assert "prediction : #1" in output


def test_route_without_config_stores_runs_in_home_directory(cli, tmp_path):
    cli.run_command("route", TASK)
    assert (tmp_path / "home/.cascade/oracle.sqlite").exists()


def test_route_json_gives_rejection_reasons(cli):
    cli.write_config(
        THREE_MODELS
        + format_model_table("flaky", 1.2, 1)
        + format_model_table("translator", 0.1, 2, categories=["translate"])
    )
    for run_id in (1, 2, 3):
        assert cli.run_json("route", "review this")["model"] == "flaky"
        cli.run_command("record", f"#{run_id}", "--outcome", "failure")
    decision = cli.run_json("route", "review this")
    reasons = get_rejection_reasons(decision)
    assert (decision["model"], reasons["middle"]) == ("middle", None)
    assert reasons["small"] == "capability 0 is below the floor of 1"
    assert reasons["flaky"] == "measured below 75%: 0 of 3 succeeded"
    assert reasons["large"].startswith("costs more")
    assert "categories" in reasons["translator"]


def test_route_dry_run_allocates_no_prediction_number(cli, open_run):
    assert cli.run_json("route", TASK, "--dry-run")["prediction"] is None
    assert cli.run_json("route", TASK)["prediction"] == 2


def test_route_reads_task_from_stdin(cli, monkeypatch):
    cli.write_config()
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO("review café".encode())))
    assert cli.run_json("route", "-")["category"] == "review"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([" "], "empty"),
        (["caf\udce9"], "not UTF-8"),
        ([TASK, "--config", "missing.toml"], "cannot read"),
    ],
)
def test_route_rejects_invalid_input(cli, arguments, message):
    cli.write_config()
    assert message in cli.run_command("route", *arguments, exit_code=3)


@pytest.fixture
def escape_sequence_server(cli):
    completion = make_completion("a\x1b[2Jb\n", model="x\x1b[2J")
    with run_scripted_server(lambda request: completion) as url:
        cli.write_config(format_model_table("small", 1, base_url=url))
        yield


def test_route_pipes_answer_verbatim(cli, escape_sequence_server):
    assert "a\x1b[2Jb" in cli.run_command("route", TASK, "--execute")


def test_route_removes_control_characters_on_terminal(cli, escape_sequence_server, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert "\x1b" not in cli.run_command("route", TASK, "--execute")


def test_route_imports_no_slow_module(cli):
    cli.run_command("route", TASK)  # caches the published prices
    slow_modules = {"pandas", "numpy", "sklearn", "matplotlib", "httpx", "asyncio", "genai_prices"}
    script = (
        "import sys; from cascade.cli import main; "
        f"sys.exit(main(['route', 'fix']) or sorted(sys.modules.keys() & {slow_modules}) or 0)"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")


def test_record_tokens_leaves_outcome_unknown(cli, open_run):
    assert cli.run_json("record", 1, "--tokens", 50)["outcome"] == "unknown"


def test_record_correction_replaces_previous_values(cli, open_run):
    cli.run_command("record", 1, "--tokens", 50)
    cli.run_command("record", 1, "--outcome", "failure")
    cli.run_command(
        "record", 1, "--input-tokens", 900, "--output-tokens", 100, "--outcome", "success"
    )
    assert cli.run_json("record", 1, "--model", "middle")["cost"] == pytest.approx(0.0018)
    small, middle, _ = cli.run_json("route", TASK)["candidates"]
    assert (small["basis"], small["success"]["rate"]) == ("Cold start", None)
    assert (middle["success"]["rate"], middle["estimated_tokens"]["total"]) == (1, 1000)


def test_record_resets_outcome_to_unknown(cli, open_run):
    cli.run_command("record", 1, "--outcome", "success")
    assert cli.run_json("record", 1, "--outcome", "unknown")["outcome"] == "unknown"


@pytest.mark.parametrize(
    ("arguments", "exit_code", "message"),
    [
        ("7 --outcome success", 3, "no prediction #7"),
        (f"{10**30} --outcome success", 3, "no prediction"),
        ("1", 2, "nothing to record"),
        ("1 --input-tokens 5", 2, "Give both"),
        ("1 --tokens -5 --outcome success", 3, "invalid token counts"),
        ("1 --tokens 0", 3, "invalid token counts"),
        (f"1 --tokens {10**30}", 3, "invalid token counts"),
        ("1 --input-tokens 5 --output-tokens 1 --cached-tokens 6", 3, "invalid token counts"),
        ("1 --tokens 5 --model smal", 3, "smal: no price"),
    ],
)
def test_record_with_invalid_arguments_changes_nothing(
    cli, open_run, arguments, exit_code, message
):
    original_bytes = cli.oracle_path.read_bytes()
    assert message in cli.run_command("record", *arguments.split(), exit_code=exit_code)
    assert cli.oracle_path.read_bytes() == original_bytes


def test_manual_console_example_matches_output(cli):
    (transcript,) = read_manual_blocks("console")
    examples = re.findall(r"^\$ cascade (.*)\n([^$\n](?:.*\n)+?)(?=\$ |\Z)", transcript, re.M)
    for command, expected_output in examples:
        assert cli.run_command(*shlex.split(command)) == expected_output
    assert cli.run_json("savings")["tasks"] == 1


def test_manual_config_example_routes_task(cli):
    cli.config_path.write_text(read_manual_blocks("toml")[0])
    assert cli.run_json("route", "write a SQL query")["model"] == "openai/gpt-6-luna"
    assert cli.run_json("route", "I want a refund for this charge")["category"] == "billing"


def test_manual_python_example_records_run(cli):
    cli.write_config()
    (source,) = read_manual_blocks("python")
    exec(source, {})
    (run,) = cli.read_runs()
    assert (run.cost, run.success) == (pytest.approx(0.0012), True)


def test_commands_use_workspace_oracle_from_subdirectory(cli, monkeypatch):
    cli.write_config()
    subdirectory = cli.directory / "notebooks"
    subdirectory.mkdir()
    monkeypatch.chdir(subdirectory)
    assert cli.run_json("route", TASK)["model"] == "small"
    cli.run_command("record", 1, "--tokens", 1000)
    assert cli.run_json("savings")["models"]["small"]["tasks"] == 1
    assert cli.oracle_path.exists()
    assert not any(subdirectory.iterdir())

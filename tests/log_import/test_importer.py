import re
import shlex
import sqlite3
import stat
import zlib
from collections import Counter
from contextlib import closing
from pathlib import Path

import httpx
import pytest
from helpers.files import REPOSITORY_ROOT, read_rows, write_rows
from helpers.logs import (
    make_litellm_record,
    make_logged_completion,
    make_messages,
    make_spend_record,
)
from helpers.model_server import make_completion, make_token_logprobs, run_scripted_server
from helpers.review_sheets import fill_verdicts, save_sheet

from cascade import InputError
from cascade.cli import main
from cascade.config.loader import load_config
from cascade.errors import UsageError
from cascade.fitting.traffic.periods import MixedPeriodsError
from cascade.log_import import import_logs
from cascade.log_import.diagnostics import SkippedRecord, SkipReason
from cascade.log_import.logged_call import LoggedCall
from cascade.log_import.sample import CallSample
from cascade.workbench import collect, fit, pair, read_pairs

RECORDS = [make_litellm_record(index) for index in range(72)]  # January 1 to 3


def list_indices(harness):
    return [int(row["messages"][-1]["content"].split()[1]) for row in harness.read_prompts()]


def draw_sample(identities, size, seed):
    with closing(sqlite3.connect(":memory:")) as database:
        sample = CallSample(database, "sample", size, seed)
        for identity in identities:
            sample.add_call(LoggedCall(source_format="", identity=str(identity)))
        return [int(call.identity) for call in sample]


def test_sample_is_uniform():
    counts = Counter(index for seed in range(400) for index in draw_sample(range(20), 5, seed))
    # Each count is Binomial(400, 0.25), whose standard deviation is 8.7.
    assert all(65 < counts[index] < 135 for index in range(20))


def test_sample_ignores_order_and_copies():
    assert draw_sample([*range(99, -1, -1), *range(100)], 9, 0) == draw_sample(range(100), 9, 0)


def test_import_with_larger_size_extends_sample(harness):
    harness.import_records(*RECORDS, sample_size=10)
    first_indices = list_indices(harness)
    result = harness.import_records(*RECORDS, sample_size=25)
    assert (list_indices(harness)[:10], len(set(list_indices(harness)))) == (first_indices, 25)
    assert (result.new_prompt_count, result.earlier_prompt_count) == (15, 0)
    assert len(harness.read_answers()) == 25


def test_import_with_other_seed_reports_earlier_prompts(harness):
    harness.import_records(*RECORDS, sample_size=10)
    result = harness.import_records(*RECORDS, sample_size=10, seed=1)
    assert result.earlier_prompt_count == len(harness.read_prompts()) - 10 > 0


def test_import_completes_interrupted_import(harness):
    harness.import_records(*RECORDS)
    expected = harness.prompts_path.read_bytes(), harness.log_path.read_bytes()
    harness.prompts_path.write_bytes(expected[0][:1000])
    harness.import_records(*RECORDS)
    assert (harness.prompts_path.read_bytes(), harness.log_path.read_bytes()) == expected


def test_import_counts_record_in_two_formats_once(harness):
    result = harness.import_records(make_litellm_record(), make_spend_record())
    assert (result.prompt_count, result.duplicate_count) == (1, 1)


def test_import_distinguishes_records_with_same_response_id(harness):
    records = [record | {"id": "chatcmpl-1"} for record in RECORDS]
    assert harness.import_records(*records).prompt_count == len(RECORDS)


def test_import_selects_period(harness):
    result = harness.import_records(*RECORDS, since="2027-01-01T12:00Z", until="2027-01-02")
    assert sorted(list_indices(harness)) == list(range(12, 48))
    assert result.skipped == {SkippedRecord(SkipReason.OUTSIDE_PERIOD): 36}


@pytest.mark.parametrize(
    ("model", "expected_indices"), [(None, [1]), ("mini", [0, 2]), (["mini", "large"], [0, 1, 2])]
)
def test_import_selects_model(harness, model, expected_indices):
    fields = {"model": "mini", "response": make_logged_completion(model="mini")}
    result = harness.import_records(
        RECORDS[0] | fields, RECORDS[1], RECORDS[2] | fields, model=model
    )
    assert sorted(list_indices(harness)) == expected_indices
    assert result.skipped.total() == 3 - len(expected_indices)
    assert result.reused_count == (1 in expected_indices)


@pytest.mark.parametrize(("application", "expected"), [("queue", [0]), ("other", [1]), (None, [1])])
def test_import_selects_application(harness, tmp_path, application, expected):
    harness.write_config(
        '[applications.queue]\nsystem_prompt_contains = "the queue"\n[applications.other]'
    )
    records = [RECORDS[0], make_litellm_record(1, messages=make_messages(1)[1:])]
    config = load_config(harness.config_path, application=application)
    harness.prompts_path = import_logs(
        write_rows(tmp_path / "a.jsonl", records), config
    ).prompts_path
    assert list_indices(harness) == expected
    assert harness.read_answers()[0].get("application") == application


def test_import_counts_invalid_line(harness, tmp_path):
    path = write_rows(tmp_path / "a.jsonl", RECORDS[:2])
    path.write_bytes(path.read_bytes()[:-20])
    result = import_logs(tmp_path / "a.*", harness.config_path)
    assert result.skipped == {SkippedRecord(SkipReason.MALFORMED): 1}
    assert "a.jsonl, line 2" in str(result)


def test_import_writes_private_files(harness):
    harness.import_records(RECORDS[0])
    modes = {stat.S_IMODE(path.stat().st_mode) for path in (harness.prompts_path, harness.log_path)}
    assert modes == {0o600}


def test_import_rejects_own_prompts_file(harness):
    write_rows(harness.prompts_path, [{"prompt": "Mine"}])
    with pytest.raises(InputError, match="not from an import"):
        harness.import_records(RECORDS[0])
    assert (harness.read_prompts(), harness.read_answers()) == ([{"prompt": "Mine"}], [])


def test_import_without_usable_record_names_causes(harness):
    with pytest.raises(InputError, match=r"no request can be imported.*the call failed"):
        harness.import_records(make_litellm_record(status="failure"))
    assert not harness.prompts_path.exists()


@pytest.mark.parametrize("options", [{"sample_size": 0}, {"since": "May"}])
def test_import_rejects_invalid_argument(harness, options):
    with pytest.raises(UsageError, match=next(iter(options))):
        harness.import_records(RECORDS[0], **options)


def test_fit_detects_change_in_logged_traffic(harness, tmp_path):
    response = make_logged_completion("returns")
    harness.import_records(
        *(make_litellm_record(index) for index in range(150)),
        *(make_litellm_record(index, response=response) for index in range(150, 300)),
    )
    transport = httpx.MockTransport(lambda _: httpx.Response(200, json=make_completion("billing")))
    collect(config_path=harness.config_path, transport=transport)
    pairs = read_pairs(pair(harness.log_path, stage="local_fast", out=tmp_path / "p.jsonl").path)
    with pytest.raises(MixedPeriodsError) as error_info:
        fit(pairs, stage="local_fast", max_loss=0.05, c_small=1, c_large=10)
    assert error_info.value.since.startswith("2027-01-07")


def test_manual_page_leads_from_log_to_report(tmp_path, monkeypatch, capsys):
    requested_models = Counter()

    def answer_request(body):
        requested_models[body["model"]] += 1
        u = (zlib.crc32(body["messages"][-1]["content"].encode()) % 999 + 1) / 1000
        answer = "billing" if u < 0.9 else "returns"
        entries = [make_token_logprobs(1 - u / 2, u / 2, answer), make_token_logprobs(0.9, 0.1, "")]
        return make_completion(answer, model=body["model"], entries=entries)

    page = (REPOSITORY_ROOT / "docs/logs.md").read_text(encoding="utf-8")
    blocks = re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL)
    (config,) = [text for language, text in blocks if language == "toml"]
    commands = [
        shlex.split(line, comments=True)
        for language, text in blocks
        if language == "sh"
        for line in text.splitlines()
    ]
    large_model = re.findall(r'model = "(.*)"', config)[-1]
    response = make_logged_completion(model=large_model)
    # The page's model refuses a temperature, so its log has none.
    fields = {"model": large_model, "response": response, "model_parameters": {"max_tokens": 50}}
    records = [make_litellm_record(index, **fields) for index in range(600)]
    monkeypatch.chdir(tmp_path)
    write_rows(Path("litellm.jsonl"), records)
    with run_scripted_server(answer_request) as base_url:
        config = re.sub(r'base_url = ".*"', f'base_url = "{base_url}"', config)
        # A published price applies only at the provider's own address.
        Path("inference.toml").write_text(f"{config}price_input = 2\nprice_output = 8")
        for _, *arguments in commands:
            if arguments[:2] == ["sheet", "import"]:
                (sheet,) = Path("data").glob("*.xlsx")
                rows = fill_verdicts(sheet, is_correct=lambda _, answer: answer == "billing")
                save_sheet(sheet, rows)
            assert main(arguments) == 0, capsys.readouterr()
    assert list(requested_models.values()) == [600]
    assert large_model not in requested_models
    assert len(read_rows(Path("data/pairs.jsonl"))) == 600
    assert Path("reports/report.html").exists()

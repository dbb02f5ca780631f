from pathlib import Path

import pytest
from helpers.files import read_json
from helpers.workspaces import write_prompts_csv

from cascade.cli import main
from cascade.workbench.project_template import create_workspace

BOOKING_LOG = Path("data/demo/booking.jsonl.gz")


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    create_workspace(tmp_path)
    monkeypatch.chdir(tmp_path)
    write_prompts_csv(Path("prompts.csv"), 3)


def list_files():
    return {path for path in Path().rglob("*") if path.is_file()}


def test_demo_certifies_booking_by_day_in_files_of_its_own():
    existing_files = list_files()

    assert main(["demo", "booking"]) == 0

    metadata = read_json(Path("reports/demo-booking-router.json"))["fit"]
    assert (metadata["is_demo"], metadata["certified"]) == (True, True)
    assert metadata["options"]["extract"] == "json:day"
    assert "This is the demo." in Path("reports/demo-booking-report.html").read_text("utf-8")
    assert all("demo-booking" in str(path) for path in list_files() - existing_files)


@pytest.mark.parametrize("content", [None, b'{"request_id": "mine"}\n'])
def test_demo_writes_nothing_without_its_recording(content, capsys):
    BOOKING_LOG.unlink()
    if content:
        BOOKING_LOG.write_bytes(content)
    existing_files = list_files()

    assert main(["demo", "booking"]) == 3

    assert "cascade init ." in capsys.readouterr().err
    assert list_files() == existing_files


def test_fit_never_writes_booking_demo_to_served_router(capsys):
    assert main(["pair", "--observations", str(BOOKING_LOG)]) == 0
    flags = ["--data", "data/demo-booking-pairs.jsonl", "--out", "reports/fast-router.json"]

    assert main(["fit", *flags]) == 3

    assert "demo" in capsys.readouterr().err
    assert not Path("reports/fast-router.json").exists()


@pytest.mark.parametrize("path", [str(BOOKING_LOG), "data/demo-booking-pairs.jsonl"])
def test_collect_never_appends_to_file_of_booking_demo(path, capsys):
    assert main(["collect", "--prompts", "prompts.csv", "--out", path]) == 3

    assert "is a file of the demo" in capsys.readouterr().err

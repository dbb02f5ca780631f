import pickle
import sys

import pytest

from cascade.comparison.extractor import AnswerExtractor
from cascade.config.fit import FitOptions
from cascade.config.loader import load_optional_config
from cascade.errors import InputError

EXTRACT = "python:answers:get_label"
SOURCE = """
from pathlib import Path
Path(__file__).with_name("imported").touch()
def get_label(answer):
    return answer.split("=")[1] or None
"""


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "answers.py").write_text(SOURCE)
    path = tmp_path / "inference.toml"
    path.write_text(f'[fit]\nc_small = 1\nc_large = 9\nextract = "{EXTRACT}"')
    return load_optional_config(path)


def test_function_is_imported_from_config_directory(config):
    assert config.resolve_fit_options().extractor.is_equal("a=1", "b=1")


@pytest.mark.parametrize("answer", ["raises", "none="])
def test_function_that_raises_or_returns_none_fails_extraction(config, answer):
    assert config.resolve_fit_options().extractor.normalize(answer) == ""


def test_edited_function_is_imported_again(config, tmp_path):
    assert not config.resolve_fit_options().extractor.is_equal("a=1", "a=2")
    (tmp_path / "answers.py").write_text(SOURCE.replace("[1]", "[0]"))
    assert config.resolve_fit_options().extractor.is_equal("a=1", "a=2")


def test_stored_function_is_not_imported(config, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stored = config.resolve_fit_options().to_dict()
    with pytest.raises(InputError, match="a router file cannot import code"):
        FitOptions.from_stored(stored, {"extract": None}).extractor.normalize("a=1")
    with pytest.raises(InputError, match="a router file cannot import code"):
        AnswerExtractor(stored["extract"])
    assert not (tmp_path / "imported").exists()


def test_stored_function_is_imported_if_config_names_it(config):
    options = FitOptions.from_stored(config.resolve_fit_options().to_dict(), config.fit)
    assert options.extractor.is_equal("a=1", "b=1")


def test_trusted_name_survives_pickling(config):
    assert AnswerExtractor(pickle.loads(pickle.dumps(config.fit["extract"]))).normalize("a=1")


@pytest.mark.parametrize(
    ("extract", "message"),
    [("python:absent:run", "cannot import absent"), (f"{EXTRACT}s", "Did you mean 'get_label'")],
)
def test_missing_function_is_reported(config, extract, message):
    with pytest.raises(InputError, match=message):
        config.resolve_fit_options({"extract": extract}).extractor.normalize("")

import pytest
from helpers.files import REPOSITORY_ROOT

from cascade import Router
from cascade.router.metadata import FitMetadata, FittedModels, FittedServer


def test_metadata_reads_released_file():
    metadata = Router.load(REPOSITORY_ROOT / "tests" / "fixtures" / "router-v1.json").metadata
    assert metadata.models == FittedModels(small="smollm2-135m", large="smollm2-1.7b")
    assert metadata.certificate.score_threshold == 0.14527577744511244
    assert (metadata.snapshot.row_count, metadata.val_kept_share) == (260, 0.75)
    assert (metadata.test_labelled_count, metadata.test_accuracy) == (59, 42 / 59)


@pytest.mark.parametrize(
    "document",
    [
        None,
        [],
        "text",
        {"unknown": 1},
        {"models": ["a"], "server": 3, "data": None, "split": {"seed": 3}},
        {"dropped": "yes", "certificate": 1, "options": [], "notes": "text", "test": 0.9},
    ],
)
def test_from_json_uses_defaults_for_foreign_values(document):
    assert FitMetadata.from_json(document) == FitMetadata()


def test_from_json_keeps_valid_field_beside_invalid_one():
    metadata = FitMetadata.from_json({"server": {"max_tokens": "many", "drop_stop_token": True}})
    assert metadata.server == FittedServer(drop_stop_token=True)


def test_from_json_keeps_invalid_stage_and_model_as_mismatches():
    metadata = FitMetadata.from_json({"stage": 1, "models": {"small": {"name": "a"}}})
    assert (metadata.stage, metadata.models.small) == ("1", '{"name": "a"}')


def test_metrics_are_unknown_for_foreign_layout():
    metadata = FitMetadata.from_json({"validation": {"kept_share": 75}, "test": {"accuracy": 0.9}})
    assert (metadata.val_kept_share, metadata.test_accuracy) == (None, None)

import inspect
from dataclasses import MISSING, fields
from datetime import UTC, date, datetime

import pytest

from cascade.config.fit import CHOICES, FitOptions
from cascade.errors import UsageError
from cascade.workbench import fit, preview
from cascade.workbench.explorer import Explorer
from cascade.workbench.labelling import Bench

VALID_OPTIONS = {"stage": "local_fast", "c_small": 1, "c_large": 10, "max_loss": 0.02}
ANSWER_AND_LABEL_OPTIONS = {"extract": "json:a", "checker": "checks:run", "label_budget": 0}
JOINT_OPTIONS = {"stage": "both", "c_middle": 3}


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"stage": "local_fst"}, "stage must be one of .* got 'local_fst'"),
        ({"accept_labels": ["reference", "checker"]}, "accept_labels must be one of"),
        ({"extract": "last-number"}, "Did you mean 'last_number'"),
        ({"extract": "json:a,"}, "extract must list field names"),
        ({"extract": "regex:("}, "invalid regular expression"),
        ({"extract": "python:module"}, "extract must be"),
        ({"checker": "checks.py"}, "checker must be"),
        ({"label_budget": -1}, "label_budget must be an integer"),
        ({"signal": "x"}, "signal must be one of"),
        ({"accept_labels": "judge"}, "accept_labels must be one of"),
        ({"max_loss": None}, "Exactly one target .* got none"),
        ({"tau": 0.9}, "got max_loss and tau"),
        ({"max_loss": 2}, "max_loss must be a proportion"),
        ({"max_loss": 0}, "max_loss must be a proportion"),
        ({"c_small": None}, "c_small and c_large must both be set"),
        ({"c_large": True}, "c_large must be a finite cost"),
        ({"val_sample": 1.5}, "val_sample must be an integer"),
        ({"c_middle": 3}, "got stage='local_fast', c_middle=3.0"),
        ({"stage": "both"}, "got stage='both', c_middle=None"),
        (JOINT_OPTIONS | {"max_loss": None, "budget": 5}, "stage='both' requires"),
        (JOINT_OPTIONS | {"method": "ucci"}, "stage='both' requires"),
        ({"method": "ucci", "signal": "learned"}, "requires signal='u'"),
    ],
)
def test_fit_options_reject_invalid_value(overrides, expected_message):
    with pytest.raises(UsageError, match=expected_message):
        FitOptions(**VALID_OPTIONS | overrides)


@pytest.mark.parametrize(
    ("value", "expected"), [(None, "human"), ("", "human"), (["human", "reference"], "reference")]
)
def test_fit_options_normalize_accept_labels(value, expected):
    assert FitOptions(**VALID_OPTIONS, accept_labels=value).accept_labels == expected


def test_ucci_method_resolves_auto_signal_to_u():
    assert FitOptions(**VALID_OPTIONS, method="ucci", signal="auto").signal == "u"


def test_from_mapping_ignores_other_keys():
    assert FitOptions.from_mapping(VALID_OPTIONS | {"pairs": []}) == FitOptions(**VALID_OPTIONS)


def test_to_dict_omits_unset_answer_and_label_options():
    assert not FitOptions(**VALID_OPTIONS).to_dict().keys() & ANSWER_AND_LABEL_OPTIONS.keys()


def test_to_dict_omits_only_since():
    options = FitOptions(
        **VALID_OPTIONS,
        **ANSWER_AND_LABEL_OPTIONS,
        since="2027-01-31",
        verifier="other",
        prices={"small": {"input": 1, "output": 2}},
    )
    stored_keys = options.to_dict().keys()
    assert {field.name for field in fields(FitOptions)} ^ stored_keys == {"since"}


@pytest.mark.parametrize(
    "value", ["2027-01-31", "2027-01-31T01:00+01:00", date(2027, 1, 31), datetime(2027, 1, 31)]
)
def test_since_accepts_date_or_time(value):
    assert FitOptions(**VALID_OPTIONS, since=value).since_time == datetime(2027, 1, 31, tzinfo=UTC)


@pytest.mark.parametrize("value", ["yesterday", "31/01/2027", 2027])
def test_since_rejects_other_values(value):
    with pytest.raises(UsageError, match="since must be an ISO 8601"):
        FitOptions(**VALID_OPTIONS, since=value)


@pytest.mark.parametrize("entry_point", [fit, preview, Bench, Explorer])
def test_entry_point_lists_every_option_with_its_default(entry_point):
    parameters = inspect.signature(entry_point).parameters
    for field in (field for field in fields(FitOptions) if field.name != "since"):
        assert parameters[field.name].kind is inspect.Parameter.KEYWORD_ONLY
        if field.default is not MISSING:
            assert parameters[field.name].default == field.default


@pytest.mark.parametrize("entry_point", [fit, preview, Bench, Explorer, FitOptions])
def test_entry_point_documents_every_option_and_choice(entry_point):
    types_by_name = {}
    for line in inspect.getdoc(entry_point).splitlines():
        names, _, type_text = line.partition(" : ")
        types_by_name |= dict.fromkeys(names.split(", "), type_text)
    assert {field.name for field in fields(FitOptions)} <= types_by_name.keys()
    for option, choices in CHOICES.items():
        assert all(f'"{choice}"' in types_by_name[option] for choice in choices)

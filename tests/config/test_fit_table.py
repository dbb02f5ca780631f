import pytest

from cascade.config.fit_table import save_fit_options
from cascade.config.loader import load_optional_config
from cascade.errors import InputError, UsageError

COSTS = "c_small = 1\nc_large = 10\n"


@pytest.fixture
def load_fit_table(tmp_path):
    def load_text(text, tier_names=("fast", "strong")):
        tiers = [
            f'[tiers.{name}]\nbase_url = "http://a.test"\nmodel = "m"\n' for name in tier_names
        ]
        (tmp_path / "inference.toml").write_text(f"[fit]\n{text}\n{''.join(tiers)}")
        return load_optional_config(tmp_path / "inference.toml")

    return load_text


def test_arguments_override_table_and_table_overrides_defaults(load_fit_table):
    config = load_fit_table(f'{COSTS}compare = "json"\nsignal = "learned"\nsince = 2027-01-31')
    options = config.resolve_fit_options({"signal": "u", "compare": "", "c_small": None, "out": 1})
    assert (options.signal, options.compare, options.c_small) == ("u", "json", 1)
    assert (options.max_loss, options.since) == (0.02, "2027-01-31T00:00:00+00:00")


def test_target_argument_replaces_configured_target(load_fit_table):
    options = load_fit_table(f"{COSTS}max_loss = 0.05").resolve_fit_options({"tau": 0.9})
    assert (options.max_loss, options.tau) == (None, 0.9)


@pytest.mark.parametrize(
    ("tier_names", "expected"),
    [
        ((), "local_fast"),
        (("fast", "cloud"), "local_fast"),
        (("strong", "cloud"), "local_strong"),
        (("fast", "strong", "cloud"), "both"),
    ],
)
def test_default_stage_follows_tiers(load_fit_table, tier_names, expected):
    assert load_fit_table("", tier_names).resolve_fit_keywords()["stage"] == expected


@pytest.mark.parametrize(
    ("stage", "expected"), [(None, (1, 4, 10)), ("local_fast", (1, 4)), ("local_strong", (4, 10))]
)
def test_stage_selects_costs_of_its_tiers(load_fit_table, stage, expected):
    config = load_fit_table(f"{COSTS}c_middle = 4", ("fast", "strong", "cloud"))
    assert config.resolve_fit_options({"stage": stage}).costs == expected


def test_missing_cost_has_no_default(load_fit_table):
    with pytest.raises(UsageError, match="c_small and c_large must both be set"):
        load_fit_table("c_small = 1").resolve_fit_options()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("max_loss = 2", "line 2.*proportion"),
        ('signal = "lerned"', "line 2.*'learned'"),
        ("c_small = true", "line 2.*cost"),
        ("val_sample = 0.5", "line 2.*integer"),
        ("small_model = 1", "line 2.*string"),
        ("max_loss = 0.02\ntau = 0.9", "line 3.*one target"),
    ],
)
def test_invalid_value_is_rejected_on_load(load_fit_table, text, message):
    with pytest.raises(InputError, match=message):
        load_fit_table(text)


def test_save_changes_only_given_value(load_fit_table):
    path = load_fit_table(f"# Ours.\nmax_loss = 0.02  # agreed\n{COSTS}").path
    path.chmod(0o640)
    expected = path.read_text().replace("0.02", "0.053")
    save_fit_options(path, {"max_loss": 0.053})
    assert (path.read_text(), path.stat().st_mode & 0o777) == (expected, 0o640)


def test_save_replaces_previous_target(load_fit_table):
    path = load_fit_table("max_loss = 0.02").path
    save_fit_options(path, {"tau": 0.9})
    assert load_optional_config(path).fit == {"tau": 0.9}


def test_save_creates_table(tmp_path):
    path = tmp_path / "inference.toml"
    path.write_text("enabled = true\n[router]\nenabled = true")
    save_fit_options(path, {"signal": "learned"})
    assert load_optional_config(path).fit == {"signal": "learned"}


@pytest.mark.parametrize("values", [{"max_loss": 5}, {"loss": 0.1}, {"tau": 0.9, "budget": 3}])
def test_save_leaves_file_unchanged_on_invalid_values(load_fit_table, values):
    path = load_fit_table(COSTS).path
    text = path.read_text()
    with pytest.raises((UsageError, InputError)):
        save_fit_options(path, values)
    assert path.read_text() == text

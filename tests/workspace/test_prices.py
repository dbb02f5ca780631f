import pytest

from cascade.config.fit import FitOptions
from cascade.workspace.settings import load_workspace

CONFIG = """
[fit]
c_small = 1
c_large = 12.6

[tiers.fast]
base_url = "http://127.0.0.1:8081/v1"
model = "local"
price_input = 0
price_output = 0

[tiers.strong]
base_url = "https://api.openai.com/v1"
model = "gpt-4.1"
"""


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({}, {"small": 0, "large": 8}),
        ({"c_large": 5}, {"small": 0}),
        ({"large_model": "gpt-4o"}, {"small": 0}),
        ({"stage": "local_strong"}, {"small": 8}),
    ],
)
def test_fit_options_have_prices_of_selected_tiers(tmp_path, arguments, expected):
    (path := tmp_path / "inference.toml").write_text(CONFIG)
    workspace = load_workspace(path, pairs=tmp_path / "data/pairs.jsonl", **arguments)
    prices = FitOptions.from_mapping(workspace.get_fit_keywords()).prices
    assert {role: values["output"] for role, values in prices.items()} == expected

import pytest

from cascade.llm.model_names import is_same_model


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("gpt-4o", "gpt-4o-2024-08-06", True),
        ("gpt-4", "openai/gpt-4-0613", True),
        ("claude-x-20250101", "claude-x@20250101", True),
        ("/models/Qwen3-4B.gguf", "qwen3-4b:latest", True),
        ("gpt-4o-2024-05-13", "gpt-4o-2024-08-06", False),
        ("gpt-4o", "gpt-4o-mini", False),
        ("alice/tuned", "bob/tuned", False),
        ("qwen3:4b", "qwen3:8b", False),
        ("qwen3-4b", "qwen3-4b-2507", False),
        ("checkpoint", "checkpoint-5000", False),
    ],
)
def test_is_same_model_compares_names(first, second, expected):
    assert is_same_model(first, second) is is_same_model(second, first) is expected

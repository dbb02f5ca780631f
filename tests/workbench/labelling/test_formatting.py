import random
import re

import pytest

from cascade.workbench.labelling.formatting import format_text


def get_text(nodes):
    return "".join(node if isinstance(node, str) else get_text(node.children) for node in nodes)


def collect_tags(nodes):
    elements = [node for node in nodes if not isinstance(node, str)]
    return {tag for node in elements for tag in (node.tag, *collect_tags(node.children))}


def test_format_text_indents_json_without_changing_literals():
    nodes = format_text('{"a":1.10,"a":12345678901234567890123,"b":["\\u00e9"]}')
    assert get_text(nodes) == (
        '{\n  "a": 1.10,\n  "a": 12345678901234567890123,\n  "b": [\n    "\\u00e9"\n  ]\n}'
    )


def test_format_text_renders_markdown_structure():
    nodes = format_text("## Plan\n\n- **one**\n\n| a |\n|---|\n| `b` |\n\n```python\nx = 1\n```")
    assert collect_tags(nodes) >= {"h2", "ul", "li", "strong", "table", "code", "pre"}


@pytest.mark.parametrize(
    "text",
    [
        "plain prose",
        '{"cut": "off',
        "[" * 5000,
        "# comment\ndef f(*args, **kwargs):\n    return 1",
        "steps:\n  - run: make\n    shell: bash\nname:\n    x",
        "| a |\n|---|\n| b | a cell that Markdown drops |",
    ],
    ids=["prose", "invalid JSON", "deep JSON", "code", "YAML", "excess cell"],
)
def test_format_text_leaves_other_text_verbatim(text):
    assert format_text(text) is None


@pytest.mark.parametrize(
    "fragment",
    [
        "2*3*4",
        "2**3 + 4**5",
        "__init__",
        r"\(x\) \* &amp;",
        "<script>alert(1)</script> <img src=x>",
        "![chart](https://example.invalid/a.png) [link](javascript:alert(1))",
    ],
)
def test_format_text_keeps_fragment_as_text(fragment):
    nodes = format_text(f"## Title\n\n{fragment}")
    assert (get_text(nodes), collect_tags(nodes)) == (f"Title{fragment}", {"h2", "p"})


def test_format_text_splits_prose_into_paragraphs():
    assert [node.children for node in format_text("# one\n\ntwo *x*")] == [["# one"], ["two *x*"]]


def test_format_text_keeps_list_numbers():
    assert get_text(format_text("1. a\n1. b\n7. c")) == "1.a1.b7.c"


def test_format_text_loses_no_word_of_random_markdown():
    generator = random.Random(0)
    pieces = [
        "\n",
        "\n\n",
        "- ",
        "1. ",
        "> ",
        "## ",
        "**",
        "*",
        "`",
        "```",
        "|",
        "---",
        "  ",
        "<b>",
    ]
    formatted_count = 0
    for _ in range(500):
        text = "".join(generator.choices([*pieces, "word ", "42"], k=25))
        if (nodes := format_text(text)) is not None:
            formatted_count += 1
            assert re.findall(r"\w", get_text(nodes)) == re.findall(r"\w", text), text
    assert formatted_count > 100

"""Formats an answer for reading: indents JSON, renders Markdown and highlights code.

The result is a tree of elements, never HTML, and the browser builds it from a fixed set of tags.
HTML, links, images, entities and backslash escapes are not parsed, so they stay visible as text
and load nothing.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, lru_cache

import msgspec
from markdown_it import MarkdownIt
from markdown_it.token import Token as MarkdownToken
from markdown_it.tree import SyntaxTreeNode
from pygments.lexers import get_lexer_by_name  # type: ignore[import-untyped]
from pygments.token import Token  # type: ignore[import-untyped]
from pygments.util import ClassNotFound  # type: ignore[import-untyped]

from cascade.workbench.labelling.messages import Element, Node

_MAX_TEXT_LENGTH = 30_000  # a longer text is shown verbatim, so that parsing delays no verdict
_CACHE_SIZE = 128  # every state message repeats the preloaded tasks
_MARKDOWN_RULES = ("backticks", "blockquote", "emphasis", "fence", "heading", "hr", "list", "table")
# Text without any of these is not treated as Markdown: a fence, bold text, a list item, a table,
# a heading of level 2 or more ("# " could be a comment in code), or inline code.
_MARKDOWN_PATTERN = re.compile(
    r"^ {0,3}(?:```|~~~|#{2,6} |(?:[-*]|\d+\.) \S|\|.*\|$)|(?<!\S)(?:\*\*\w.*\*\*|`[^`\n]+`)",
    re.MULTILINE,
)
_INDENTED_LINE_PATTERN = re.compile(r"^(?:\t| {2})", re.MULTILINE)
_CLASS_BY_TOKEN_TYPE = frozendict(
    {
        Token.Comment: "comment",
        Token.Keyword: "keyword",
        Token.Name.Tag: "key",
        Token.Name.Function: "key",
        Token.String: "string",
        Token.Number: "number",
    }
)


@lru_cache(_CACHE_SIZE)
def format_text(text: str) -> list[Node] | None:
    """Return the elements that display `text`, or None if it should be shown verbatim."""
    if len(text) > _MAX_TEXT_LENGTH:
        return None
    if (indented_json := _indent_json(text)) is not None:
        return [Element("pre", _highlight_code(indented_json, "json"))]
    if not _MARKDOWN_PATTERN.search(text):
        return _split_paragraphs(text)
    tokens = _get_parser().parse(text)
    lines = text.split("\n")
    if any(_has_meaningful_indentation(token, lines) for token in tokens if token.children):
        return None
    nodes = list(_convert_children(SyntaxTreeNode(tokens)))
    # The parser can drop content, such as the cells of a table beyond its header's last column.
    return nodes if _extract_alphanumerics(nodes) == _extract_alphanumerics([text]) else None


@cache
def _get_parser() -> MarkdownIt:
    return MarkdownIt("zero").enable(_MARKDOWN_RULES)


def _split_paragraphs(text: str) -> list[Node] | None:
    """Return prose as paragraphs, which are spaced like those of Markdown in the other answer."""
    if "\n\n" not in text or _INDENTED_LINE_PATTERN.search(text):
        return None
    return [Element("p", [paragraph.strip()]) for paragraph in text.split("\n\n")]


def _has_meaningful_indentation(paragraph: MarkdownToken, lines: Sequence[str]) -> bool:
    """Return whether a paragraph looks like unfenced code or YAML, which Markdown would flatten."""
    start, end = paragraph.map or (0, 0)
    widths = {len(line) - len(line.lstrip()) for line in lines[start + 1 : end]}
    is_top_level = paragraph.level == 1
    content = "\n".join(lines[start:end]) if is_top_level else paragraph.content
    return len(widths) > 1 or bool(_INDENTED_LINE_PATTERN.search(content))


def _indent_json(text: str) -> str | None:
    """Return a JSON object or array indented, with its literals and duplicate keys unchanged."""
    if not text.lstrip().startswith(("{", "[")):
        return None
    try:
        return msgspec.json.format(text, indent=2)
    except msgspec.MsgspecError, RecursionError, UnicodeError:
        return None


def _highlight_code(code: str, language: str) -> list[Node]:
    try:
        lexer = get_lexer_by_name(language, stripnl=False, ensurenl=False)
    except ClassNotFound:
        return [code]
    nodes: list[Node] = []
    for token_type, text in lexer.get_tokens(code):
        names = (name for parent, name in _CLASS_BY_TOKEN_TYPE.items() if token_type in parent)
        name = next(names, None)
        nodes.append(Element("span", [text], name) if name else text)
    return nodes


def _convert_children(parent: SyntaxTreeNode) -> Iterator[Node]:
    for node in parent.children:
        match node.type:
            case "text":
                yield node.content
            case "inline":
                yield from _convert_children(node)
            case "code_inline":
                yield Element("code", [node.content])
            case "fence":
                yield from _convert_fence(node.content.removesuffix("\n"), node.info.strip())
            case "list_item":
                marker = f"{node.info}{node.markup}" if node.info else node.markup.replace("*", "•")
                content = Element("div", list(_convert_children(node)))
                yield Element("li", [Element("span", [marker], "marker"), content])
            case "em" | "strong" if not _is_intended_emphasis(node):
                yield from (node.markup, *_convert_children(node), node.markup)
            case _:
                yield Element(node.tag, list(_convert_children(node)))


def _convert_fence(code: str, language: str) -> Iterator[Node]:
    # The label shows that the answer has a fence, which can make it wrong.
    yield Element("div", [f"```{language}"], "fence")
    if language == "json":
        code = _indent_json(code) or code
    yield Element("pre", _highlight_code(code, language))


def _is_intended_emphasis(node: SyntaxTreeNode) -> bool:
    """Return False for markers that may be content, as in `2*3*4` and `__init__`."""
    previous = node.previous_sibling
    preceding_text = previous.content if previous and previous.type == "text" else ""
    return "*" in node.markup and not re.search(r"[\w).]\Z", preceding_text)


def _extract_alphanumerics(nodes: Iterable[Node]) -> str:
    return "".join(
        re.sub(r"[\W_]+", "", node)
        if isinstance(node, str)
        else _extract_alphanumerics(node.children)
        for node in nodes
    )

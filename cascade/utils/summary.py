"""Display a result with the same text in a terminal and in a notebook."""

from collections.abc import Iterator
lazy from html import escape

from cascade.errors import escape_control_characters


class SummaryMixin:
    """Derives `repr` and the notebook's HTML from `format_lines`, which subclasses implement."""

    def format_lines(self) -> Iterator[str]:
        """Yield the headline, then one line of plain text per detail."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return escape_control_characters("\n  ".join(self.format_lines()))

    def _repr_html_(self) -> str:
        headline, *details = map(escape, self.format_lines())
        items = "".join(f"<li>{detail}</li>" for detail in details)
        return format_html_block(f"<b>{headline}</b><ul>{items}</ul>")


def format_html_block(html: str) -> str:
    """Return `html` in an element in which MathJax does not take dollar signs for formulas."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{html}</div>'

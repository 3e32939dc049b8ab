"""A table of text, laid out for a terminal or a notebook."""

import textwrap
from abc import ABC, abstractmethod
from html import escape
from typing import NamedTuple

_COLUMN_GAP = "  "
_FACT_GAP = "    "  # between the two columns of facts
_NOTE_WIDTH = 88  # at least


class Table(NamedTuple):
    title: str
    facts: list[tuple[str, str]]  # names and values, shown in two columns above the rows
    header: list[str]
    sections: list[tuple[str, list[list[str]]]]  # a heading, which may be empty, and its rows
    notes: list[str]

    def text(self) -> str:
        sections = [(printable(name), [[*map(printable, row)] for row in rows]) for name, rows in self.sections]
        all_rows = [self.header, *(row for _, rows in sections for row in rows)]
        widths = [max(map(len, column)) for column in zip(*all_rows, strict=True)]

        def line(row: list[str]) -> str:
            return _COLUMN_GAP.join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])])

        table_width = len(line(self.header))
        fact_width = self._fact_width(table_width)
        if self.facts:  # widen the first column until the rows are as wide as two facts
            widths[0] += max(2 * fact_width + len(_FACT_GAP) - table_width, 0)
        rule = "-" * len(line(self.header))
        lines = [printable(self.title), rule]
        if self.facts:
            lines += [*self._fact_lines(fact_width), rule]
        lines.append(line(self.header))
        for name, rows in sections:
            if name:
                lines += ["", name]
            lines += map(line, rows)
        notes = [textwrap.fill(printable(note), max(len(rule), _NOTE_WIDTH)) for note in self.notes]
        return "\n".join([*lines, rule, *notes])

    def _fact_width(self, table_width: int) -> int:
        """Return the width of one column of facts: half of the table's, or more if a fact needs it."""
        needed = [len(name + _COLUMN_GAP + value) for name, value in self.facts]
        return max([(table_width - len(_FACT_GAP)) // 2, *needed])

    def _fact_lines(self, width: int) -> list[str]:
        """Return the facts in two columns of this width, the first half of them on the left."""
        facts = [name + value.rjust(width - len(name)) for name, value in self.facts]
        n_lines = (len(facts) + 1) // 2
        return [_FACT_GAP.join(facts[at::n_lines]) for at in range(n_lines)]

    def html(self) -> str:
        def row(cells: list[str], tag: str = "td") -> str:
            rest = "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells[1:])
            return f'<tr><th style="text-align:left">{escape(cells[0])}</th>{rest}</tr>'

        facts = "".join(row(list(fact)) for fact in self.facts)
        body = ""
        for name, rows in self.sections:
            if name:
                body += f'<tr><th colspan="{len(self.header)}" style="text-align:center">{escape(name)}</th></tr>'
            body += "".join(map(row, rows))
        # The classes keep MathJax from typesetting a name with dollar signs in it.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p><strong>{escape(self.title)}</strong></p>'
            + (f"<table>{facts}</table>" if facts else "")
            + f"<table><thead>{row(self.header, 'th')}</thead><tbody>{body}</tbody></table>"
            + "".join(f"<p>{escape(note)}</p>" for note in self.notes)
            + "</div>"
        )


class Tabular(ABC):
    """A result that prints as a table, and perhaps as others below that."""

    @abstractmethod
    def _table(self) -> Table: ...

    def _tables(self) -> list[Table]:
        return [self._table()]

    def __repr__(self) -> str:
        return "\n\n".join(table.text() for table in self._tables())

    def _repr_html_(self) -> str:
        return "".join(table.html() for table in self._tables())


def printable(text: str) -> str:
    """Spell out line breaks, terminal escapes and invisible characters, which would break the layout.

    A table is read by people, and its columns must line up. That is why this escapes more than `cli.printable`.
    """
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def number(value: float) -> str:
    """Format with four decimals, or in scientific notation where those would say too little or too much."""
    return f"{value:.4f}" if value == 0 or 0.001 <= abs(value) < 1e7 else f"{value:.3e}"


def probability(value: float) -> str:
    """Format a p-value. One near float64's underflow is shown as a bound, and never as zero."""
    if value >= 1e-4:
        return f"{value:.4f}"
    return "<1e-300" if value < 1e-300 else f"{value:.1e}"

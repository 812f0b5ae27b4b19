"""A table of formatted cells, and its rendering as plain text, Markdown or LaTeX."""

import re
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from rich.cells import cell_len

_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_MARKDOWN_SPECIAL_CHARACTER = re.compile(r"([\\`*_\[\]<>|&~$])")
_LATEX_ESCAPES = str.maketrans(
    {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "[": "{[}",
        "]": "{]}",
        **{character: f"\\{character}" for character in "&%$#_{}"},
    }
)
_COLUMN_SEPARATOR = "  "
_INDENT = "  "


@dataclass(frozen=True)
class Column:
    """A table column.

    Attributes:
        heading: The text of the header cell.
        is_text: Whether the column is left-aligned text. Other columns are right-aligned numbers.
        is_essential: Whether the column is still shown if the table is wider than the terminal.
        styles: The CSS class, `better` or `worse`, of each cell text that a page highlights.
    """

    heading: str
    is_text: bool = False
    is_essential: bool = True
    styles: Mapping[str, str] = field(default_factory=dict)


_ROW_NOTE_COLUMN = Column("note", is_text=True)

ColumnSpec = tuple[Column, Callable[[Any], object]]
"""A column, and the function that returns its cell for a record."""


@dataclass(frozen=True)
class Table:
    """A table whose cells are formatted but not escaped.

    `notes` are sentences that follow it. `row_notes` is empty, or has a text for each row that is shown on that row.
    """

    title: str
    columns: Sequence[Column]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str]
    row_notes: Sequence[str] = ()

    @classmethod
    def from_records(
        cls,
        title: str,
        records: Iterable[Any],
        column_specs: Sequence[ColumnSpec],
        notes: Sequence[str],
        row_notes: Sequence[str] = (),
    ) -> Self:
        """Build a table with one row for each of `records`."""
        columns = [column for column, _ in column_specs]
        rows = [[str(get_cell(record)) for _, get_cell in column_specs] for record in records]
        return cls(title, columns, rows, notes, row_notes if any(row_notes) else ())

    @property
    def headings(self) -> list[str]:
        return [column.heading for column in self.columns]

    def inline_row_notes(self) -> Self:
        """Return the table with its `row_notes`, if it has any, as a last column."""
        if not self.row_notes:
            return self
        rows = [[*row, note] for row, note in zip(self.rows, self.row_notes, strict=True)]
        return replace(self, columns=[*self.columns, _ROW_NOTE_COLUMN], rows=rows, row_notes=())


def render_plain(table: Table, width: int | None = None) -> str:
    """Render a table and its notes as plain text, without its title.

    Args:
        table: The table. If it has no rows, only its notes are rendered.
        width: The terminal's width in characters, or None for no limit. A wider table is reduced to its essential
            columns. With a limit, each row note is wrapped below its row.
    """
    notes = format_paragraphs(table.notes, width)
    if not table.rows:
        return notes
    if not width:
        table = table.inline_row_notes()
    lines = align_columns(table.headings, table.rows, _get_numeric_indices(table.columns)).split("\n")
    if width and max(map(cell_len, lines)) > width:
        lines = _render_narrow(table)
    for index, note in enumerate(table.row_notes, 1):
        if note and width:
            wrapped = textwrap.wrap(note, width, initial_indent=2 * _INDENT, subsequent_indent=2 * _INDENT)
            lines[index] = "\n".join([lines[index], *wrapped])
    return "\n".join([*lines, "", notes])


def render_markdown(table: Table) -> str:
    """Render a table and its notes as GitHub-flavoured Markdown, without its title."""
    table = table.inline_row_notes()
    delimiter_row = ["---" if column.is_text else "---:" for column in table.columns]
    lines = [_format_markdown_row(row) for row in (table.headings, delimiter_row, *table.rows)]
    notes = [_escape_markdown(note) for note in table.notes]
    return "\n".join([*lines, "", *notes])


def render_latex(table: Table) -> str:
    """Render a table as a LaTeX `tabular` environment, preceded by its notes as comments."""
    alignments = "".join("l" if column.is_text else "r" for column in table.columns)
    if table.row_notes:
        alignments += "p{5cm}"
        table = table.inline_row_notes()
    lines = [
        *(f"% {_escape_control_characters(note)}" for note in table.notes),
        rf"\begin{{tabular}}{{{alignments}}}",
        r"\hline",
        _format_latex_row(table.headings, table.columns),
        r"\hline",
        *(_format_latex_row(row, table.columns) for row in table.rows),
        r"\hline",
        r"\end{tabular}",
    ]
    return "\n".join(lines)


def add_title(title: str, text: str) -> str:
    """Return `text` below an underlined `title`."""
    return f"{title}\n{'-' * len(title)}\n{text}"


def format_paragraphs(paragraphs: Iterable[str], width: int | None = None) -> str:
    """Join paragraphs with newlines, and escape their control characters.

    Args:
        paragraphs: The paragraphs' texts.
        width: The number of characters at which to wrap, with a hanging indent. None disables wrapping.
    """
    texts = [_escape_control_characters(paragraph) for paragraph in paragraphs]
    if width:
        texts = [textwrap.fill(text, width, subsequent_indent=_INDENT) for text in texts]
    return "\n".join(texts)


def align_columns(headings: Sequence[str], rows: Iterable[Sequence[str]], right_aligned: Sequence[int] = ()) -> str:
    """Pad cells into plain-text columns, and escape their control characters. No cell is truncated.

    Args:
        headings: The header row.
        rows: The remaining rows.
        right_aligned: The indices of the columns to align right.
    """
    escaped_rows = [[_escape_control_characters(cell) for cell in row] for row in (headings, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*escaped_rows, strict=True)]
    lines = []
    for row in escaped_rows:
        padded_cells = []
        for index, cell in enumerate(row):
            padding = " " * (widths[index] - cell_len(cell))
            padded_cells.append(padding + cell if index in right_aligned else cell + padding)
        lines.append(_COLUMN_SEPARATOR.join(padded_cells).rstrip())
    return "\n".join(lines)


def _render_narrow(table: Table) -> list[str]:
    """Return the header and each row with only the essential columns. The first column's values become subheadings."""
    indices = [index for index, column in enumerate(table.columns) if index > 0 and column.is_essential]
    columns = [table.columns[index] for index in indices]
    headings = [column.heading for column in columns]
    rows = [[row[index] for index in indices] for row in table.rows]
    header_line, *row_lines = align_columns(headings, rows, _get_numeric_indices(columns)).split("\n")

    lines = [_INDENT + header_line]
    subheading = None
    for row, row_line in zip(table.rows, row_lines, strict=True):
        prefix = "" if row[0] == subheading else f"{_escape_control_characters(row[0])}\n"
        subheading = row[0]
        lines.append(prefix + _INDENT + row_line)
    return lines


def _get_numeric_indices(columns: Sequence[Column]) -> list[int]:
    return [index for index, column in enumerate(columns) if not column.is_text]


def _format_markdown_row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(map(_escape_markdown, cells))} |"


def _format_latex_row(cells: Sequence[str], columns: Sequence[Column]) -> str:
    escaped_cells = []
    for cell, column in zip(cells, columns, strict=True):
        text = _escape_control_characters(cell).translate(_LATEX_ESCAPES)
        if not column.is_text:
            text = text.replace("-", "$-$")  # a minus sign in place of a hyphen
        escaped_cells.append(text)
    return " & ".join(escaped_cells) + r" \\"


def _escape_markdown(text: str) -> str:
    return _MARKDOWN_SPECIAL_CHARACTER.sub(r"\\\1", _escape_control_characters(text))


def _escape_control_characters(text: str) -> str:
    """Replace each control character by its Python escape sequence, so that names cannot control the terminal."""
    return _CONTROL_CHARACTER.sub(lambda match: match[0].encode("unicode_escape").decode(), text)

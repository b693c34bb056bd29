"""A report for a terminal."""

import textwrap
from collections.abc import Iterator

from supple._report.parts import Data, Section
from supple._report.sections import sections
from supple._text import printable

_WIDTH = 100
_WIDEST_COLUMN = 44


def render(report: Data, full: bool) -> str:
    return "\n\n".join("\n".join(_lines(section)) for section in sections(report, full))


def _lines(section: Section) -> Iterator[str]:
    yield section.title
    for note in section.notes:
        yield from _wrapped("  ", printable(note))
    rows = [[printable(cell) for cell in row] for row in section.rows]
    if len(section.header) > 2 and rows:
        rows.insert(0, list(section.header))
    # A cell that is too wide for its column has the next one on a line below it.
    widths = [
        max((len(cell) for cell in column if len(cell) <= _WIDEST_COLUMN), default=0)
        for column in zip(*rows, strict=True)
    ][:-1]
    indent = 2 + sum(width + 2 for width in widths)
    for *first, last in rows:
        start = "  " + "".join(f"{cell:{size}}  " for cell, size in zip(first, widths, strict=True))
        if len(start) > indent:
            yield from _wrapped("  ", start[2:])
            start = " " * max(indent, 6)
        yield from _wrapped(start, last)
    for note in section.footnotes:
        yield from _wrapped("  ", printable(note))


def _wrapped(start: str, text: str) -> list[str]:
    return textwrap.wrap(
        text,
        max(_WIDTH, len(start) + _WIDEST_COLUMN),
        initial_indent=start,
        subsequent_indent=" " * len(start),
        break_long_words=False,
        break_on_hyphens=False,
    ) or [start]

"""Small things that reports and the command line spell alike."""

import unicodedata
from collections.abc import Sequence
from itertools import accumulate

COLUMNS = 80


def printable(text: str) -> str:
    """A model's names must not reach a terminal as control characters."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def shortened(text: str, columns: int) -> str:
    """Without its middle, if it would take more of a terminal's columns."""
    widths = [2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text]
    if sum(widths) <= columns:
        return text
    room = columns - len("...")
    head = sum(1 for width in accumulate(widths) if width <= room // 3)
    tail = sum(1 for width in accumulate(reversed(widths)) if width <= room - room // 3)
    return f"{text[:head]}...{text[len(text) - tail :]}"


def byte_count(count: float) -> str:
    for unit in ("bytes", "KiB", "MiB", "GiB"):
        if count < 1024 or unit == "GiB":
            break
        count /= 1024
    return f"{count:,.0f} {unit}" if unit == "bytes" else f"{count:,.1f} {unit}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(items: Sequence[str], most: int = 3) -> str:
    """The first few, and how many more there are."""
    if len(items) <= most:
        return ", ".join(items)
    return f"{', '.join(items[:most])} and {len(items) - most} more"

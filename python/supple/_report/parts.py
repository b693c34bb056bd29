"""What the sections of a report are made of."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from supple._text import listed

Data: TypeAlias = Mapping[str, Any]

LONGEST_BRIEF_FORMULA = 120
"""A brief report can do without a longer one, counted with the abbreviations that it needs."""


@dataclass
class Section:
    title: str
    notes: list[str] = field(default_factory=list)
    header: Sequence[str] = ()
    rows: list[Sequence[str]] = field(default_factory=list)
    code: Sequence[int] = ()
    """The columns that hold names and formulas."""
    footnotes: list[str] = field(default_factory=list)
    formulas: list[str] = field(default_factory=list)
    """Those that it shows, so that their abbreviations can be listed."""


def node_name(origin: str) -> str:
    return origin.removeprefix("node ")


def node_names(origins: Sequence[str], most: int = 2) -> str:
    return listed([node_name(origin) for origin in dict.fromkeys(origins)], most)


def sizes_in_words(given: Mapping[str, int]) -> str:
    return listed([f"{name}={size}" for name, size in given.items()], 6)

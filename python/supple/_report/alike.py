"""Rows that differ only in the numbers of their names, as those of a model's layers do."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import TypeVar

T = TypeVar("T")

_MOST_ALIKE = 4
_NAME = re.compile(r"\b[A-Za-z_]\w*")


def grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    """Each item alone and in order, but many with one key together where the first of them is."""
    keyed = [(key(item), item) for item in items]
    alike = defaultdict(list)
    for each, item in keyed:
        alike[each].append(item)
    groups = []
    for each, item in keyed:
        if len(alike[each]) <= _MOST_ALIKE:
            groups.append([item])
        elif alike[each][0] is item:
            groups.append(alike[each])
    return groups


def unnumbered(formula: str, abbreviations: Mapping[str, str]) -> str:
    """With `n_2` as `n`, and each abbreviation as what it stands for, to a depth of one."""

    def plain(match: re.Match[str]) -> str:
        if match[0] in abbreviations:
            return f"({unnumbered(abbreviations[match[0]], {})})"
        return re.sub(r"_\d+$", "", match[0])

    return _NAME.sub(plain, formula)

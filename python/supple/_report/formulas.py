"""The formulas of a report. They read as Python expressions, and the compiler evaluates them."""

import ast
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from supple._core import evaluate_formula

_NAME = re.compile(r"\b[A-Za-z_]\w*")
_RESERVED = {"min", "max", "select", "broadcast", "and", "or", "not"}


class Formulas:
    def __init__(self, report: Mapping[str, Any]) -> None:
        self.abbreviations: Mapping[str, str] = report["abbreviations"]

    def value(self, formula: str | int, sizes: Mapping[str, int]) -> int:
        """Raises KeyError with the name of a size that is missing."""
        known = dict(sizes)

        def size_of(name: str) -> int:
            if name not in known:
                known[name] = evaluate_formula(self.abbreviations[name], size_of)
            return known[name]

        return evaluate_formula(str(formula), size_of)

    def names_in(self, formula: str | int) -> set[str]:
        """The dims and abbreviations that it uses, also by way of abbreviations."""
        found: set[str] = set()
        pending = [str(formula)]
        while pending:
            new = set(_NAME.findall(pending.pop())) - found - _RESERVED
            pending += [self.abbreviations[name] for name in new if name in self.abbreviations]
            found |= new
        return found

    def length(self, formula: str) -> int:
        """Its characters, with those of the abbreviations that it needs."""
        names = self.names_in(formula)
        return len(formula) + sum(len(self.abbreviations.get(name, "")) for name in names)

    def shape_in(self, type: str) -> list[str]:
        """The formulas in a type such as "float32[n, 3]"; none unless it is a tensor's."""
        match = re.fullmatch(r"\w+(\[[^?.]*\])", type)
        sizes = _parse(match[1]) if match else None
        return list(map(ast.unparse, sizes.elts)) if isinstance(sizes, ast.List) else []

    def dims_in(self, formula: str | int) -> set[str]:
        return self.names_in(formula) - self.abbreviations.keys()


@lru_cache(maxsize=4096)
def _parse(formula: str) -> ast.expr:
    return ast.parse(formula, mode="eval").body

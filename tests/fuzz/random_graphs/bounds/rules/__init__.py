"""The bounds of the operators that round.

A rule is a function of a node and its operands, of which the floats are balls. It follows the
specification's formula, and allows for each order of operations that a careful engine may choose.
It may raise `Undecided`.
"""

import importlib
import pkgutil

_RULES = {}
_CHAINS = ("elementwise", "reductions")


def rule(*ops: str):
    def register(function):
        _RULES.update(dict.fromkeys(ops, function))
        return function

    return register


def find(op: str):
    return _RULES.get(op)


def keeps_halves_wide(op: str) -> bool:
    """Whether it takes the float16 results of others like it as they are in float32."""
    return op in _RULES and _RULES[op].__module__.endswith(_CHAINS)


for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

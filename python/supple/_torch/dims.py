"""The names and the bounds of an exported program's dynamic dims."""

import re
from collections.abc import Iterator
from typing import Any

import onnx_ir as ir
import torch

from supple import _hints
from supple._core import Error
from supple._torch import Bounds


def dynamic_sizes(program: Any) -> Iterator[tuple[str, int, Any]]:
    """The input's name, the axis and the `SymInt` of each dynamic dim."""
    for node in program.graph.find_nodes(op="placeholder"):
        value = node.meta.get("val")
        if node.name in program.graph_signature.user_inputs and isinstance(value, torch.Tensor):
            for axis, size in enumerate(value.shape):
                if isinstance(size, torch.SymInt) and size.node.expr.free_symbols:
                    yield node.name, axis, size


def symbol_names(program: Any) -> dict[str, str]:
    """For each of PyTorch's symbols, the name of its `Dim`, or else one such as "x_dim0"."""
    names = _given_names(program)
    sizes = sorted(dynamic_sizes(program), key=lambda each: not each[2].node.expr.is_symbol)
    for input, axis, size in sizes:
        expression = size.node.expr
        for symbol in expression.free_symbols:
            name = f"{input}_dim{axis}" + ("" if expression.is_symbol else f"_{symbol}")
            while name in names.values():
                name += "_"
            names.setdefault(str(symbol), name)
    return names


def bounds_of(model: ir.Model, program: Any, given: Bounds | None) -> Bounds:
    """The program's bounds by the model's names for its dims, narrowed by the given ones."""
    names = {
        f"{value.name}:{axis}": str(size)
        for value in model.graph.inputs
        for axis, size in enumerate(value.shape or ())
        if not isinstance(size, int)
    }
    named = _given_names(program)
    bounds: dict[str, tuple[int | None, int | None]] = {}
    for input, axis, size in dynamic_sizes(program):
        ends = _ends(size.node.expr, program.range_constraints, named)
        if ends != (None, None):
            bounds[names[f"{input}:{axis}"]] = ends
    if given is not None:
        _hints.bounds(given)
    for key, ends in (given or {}).items():
        name = names.get(key, key)
        own = bounds.get(name, (None, None))
        least = max((end for end in (own[0], ends[0]) if end is not None), default=None)
        most = min((end for end in (own[1], ends[1]) if end is not None), default=None)
        if name in bounds and least is not None and most is not None and least > most:
            span = "..".join("" if end is None else str(end) for end in own)
            raise Error(f"bounds of dim '{key}': {tuple(ends)} leaves none of its sizes {span}")
        bounds[name] = least, most
    return bounds


def _ends(expression: Any, ranges: Any, named: dict[str, str]) -> tuple[int | None, int | None]:
    if expression not in ranges:
        return None, None
    least, most = ranges[expression].lower, ranges[expression].upper
    # PyTorch traces a dim without a `Dim` of its own as at least 2, yet lets 0 and 1 run.
    if least <= 2 and not all(str(symbol) in named for symbol in expression.free_symbols):
        least = 0
    return int(least) if least > 0 else None, int(most) if most < 2**63 - 2 else None


def _given_names(program: Any) -> dict[str, str]:
    """A program that was loaded from a file has none."""
    names: dict[str, str] = {}
    for _, _, size in dynamic_sizes(program):
        environment = size.node.shape_env
        for symbol, sources in environment.var_to_sources.items():
            root = environment.replace(symbol).free_symbols
            for source in sources:
                # That of a derived dim is a formula in one name, such as "2*n + 1".
                formula = environment.source_name_to_debug_name.get(source.name, "")
                name = re.search(r"[^\W\d]\w*", formula)
                is_own = formula.isidentifier() == environment.replace(symbol).is_symbol
                if name and is_own and len(root) == 1 and name[0] not in names.values():
                    names.setdefault(str(*root), name[0])
    return names

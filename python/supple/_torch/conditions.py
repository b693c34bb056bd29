"""Makes an ONNX model refuse the sizes that its exported program refuses.

A program holds only for sizes that take the branches it was traced through, and that fit its
derived dims. PyTorch keeps those conditions as Python expressions, which its ONNX exporter drops.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary

import onnx_ir as ir
import sympy
from onnx_ir.passes.common import NameFixPass
from torch.utils import _pytree as pytree
from torch.utils._sympy.printers import PythonPrinter

from supple._core import Error
from supple._torch import dims
from supple._torch.formulas import Builder

# How many guards an environment had before any conversion, which adds to the program's own.
_first_counts: WeakKeyDictionary[Any, int] = WeakKeyDictionary()


@contextmanager
def of(program: Any) -> Iterator[list[str]]:
    """Gives the program's conditions, and at the end of the block adds those of its conversion."""
    sizes = list(dims.dynamic_sizes(program))
    conditions = [*_of_dims(program), *_of_tracing(program)]
    if not sizes:
        yield conditions
        return
    environment = sizes[0][2].node.shape_env
    count = _first_counts.setdefault(environment, len(environment.guards))
    spellings = {}
    for input, axis, size in sizes:
        offset, factor, symbol = _linear(size)
        whole = f"{input}.shape[{axis}]"
        if (offset, factor) == (0, 1):
            spellings[str(symbol)] = whole
        spellings.setdefault(str(symbol), f"(({whole} - {offset}) // {factor})")
    yield conditions
    for input, axis, size in sizes:
        if size.node.expr.is_number:
            raise Error(
                f"PyTorch's ONNX exporter takes the model only with axis {axis} of input {input!r} "
                f"fixed at {size.node.expr}: export it with that dim static"
            )
    for guard in environment.guards[count:]:
        # These only choose between layouts in memory.
        if not (isinstance(guard.expr, sympy.Ne) and guard.expr.rhs == 1):
            text = PythonPrinter().doprint(guard.expr)
            conditions.append(re.sub(r"\w+", lambda word: spellings.get(word[0], word[0]), text))


def enforce(model: ir.Model, conditions: list[str]) -> None:
    """Passes the first output through a node for each condition, which fails unless that holds."""
    graph = model.graph
    for condition in dict.fromkeys(conditions):
        builder = Builder(graph)
        holds = builder.translate(condition)
        output = graph.outputs[0]
        first = builder.node("Constant", value_ints=[0])
        count = builder.node("Unsqueeze", builder.node("Cast", holds, to=ir.DataType.INT64), first)
        copies = builder.node("Concat", count, builder.node("Shape", output), axis=0)
        expanded = builder.node("Expand", output, copies)
        checked = builder.node("Squeeze", expanded, first)
        builder.nodes[-1].name = f"the exported program requires {condition}"
        checked.name, checked.type, checked.shape = output.name, output.type, output.shape
        graph.extend(builder.nodes)
        graph.outputs[0] = checked
    NameFixPass()(model)


def _of_dims(program: Any) -> list[str]:
    """That shared dims are equal, and 2*n + 1 is odd. Tracing relates that to n."""
    conditions = []
    firsts: dict[Any, str] = {}
    for input, axis, size in dims.dynamic_sizes(program):
        this = f"{input}.shape[{axis}]"
        if (first := firsts.setdefault(size.node.expr, this)) != this:
            conditions.append(f"{this} == {first}")
        offset, factor, symbol = _linear(size)
        if symbol.is_symbol and factor > 1:
            conditions.append(f"{this} % {factor} == {offset % factor}")
    return conditions


def _linear(size: Any) -> tuple[Any, Any, Any]:
    """1, 2 and n for 1 + 2*n."""
    offset, term = size.node.expr.as_coeff_Add()
    factor, symbol = term.as_coeff_Mul()
    return offset, factor, symbol


def _of_tracing(program: Any) -> list[str]:
    """PyTorch's guards, with "d_u.shape[0]" in place of "L['d']['u'].size()[0]"."""
    specs = program.graph_signature.input_specs
    inputs = [spec.arg.name for spec in specs if spec.kind.name == "USER_INPUT"]
    positional, keywords = pytree.tree_unflatten(inputs, program.call_spec.in_spec)
    parameters = program.module_call_graph[0].signature.forward_arg_names or ()
    arguments = dict(zip(parameters, positional, strict=False)) | keywords
    spellings = {
        "L" + pytree.keystr(path): name
        for scope in (arguments, {"args": positional}, {"flat_args": inputs})
        for path, name in pytree.tree_leaves_with_path(scope)
        if name is not None
    }
    conditions = []
    for condition in program._guards_code:
        for spelling, name in reversed(sorted(spellings.items())):
            condition = condition.replace(spelling, name)
        conditions.append(condition.replace(".size()", ".shape"))
    return conditions

"""Shape functions as objects."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from supple import _arguments, _core
from supple._core import Error, IrDim, IrType
from supple._ir import dims
from supple._ir.dims import LARGEST, Size
from supple._ir.types import Type

_Argument: TypeAlias = tuple[list[int], np.ndarray[Any, Any] | None]

_NO_BOUND = 2**31 - 1
"""A bound as high as this comes from an integer type, and says nothing about the model."""


class ShapeFunction:
    """Gives the shapes that an operator, a kernel or a model returns, without running it.

    `print` shows its formulas, and a call evaluates them.
    """

    def __init__(self, module: _core.IrModule, name: str) -> None:
        self._module, self._name = module, name
        kind, parameters, result, self._learned, self._conditions = module.summarize(name, None, {})
        self.kind: str = kind
        """It is "data_independent" if the inputs' shapes give the outputs', "upper_bound" if they
        give a bound for each size that they leave open, and else "data_dependent"."""
        self.inputs: dict[str, Type] = {name: Type(type) for name, type in parameters}
        self.outputs: dict[str, Type] = {key: Type(type) for key, type in self._named(result)}
        """Their sizes are formulas of the inputs' dims, and of those in `learned`."""
        self.learned: dict[str, Size | None] = {
            symbol.text(): dims.from_core(bound) if bound else None
            for symbol, _, bound in self._learned
        }
        """The numbers that only a run finds, each with its upper bound if it has one."""
        self.conditions: tuple[Size, ...] = tuple(dims.from_core(c) for c, _ in self._conditions)
        """What the inputs' dims must meet."""
        self._names = [name for name, _ in parameters]

    def __call__(self, /, *arguments: Any, **named: Any) -> dict[str, Any]:
        """The shape of each output. Inputs that a run would refuse for their shapes raise `Error`.

        Inputs are given by position, by name or in a dict. Each is a shape, or an array where its
        elements matter. A dim can be given by its name instead.

        A size in the result is an `int` if it is known, a `range` if it has only a bound, and else
        None. An output that is no tensor has the shape None.
        """
        if len(arguments) == 1 and isinstance(arguments[0], Mapping):
            return self(**arguments[0], **named)
        if len(arguments) > len(self._names):
            raise Error(f"expected at most {len(self._names)} inputs, got {len(arguments)}")
        given = dict(zip(self._names, arguments, strict=False))
        sizes = {}
        for name, value in named.items():
            if name in given:
                raise Error(f"input '{name}' is given twice")
            if name in self.inputs:
                given[name] = value
            elif dims.is_size(value):
                sizes[_arguments.text("a dim", name)] = _arguments.integer(name, value, 0, LARGEST)
            else:
                raise Error(f"there is no input '{name}'; the inputs are {', '.join(self._names)}")
        listed = [self._argument(name, given.get(name)) for name in self._names]
        result = self._module.summarize(self._name, listed, sizes)[2]
        return {name: _shape(type) for name, type in self._named(result)}

    def _argument(self, name: str, given: object) -> _Argument | None:
        if given is None or self.inputs[name].dtype is None:
            return None
        if isinstance(given, np.ndarray | np.generic):
            if given.dtype.newbyteorder("=") != self.inputs[name].dtype and given.dtype.kind != "U":
                raise Error(f"input '{name}' must be {self.inputs[name]}, but holds {given.dtype}")
            return list(given.shape), np.asarray(given)
        if not isinstance(given, list | tuple):
            raise _arguments.refusal(f"input '{name}'", "a shape or an array", given)
        return [_arguments.integer(f"a size of '{name}'", n, 0, LARGEST) for n in given], None

    def _named(self, result: IrType) -> list[tuple[str, IrType]]:
        fields = result.fields()
        if fields is None:
            return [("result", result)]
        names = self._module.outputs() if self._name == "main" else map(str, range(len(fields)))
        return list(zip(names, fields, strict=True))

    def __repr__(self) -> str:
        lines = [f"shape function of {self._name}: {self.kind}"]
        lines += [f"  in   {name}: {type}" for name, type in self.inputs.items()]
        lines += [f"  out  {name}: {type}" for name, type in self.outputs.items()]
        for symbol, origin, bound in self._learned:
            limit = f", and is at most {bound.text()}" if bound else ""
            lines.append(f"  {symbol.text()} comes from {origin or 'the run'}{limit}")
        lines += [f"  needs {holds.text()}" for holds, _ in self._conditions]
        return "\n".join(lines)


def _shape(type: IrType) -> tuple[int | range | None, ...] | None:
    shape = type.shape()
    return None if shape is None else tuple(map(_size, shape))


def _size(dim: IrDim) -> int | range | None:
    least, most = dim.range()
    if least == most:
        return least
    return range(max(least, 0), most + 1) if most < _NO_BOUND else None

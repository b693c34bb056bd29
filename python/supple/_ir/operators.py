"""The core operators and the primitives, by name."""

import difflib
from functools import cache
from keyword import iskeyword
from typing import Any

from supple import _core
from supple._core import Error
from supple._ir import dims, functions, values
from supple._ir.dims import Dim
from supple._ir.shape_functions import ShapeFunction
from supple._ir.types import TypeLike


class Operator:
    """Takes its operands by position, and its attributes as keywords. docs/ir.md lists them."""

    def __init__(self, name: str, kind: str | None) -> None:
        self.name = name
        self.kind = kind
        """The kind of shape function that it declares. A primitive on sequences has none."""

    def __call__(self, *operands: Any, **attributes: Any) -> Any:
        """Gives a `Value`. `min` and `max` of dims and integers give a dim."""
        are_sizes = len(operands) == 2 and not attributes and all(map(dims.is_size, operands))
        if self.name in ("min", "max") and are_sizes:
            return dims.combine(self.name, *operands)
        return values.apply(self.name, *operands, **attributes)

    def shape_function(self, *operands: TypeLike, **attributes: Any) -> ShapeFunction:
        """For operands of these types. A dim that only the attributes have is given by its name."""
        if self.kind is None:
            raise Error(f"{self.name} is no operator on tensors, and has no shape function")
        listed = (x if isinstance(x, list | tuple) else [x] for x in attributes.values())
        named = [each for part in listed for each in part if isinstance(each, Dim)]
        return functions.shape_function_of(
            self.name, operands, named, lambda *x: values.apply(self.name, *x, **attributes)
        )

    def __repr__(self) -> str:
        return f"<operator {self.name}>"


class Operators:
    """Each operator is an attribute, such as `op.tanh`. Python's keywords end in "_": `op.or_`."""

    def __getattr__(self, name: str) -> Operator:
        if name in _operators():
            return _operators()[name]
        near = difflib.get_close_matches(name, _operators(), 1)
        hint = f"; did you mean '{near[0]}'?" if near else ""
        raise AttributeError(f"there is no operator '{name}'{hint}")

    def __dir__(self) -> list[str]:
        return sorted(_operators())


@cache
def _operators() -> dict[str, Operator]:
    found = _core.public_operators().items()
    return {name + "_" * iskeyword(name): Operator(name, kind) for name, kind in found}


op = Operators()

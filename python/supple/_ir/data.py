"""Algebraic data types."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from supple import _arguments
from supple._core import Error, IrType, IrValue
from supple._ir import building, operands
from supple._ir.types import Type, TypeLike, to_type
from supple._ir.values import Value, wrap


class DataType(Type):
    """A type whose values are made by one of its constructors, such as a tree.

    A run takes and gives such values as `supple.Data`. Names start with a capital letter.
    """

    def __init__(self, name: str) -> None:
        super().__init__(IrType.data(_arguments.text("name", name)))
        self._constructors: list[Constructor] = []

    def constructor(self, name: str, *fields: TypeLike) -> "Constructor":
        """Adds a constructor, whose fields may have this very type. Call it to make a value."""
        types = tuple(to_type(f"a field of {name}", field) for field in fields)
        made = Constructor(self, len(self._constructors), _arguments.text("name", name), types)
        self._constructors.append(made)
        return made

    def _declared(self) -> IrType:
        work = building.current()
        assert work is not None
        known, count = work.data_types.get(repr(self), (None, 0))
        if known is self and count != len(self._constructors):
            raise Error(f"{self} has gained a constructor since this module first used it")
        if known is not self:
            listed = [(c.name, [field._core for field in c.fields]) for c in self._constructors]
            work.author.define_type(repr(self), listed)
            work.data_types[repr(self)] = self, len(self._constructors)
            for constructor in self._constructors:
                for field in constructor.fields:
                    field._declared()
        return self._core


@dataclass(frozen=True, eq=False)
class Constructor:
    type: DataType
    number: int
    name: str
    fields: tuple[Type, ...]

    def __call__(self, *fields: Any) -> Value:
        building.required()
        self.type._declared()
        if len(fields) != len(self.fields):
            raise Error(f"{self.name} has {len(self.fields)} fields, not {len(fields)}")

        def construct() -> IrValue:
            pairs = zip(fields, self.fields, strict=True)
            made = [operands.to_value(x, type._core) for x, type in pairs]
            return building.author().construct(repr(self.type), self.number, made)

        return wrap(building.atomically(construct))


def match(value: Value, /, **cases: Callable[..., Any]) -> Value:
    """What the case for the value's constructor returns. A case is a function of the fields."""
    if not isinstance(value, Value):
        raise _arguments.refusal("value", "an ir.Value", value)
    names = value._core.constructors()
    if set(cases) != set(names):
        raise Error(f"{value.type} needs the cases {', '.join(names)}, not {', '.join(cases)}")

    def arm(number: int, fields: list[IrValue]) -> IrValue:
        return operands.to_value(cases[names[number]](*map(wrap, fields)))

    return wrap(building.author().match(value._core, arm))

"""Values of algebraic data types."""

import reprlib
from typing import Any

from supple import _arguments


class Data:
    """A constructor applied to its fields, as in `Data("Node", left, right)`.

    A field is anything that a model takes or returns. Values may nest to any depth.
    """

    __slots__ = ("_constructor", "_fields")
    __match_args__ = ("constructor", "fields")

    def __init__(self, constructor: str, *fields: Any) -> None:
        self._constructor = _arguments.text("constructor", constructor)
        self._fields = fields

    @property
    def constructor(self) -> str:
        return self._constructor

    @property
    def fields(self) -> tuple[Any, ...]:
        return self._fields

    def __repr__(self) -> str:
        return _Abbreviator().repr(self)


class _Abbreviator(reprlib.Repr):
    """Prints only the outer levels, since a value may be deeper than Python can recurse."""

    def repr_Data(self, data: Data, level: int) -> str:
        fields = [self.repr1(field, level - 1) if level > 0 else "..." for field in data.fields]
        return f"Data({', '.join([repr(data.constructor), *fields])})"

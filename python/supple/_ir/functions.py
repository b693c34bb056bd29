"""Python functions as functions of the IR."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import update_wrapper
from typing import Any

from supple import _arguments
from supple._core import Error, IrAuthor, IrDim, IrType, IrValue
from supple._ir import building, dims, operands
from supple._ir.dims import Dim
from supple._ir.module import Module
from supple._ir.shape_functions import ShapeFunction
from supple._ir.types import Type, TypeLike, to_type
from supple._ir.values import Value, wrap


class Definition:
    """A Python function with the types of its parameters. It runs once for each module, on symbolic
    values, when that module first calls it."""

    def __init__(
        self, body: Callable[..., Any], types: Sequence[Type | Dim], result: Type | None
    ) -> None:
        if not callable(body):
            raise _arguments.refusal("ir.function", "a function", body)
        self._body, self._result = body, result
        self._name = building.printable(getattr(body, "__name__", "function").strip("<>"))
        self._signature = inspect.signature(body)
        names = list(self._signature.parameters)
        kinds = {each.kind for each in self._signature.parameters.values()}
        plain = {inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD}
        if len(names) != len(types) or not kinds <= plain:
            raise Error(
                f"{self._name}{self._signature} needs a type for each parameter, by position, but "
                f"has {len(types)}"
            )
        self._parameters = dict(zip(names, types, strict=True))
        update_wrapper(self, body, updated=())

    def __call__(self, *arguments: Any, **named: Any) -> Value:
        """A call. The dims in the parameters' types take their sizes from the arguments."""
        try:
            bound = self._signature.bind(*arguments, **named)
        except TypeError as error:
            raise Error(f"{self._name}: {error}") from None
        bound.apply_defaults()
        work = building.required()
        name = work.functions.get(self) or self._define(work)

        def call() -> IrValue:
            given = [
                dims.to_core(key, x) if isinstance(type, Dim) else operands.to_value(x, type._core)
                for (key, type), x in zip(self._parameters.items(), bound.args, strict=True)
            ]
            return building.author().call(name, given)

        return wrap(building.atomically(call))

    def _declared(self) -> list[tuple[str, IrType | IrDim]]:
        return [
            (name, type._core if isinstance(type, Dim) else type._declared())
            for name, type in self._parameters.items()
        ]

    def _run(self, arguments: Sequence[IrValue | IrDim]) -> Any:
        returned = self._body(
            *(wrap(x) if isinstance(x, IrValue) else dims.from_core(x) for x in arguments)
        )
        if returned is None:
            raise Error(f"{self._name} returns nothing")
        return returned

    def _define(self, work: building.Building) -> str:
        name = work.functions[self] = work.author.function_name(self._name)
        try:
            result = self._result._declared() if self._result else None
            work.author.define_function(
                name, self._declared(), result, lambda x: operands.to_value(self._run(x), result)
            )
        except BaseException:
            del work.functions[self]
            raise
        return name

    def _outputs(self, inputs: list[IrValue]) -> list[tuple[str, IrValue]]:
        returned = self._run(inputs)
        if isinstance(returned, Mapping):
            named = {_arguments.text("an output's name", key): x for key, x in returned.items()}
        else:
            is_tuple = isinstance(returned, Value) and returned.type.fields is not None
            listed = returned if is_tuple or isinstance(returned, tuple) else [returned]
            named = {f"output{i}": x for i, x in enumerate(listed)}
        if self._result is None:
            return [(name, operands.to_value(x)) for name, x in named.items()]
        result = self._result._declared()
        types = result.fields() or [result]
        if len(types) != len(named):
            raise Error(f"{self._name} must return {self._result}, but has {len(named)} outputs")
        conform = building.author().conform
        return [
            (name, conform(operands.to_value(x, type), type, f"output '{name}'"))
            for (name, x), type in zip(named.items(), types, strict=True)
        ]


def function(
    *parameters: TypeLike | Dim, returns: TypeLike | None = None
) -> Callable[[Callable[..., Any]], Definition]:
    """Makes a Python function one of the IR, which can call others and itself.

    Args:
        parameters: The type of each. A symbol in place of a type makes that parameter a dim.
        returns: The type of the result. Only a recursive function needs it.
    """
    types = [x if isinstance(x, Dim) else to_type("a parameter", x) for x in parameters]
    result = None if returns is None else to_type("returns", returns)
    return lambda body: Definition(body, types, result)


def build(entry: Definition) -> Module:
    """The module whose inputs are the parameters of `entry`, with all the functions that it calls.

    `entry` returns a dict of named outputs. Unnamed ones are called "output0" and so on.
    """
    if not isinstance(entry, Definition):
        raise _arguments.refusal("entry", "a function under `@ir.function(...)`", entry)
    author = IrAuthor()
    with building.building(building.Building(author)):
        return Module(author.finish(entry._declared(), entry._outputs))


def shape_function_of(
    name: str, given: Sequence[TypeLike], named: Sequence[Dim], body: Callable[..., Value]
) -> ShapeFunction:
    """That of a function of the `given` types, and of the symbols in `named` that they lack."""
    types = [to_type("an operand", each) for each in given]
    on_axes = {size for type in types for size in type.shape or () if isinstance(size, Dim)}
    symbols = [dims.from_core(symbol) for dim in named for symbol in dim._core.symbols()]
    author = IrAuthor()
    with building.building(building.Building(author, names_lines=False)):
        parameters: list[tuple[str, IrType | IrDim]] = [
            (f"x{i}", type._declared()) for i, type in enumerate(types)
        ]
        extra = (symbol for symbol in dict.fromkeys(symbols) if symbol not in on_axes)
        parameters += [(repr(symbol), dims.to_core("dim", symbol)) for symbol in extra]

        def apply(arguments: list[IrValue | IrDim]) -> IrValue:
            author.set_origin(name)
            return body(*(wrap(x) for x in arguments if isinstance(x, IrValue)))._core

        author.define_function(name, parameters, None, apply)
        return ShapeFunction(author.finish([], lambda _: []), name)

"""Passes as values, and those that users write."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, TypeAlias, overload

from supple import _arguments, _core
from supple._interrupt import interruptibly
from supple._ir import building, operands
from supple._ir.module import Module
from supple._ir.values import Value, wrap

Rule: TypeAlias = Callable[[Value], Any]
CoreRewrite: TypeAlias = tuple[
    str, str, Callable[[_core.IrAuthor, _core.IrValue], _core.IrValue | None]
]


class Pass:
    """A function from a module to a module, from `ir.pipeline` or `ir.rewrite`."""

    def __init__(self, name: str, options: Callable[[], _core.CompileOptions]) -> None:
        self.name = name
        self._options = options

    def __call__(self, module: Module) -> Module:
        """Runs it alone, verifies the result, and removes the dead code that it leaves."""
        if not isinstance(module, Module):
            raise _arguments.refusal("module", "an ir.Module", module)
        options, stop = self._options(), _core.Flag()
        options.stop_at(stop)
        work = partial(module._core.run_pass, self.name, options, self._rewrites())
        return Module(interruptibly(work, stop), module._custom_operators)

    def _rewrites(self) -> list[CoreRewrite]:
        return []

    def __repr__(self) -> str:
        return f"<pass {self.name}>"


class Rewrite(Pass):
    def __init__(self, rule: Rule, after: str) -> None:
        if not callable(rule):
            raise _arguments.refusal("rule", "a function of a value", rule)
        name = building.printable(getattr(rule, "__name__", "rewrite").strip("<>"))
        super().__init__(name, _core.CompileOptions)
        self._rule, self._after = rule, after

    def _rewrites(self) -> list[CoreRewrite]:
        return [(self.name, "", self._replace)]

    def _replace(self, author: _core.IrAuthor, core: _core.IrValue) -> _core.IrValue | None:
        value = wrap(core)
        with building.building(building.Building(author, names_lines=False)):
            made = self._rule(value)
            if made is None or made is value:
                return None
            what = building.printable(f"what the rewrite '{self.name}' returns for {value!r}")
            if isinstance(made, bool):
                raise _core.Error(f"{what} must be a value or None, but is {made}")
            return author.conform(operands.to_value(made, core.type()), core.type(), what)


@overload
def rewrite(rule: Rule, /, *, after: str = "") -> Pass: ...
@overload
def rewrite(*, after: str = "") -> Callable[[Rule], Pass]: ...
def rewrite(rule: Rule | None = None, /, *, after: str = "") -> Pass | Callable[[Rule], Pass]:
    """Makes a pass of a rule. Call it on a module, or give it to `supple.compile(rewrites=...)`.

    Args:
        rule: Sees the result of each operator, in program order, with its operands already
            rewritten. It returns what replaces that value, which must have its type, or None.
        after: The pass that it follows in a compilation. By default it precedes all optimization.
    """
    make = partial(Rewrite, after=_arguments.text("after", after))
    return make if rule is None else make(rule)


def checked(rewrites: object) -> list[Rewrite]:
    if isinstance(rewrites, Iterable):
        listed = list(rewrites)
        if all(isinstance(each, Rewrite) for each in listed):
            return listed
    raise _arguments.refusal("rewrites", "a list of passes from `ir.rewrite`", rewrites)


def to_core(rewrites: Iterable[Rewrite]) -> list[CoreRewrite]:
    return [(each.name, each._after, each._replace) for each in rewrites]

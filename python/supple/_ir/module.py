"""Modules and their functions, for reading."""

from collections.abc import Iterator

from supple import _arguments, _core
from supple._arguments import StrPath
from supple._custom import CustomOperator
from supple._ir import dims
from supple._ir.dims import Size
from supple._ir.shape_functions import ShapeFunction
from supple._ir.values import Block, Value, block_of, wrap
from supple._model_files import MODULE_SUFFIX


class Function:
    """A function of a module. After the pass "fuse", each kernel is one too."""

    def __init__(self, module: _core.IrModule, name: str) -> None:
        self._module = module
        supplied, parameters, values, result, is_kernel = module.function(name)
        self.name = name
        self.dims: tuple[Size, ...] = tuple(map(dims.from_core, supplied))
        """The symbols that callers supply."""
        self.parameters: tuple[Value, ...] = tuple(map(wrap, parameters))
        self.body: Block = block_of(values, result)
        self.is_kernel = is_kernel

    def shape_function(self) -> ShapeFunction:
        return ShapeFunction(self._module, self.name)

    def __repr__(self) -> str:
        types = ", ".join(repr(parameter.type) for parameter in self.parameters)
        kind = "kernel" if self.is_kernel else "function"
        return f"<{kind} {self.name}({types}) -> {self.body.result.type}>"


class Module:
    """A model in the IR, from `ir.load`, `ir.build` or a pass. It is immutable, and `print` shows
    its text form."""

    def __init__(
        self, core: _core.IrModule, custom_operators: tuple[CustomOperator, ...] = ()
    ) -> None:
        if not isinstance(core, _core.IrModule):
            raise _core.Error("a module comes from `ir.load` or `ir.build`")
        self._core = core
        self._custom_operators = custom_operators

    @property
    def inputs(self) -> tuple[str, ...]:
        return tuple(self._core.inputs())

    @property
    def outputs(self) -> tuple[str, ...]:
        return tuple(self._core.outputs())

    @property
    def functions(self) -> dict[str, Function]:
        """By name. The entry, "main", comes first."""
        names = sorted(self._core.function_names(), key=lambda name: name != "main")
        return {name: Function(self._core, name) for name in names}

    def walk(self) -> Iterator[Value]:
        """The values of all functions, in program order within each."""
        for function in self.functions.values():
            yield from function.body.walk()

    def shape_function(self) -> ShapeFunction:
        """That of the whole model."""
        return ShapeFunction(self._core, "main")

    def text(self, *, origins: bool = False) -> str:
        """The text form. It leaves out the elements of large constants, which `save` keeps."""
        return self._core.text(_arguments.flag("origins", origins))

    def save(self, path: StrPath) -> None:
        """Writes it with its weights to a ".sirb" file, for `ir.load` and `supple.compile`."""
        target = _arguments.path("path", path)
        if target.suffix.lower() != MODULE_SUFFIX:
            raise _arguments.refusal("path", f"a name that ends in {MODULE_SUFFIX}", str(path))
        self._core.save(target)

    def __str__(self) -> str:
        return self.text()

    def __repr__(self) -> str:
        return f"<module ({', '.join(self.inputs)}) -> ({', '.join(self.outputs)})>"

"""What a graph from Dynamo takes and gives, beyond values: layouts, aliases and changes in place.

ONNX has only values. So each tensor crosses with its axes in the order of its memory, an input that
changes also comes back as a result, and outputs that share memory are rebuilt as views.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter
from types import CodeType
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP, free_unbacked_symbols
from torch.utils._sympy.printers import PythonPrinter

from supple._core import Error
from supple._torch.attention import SPELLED_OUT
from supple._torch.exporter import check_tensor

_NUMBERS = (torch.SymInt, torch.SymFloat, torch.SymBool, int, float)


@dataclass(frozen=True)
class Result:
    """A value that Supple computes."""

    order: tuple[int, ...] | None
    """None for a number."""
    dtype: Any = None
    requires_grad: bool = False


@dataclass(frozen=True)
class Input:
    name: str
    position: int
    """Among the graph's arguments."""
    order: tuple[int, ...] = ()
    """A tensor's axes, from the longest stride to the shortest."""
    symbols: tuple[str | None, ...] = ()
    """In that order, the formula of each size that varies."""
    is_weight: bool = False
    static: tuple[Any, ...] = ()
    """A tensor's type, and its sizes that do not vary."""


@dataclass(frozen=True)
class Output:
    """An argument or a result, or a view of one. With neither, a number or None."""

    argument: int | None = None
    result: int | None = None
    formula: CodeType | None = None
    """Gives the number, or the view's sizes, strides and offset from its base's."""
    requires_grad: bool = False
    is_wrapped: bool = False
    """Whether the number is returned as a tensor, as Dynamo's floats are."""


class Graph:
    """Reads all that it needs from Dynamo's fake tensors at once, as they do not last.

    Attributes:
        module: A copy of the graph that returns `results`.
        held: Tensors that Dynamo put in the graph. They follow the arguments of a call.
        tensors, integers: The inputs that it reads.
        floats: Python's floats, which Dynamo passes as tensors, and whether they may vary.
        new_values: By position, what an input becomes if the graph changes it in place.
        assertions: The messages of results that must be true. The exporter drops an `assert`.
        grad_mode: What the graph leaves `torch.set_grad_enabled` at, if it sets that.
    """

    def __init__(self, module: Any, examples: Sequence[Any]) -> None:
        self.tensors: list[Input] = []
        self.integers: list[Input] = []
        self.floats: dict[Input, bool] = {}
        self.results: list[Result] = []
        self.new_values: dict[int, Result] = {}
        self.grad_mode: bool | None = None
        held = _held_tensors(module)
        self.held = tuple(held.values())
        self._placeholders = [*module.graph.find_nodes(op="placeholder"), *held]
        self._symbols: dict[str, str] = {}
        self._computed: list[Any] = []
        self._read_inputs(module, [*examples, *self.held])
        self.outputs = self._read_outputs(module.graph)
        self.assertions = {
            self._result(node.args[0]): str(node.args[1]) if node.args[1:] else "assertion failed"
            for node in module.graph.find_nodes(op="call_function", target=torch._assert_async)
        }
        self.module = self._copy(module)
        bindings = ", ".join(f"{name!r}: {source}" for name, source in self._symbols.items())
        self._bindings = compile(f"{{{bindings}}}", "<sizes>", "eval")
        del self._placeholders, self._computed

    def identity(self) -> object:
        """Equal for graphs that have the same ONNX model."""
        nodes = self.module.graph.nodes
        if any(node.op in ("get_attr", "call_module") for node in nodes):
            return object()  # The code does not show their contents.
        return (
            self.module.code,
            tuple(node.target for node in nodes),
            (*self.tensors, *self.integers, *self.floats.items()),
            tuple((result.order, result.dtype) for result in self.results),
        )

    def evaluate(self, formula: CodeType, arguments: Sequence[Any]) -> Any:
        return eval(formula, SYMPY_INTERP, eval(self._bindings, {"arguments": arguments}))

    def _read_inputs(self, module: Any, examples: Sequence[Any]) -> None:
        nodes = module.graph.nodes
        has_doubles = any(
            getattr(_value(node), "dtype", None) == torch.float64
            and not (_is_float(node) or _is_returned_float(node))
            for node in nodes
        )
        reads_strides = any(node.target in ("stride", "storage_offset") for node in nodes)
        names: set[str] = set()
        for position, (node, example) in enumerate(zip(self._placeholders, examples, strict=True)):
            value, name = _value(node), _name(node)
            while name in names:
                name += "_"
            names.add(name)
            if isinstance(value, torch.SymInt | int):
                self._bind(value, f"arguments[{position}]")
                if node.users:
                    self.integers.append(Input(name, position, symbols=(_symbol(value),)))
            elif _is_float(node):
                for user in node.users:
                    self._bind(_value(user), f"arguments[{position}].item()")
                # The exporter rounds a float that varies to 32 bits.
                is_free = all(_symbol(_value(user)) for user in node.users)
                self.floats[Input(name, position)] = is_free and not has_doubles
            elif type(example) in (torch.Tensor, torch.nn.Parameter):
                check_tensor(f"the tensor {name!r}", example)
                if reads_strides and (not _is_dense(value) or example.storage_offset()):
                    raise Error(f"the model reads strides, so {name!r} must not be a slice")
                self._read_tensor(name, position, value, example, node.op == "get_attr")
            else:
                raise Error(f"{name!r} is a {type(example).__name__}; Supple takes plain tensors")

    def _read_tensor(
        self, name: str, position: int, value: Any, example: Any, is_held: bool
    ) -> None:
        self._bind(value.storage_offset(), f"arguments[{position}].storage_offset()")
        for axis in range(value.dim()):
            self._bind(value.size(axis), f"arguments[{position}].size({axis})")
            self._bind(value.stride(axis), f"arguments[{position}].stride({axis})")
        order = _order(value)
        symbols = tuple(_symbol(value.size(axis)) for axis in order)
        # Dynamo marks buffers so.
        is_kept = is_held or hasattr(example, "_dynamo_static_input_type")
        is_weight = (is_kept or isinstance(example, torch.nn.Parameter)) and not any(symbols)
        has_new_history = value.requires_grad and not value.is_leaf
        self.new_values[position] = Result(order, value.dtype, has_new_history)
        static = value.dtype, *(_hint(size) for size in value.shape if not _symbol(size))
        self.tensors.append(Input(name, position, order, symbols, is_weight, static))

    def _bind(self, size: Any, source: str) -> None:
        if isinstance(size, torch.SymInt | torch.SymFloat) and size.node.expr.is_symbol:
            self._symbols.setdefault(str(size.node.expr), source)

    def _read_outputs(self, graph: Any) -> list[Output]:
        returned = graph.output_node().args[0]
        owners: dict[Any, Any] = {}
        for node in graph.nodes:
            if (storage := _storage(node)) is not None:
                owners.setdefault(storage, node)
        sharers = Counter(map(_storage, returned))
        outputs = []
        for node in returned:
            value = _value(node)
            if _is_returned_float(node) and (formula := self._formula(_value(node.args[0]))):
                outputs.append(Output(formula=formula, is_wrapped=True))
            elif isinstance(value, torch.Tensor):
                check_tensor(f"the result {node.name!r}", value)
                owner = owners[_storage(node)]
                is_shared = owner in self._placeholders or sharers[_storage(node)] > 1
                outputs.append(self._tensor_output(node, owner if is_shared else node))
            elif value is not None and not isinstance(value, _NUMBERS):
                raise Error(f"the graph returns a {type(value).__name__}, which ONNX cannot")
            elif (formula := self._formula(value)) is not None:
                outputs.append(Output(formula=formula))
            else:
                outputs.append(Output(result=self._result(node)))
        return outputs

    def _tensor_output(self, node: Any, owner: Any) -> Output:
        value, base = _value(node), _value(owner)
        formula = None
        if value is not base:
            offset = value.storage_offset() - base.storage_offset()
            formula = self._formula((tuple(value.shape), value.stride(), offset))
            is_laid_out = owner in self._placeholders or _is_dense(base)
            if formula is None or value.dtype != base.dtype or not is_laid_out:
                return Output(result=self._result(node))
        if owner in self._placeholders:
            return Output(self._placeholders.index(owner), None, formula, value.requires_grad)
        return Output(None, self._result(owner), formula, value.requires_grad)

    def _result(self, node: Any) -> int:
        if node not in self._computed:
            self._computed.append(node)
            value = _value(node)
            is_tensor = isinstance(value, torch.Tensor)
            self.results.append(
                Result(_order(value), value.dtype, value.requires_grad)
                if is_tensor
                else Result(None)
            )
        return self._computed.index(node)

    def _formula(self, value: Any) -> CodeType | None:
        """None unless it follows from the sizes of the inputs."""
        symbols: set[str] = set()

        def text(part: Any) -> str:
            if isinstance(part, tuple):
                return f"({''.join(f'{text(each)}, ' for each in part)})"
            if not hasattr(part, "node"):
                return f"float('{part}')" if isinstance(part, float) else repr(part)
            symbols.update(map(str, part.node.expr.free_symbols))
            return f"{part.node.pytype.__name__}({PythonPrinter().doprint(part.node.expr)})"

        source = text(value)
        return compile(source, "<sizes>", "eval") if symbols <= self._symbols.keys() else None

    def _copy(self, module: Any) -> Any:
        graph = torch.fx.Graph()
        copies = {node: graph.placeholder(node.name) for node in self._placeholders}
        modes = torch.autograd.grad_mode
        for node in module.graph.nodes:
            if node.target is torch._C._set_grad_enabled:
                self.grad_mode = node.args[0]
            elif node.target in (modes._enter_inference_mode, modes._exit_inference_mode):
                continue
            elif node.op != "output" and node not in copies:
                copies[node] = graph.node_copy(node, copies.__getitem__)
                copies[node].meta, copies[node].type = {}, None
                copies[node].target = SPELLED_OUT.get(node.target, node.target)
        graph.output(tuple(copies[node] for node in self._computed))
        return torch.fx.GraphModule(module, graph)


def _held_tensors(module: Any) -> dict[Any, Any]:
    """Dynamo keeps weights so, rather than pass them, when Inductor's freezing is on."""
    for node in module.graph.nodes:
        if node.op == "call_module" and module.get_submodule(node.target).state_dict():
            raise Error(f"Dynamo has not traced into {node.target!r}, so its weights are hidden")
    nodes = module.graph.find_nodes(op="get_attr")
    held = {node: attrgetter(node.target)(module) for node in nodes}
    return {node: value for node, value in held.items() if isinstance(value, torch.Tensor)}


def _value(node: Any) -> Any:
    return node.meta.get("example_value") if isinstance(node, torch.fx.Node) else node


def _storage(node: Any) -> Any:
    value = _value(node)
    is_dense = isinstance(value, torch.Tensor) and value.layout == torch.strided
    return value.untyped_storage() if is_dense else None


def _is_float(node: Any) -> bool:
    argument = node.meta.get("grapharg")
    if argument is None or argument.is_tensor or not argument.pass_arg_as_tensor:
        return False
    return _value(node).dtype == torch.float64 and all(user.target == "item" for user in node.users)


def _is_returned_float(node: Any) -> bool:
    if getattr(node, "target", None) is not torch.scalar_tensor or not node.args:
        return False
    return _value(node).dtype == torch.float64 and all(user.op == "output" for user in node.users)


def _symbol(number: Any) -> str | None:
    is_symbolic = hasattr(number, "node") and number.node.expr.free_symbols
    return str(number.node.expr) if is_symbolic else None


def _name(node: Any) -> str:
    """Such as "x" for Dynamo's "L['x']", and "fc.weight" for a parameter of `self.fc`."""
    source = getattr(node, "_dynamo_source", None)
    words = re.findall(r"\w+", source.name)[1:] if source is not None else []
    plain = [word for word in words if word not in ("self", "_modules", "_parameters", "_buffers")]
    return ".".join(plain) or str(node.name)


def _hint(size: Any) -> int:
    """Its value in this call. To compare the size itself would narrow the graph to that outcome."""
    return int(size.node.hint) if isinstance(size, torch.SymInt) else int(size)


def _order(tensor: Any) -> tuple[int, ...]:
    axes = range(tensor.dim())
    if free_unbacked_symbols(tensor):
        return tuple(axes)
    # The stride of an axis of one element, or of a repeated one, says nothing: it stays in place.
    strides = {axis: _hint(tensor.stride(axis)) for axis in axes if _hint(tensor.size(axis)) > 1}
    moving = [axis for axis, stride in strides.items() if stride]
    by_stride = iter(sorted(moving, key=lambda axis: -strides[axis]))
    return tuple(next(by_stride) if axis in moving else axis for axis in axes)


def _is_dense(tensor: Any) -> bool:
    if free_unbacked_symbols(tensor):
        return False
    expected = 1
    for axis in reversed(_order(tensor)):
        if _hint(tensor.size(axis)) > 1 and _hint(tensor.stride(axis)) != expected:
            return False
        expected *= _hint(tensor.size(axis))
    return True

"""Models that are made of some of a model's nodes."""

import copy
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from supple._core import Error

Values = Mapping[str, Any]


class Variants:
    """Makes models with some of a model's nodes.

    Those of a file, which may pass protobuf's limit of 2 GB, share a temporary file of weights.
    Those of a model in memory stay there.
    """

    def __init__(self, model: Path | bytes, cleanup: ExitStack) -> None:
        self._path = None
        if isinstance(model, Path):
            self._model = onnx.load(model, format="protobuf")
            self._path = Path(cleanup.enter_context(tempfile.TemporaryDirectory()), "model.onnx")
            onnx.save(self._model, self._path, save_as_external_data=True, location="weights")
        else:
            self._model = onnx.load_from_string(model)
        self.nodes = in_order(self._model.graph.node)
        self.outputs = [output.name for output in self._model.graph.output]
        self.weight_types = {each.name: each.data_type for each in self._model.graph.initializer}
        self._fed: Values = {}

    @property
    def values(self) -> list[str]:
        return [name for node in self.nodes for name in results_of(node)]

    def part(
        self, nodes: Sequence[onnx.NodeProto], outputs: Sequence[str], known: Values
    ) -> tuple["Variants", Values]:
        """Those of `nodes` that lead from `known` to `outputs`, and what they read of `known`."""
        part = copy.copy(self)
        part.nodes, part.outputs = [], list(outputs)
        needed = set(outputs)
        fed: dict[str, Any] = {}
        for node in reversed(nodes):
            wanted = needed & {*node.output}
            if wanted & {*outputs} or wanted - known.keys():
                part.nodes.insert(0, node)
                needed |= reads_of(node)
            else:
                fed |= {name: known[name] for name in wanted}
        part._fed = fed
        return part, fed

    def write(
        self,
        nodes: Sequence[onnx.NodeProto],
        outputs: Sequence[str],
        fed: Values,
        *,
        any_size: bool = False,
    ) -> Path | bytes:
        """`fed` has arrays for the values that become further inputs."""
        model = onnx.ModelProto()
        model.CopyFrom(self._model)
        graph = model.graph
        del graph.node[:], graph.output[:], graph.value_info[:]
        graph.node.extend(nodes)
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
        for name, array in {**self._fed, **fed}.items():
            element = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
            shape = [None] * array.ndim if any_size else array.shape
            graph.input.append(onnx.helper.make_tensor_value_info(name, element, shape))
        content: bytes = model.SerializeToString()
        if self._path is None:
            return content
        self._path.write_bytes(content)
        return self._path


def name_of(node: onnx.NodeProto) -> str:
    return node.name or next(filter(None, node.output), "")


def results_of(node: onnx.NodeProto) -> list[str]:
    """The values worth comparing."""
    return [name for name in node.output if name and node.op_type != "Constant"]


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def reads_of(node: onnx.NodeProto) -> set[str]:
    """With what its subgraphs take from around them."""
    names = set(node.input) - {""}
    for graph in subgraphs(node):
        own = {name for inner in graph.node for name in inner.output}
        own |= {value.name for value in (*graph.input, *graph.initializer)}
        names |= {output.name for output in graph.output}.union(*map(reads_of, graph.node)) - own
    return names


def in_order(nodes: Sequence[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """Each after those that it reads. Files do not always have them so."""

    def ready(pending: list[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
        awaited = {name for node in pending for name in node.output}
        while pending:
            later = []
            for node in pending:
                if reads_of(node) & awaited:
                    later.append(node)
                else:
                    awaited -= {*node.output}
                    yield node
            if len(later) == len(pending):
                raise Error(f"node '{name_of(later[0])}' depends on a cycle of nodes")
            pending = later

    return list(ready(list(nodes)))


def constant(name: str, value: np.generic) -> onnx.NodeProto:
    tensor = onnx.numpy_helper.from_array(np.asarray(value))
    return onnx.helper.make_node("Constant", [], [name], value=tensor)


def reading(node: onnx.NodeProto, others: Mapping[str, str]) -> onnx.NodeProto:
    """A copy that reads other values in place of these, in its subgraphs too."""

    def rename(each: onnx.NodeProto, names: Mapping[str, str]) -> None:
        each.input[:] = [names.get(name, name) for name in each.input]
        for graph in subgraphs(each):
            hidden = {value.name for value in (*graph.input, *graph.initializer)}
            hidden |= {name for inner in graph.node for name in inner.output}
            visible = {name: other for name, other in names.items() if name not in hidden}
            for inner in graph.node:
                rename(inner, visible)

    changed = copy.deepcopy(node)
    rename(changed, others)
    return changed


def with_operands(
    node: onnx.NodeProto, operands: Mapping[int, str], suffix: str = ""
) -> onnx.NodeProto:
    """A copy with other operands at these positions, and `suffix` after its results' names."""
    changed = copy.deepcopy(node)
    changed.input.extend([""] * (max(operands, default=-1) + 1 - len(node.input)))
    for position, name in operands.items():
        changed.input[position] = name
    changed.name = node.name and node.name + suffix
    changed.output[:] = [name and name + suffix for name in node.output]
    return changed

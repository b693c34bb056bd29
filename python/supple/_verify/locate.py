"""Finds the first node at which Supple departs from the reference.

With every value made an output, one run shows the first that differs. But an output is never fused
away, so a fault of fusion then vanishes. Such a fault is found by bisection: the model is cut
short after some node, and only what crosses the cut becomes an output.
"""

import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from supple._core import Error
from supple._verify.compare import compare
from supple._verify.reference import Reference
from supple._verify.results import Cause, Culprit

_MOST_SUSPECTS = 4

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
        self.nodes = _in_order(self._model.graph.node)
        self.outputs = [output.name for output in self._model.graph.output]
        self.values = [name for node in self.nodes for name in _results(node)]

    def write(
        self, nodes: Sequence[onnx.NodeProto], outputs: Sequence[str], fed: Values
    ) -> Path | bytes:
        """`fed` has arrays for the values that become further inputs."""
        model = onnx.ModelProto()
        model.CopyFrom(self._model)
        graph = model.graph
        del graph.node[:], graph.output[:], graph.value_info[:]
        graph.node.extend(nodes)
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
        for name, array in fed.items():
            element = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
            graph.input.append(onnx.helper.make_tensor_value_info(name, element, array.shape))
        content: bytes = model.SerializeToString()
        if self._path is None:
            return content
        self._path.write_bytes(content)
        return self._path


@dataclass
class Search:
    ours: Variants
    theirs: Variants
    inputs: Values
    run: Callable[[Path | bytes, Values], Values]
    """Compiles a model with Supple, and runs it."""
    tolerance: float | None
    progress: Callable[[str], None]

    def find(self) -> Culprit | None:
        self.progress("running the reference with every value as an output")
        want = Reference(self.theirs.write(self.theirs.nodes, self.theirs.values, {})).run(
            self.inputs
        )
        self.progress("compiling with every value as an output")
        shared = [name for name in self.ours.values if name in want]
        got = self.run(self.ours.write(self.ours.nodes, shared, {}), self.inputs)

        def difference(names: Sequence[str]) -> str:
            return compare({n: got[n] for n in names if n in got}, want, self.tolerance).difference

        suspects = []
        for node in self.ours.nodes:
            if found := difference(node.output):
                if alone := self._differs_alone(node, want, found):
                    return _culprit(node, alone, "node")
                suspects.append(_culprit(node, found, "rounding"))
            if len(suspects) == _MOST_SUSPECTS:
                break
        return suspects[0] if suspects and difference(self.ours.outputs) else self._bisect(want)

    def _differs_alone(self, node: onnx.NodeProto, want: Values, otherwise: str) -> str:
        reads = _reads(node)
        constants = [n for n in self.ours.nodes if not _results(n) and reads & {*n.output}]
        fed = {name: want.get(name) for name in self.ours.values if name in reads}
        if not all(isinstance(value, np.ndarray) for value in fed.values()):
            return otherwise
        self.progress(f"trying node '{_name(node)}' on its own")
        outputs = [name for name in node.output if name in want]
        return self._difference([*constants, node], outputs, fed, want)

    def _bisect(self, want: Values) -> Culprit | None:
        nodes = self.ours.nodes
        reads = [_reads(node) for node in nodes]

        def difference_after(count: int) -> str:
            self.progress(f"compiling the first {count} of {len(nodes)} nodes")
            needed = set(self.ours.outputs).union(*reads[count:])
            made = (name for node in nodes[:count] for name in _results(node))
            outputs = [name for name in made if name in needed and name in want]
            return self._difference(nodes[:count], outputs, {}, want) if outputs else ""

        good, bad, difference = 0, len(nodes), difference_after(len(nodes))
        while difference and bad - good > 1:
            middle = (good + bad) // 2
            if found := difference_after(middle):
                bad, difference = middle, found
            else:
                good = middle
        return _culprit(nodes[bad - 1], difference, "fusion") if difference else None

    def _difference(
        self, nodes: Sequence[onnx.NodeProto], outputs: Sequence[str], fed: Values, want: Values
    ) -> str:
        try:
            got = self.run(self.ours.write(nodes, outputs, fed), {**self.inputs, **fed})
        except Error as error:
            return f"Supple fails: {error}"
        return compare(got, want, self.tolerance).difference


def _name(node: onnx.NodeProto) -> str:
    return node.name or next(filter(None, node.output), "")


def _culprit(node: onnx.NodeProto, difference: str, cause: Cause) -> Culprit:
    return Culprit(_name(node), node.op_type, difference, cause)


def _results(node: onnx.NodeProto) -> list[str]:
    """The values worth comparing."""
    return [name for name in node.output if name and node.op_type != "Constant"]


def _reads(node: onnx.NodeProto) -> set[str]:
    """With what its subgraphs take from around them."""
    names = set(node.input) - {""}
    for graph in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
        own = {name for inner in graph.node for name in inner.output}
        own |= {value.name for value in (*graph.input, *graph.initializer)}
        names |= {output.name for output in graph.output}.union(*map(_reads, graph.node)) - own
    return names


def _in_order(nodes: Sequence[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """Each after those that it reads. Files do not always have them so."""

    def ready(pending: list[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
        awaited = {name for node in pending for name in node.output}
        while pending:
            later = []
            for node in pending:
                if _reads(node) & awaited:
                    later.append(node)
                else:
                    awaited -= {*node.output}
                    yield node
            if len(later) == len(pending):
                raise Error(f"node '{_name(later[0])}' depends on a cycle of nodes")
            pending = later

    return list(ready(list(nodes)))

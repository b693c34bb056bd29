"""Follows the columns of a model's inputs through the nodes that select, join and scale them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx

from supple._verify.variants import in_order, subgraphs


@dataclass(frozen=True)
class Origin:
    """A column that is `scale` times an input's, plus `shift`."""

    input: str
    column: int
    scale: float = 1
    shift: float = 0
    is_imputed: bool = False

    @property
    def is_scaled(self) -> bool:
        return (self.scale, self.shift) != (1, 0)


Names = Sequence[str]
Columns = list[Origin | None]
"""Along a value's last axis. A single one stands for all."""


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    """Tensors are lists too. Strings are decoded."""

    def plain(value: Any) -> Any:
        if isinstance(value, onnx.TensorProto):
            value = [*value.string_data] or _array(value).ravel().tolist()
        if isinstance(value, list) and value and isinstance(value[0], bytes):
            return [each.decode(errors="replace") for each in value]
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    return {each.name: plain(onnx.helper.get_attribute_value(each)) for each in node.attribute}


def _array(tensor: onnx.TensorProto) -> np.ndarray:
    is_elsewhere = tensor.data_location == onnx.TensorProto.EXTERNAL
    return np.empty(0) if is_elsewhere else onnx.numpy_helper.to_array(tensor)


def _graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for inner in subgraphs(node):
            yield from _graphs(inner)


def nodes_of(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in in_order(graph.node):
        for inner in subgraphs(node):
            yield from nodes_of(inner)
        yield node


class Tracker:
    """`graph` has inferred shapes. Each of its nodes is to be `follow`ed, in their order."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        graphs = [*_graphs(graph)]
        self._shapes = {
            value.name: [dim.dim_value for dim in value.type.tensor_type.shape.dim]
            for each in graphs
            for value in (*each.input, *each.value_info, *each.output)
            if value.type.tensor_type.HasField("shape")
        }
        self._weights = {tensor.name: tensor for each in graphs for tensor in each.initializer}
        self._constants: dict[str, list[Any]] = {}
        self._columns: dict[str, Columns] = {}
        self.inputs = [value for value in graph.input if value.name not in self._weights]
        for value in self.inputs:
            self.start(value.name, value.name, self.width(value.name) or 1)

    def start(self, value: str, input_name: str, width: int) -> None:
        self._columns[value] = [Origin(input_name, column) for column in range(width)]

    def width(self, value: str) -> int:
        """0 if it is not known."""
        shape = self._shapes.get(value)
        return 0 if shape is None else shape[-1] if shape else 1

    def origins(self, value: str) -> list[Origin]:
        return [each for each in self._columns.get(value, ()) if each]

    def origin(self, value: str, column: int) -> Origin | None:
        columns = self._columns.get(value, [None])
        if len(columns) == 1:
            return columns[0]
        return columns[column] if -len(columns) <= column < len(columns) else None

    def constant(self, value: str) -> list[Any]:
        """Its elements. There are none unless it is a constant."""
        if (tensor := self._weights.get(value)) is None:
            return self._constants.get(value, [])
        texts = [each.decode(errors="replace") for each in tensor.string_data]
        return texts or _array(tensor).ravel().tolist()

    def follow(self, node: onnx.NodeProto, attributes: dict[str, Any]) -> bool:
        """Returns whether the node only passes columns on."""
        if node.op_type == "Constant":
            value = next(iter(attributes.values()))
            self._constants[node.output[0]] = value if isinstance(value, list) else [value]
        rule = _RULES.get(node.op_type)
        if rule is None or not any(name in self._columns for name in node.input):
            return False
        results = rule(self, node.input, attributes, node.output)
        self._columns.update(zip(node.output, results, strict=False))
        return bool(results)

    def _all(self, value: str) -> Columns:
        """One for each column, as far as their number is known."""
        width = self.width(value) or len(self._columns.get(value, ()))
        return [self.origin(value, column) for column in range(width)]

    def _is_last(self, value: str, axis: int) -> bool:
        return axis in (-1, len(self._shapes.get(value, (0, 0))) - 1)

    def _same(self, operands: Names, *_: Any) -> list[Columns]:
        return [self._columns.get(operands[0], [None])]

    def _reshaped(self, operands: Names, _: Any, results: Names) -> list[Columns]:
        (columns,) = self._same(operands)
        return [columns] if len(columns) == 1 or self.width(results[0]) in (0, len(columns)) else []

    def _where(self, operands: Names, *_: Any) -> list[Columns]:
        return [self._columns[name] for name in operands[1:] if name in self._columns][-1:]

    def _gathered(self, operands: Names, attributes: Any, _: Any) -> list[Columns]:
        if not self._is_last(operands[0], attributes.get("axis", 0)):
            return self._same(operands)
        return self._extracted(operands)

    def _extracted(self, operands: Names, *_: Any) -> list[Columns]:
        positions = self.constant(operands[1])
        return [[self.origin(operands[0], each) for each in positions]] if positions else []

    def _sliced(self, operands: Names, attributes: Any, _: Any) -> list[Columns]:
        given = dict(zip(("starts", "ends", "axes", "steps"), operands[1:], strict=False))
        lists = attributes | {key: self.constant(name) for key, name in given.items() if name}
        if not all(lists.values()):
            return []
        count = len(lists["starts"])
        (columns,) = self._same(operands)
        ranges = lists["starts"], lists["ends"], lists.get("steps", [1] * count)
        for axis, *bounds in zip(lists.get("axes", range(count)), *ranges, strict=True):
            if self._is_last(operands[0], axis) and len(columns) > 1:
                columns = columns[slice(*bounds)]
        return [columns]

    def _split(self, operands: Names, attributes: Any, results: Names) -> list[Columns]:
        (columns,) = self._same(operands)
        if len(columns) == 1 or not self._is_last(operands[0], attributes.get("axis", 0)):
            return [columns] * len(results)
        ends = np.cumsum([0, *map(self.width, results)])
        return [columns[start:end] for start, end in zip(ends, ends[1:], strict=False)]

    def _joined(self, operands: Names, attributes: Any, _: Any) -> list[Columns]:
        if not self._is_last(operands[0], attributes.get("axis", -1)):
            return []
        widths = attributes.get("inputdimensions") or [len(self._all(name)) for name in operands]
        columns: Columns = []
        for name, width in zip(operands, widths, strict=False):
            if not width:
                return [[*columns, None]]
            columns += [self.origin(name, column) for column in range(width)]
        return [columns]

    def _imputed(self, operands: Names, *_: Any) -> list[Columns]:
        return [[each and replace(each, is_imputed=True) for each in self._same(operands)[0]]]

    def _scaler(self, operands: Names, attributes: Any, _: Any) -> list[Columns]:
        scales, offsets = np.broadcast_arrays(
            attributes.get("scale") or [1.0], attributes.get("offset") or [0.0]
        )
        return self._affine(operands[0], scales, -offsets * scales)

    def _affine(self, value: str, scales: Any, shifts: Any) -> list[Columns]:
        (columns,) = self._same([value])
        scales, shifts = np.broadcast_arrays(scales, shifts)
        if scales.size not in (1, len(columns)):
            return []
        factors = (np.broadcast_to(each, len(columns)).tolist() for each in (scales, shifts))
        return [
            [
                replace(each, scale=each.scale * scale, shift=each.shift * scale + shift)
                if each and scale and np.isfinite([scale, shift]).all()
                else None
                for each, scale, shift in zip(columns, *factors, strict=True)
            ]
        ]


Rule = Callable[[Tracker, Names, dict[str, Any], Names], list[Columns]]


def _arithmetic(factors: Callable[[np.ndarray], tuple[Any, Any]]) -> Rule:
    """`factors` gives the scale and the shift for a constant second operand."""

    def rule(tracker: Tracker, operands: Names, *_: Any) -> list[Columns]:
        with np.errstate(all="ignore"):
            constant = np.array(tracker.constant(operands[1]), np.float64)
            return tracker._affine(operands[0], *factors(constant))

    return rule


_RULES: dict[str, Rule] = {
    **dict.fromkeys(("Cast", "CastLike", "Identity"), Tracker._same),
    **dict.fromkeys(("Flatten", "Reshape", "Squeeze", "Unsqueeze"), Tracker._reshaped),
    **dict.fromkeys(("Concat", "FeatureVectorizer"), Tracker._joined),
    "Add": _arithmetic(lambda constant: (1, constant)),
    "ArrayFeatureExtractor": Tracker._extracted,
    "Div": _arithmetic(lambda constant: (1 / constant, 0)),
    "Gather": Tracker._gathered,
    "Imputer": Tracker._imputed,
    "Mul": _arithmetic(lambda constant: (constant, 0)),
    "Scaler": Tracker._scaler,
    "Slice": Tracker._sliced,
    "Split": Tracker._split,
    "Sub": _arithmetic(lambda constant: (1, -constant)),
    "Where": Tracker._where,
}

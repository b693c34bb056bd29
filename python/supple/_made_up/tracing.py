"""Reads from an ONNX model what it looks up in each input, and what it compares that with."""

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from supple._made_up.columns import Origin, Tracker, attributes_of, nodes_of
from supple._made_up.uses import InputUses, Use, Uses
from supple._verify.variants import reads_of

_LISTS = {
    "CategoryMapper": ("cats_strings", "cats_int64s"),
    "LabelEncoder": (
        "keys_strings",
        "keys_int64s",
        "keys_floats",
        "keys_tensor",
        "classes_strings",
    ),
    "OneHotEncoder": ("cats_strings", "cats_int64s"),
    "StringNormalizer": ("stopwords",),
    "TfIdfVectorizer": ("pool_strings", "pool_int64s"),
}
"""The attributes in which an operator looks up its operand."""
_MODES = ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER")
"""In the order of TreeEnsemble's numbers."""
_TAKE_NAN = ("CastMap", "DictVectorizer", "Equal", "IsNaN", "LabelEncoder", "Shape", "TreeEnsemble")
_FLOATS = {number for name, number in onnx.TensorProto.DataType.items() if "FLOAT" in name}
_FLOATS.add(onnx.TensorProto.DOUBLE)
_UNKNOWN_WIDTH = 4


def trace_uses(model: Path | bytes) -> Uses:
    if isinstance(model, Path):
        loaded = onnx.load(model, format="protobuf", load_external_data=False)
    else:
        loaded = onnx.load_from_string(model)
    with suppress(onnx.shape_inference.InferenceError):  # Supple takes more models than ONNX does.
        loaded = onnx.shape_inference.infer_shapes(loaded)
    tracer = _Tracer(loaded.graph)
    for node in nodes_of(loaded.graph):
        tracer.visit(node)
    return tracer.uses


class _Tracer:
    def __init__(self, graph: onnx.GraphProto) -> None:
        self._tracker = tracker = Tracker(graph)
        self.uses = {
            value.name: InputUses(width=tracker.width(value.name) or 1) for value in tracker.inputs
        }
        # For each value that is made from strings in any way, the columns that hold those.
        self._texts: dict[str, set[Origin]] = defaultdict(set)
        for value in tracker.inputs:
            if value.type.tensor_type.elem_type == onnx.TensorProto.STRING:
                self._texts[value.name] = {*tracker.origins(value.name)}

    def visit(self, node: onnx.NodeProto) -> None:
        attributes = attributes_of(node)
        passes_on = self._tracker.follow(node, attributes)
        reads = reads_of(node)
        texts = set().union(*(self._texts_in(name) for name in reads))
        self._texts.update(dict.fromkeys(node.output, texts))
        if not passes_on and not node.op_type.startswith(_TAKE_NAN):
            for origin in (each for name in reads for each in self._tracker.origins(name)):
                self._use(origin).spreads_nan |= not origin.is_imputed
        if node.input and node.output:
            self._note(node, attributes)

    def _note(self, node: onnx.NodeProto, attributes: dict[str, Any]) -> None:
        operand, kind = node.input[0], node.op_type
        origins = self._tracker.origins(operand)
        if kind in _LISTS:
            listed = [each for name in _LISTS[kind] for each in attributes.get(name, ())]
            if "classes_strings" in attributes:
                listed += range(len(listed))
            self._look_up(operand, listed, is_closed=attributes.get("zeros") == 0)
        elif kind == "Equal":
            for value, other in (node.input, node.input[::-1]):
                self._look_up(value, self._tracker.constant(other))
        elif kind.startswith("TreeEnsemble"):
            self._note_splits(operand, attributes)
        elif kind in ("DictVectorizer", "CastMap") and operand in self.uses:
            self._note_keys(node, attributes)
        elif kind == "Binarizer":
            for origin in origins:
                self._compare(origin, [attributes.get("threshold", 0.0)])
        elif kind in ("Imputer", "IsNaN"):
            missing = attributes.get("replaced_value_float", 0.0 if attributes else math.nan)
            missing = attributes.get("replaced_value_int64", missing)
            for use in map(self._use, origins):
                use.missing = missing
        elif kind == "Scaler":
            for origin in self._tracker.origins(node.output[0]):
                self._expect(origin, 0, 1)
        elif kind.startswith(("Linear", "SVM")):
            self._note_vectors(operand, attributes)
        elif kind == "Cast" and attributes["to"] != onnx.TensorProto.STRING:
            to_float = attributes["to"] in _FLOATS
            for origin in origins:
                use = self._use(origin)
                use.numerals = use.numerals or (float if to_float else int)
                use.spreads_nan |= not (to_float or origin.is_imputed)
        elif kind == "StringSplit":
            for use in map(self._use, self._texts_in(operand)):
                use.separator = attributes.get("delimiter") or " "

    def _use(self, origin: Origin) -> Use:
        return self.uses[origin.input].columns[origin.column]

    def _texts_in(self, value: str) -> set[Origin]:
        followed = {Origin(each.input, each.column) for each in self._tracker.origins(value)}
        return followed & self._texts[value] or self._texts[value]

    def _look_up(self, value: str, listed: list[Any], *, is_closed: bool = False) -> None:
        origins = self._tracker.origins(value)
        for origin in origins:
            use = self._use(origin)
            own = listed
            if origin.is_scaled:
                own = [each if isinstance(each, str) else _undone(origin, each) for each in listed]
            use.categories += own
            if is_closed:
                use.allowed = [*filter({*own}.__contains__, use.allowed or own)]
        if not origins:
            for origin in self._texts[value]:
                self._use(origin).categories += [each for each in listed if isinstance(each, str)]

    def _compare(self, origin: Origin, thresholds: list[float]) -> None:
        use = self._use(origin)
        use.thresholds.append(_undone(origin, np.array(thresholds, np.float64)))
        use.is_scaled |= origin.is_scaled

    def _expect(self, origin: Origin, mean: float, deviation: float) -> None:
        use = self._use(origin)
        use.mean, use.deviation = _undone(origin, mean), abs(deviation / origin.scale)

    def _note_vectors(self, operand: str, attributes: dict[str, Any]) -> None:
        """Far from its support vectors, a machine gives one answer to everything."""
        for origin in self._tracker.origins(operand):
            self._expect(origin, 0, 1)
        count = attributes.get("n_supports") or sum(attributes.get("vectors_per_class", ()))
        if count > 1:
            columns = np.reshape(attributes["support_vectors"], (count, -1)).T
            for position, column in enumerate(columns):
                if found := self._tracker.origin(operand, position):
                    self._expect(found, column.mean(), column.std())

    def _note_splits(self, operand: str, attributes: dict[str, Any]) -> None:
        thresholds: dict[int, list[float]] = defaultdict(list)
        members: dict[int, list[float]] = defaultdict(list)
        for feature, mode, values in _splits(attributes):
            (members if mode in ("EQ", "NEQ", "MEMBER") else thresholds)[feature] += values
        for feature in sorted({*thresholds, *members}):
            if origin := self._tracker.origin(operand, feature):
                self._compare(origin, thresholds[feature])
                self._use(origin).categories += [_undone(origin, each) for each in members[feature]]
                if self._use(origin).missing is None:
                    self._use(origin).missing = math.nan

    def _note_keys(self, node: onnx.NodeProto, attributes: dict[str, Any]) -> None:
        name, result = node.input[0], node.output[0]
        keys = attributes.get("string_vocabulary") or attributes.get("int64_vocabulary")
        uses = self.uses[name]
        if keys is None:
            is_sparse = attributes.get("map_form") == "SPARSE"
            width = attributes.get("max_map", 1) if is_sparse else self._tracker.width(result)
            keys = [*range(width or _UNKNOWN_WIDTH)]
            uses.needs_all_keys = not is_sparse
        if not uses.keys:
            self._tracker.start(result, name, len(keys))
            uses.width = len(keys)
        uses.keys += keys
        if attributes.get("cast_to", "TO_FLOAT") != "TO_STRING" and node.op_type == "CastMap":
            for use in map(self._use, self._tracker.origins(result)):
                use.numerals = int


def _undone(origin: Origin, value: Any) -> Any:
    """The input's value that becomes `value`."""
    return (value - origin.shift) / origin.scale


def _splits(attributes: dict[str, Any]) -> Iterator[tuple[int, str, list[float]]]:
    """Each inner node's feature, its test, and the values that it tests for."""
    names = ("nodes_values", "nodes_values_as_tensor", "nodes_splits")
    values: list[float] = next(filter(None, map(attributes.get, names)), [])
    runs = groupby(attributes.get("membership_values", ()), math.isnan)
    sets = ([*members] for is_end, members in runs if not is_end)
    nodes = attributes.get("nodes_featureids", ()), attributes.get("nodes_modes", ()), values
    for feature, mode, value in zip(*nodes, strict=False):
        test = _MODES[mode] if isinstance(mode, int) else mode.removeprefix("BRANCH_")
        if test != "LEAF":
            yield feature, test, next(sets, [value]) if test == "MEMBER" else [value]

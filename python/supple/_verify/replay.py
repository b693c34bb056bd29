"""Runs the reference with Supple's roundings, ties and random numbers in place of its own.

After one value is rounded the other way, all that follows differs, and a fault would hide in that.
So Supple is compiled again to show what it chose, and the reference takes each choice over: a
quantized result as it is, and for a tie the operands, from which it decides by itself. A classifier
decides from scores of its own, so its label is taken too. Each is checked against what the
reference has computed up to there. If the reference then arrives at the outputs of the executable
under test, the choices explain the whole difference.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx
from onnx.helper import make_node

from supple._verify import choices, classifiers
from supple._verify.choices import Choice
from supple._verify.compare import compare, tolerance_for, where_they_differ
from supple._verify.reference import Reference
from supple._verify.saturation import weights_of, with_unsigned_weights
from supple._verify.variants import Values, Variants, constant, reading, reads_of, with_operands

Runner = Callable[[Values], Values]

# The suffixes of the values that are added to the reference's model.
_OWN = "#own"
_TAKEN = "#taken"
_BELOW = "#below"
_ABOVE = "#above"
_SATURATED = "#saturated"
_OPERAND = "#operand"
_RAW = "#raw"


@dataclass(frozen=True)
class Parting:
    """A node at which the engines chose differently, as they may."""

    node: onnx.NodeProto
    choice: Choice
    difference: str


@dataclass
class Replayed:
    outputs: Values
    """The reference's."""
    chosen: Values
    """The results of the nodes that choose."""
    partings: list[Parting] = field(default_factory=list)
    wrong: Sequence[str] = ()
    """The first values of Supple's that no choice explains."""
    difference: str = ""
    """How they differ."""


@dataclass(frozen=True)
class _Step:
    node: onnx.NodeProto
    choice: Choice
    results: list[str]
    operands: list[str]
    """Those that the reference takes from Supple."""

    @property
    def replaced(self) -> list[str]:
        """The results that the reference takes from Supple."""
        if self.node.op_type in choices.CLASSIFIERS:
            return self.results[:1]
        return [] if self.operands else self.results

    @property
    def shown(self) -> list[str]:
        """What Supple has to give out. Each further output may change what it fuses."""
        return (
            [*self.operands, *self.results]
            if self.choice == Choice.TIE
            else self.operands or self.results
        )

    def taken(self, name: str) -> str:
        """The reference's input for Supple's value of this name."""
        return f"{self.results[0]}{_TAKEN}.{name}"


class Replay:
    """`inputs` are any that the model takes. `load` compiles a model with Supple."""

    def __init__(
        self,
        ours: Variants,
        theirs: Variants,
        inputs: Values,
        load: Callable[[Path | bytes], Runner],
        tolerance: float | None,
        rounds_activations: bool,
    ) -> None:
        self._rounds_activations = rounds_activations
        self._theirs = theirs
        self._tolerance = tolerance
        shared = {*ours.values} & {*theirs.values}
        nodes = [n for n in theirs.nodes if choices.choice_of(n) and {*n.output} - {""} <= shared]
        products = [node for node in theirs.nodes if weights_of(node)]
        self._steps: dict[str, _Step] = {}
        self._saturating: set[str] = set()
        if not nodes and not products:
            return
        seen = {name for node in nodes for name in (*reads_of(node), *node.output)}
        seen |= {name for node in products for name in (node.input[0], weights_of(node) or "")}
        self._plain = Reference(theirs.write(theirs.nodes, sorted(seen & {*theirs.values}), {}))
        known = {**inputs, **self._plain.run(inputs)}
        for node in products:
            weights = weights_of(node) or ""
            if _has_type(known.get(node.input[0]), np.int8):
                continue
            if theirs.weight_types.get(weights) == onnx.TensorProto.INT8 or _has_type(
                known.get(weights), np.int8
            ):
                self._saturating.add(node.output[0])
        self._steps = {step.results[0]: step for step in _steps(nodes, shared, known)}
        shown = [name for step in self._steps.values() for name in step.shown if name in shared]
        self._witness: Runner = lambda _: {}
        if shown:
            outputs = list(dict.fromkeys([*ours.outputs, *shown]))
            self._witness = load(ours.write(ours.nodes, outputs, {}))
        self._reference = Reference(self._model(known))

    @property
    def has_choices(self) -> bool:
        return bool(self._steps or self._saturating)

    def exact_nodes(self) -> list[onnx.NodeProto]:
        """The reference's, with products that do not saturate."""
        return [each for node in self._theirs.nodes for each in self._exact(node)]

    def run(self, inputs: Values) -> Replayed:
        ours = {**inputs, **self._witness(inputs)}
        theirs = {**inputs, **self._reference.run({**inputs, **self._taken(ours)})}
        plain = self._plain.run(inputs)
        results = [name for step in self._steps.values() for name in step.results]
        replayed = Replayed(
            {n: theirs[n] for n in self._theirs.outputs}, {n: theirs[n] for n in results}
        )
        for node in self._theirs.nodes:
            first = _first_result(node)
            step = self._steps.get(first)
            if first in self._saturating:
                own = theirs[first + _OWN if step and not step.operands else first]
                if found := _difference(first, own, theirs[first + _SATURATED], self._tolerance):
                    replayed.partings.append(Parting(node, Choice.SATURATION, found))
            if step is None:
                continue
            if fault := next(self._faults(step, ours, theirs), None):
                replayed.wrong, replayed.difference = fault
                break
            # After an earlier parting, what the plain reference decides says nothing.
            if step.operands and any(each.choice != step.choice for each in replayed.partings):
                continue
            without = plain if step.operands else {n: theirs[n + _OWN] for n in step.results}
            chosen = {name: theirs[name] for name in step.results}
            if found := compare(chosen, without, self._tolerance).difference:
                replayed.partings.append(Parting(node, step.choice, found))
        return replayed

    def _exact(self, node: onnx.NodeProto) -> list[onnx.NodeProto]:
        return with_unsigned_weights(node) if _first_result(node) in self._saturating else [node]

    def _taken(self, values: Values) -> Values:
        taken = {}
        for step in self._steps.values():
            for name in (*step.operands, *step.replaced):
                value = values[name]
                if step.node.op_type == "MatMulNBits" and self._rounds_activations:
                    value = choices.rounded_in_runs(step.node, value)
                taken[step.taken(name)] = value
        return taken

    def _model(self, known: Values) -> Path | bytes:
        nodes: list[onnx.NodeProto] = []
        outputs = list(self._theirs.outputs)
        computed = set(self._theirs.values)
        for node in self._theirs.nodes:
            step = self._steps.get(_first_result(node))
            if step and step.operands:
                taken = {name: step.taken(name) for name in step.operands}
                node = choices.without_rounding(reading(node, taken))
                outputs += [name for name in step.operands if name in computed]
            *preparing, exact = self._exact(node)
            shown = [exact]
            if step and step.replaced:
                shown = [with_operands(exact, {}, _OWN), *self._for_checking(exact)]
                for name in step.results:
                    source = step.taken(name) if name in step.replaced else name + _OWN
                    shown.append(make_node("Identity", [source], [name]))
            if preparing:
                shown.append(with_operands(node, {}, _SATURATED))
            nodes += [*preparing, *shown]
            if step or preparing:
                outputs += [name for each in shown for name in each.output if name]
        outputs = list(dict.fromkeys(outputs))
        return self._theirs.write(nodes, outputs, self._taken(known), any_size=True)

    def _for_checking(self, node: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
        """The nodes whose results tell whether Supple has chosen as it may."""
        first = node.output[0]
        if node.op_type in choices.CLASSIFIERS:
            yield classifiers.with_raw_scores(node, first + _RAW)
        elif node.op_type in choices.QUANTIZERS:
            for position, name in enumerate(filter(None, node.input)):
                yield make_node("Identity", [name], [f"{first}{_OPERAND}{position}"])
        elif node.op_type in choices.RESULT_SCALES:
            position = choices.RESULT_SCALES[node.op_type]
            # No value shows what it rounds, so it runs again with steps a little wider and closer.
            slack = choices.SLACK * tolerance_for(np.zeros((), np.float32), self._tolerance)
            for suffix, factor in ((_BELOW, 1 + slack), (_ABOVE, 1 - slack)):
                stem = first + suffix
                yield constant(f"{stem}.factor", np.float32(factor))
                yield make_node("Mul", [node.input[position], f"{stem}.factor"], [f"{stem}.scale"])
                yield with_operands(node, {position: f"{stem}.scale"}, suffix)

    def _faults(self, step: _Step, ours: Values, theirs: Values) -> Iterator[tuple[list[str], str]]:
        """The values to look into, and what is wrong with them."""
        for name in (*step.operands, *step.replaced):
            is_operand = name in step.operands
            got, want = ours[name], theirs[name if is_operand else name + _OWN]
            if (got.dtype, got.shape) != (want.dtype, want.shape):
                yield [name], _difference(name, got, want, None)
            elif step.choice == Choice.CHANCE:
                if not choices.drawn_alike(got, want):
                    yield [name], f"'{name}' is not distributed as the reference's random numbers"
            else:
                wrong = self._wrong_places(step, name, got, want, ours, theirs)
                if found := where_they_differ(got, want, wrong):
                    yield [name] if is_operand else step.results, f"'{name}' {found}"
        if step.choice == Choice.TIE:
            results = {name: ours[name] for name in step.results}
            if found := compare(results, theirs, self._tolerance).difference:
                yield step.results, found

    def _wrong_places(
        self,
        step: _Step,
        name: str,
        got: np.ndarray,
        want: np.ndarray,
        ours: Values,
        theirs: Values,
    ) -> np.ndarray:
        node, first = step.node, step.results[0]
        if node.op_type in choices.CLASSIFIERS and name == first:
            return classifiers.mislabelled(node, got, want, theirs[first + _RAW], self._tolerance)
        if want.dtype.kind not in "iu":
            return choices.too_far(got, want, self._tolerance)
        if node.op_type in choices.RESULT_SCALES:
            ends = [want, theirs[first + _BELOW], theirs[first + _ABOVE]]
            return np.asarray((got < np.min(ends, 0)) | (got > np.max(ends, 0)))
        count = len([*filter(None, node.input)])
        operands = [theirs[f"{first}{_OPERAND}{position}"] for position in range(count)]
        if node.op_type == "DynamicQuantizeLinear":
            _, scale, zero = step.results
            if name == first:
                operands += [theirs[scale + _OWN], ours[zero]]
            else:
                operands = [np.asarray(-operands[0].min(initial=0)), theirs[scale + _OWN]]
        return np.asarray((got != want) & choices.misrounded(node, got, operands, self._tolerance))


def _steps(nodes: Sequence[onnx.NodeProto], shared: set[str], known: Values) -> Iterator[_Step]:
    for node in nodes:
        choice = choices.choice_of(node)
        assert choice is not None
        results = [name for name in node.output if name]
        if choice != Choice.TIE and not choices.rounds_its_operand(node):
            yield _Step(node, choice, results, [])
            continue
        if choice == Choice.ROUNDING:
            computed = [name for name in node.input[:1] if name in known]
        else:
            computed = sorted(reads_of(node) & shared)
        floats = [name for name in computed if _has_type(known[name], np.floating)]
        if floats or node.op_type in choices.CLASSIFIERS:
            yield _Step(node, choice, results, floats)


def _has_type(value: object, kind: type[np.generic]) -> bool:
    return isinstance(value, np.ndarray) and np.issubdtype(value.dtype, kind)


def _first_result(node: onnx.NodeProto) -> str:
    return next(filter(None, node.output), "")


def _difference(name: str, got: np.ndarray, want: np.ndarray, tolerance: float | None) -> str:
    return compare({name: got}, {name: want}, tolerance).difference

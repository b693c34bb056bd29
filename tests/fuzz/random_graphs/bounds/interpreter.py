"""Evaluates a graph in ball arithmetic, on the data of a run or on wild data of the same shapes.

A node that has no bound, for want of a rule or because rounding decides a discontinuous result, is
taken to be within the tolerance of its samples. That holds only for the data that they came from,
so the inputs that lead to such a node get that data back.
"""

import functools
import itertools

import numpy as np

from .. import rounding
from ..graph import Body, Node, Scope, Value, tensors_in
from . import exact, rules
from .ball import Ball, Undecided, stack

_SHAPED_BY_VALUES = ("NonMaxSuppression", "NonZero", "Unique")


class Interpreter:
    def __init__(self, inputs: list[Value], run: int, wild: dict[Value, np.ndarray]):
        self.wild = {value: wild[value] for value in inputs if value in wild}
        """What the inputs hold in place of their samples. `bounds` may drop some."""
        self._inputs = set(inputs)
        self._run = run
        self._known: dict[Value | Node, object] = {}
        self._trips: dict[Scope, dict] = {}
        """What is known in the current trip of each open loop."""
        self._sources = functools.cache(self._find_sources)
        self._shaping = functools.cache(self._find_shaping)

    def bounds(self, outputs: list[Value]) -> list:
        """A `Ball` for each tensor of floats, and an array for each other one."""
        while True:
            try:
                with np.errstate(all="ignore"):
                    return [self._get(value) for value in outputs]
            except _TooWild as signal:
                [tamed] = signal.args
                self.wild = {x: data for x, data in self.wild.items() if x not in tamed}
                self._known = {x: y for x, y in self._known.items() if not self._sources(x) & tamed}

    def wild_values(self) -> dict[Value, np.ndarray]:
        """Each tensor that the wild inputs change, so that a shrinker can make it an input."""
        with np.errstate(over="ignore"):
            return {
                value: np.asarray(x.mid, x.dtype) if isinstance(x, Ball) else x
                for value, x in self._known.items()
                if isinstance(value, Value) and not value.is_sequence and self._wild_in(value)
            } | self.wild

    def _find_sources(self, x: Value | Node) -> frozenset[Value]:
        """The inputs whose elements `x` depends on."""
        if isinstance(x, Value):
            if x in self._inputs:
                return frozenset([x])
            return self._sources(x.node) if x.node else frozenset()
        if x.op in ("Shape", "Size"):
            return frozenset()
        bodies = [body.results for body in x.attributes.values() if isinstance(body, Body)]
        return frozenset().union(
            *map(self._sources, filter(None, itertools.chain(x.inputs, *bodies)))
        )

    def _find_shaping(self, node: Node) -> frozenset[Value]:
        """The inputs whose elements decide a shape, at `node` or before it."""
        if node.op in (*_SHAPED_BY_VALUES, "Compress", "If"):
            return self._sources(node)
        before = [x.node for x in node.inputs if x and x.node and x not in self._inputs]
        return frozenset().union(*map(self._shaping, before))

    def _wild_in(self, x: Value | Node) -> frozenset[Value]:
        return self._sources(x).intersection(self.wild)

    def _get(self, value: Value):
        for known in self._known, *self._trips.values():
            if value in known:
                return known[value]
        if value.is_constant or value in self._inputs:
            self._known[value] = exact.enclosed(self.wild.get(value, value.samples[self._run]))
            return self._known[value]
        scope = value.node.scope
        trips = [known for loop, known in self._trips.items() if scope[: len(loop)] == loop]
        if trips:
            trips[-1][value] = self._result(value, trips[-1])
            return trips[-1][value]
        self._known[value] = self._outside_loops(value)
        return self._known[value]

    def _outside_loops(self, value: Value):
        sample, wild = value.samples[self._run], self._wild_in(value)
        is_empty = not any(tensor.size for tensor in tensors_in(sample))
        if is_empty or (value.is_exact and not wild):
            if shaping := self._shaping(value.node).intersection(wild):
                raise _TooWild(shaping)
            return exact.enclosed(sample)
        try:
            return self._result(value, self._known)
        except Undecided:
            if wild:
                raise _TooWild(wild) from None
        return exact.each(lambda x: Ball.of(x, value.tolerance * rounding.scale(x)), sample)

    def _result(self, value: Value, known: dict):
        node = value.node
        if node not in known:
            known[node] = self._evaluate(node, value)
        return known[node][node.output_names.index(value.name)]

    def _evaluate(self, node: Node, wanted: Value) -> list:
        # Every run must keep its shapes, since the graph is valid only for those.
        deciding = {"If": node.inputs, "Compress": node.inputs[1:]}.get(node.op, [])
        if node.op in _SHAPED_BY_VALUES or any(map(self._wild_in, deciding)):
            raise Undecided
        rule = rules.find(node.op)
        control = {"If": self._branch, "Loop": self._loop, "Scan": self._scan}.get(node.op)
        is_exact = wanted.dtype.kind != "f" or rounding.never_rounds(node)
        if not (rule or control or is_exact or exact.only_moves(node)):
            raise Undecided

        operands = [value and self._get(value) for value in node.inputs]
        if control:
            return control(node, *operands)
        if not rules.keeps_halves_wide(node.op):
            operands = [exact.each(_stored, x) for x in operands]
        if exact.only_moves(node):
            return exact.moved(node, operands)
        if rule and isinstance(operands[0], Ball) and wanted.dtype.kind == "f":
            results = rule(node, *operands)
            results = results if isinstance(results, list) else [results]
            return [x.perhaps_half() if x.dtype == np.float16 else x for x in results]
        if is_exact:
            return exact.computed(node, operands)
        raise Undecided

    def _branch(self, node: Node, condition: np.ndarray) -> list:
        arm = node.attributes["then_branch" if condition else "else_branch"]
        return [self._get(value) for value in arm.results]

    def _trip(self, body: Body, arguments: list) -> list:
        self._trips[body.scope] = dict(zip(body.parameters, arguments, strict=True))
        try:
            return [self._get(value) for value in body.results]
        finally:
            del self._trips[body.scope]

    def _loop(self, node: Node, trips: np.ndarray, going: np.ndarray, *state) -> list:
        history = []
        for trip in range(trips):
            if not going:
                break
            going, *results = self._trip(node.attributes["body"], [np.array(trip), going, *state])
            state = results[: len(state)]
            history.append(results[len(state) :])
        return [*state, *(stack(parts, 0) for parts in zip(*history, strict=True))]

    def _scan(self, node: Node, state: Ball, x: Ball) -> list:
        axis, is_backward, stacking_axis, is_reversed = (
            node.attributes[f"scan_{side}_{name}"][0]
            for side in ("input", "output")
            for name in ("axes", "directions")
        )
        history = []
        for at in range(x.shape[axis])[:: -1 if is_backward else 1]:
            row = x.moved(functools.partial(np.take, indices=at, axis=axis))
            state, result = self._trip(node.attributes["body"], [state, row])
            history.append(result)
        return [state, stack(history[:: -1 if is_reversed else 1], stacking_axis)]


class _TooWild(Exception):
    """Carries the inputs that must hold their samples."""


def _stored(x):
    return x.stored() if isinstance(x, Ball) else x

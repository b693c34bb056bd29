"""Computes the samples of a new node, and refuses a node that is invalid or ill-conditioned."""

from collections.abc import Sequence

import numpy as np

from . import engines, rounding
from .export import export
from .graph import RUNS, Body, Node, Value, tensors_in

MOST_ELEMENTS = 60_000

# Where ONNX Runtime refuses an empty tensor, or has one of these faults with it, the samples come
# from ONNX's reference implementation. That has more such faults, so it is only the second choice.
# It ignores a negative axis and beta, and leaves a product of no depth unwritten.
_WRONG_ON_EMPTY = ("Arg", "Gemm", "MatMul", "Reduce")
_CRASHES_ON_EMPTY = ("OneHot", "TopK")  # It divides by zero.


class Rejected(Exception):
    """The pattern that is being built does not suit its operands."""


def require(condition, reason: str = "unsuitable operands") -> None:
    if not condition:
        raise Rejected(reason)


def evaluate(node: Node, runs: Sequence[int], rng: np.random.Generator) -> list[Value]:
    """The results of `node`, with samples for `runs`."""
    results = [Value(name, _dtype_hint(node), [], node=node) for name in node.output_names]
    step = _Step(node, results)
    is_exact = all(value.is_exact for value in step.operands)
    require(is_exact or not rounding.needs_exact_operands(node), f"{node.op} of rounded values")

    plain = [step.run(run) if run in runs else None for run in range(RUNS)]
    for index, result in enumerate(results):
        result.samples = [outputs and outputs[index] for outputs in plain]
        tensors = [tensor for sample in result.samples for tensor in tensors_in(sample)]
        require(all(tensor.size <= MOST_ELEMENTS for tensor in tensors), "too large")
        if tensors:
            result.dtype = tensors[0].dtype

    floats = [index for index, result in enumerate(results) if result.dtype.kind == "f"]
    shaken = plain
    if floats and not is_exact:
        shaken = [step.run(run, shaken=True) if run in runs else None for run in range(RUNS)]
    for index in floats:
        result, samples = results[index], [outputs and outputs[index] for outputs in shaken]
        if rounding.rounds(node, result):
            result.shaken = [rounding.shake(node, sample, rng) for sample in samples]
        elif not is_exact:
            result.shaken = samples
        require(rounding.is_stable(result), f"{node.op} is ill-conditioned")
    return results


def _dtype_hint(node: Node) -> np.dtype:
    """The element type of a sequence that is empty in every run."""
    return next((value.dtype for value in node.inputs if value), np.dtype(np.float32))


def misleads_onnx_runtime(node: Node, tensors: list[np.ndarray]) -> bool:
    """Whether ONNX Runtime has a known fault with these operands."""
    is_empty = any(tensor.size == 0 for tensor in tensors)
    return is_empty and node.op.startswith(_WRONG_ON_EMPTY + _CRASHES_ON_EMPTY)


class _Step:
    """One node as a model."""

    def __init__(self, node: Node, results: list[Value]):
        def is_operand(value):
            return value.node is not node and len(value.node.scope) <= len(node.scope)

        exported = export(results, is_operand)
        self.operands = exported.inputs
        self._node = node
        self._has_body = any(isinstance(value, Body) for value in node.attributes.values())
        self._model = exported.model
        for output in self._model.graph.output:
            output.ClearField("type")
        try:
            self._engine = engines.onnx_runtime(self._model)
        except Exception as error:
            raise Rejected(f"{node.op}: {error}") from error

    def run(self, run: int, shaken: bool = False) -> list:
        feed = {
            value.name: (value.shaken if shaken and value.shaken else value.samples)[run]
            for value in self.operands
        }
        tensors = [tensor for sample in feed.values() for tensor in tensors_in(sample)]
        has_empty = any(tensor.size == 0 for tensor in tensors)
        if has_empty and self._node.op in _CRASHES_ON_EMPTY:
            return self._overrule(run, feed, None)
        try:
            results = self._engine(feed)
        except Exception as error:
            require(has_empty and not self._has_body, f"{self._node.op}: {error}")
            return self._overrule(run, feed, None)
        if not misleads_onnx_runtime(self._node, tensors):
            return results
        return self._overrule(run, feed, results) if has_empty else self._specified(feed, results)

    def _overrule(self, run: int, feed: dict, doubted: list | None) -> list:
        """Also exempts the run from the comparison with ONNX Runtime."""
        results = self._specified(feed, doubted)
        if results is not doubted:
            self._node.overruled_runs.add(run)
        return results

    def _specified(self, feed: dict, doubted: list | None) -> list:
        """`doubted`, if the reference implementation agrees, and else that one's results."""
        try:
            results = engines.specification(self._model)(feed)
        except Exception as error:
            raise Rejected(f"{self._node.op}: {error}") from error
        if doubted is not None and not rounding.difference(doubted, results):
            return doubted
        require(not self._node.scope, "only ONNX Runtime evaluates subgraphs")
        return results

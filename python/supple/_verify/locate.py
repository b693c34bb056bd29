"""Finds the first node at which Supple departs from the reference.

With every value made an output, one run shows the first that differs. But an output is never fused
away, so a fault of fusion then vanishes. Such a fault is found by bisection: the model is cut
short after some node, and only what crosses the cut becomes an output.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from supple._core import Error
from supple._verify.compare import compare
from supple._verify.reference import Reference
from supple._verify.results import Cause, Culprit
from supple._verify.variants import Values, Variants, name_of, reads_of, results_of

_MOST_SUSPECTS = 4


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
        reads = reads_of(node)
        constants = [n for n in self.ours.nodes if not results_of(n) and reads & {*n.output}]
        fed = {name: want.get(name) for name in self.ours.values if name in reads}
        if not all(isinstance(value, np.ndarray) for value in fed.values()):
            return otherwise
        self.progress(f"trying node '{name_of(node)}' on its own")
        outputs = [name for name in node.output if name in want]
        return self._difference([*constants, node], outputs, fed, want)

    def _bisect(self, want: Values) -> Culprit | None:
        nodes = self.ours.nodes
        reads = [reads_of(node) for node in nodes]

        def difference_after(count: int) -> str:
            self.progress(f"compiling the first {count} of {len(nodes)} nodes")
            needed = set(self.ours.outputs).union(*reads[count:])
            made = (name for node in nodes[:count] for name in results_of(node))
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


def _culprit(node: onnx.NodeProto, difference: str, cause: Cause) -> Culprit:
    return Culprit(name_of(node), node.op_type, difference, cause)

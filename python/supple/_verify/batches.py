"""A reference for a batch that the user has made dynamic: the exported model, piece by piece."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from supple._report.formulas import Formulas
from supple._report.sizes import input_dims
from supple._verify.reference import Refused

Values = Mapping[str, Any]

_PROBE = 97


@dataclass(frozen=True)
class Batching:
    size: int
    """What the reference takes at once."""
    inputs: dict[str, int]
    """The axis of each input that has the batch."""
    outputs: dict[str, int]

    def pieces(self, inputs: Values) -> list[Values]:
        counts = {
            inputs[name].shape[axis]
            for name, axis in self.inputs.items()
            if np.ndim(inputs.get(name, 0)) > axis
        }
        count = max(counts, default=0)
        if len(counts) != 1 or count == 0 or count % self.size:
            raise Refused(f"the exported model needs a batch that is a multiple of {self.size}")
        return [
            {
                name: np.take(value, range(start, start + self.size), self.inputs[name])
                if name in self.inputs
                else value
                for name, value in inputs.items()
            }
            for start in range(0, count, self.size)
        ]

    def run(self, reference: Callable[[Values], Values], inputs: Values) -> Values:
        return self.join([reference(piece) for piece in self.pieces(inputs)])

    def join(self, results: Sequence[Values]) -> Values:
        return {
            name: np.concatenate([result[name] for result in results], self.outputs[name])
            if name in self.outputs
            else value
            for name, value in results[0].items()
        }


def find_batching(report: Values, fixed: Mapping[tuple[str, int], int]) -> Batching | None:
    """None unless the reference fixes a proved batch, and each output has it as a whole axis."""
    axes = [(dim["name"], axis) for dim in input_dims(report) for axis in dim["axes"]]
    batches = [
        axis
        for _, axis in axes
        if axis.get("freed", {}).get("is_batch") and (axis["input"], axis["axis"]) in fixed
    ]
    if not batches:
        return None
    first = batches[0]
    alike = [(n, a) for n, a in axes if a is first or (a["name"] and a["name"] == first["name"])]
    probe = {name: _PROBE for name, _ in alike}
    formulas = Formulas(report)
    outputs = {}
    for port in report["outputs"]:
        if port["shape"] is None or None in port["shape"]:
            return None
        for position, size in enumerate(port["shape"]):
            if used := formulas.dims_in(size) & probe.keys():
                if used != formulas.dims_in(size) or formulas.value(size, probe) != _PROBE:
                    return None
                outputs[port["name"]] = position
    inputs = {axis["input"]: axis["axis"] for _, axis in alike}
    return Batching(fixed[first["input"], first["axis"]], inputs, outputs)

"""Graphs whose values know what they hold in each run.

The inputs of all runs are drawn along with the graph, and each node is evaluated as it is added.
So a symbolic dim is simply its size in each run, no operator needs a shape rule here, and the
shrinker can turn any value into an input.
"""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

RUNS = 5

TOLERANCE = 3e-4
"""As a fraction of a tensor's largest magnitude, or of 1 if that is more."""

Dim = tuple[int, ...]
"""The size of an axis in each run."""

Scope = tuple[int, ...]
"""The subgraphs around a node, outermost first."""


def fixed(size: int) -> Dim:
    return (size,) * RUNS


def is_static(dim: Dim) -> bool:
    return len(set(dim)) == 1


def tensors_in(sample) -> list[np.ndarray]:
    """A sample is a tensor, a sequence, or None in a run that does not reach the value."""
    if sample is None:
        return []
    return sample if isinstance(sample, list) else [sample]


@dataclass(eq=False)
class Value:
    name: str
    dtype: np.dtype
    samples: list
    """What it holds in each run. In the body of a loop, that is on the first trip."""
    shaken: list | None = None
    """The samples after made-up rounding errors; None if all engines agree on every bit."""
    node: Node | None = None
    is_constant: bool = False
    is_free: bool = False
    """Whether it is an input of floats for which any numbers are valid."""
    tolerance: float = TOLERANCE

    @property
    def is_exact(self) -> bool:
        return self.shaken is None

    @property
    def is_sequence(self) -> bool:
        return any(isinstance(sample, list) for sample in self.samples)

    @property
    def has_shape(self) -> bool:
        """Whether it is a tensor of the same rank in every run."""
        return all(
            isinstance(sample, np.ndarray) and sample.ndim == self.samples[0].ndim
            for sample in self.samples
        )

    @property
    def shape(self) -> list[Dim]:
        return list(zip(*(sample.shape for sample in self.samples), strict=True))

    @property
    def rank(self) -> int:
        return self.samples[0].ndim


@dataclass(eq=False)
class Body:
    scope: Scope
    parameters: list[Value]
    results: list[Value]


@dataclass(eq=False)
class Node:
    op: str
    """With its domain, unless that is the default: "com.microsoft.Gelu"."""
    inputs: list[Value | None]
    attributes: dict
    scope: Scope
    output_names: list[str]
    opset: int
    overruled_runs: set[int] = field(default_factory=set)
    """Those in which ONNX Runtime departs from the specification."""


@dataclass(frozen=True)
class Settings:
    target: str = "cpu"
    share_storage: bool = True
    threads: int = 1
    winograd: bool = True
    residue_variants: int | None = None


@dataclass(frozen=True)
class Wild:
    """One more run, with the shapes of `run` and other data in some values."""

    kind: str
    run: int
    data: dict[Value, np.ndarray]


@dataclass(frozen=True)
class Case:
    """The part of a graph between `cuts` and `outputs`, and how to run it."""

    values: list[Value]
    """All of them, each after those that it is computed from."""
    outputs: list[Value]
    settings: Settings
    cuts: frozenset[Value] = field(default_factory=frozenset)
    """Computed values that are fed as inputs instead."""
    runs: tuple[int, ...] = tuple(range(RUNS))
    wild_runs: tuple[Wild, ...] = ()

"""Checking a model's results against ONNX Runtime's."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from supple import _arguments
from supple._arguments import StrPath
from supple._compile import ModelProto
from supple._core import Error
from supple._verify.compare import check_tolerance
from supple._verify.results import Case, Culprit, Verification

__all__ = [
    "Case",
    "Culprit",
    "Verification",
    "disable_telemetry",
    "importing_the_reference",
    "verify",
]


def disable_telemetry() -> None:
    """ONNX Runtime reports its use over the network, unless this is set when it is imported."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"


@contextmanager
def importing_the_reference(purpose: str) -> Iterator[None]:
    """For the import of a module that needs ONNX Runtime."""
    disable_telemetry()
    try:
        yield
    except ModuleNotFoundError as error:
        raise Error(
            f"{purpose} needs the package {error.name}: pip install onnx onnxruntime"
        ) from error


def verify(
    model: StrPath | bytes | ModelProto,
    input_sets: Sequence[Mapping[str, Any]] | Mapping[str, Mapping[str, Any]] | None = None,
    *,
    reference: StrPath | bytes | ModelProto | None = None,
    tolerance: float | None = None,
    seed: int = 0,
    progress: Callable[[str], None] | None = None,
    **options: Any,
) -> Verification:
    """Runs an ONNX model beside ONNX Runtime. If they differ, finds the first node that does.

    It needs the packages onnx and onnxruntime, and turns the latter's telemetry off unless it has
    been imported before. NaN against NaN is no agreement: the result is false if an output is
    nothing else in all cases. It is false too where only rounding, ties or random numbers differ,
    but then it has no `faults`.

    Args:
        model: The path of an ONNX file, its bytes, or an `onnx.ModelProto`.
        input_sets: A list of inputs as `VM.run` takes them, or a dict of such by their labels. By
            default they are made up, at several sizes that the model accepts.
        reference: The model that ONNX Runtime runs, if not the same: one with standard operators
            in place of custom ones, say. Values are matched by their names.
        tolerance: How far a float may be off, as a share of its tensor's largest magnitude. By
            default 1e-3, and 1e-2 for float16. Other values must be equal.
        seed: For the inputs that are made up.
        progress: Is told of each step.
        options: Those of `compile`.
    """
    check_tolerance(tolerance)
    if isinstance(input_sets, Sequence):
        input_sets = {f"inputs {number}": each for number, each in enumerate(input_sets)}
    if input_sets is not None and not (
        isinstance(input_sets, Mapping)
        and input_sets
        and all(isinstance(each, Mapping) for each in input_sets.values())
    ):
        raise _arguments.refusal("input_sets", "a list of one or more dicts of inputs", input_sets)
    seed = _arguments.integer("seed", seed, 0, 2**63 - 1)
    with importing_the_reference("verify"):
        from supple._verify.session import Session
    session = Session(model, reference, options, tolerance, progress or (lambda _: None))
    return session.verify(input_sets, seed)

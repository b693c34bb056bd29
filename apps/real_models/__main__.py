"""Runs real models on ONNX Runtime and then on `supple.ort`, and compares the results.

FOLDER keeps what is downloaded or made, and must hold what apps/real_models/export.py writes.
"""

import argparse
import os
import sys
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from apps.benchmark.agreement import TOLERANCE, Mismatch
from apps.benchmark.report import figure, positive, table

from .material import record_speech
from .runner import Outcome, run_scenario

# Each scenario's module, and the error allowed as a fraction of a result's largest magnitude.
SCENARIOS = {
    "piper": ("speech", TOLERANCE),
    "silero_vad": ("speech", TOLERANCE),
    "wav2vec2": ("speech", TOLERANCE),
    "whisper": ("speech", TOLERANCE),
    # ONNX Runtime computes in float32 where the model says float16.
    "minilm_float16": ("text", 1e-2),
    # A difference in the last bit moves an activation to the next of its 256 levels, and that
    # spreads: ONNX Runtime differs from itself by 9e-2 when its optimizations are off.
    "minilm_quantized": ("text", 2e-1),
    "t5": ("text", TOLERANCE),
    "smollm2": ("text", TOLERANCE),
    "rapidocr": ("vision", TOLERANCE),
    "dinov2": ("vision", TOLERANCE),
    "detr": ("vision", TOLERANCE),
}
HEADER = ["model", "error", "compiles in, s", "runs in, s", "ONNX Runtime runs in, s"]


def relative_error(got: NDArray[Any], want: NDArray[Any]) -> float:
    return float(np.abs(got - want).max() / np.abs(want).max())


def largest_error(own: Outcome, reference: Outcome, tolerance: float) -> float:
    """Raises `Mismatch` if it is over the tolerance, or if any text, type or shape differs."""
    errors = []
    for label, want in reference.results.items():
        got = own.results[label]
        if isinstance(got, str) or isinstance(want, str):
            if got != want:
                raise Mismatch(f"{label}: {got!r}, expected {want!r}")
            print(f"  {label}: {got}")
        elif (got.dtype, got.shape) != (want.dtype, want.shape):
            raise Mismatch(f"{label}: {got.dtype}{got.shape}, expected {want.dtype}{want.shape}")
        elif (error := relative_error(got, want)) <= tolerance:
            errors.append(error)
        else:
            raise Mismatch(f"{label}: the error is {error:.1e} of the largest magnitude")
    return max(errors)


def check(name: str, folder: Path, threads: int) -> list[str]:
    """The model's row of the table."""
    module, tolerance = SCENARIOS[name]
    # ONNX Runtime goes first, since its converter makes the float16 model.
    reference, own = (
        run_scenario(engine, f"{module}:{name}", folder, threads)
        for engine in ("onnxruntime", "supple.ort")
    )
    error = largest_error(own, reference, tolerance)
    seconds = own.start_seconds, own.run_seconds, reference.run_seconds
    return [name, f"{error:.0e}", *map(figure, seconds)]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m apps.real_models", description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: {' '.join(SCENARIOS)}")
    parser.add_argument("--threads", type=positive, default=2, help="for each engine (default 2)")
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in SCENARIOS]:
        parser.error(f"unknown model: {', '.join(unknown)}")
    args.folder.mkdir(parents=True, exist_ok=True)
    os.environ["SUPPLE_CACHE_MB"] = "0"
    record_speech(args.folder)

    names, rows = args.names or SCENARIOS, []
    for name in names:
        print(name, flush=True)
        try:
            rows.append(check(name, args.folder, args.threads))
        except BrokenProcessPool:
            print("  FAILED: crashed")
        except Exception as error:  # Client libraries wrap an engine's errors in their own.
            print(f"  FAILED: {type(error).__name__}: {error}")
    print(f"\nTimes are processor time, summed over threads.\n\n{table(HEADER, rows)}\n")
    print(f"{len(rows)} passed, {len(names) - len(rows)} failed")
    return int(len(rows) < len(names))


if __name__ == "__main__":
    sys.exit(main())

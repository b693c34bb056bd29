"""Runs libraries on ONNX Runtime and then after `supple.ort.install()`, and compares the results.

FOLDER keeps the models that are exported.
"""

import argparse
import os
import sys
import tempfile
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from apps.benchmark.agreement import TOLERANCE, Mismatch
from apps.benchmark.report import table

from .runner import Result, run_scenario


def of_the_peak(got: NDArray[Any], want: NDArray[Any]) -> float:
    return float(np.abs(got - want).max() / np.abs(want).max())


def on_average(got: NDArray[Any], want: NDArray[Any]) -> float:
    return float(np.abs(got - want).mean())


@dataclass(frozen=True)
class Check:
    scenario: str
    options: Mapping[str, Any] = field(default_factory=dict)
    error: Callable[[NDArray[Any], NDArray[Any]], float] = of_the_peak
    tolerance: float = TOLERANCE


CHECKS = {
    "optimum_encoders": Check("optimum:encoders"),
    "optimum_images": Check("optimum:images"),
    "optimum_causal": Check("optimum:causal"),
    "optimum_seq2seq": Check("optimum:seq2seq"),
    "optimum_speech": Check("optimum:speech"),
    "optimum_tools": Check("optimum:tools"),
    "sentence_transformers": Check("embedders:sentence_transformers", {"skip_padding": True}),
    "fastembed": Check("embedders:fastembed", {"skip_padding": True}),
    "chromadb": Check("embedders:chromadb", {"skip_padding": True}),
    "kokoro": Check("speech:kokoro", error=on_average, tolerance=1),  # In decibels.
    "faster_whisper": Check("speech:faster_whisper"),
    "magika": Check("files:magika"),
}


def _error(check: Check, label: str, got: Result, want: Result) -> float:
    """Raises `Mismatch` if it is too large, or if a text, a type or a shape differs."""
    if isinstance(got, str) or isinstance(want, str):
        if got != want:
            raise Mismatch(f"{label}: {got!r}, expected {want!r}")
        print(f"  {label}: {got!r}")
        return 0
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        raise Mismatch(f"{label}: {got.dtype}{got.shape}, expected {want.dtype}{want.shape}")
    if not (error := check.error(got, want)) <= check.tolerance:
        raise Mismatch(f"{label}: the error is {error:.2g}, over {check.tolerance}")
    return error


def _row(name: str, folder: Path) -> list[str]:
    check = CHECKS[name]
    # ONNX Runtime goes first, so that it makes whatever both then read.
    want, _ = run_scenario(check.scenario, folder, None)
    got, runs = run_scenario(check.scenario, folder, check.options)
    if not runs:
        raise Mismatch("Supple ran nothing")
    error = max(_error(check, label, got[label], result) for label, result in want.items())
    return [name, str(runs), f"{error:.2g}"]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m apps.clients", description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: {' '.join(CHECKS)}")
    args = parser.parse_args()
    if unknown := set(args.names) - CHECKS.keys():
        parser.error(f"unknown check: {', '.join(unknown)}")
    args.folder.mkdir(parents=True, exist_ok=True)

    rows, failed = [], []
    with tempfile.TemporaryDirectory(dir=args.folder) as cache:
        os.environ["SUPPLE_CACHE_DIR"] = cache
        for name in args.names or CHECKS:
            print(name, flush=True)
            try:
                rows.append(_row(name, args.folder))
            except Exception:  # The libraries wrap an engine's errors in their own.
                traceback.print_exc()
                failed.append(name)
    print(f"\n{table(['client', 'runs on Supple', 'error'], rows)}\n")
    print(f"failed: {', '.join(failed)}" if failed else "all passed")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())

"""A job that runs one exported model on the GPU that SUPPLE_TEST_GPU names."""

import argparse
import os
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

import supple
from apps.benchmark import workloads
from apps.benchmark.agreement import Mismatch, require_agreement
from apps.benchmark.engines import Arrays, open_onnxruntime

PRECISIONS = ("float32", "float16")
FLOAT16_TOLERANCE = 0.03  # of each output's largest magnitude
REFERENCE_THREADS = 2


def compile_model(model: Path, precision: str, **options: Any) -> supple.Executable:
    start = time.perf_counter()
    target = os.environ["SUPPLE_TEST_GPU"]
    exe = supple.compile(model, target=target, precision=precision, **options)
    print(f"compiled in {time.perf_counter() - start:.1f} s")
    return exe


def float16_error(got: Arrays, want: Arrays) -> float | None:
    """Rounding may change what a model selects, so only results that are all floats count."""
    if any(y.dtype.kind != "f" for y in want.values()):
        return None
    if any(got[name].shape != y.shape for name, y in want.items()):
        return np.inf
    errors = [np.abs(got[name] - y).max() / np.abs(y).max() for name, y in want.items() if y.size]
    return float(np.max(errors, initial=0))


def check_agreement(workload: workloads.Workload, precision: str) -> None:
    vm = supple.VM(compile_model(workload.model, precision), threads=1)
    reference = open_onnxruntime(workload.model, REFERENCE_THREADS)
    sets = f"{len(workload.input_sets)} input sets"
    if precision == "float32":
        require_agreement(vm.run, reference, workload.input_sets)
        return print(sets)
    errors = []
    for label, inputs in workload.input_sets.items():
        if (error := float16_error(vm.run(inputs), reference(inputs))) is not None:
            print(f"{label}: off by {error:.1e}")
            errors.append(error)
    if not errors:
        return print(f"{sets} run, but are not compared")
    verdict = f"{sets}, off by up to {np.max(errors):.1e}"
    if not np.max(errors) <= FLOAT16_TOLERANCE:
        raise Mismatch(verdict)
    print(verdict)


def run_once(workload: workloads.Workload, precision: str) -> None:
    """For a sanitizer, which sees each tensor's end if that has an allocation of its own."""
    vm = supple.VM(compile_model(workload.model, precision, share_storage=False), checked=True)
    for inputs in workload.timed:
        vm.run(inputs)
    print(f"{len(workload.timed)} input sets")


def main() -> int:
    steps = {"agreement": check_agreement, "once": run_once}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=steps)
    parser.add_argument("precision", choices=PRECISIONS)
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    try:
        steps[args.step](workloads.from_zoo(args.folder), args.precision)
    except (Mismatch, supple.Error) as error:
        print(error)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())

"""Checks the zoo's models against ONNX Runtime, each on all its input sets from one executable."""

import argparse
import sys
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import supple

from . import workloads
from .agreement import Mismatch, require_agreement
from .engines import open_onnxruntime, open_supple

THREADS = 2


def check(folder: Path) -> str:
    """Says what is wrong, or returns "" if nothing is."""
    workload = workloads.from_zoo(folder)
    try:
        run = open_supple(workload.model, THREADS)
        require_agreement(run, open_onnxruntime(workload.model, THREADS), workload.input_sets)
    except (Mismatch, supple.Error) as error:
        return str(error)
    return ""


def check_in_child(folder: Path) -> str:
    """A process of its own makes a crash one failure among the others."""
    with ProcessPoolExecutor(max_workers=1) as pool:
        try:
            return pool.submit(check, folder).result()
        except BrokenProcessPool:
            return "crashed"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("zoo", type=Path, help="the folder that apps/zoo/export.py wrote")
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: all models")
    args = parser.parse_args()
    known = workloads.zoo_names(args.zoo)
    if not known:
        parser.error(f"{args.zoo} holds no models")
    if unknown := [name for name in args.names if name not in known]:
        parser.error(f"unknown model: {', '.join(unknown)}")

    names = args.names or known
    failed = 0
    for name in names:
        problem = check_in_child(args.zoo / name)
        failed += bool(problem)
        print(f"{name}: FAILED: {problem}" if problem else f"{name}: ok", flush=True)
    print(f"{len(names) - failed} passed, {failed} failed")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())

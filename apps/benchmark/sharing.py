"""Measures what many VMs on one executable cost, in memory and while they are idle.

Each VM runs the model's small input. Memory is the process's proportional set.
"""

import argparse
import re
import sys
import tempfile
import time
from pathlib import Path

import supple

from . import workloads
from .engines import Arrays
from .processes import in_fresh_process
from .report import conditions, figure, positive, table

MIB = 2**20
THREADS = 2
IDLE_SECONDS = 2


def _memory() -> int:
    found = re.search(r"^Pss:\s*(\d+) kB", Path("/proc/self/smaps_rollup").read_text(), re.M)
    assert found
    return 1024 * int(found[1])


def _measure(file: Path, inputs: Arrays, count: int) -> tuple[list[int], float]:
    before = _memory()
    exe = supple.load(file)
    vms, growth = [], []
    for _ in range(count):
        vms.append(supple.VM(exe, THREADS))
        vms[-1].run(inputs)
        growth.append(_memory() - before)
    time.sleep(0.1)
    start = time.process_time()
    time.sleep(IDLE_SECONDS)
    return growth, time.process_time() - start


def measure(file: Path, inputs: Arrays, count: int) -> tuple[list[int], float]:
    """In a fresh process: its growth in bytes with each VM, and its processor time while idle."""
    return in_fresh_process(_measure, file, inputs, count)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a model's folder in the zoo")
    parser.add_argument("--vms", type=positive, default=16, help="how many (default 16)")
    args = parser.parse_args()
    workload = workloads.from_zoo(args.model)
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch) / "model.supple"
        supple.compile(workload.model).save(file)
        size = file.stat().st_size
        growth, idle = measure(file, workload.timed[0], args.vms)
    rows = [
        ["the file, MiB", figure(size / MIB)],
        ["one VM, MiB", figure(growth[0] / MIB)],
        [f"{args.vms} VMs, MiB", figure(growth[-1] / MIB)],
        [f"processor time in {IDLE_SECONDS} idle seconds, ms", figure(1000 * idle)],
    ]
    print(conditions(["supple"], THREADS, 1), table([args.model.name, ""], rows), sep="\n\n")
    return int(growth[-1] - growth[0] >= size)


if __name__ == "__main__":
    sys.exit(main())

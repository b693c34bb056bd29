"""Compares an executable for cpu:x86-64-any with this processor's own, and prints a Markdown table.

Both are saved and loaded, and must give the same bits.
"""

import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import supple

from . import workloads
from .report import benchmark_parser, conditions, figure, table
from .timing import speedup, time_interleaved

TARGETS = ("cpu", "cpu:x86-64-any")


def measure(folder: Path, threads: int, rounds: int) -> list[str]:
    workload = workloads.from_zoo(folder)
    runners, sizes, loads = {}, [], []
    with TemporaryDirectory() as scratch:
        for target in TARGETS:
            supple.compile(workload.model, target=target).save(path := Path(scratch, "saved"))
            sizes.append(path.stat().st_size)
            start = time.perf_counter()
            exe = supple.load(path)
            loads.append(time.perf_counter() - start)
            runners[target] = supple.VM(exe, threads).run
    for inputs in workload.timed:
        want, got = (run(inputs) for run in runners.values())
        np.testing.assert_equal(got, want)
    native, fleet = time_interleaved(runners, workload.timed, rounds).values()
    return [
        folder.name,
        exe.level,
        f"{speedup(native, fleet):.3f}",
        f"{sizes[1] / sizes[0]:.3f}",
        " / ".join(figure(size / 1e6) for size in sizes),
        " / ".join(figure(1e3 * seconds) for seconds in loads),
    ]


def main() -> int:
    parser = benchmark_parser(__doc__)
    parser.add_argument("models", type=Path, nargs="+", help="folders, such as ZOO/resnet50")
    args = parser.parse_args()
    rows = [measure(folder, args.threads, args.rounds) for folder in args.models]
    print(conditions(["supple"], args.threads, args.rounds), end="\n\n")
    header = ["model", "level", "time over native", "size over native", "MB", "loading, ms"]
    print(table(header, rows))
    return 0


if __name__ == "__main__":
    sys.exit(main())

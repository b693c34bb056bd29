"""Measures memory and file sizes for the zoo's models, and prints a Markdown table.

Peak memory is the most that a fresh process holds, weights and Python included, while it loads a
model and runs the small, medium and large inputs twice.
The live set is the most that intermediates take at once
where each has storage of its own, freed after its last use. Over it stand the planned arena, and
the arena with the tensors beside it that outlive their region. Each is the worst of three sizes.
"""

import re
import sys
import tempfile
from pathlib import Path
from statistics import geometric_mean

import supple

from . import workloads
from .engines import Arrays, open_onnxruntime
from .processes import in_fresh_process
from .report import benchmark_parser, conditions, figure, table

MIB = 2**20
MOST_EXCESS = 0.2
MOST_OVER_PEER = 2
# A file may take this much more than its model, and then some for its code.
MOST_GROWTH, CODE_BYTES = 1.15, 2 * MIB


def _status(field: str) -> int:
    found = re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())
    assert found
    return 1024 * int(found[1])


def _peak(model: Path, folder: Path, threads: int) -> int:
    input_sets = workloads.from_zoo(folder).timed
    run = (
        supple.VM(supple.load(model), threads).run
        if model.suffix == ".supple"
        else open_onnxruntime(model, threads)
    )
    for inputs in 2 * input_sets:
        run(inputs)
    return _status("VmHWM")


def profiles(
    exe: supple.Executable, input_sets: list[Arrays], threads: int
) -> list[supple.Profile]:
    vm = supple.VM(exe, threads, profile=True)
    found = []
    for inputs in input_sets:
        vm.run(inputs)
        found.append(vm.profile())
    return found


def measure(folder: Path, threads: int, file: Path) -> tuple[list[str], float, bool]:
    """A row of the table, the peak over ONNX Runtime's, and whether all is within its limit."""
    workload = workloads.from_zoo(folder)
    exe = supple.compile(workload.model)
    exe.save(file)
    size = file.stat().st_size
    own, peer = (
        in_fresh_process(_peak, model, folder, threads) for model in (file, workload.model)
    )
    planned = profiles(exe, workload.timed, threads)
    live = profiles(supple.compile(workload.model, share_storage=False), workload.timed, threads)
    pairs = list(zip(planned, live, strict=True))
    arena = max(a.arena_bytes / b.peak_bytes for a, b in pairs)
    everything = max(a.peak_bytes / b.peak_bytes for a, b in pairs)
    model_size = sum(path.stat().st_size for path in folder.glob("model.onnx*"))
    sizes = (size, model_size)
    cells = [figure(own / MIB), figure(peer / MIB), f"{arena:.2f}", f"{everything:.2f}"]
    row = [folder.name, *cells, *(figure(each / MIB) for each in sizes)]
    is_small = size <= MOST_GROWTH * model_size + CODE_BYTES
    return row, own / peer, is_small and own <= MOST_OVER_PEER * peer and arena <= 1 + MOST_EXCESS


def main() -> int:
    parser = benchmark_parser(__doc__)
    workloads.add_zoo_arguments(parser)
    args = parser.parse_args()
    rows, ratios, misses = [], [], []
    with tempfile.TemporaryDirectory() as scratch:
        for folder in workloads.chosen_folders(parser, args):
            row, ratio, is_within = measure(folder, args.threads, Path(scratch) / "model.supple")
            print(*row, file=sys.stderr)
            rows.append(row)
            ratios.append(ratio)
            misses += [] if is_within else [folder.name]
    header = [
        "model",
        "Supple's peak, MiB",
        "ONNX Runtime's peak, MiB",
        "arena / live",
        "all / live",
        "file, MiB",
        "model, MiB",
    ]
    print(conditions(["supple", "onnxruntime"], args.threads, 1), table(header, rows), sep="\n\n")
    mean = geometric_mean(ratios)
    print(f"\nPeak over ONNX Runtime's: geometric mean {mean:.2f}, most {max(ratios):.2f}")
    if misses:
        print(f"Over a limit: {', '.join(misses)}")
    return int(bool(misses) or mean > 1)


if __name__ == "__main__":
    sys.exit(main())

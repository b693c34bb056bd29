"""Times whole models in Supple and its peers, and prints a Markdown table.

Each model is compiled once and checked against ONNX Runtime before it is timed. The speed-up is
the fastest peer's time over Supple's. For example:
python -m apps.benchmark.models --zoo ZOO resnet50 bert_base minilm
"""

import sys
import time
from collections.abc import Sequence
from concurrent.futures.process import BrokenProcessPool
from dataclasses import replace
from pathlib import Path
from statistics import geometric_mean

import supple

from . import workloads
from .agreement import Mismatch, remembered, require_accuracy, require_agreement, zeros_if_padded
from .engines import ENGINES, ONNX_RUNTIME, OPENVINO, SUPPLE, Runner, open_onnxruntime, open_supple
from .measurement import Measurement, measurements_table
from .processes import in_fresh_process
from .report import benchmark_parser, conditions
from .timing import time_interleaved
from .workloads import MINILM, SIZES, Workload


def measure(workload: Workload, peers: Sequence[str], threads: int, rounds: int) -> Measurement:
    """`peers` are those besides ONNX Runtime. One that gets the model wrong is left out."""
    start = time.perf_counter()
    own = open_supple(workload.model, threads, skip_padding=workload.skip_padding)
    compile_seconds = time.perf_counter() - start
    runners = {SUPPLE: own, ONNX_RUNTIME: open_onnxruntime(workload.model, threads)}
    reference = remembered(runners[ONNX_RUNTIME])
    exact = remembered(open_onnxruntime(workload.original, threads)) if workload.original else None
    timed = dict(zip(SIZES, workload.timed, strict=True))

    def check(run: Runner, expected: Runner, every_set: bool) -> None:
        if exact:
            require_accuracy(run, expected, exact, workload.timed)
        else:
            require_agreement(run, expected, workload.input_sets if every_set else timed)

    check(own, zeros_if_padded(reference) if workload.skip_padding else reference, every_set=True)
    left_out = {}
    for peer in peers:
        try:
            run = ENGINES[peer](workload.model, threads)
            check(run, reference, every_set=False)
        except (Mismatch, RuntimeError) as error:
            print(f"  {peer} is left out: {' '.join(str(error).split())[:200]}", file=sys.stderr)
            left_out[peer] = "differs" if isinstance(error, Mismatch) else "refuses"
        else:
            runners[peer] = run
    return Measurement(time_interleaved(runners, workload.timed, rounds), compile_seconds, left_out)


def measure_apart(
    workload: Workload, peers: Sequence[str], threads: int, rounds: int
) -> Measurement:
    """In a process of its own, and again without `peers` if that crashes."""
    try:
        return in_fresh_process(measure, workload, peers, threads, rounds)
    except BrokenProcessPool:
        if not peers:
            raise
        print(f"  a crash: trying again without {', '.join(peers)}", file=sys.stderr)
        alone = measure_apart(workload, [], threads, rounds)
        return replace(alone, left_out=dict.fromkeys(peers, "crashes"))


def main() -> int:
    parser = benchmark_parser(__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: the zoo and {MINILM}")
    parser.add_argument("--zoo", type=Path, help="the folder that apps/zoo/export.py wrote")
    parser.add_argument("--openvino", action="store_true", help="time OpenVINO too")
    args = parser.parse_args()
    known = [*(workloads.zoo_names(args.zoo) if args.zoo else []), MINILM]
    if unknown := [name for name in args.names if name not in known]:
        parser.error(f"unknown model: {', '.join(unknown)} (known: {', '.join(known)}; see --zoo)")
    peers, packages = ([OPENVINO], ["openvino"]) if args.openvino else ([], [])
    heading = conditions(["supple", "onnxruntime", *packages], args.threads, args.rounds)

    results: dict[str, Measurement] = {}
    failures = []
    for name in args.names or known:
        print(name, file=sys.stderr)
        workload = workloads.from_hub() if name == MINILM else workloads.from_zoo(args.zoo / name)
        try:
            results[name] = measure_apart(workload, peers, args.threads, args.rounds)
        except (Mismatch, supple.Error, BrokenProcessPool) as error:
            failures.append(f"Supple fails on {name}: {error}")

    print(f"{heading}\nTimes are for {' / '.join(SIZES)} inputs.\n")
    if results:
        print(measurements_table(results))
        mean = geometric_mean(result.speedup for result in results.values())
        print(f"\nGeometric mean of the speed-ups: {mean:.2f}")
    for failure in failures:
        print(failure)
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main())

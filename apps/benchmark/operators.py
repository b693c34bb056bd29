"""Looks for performance cliffs: single operators and short chains, beside ONNX Runtime.

Each case has symbolic dims. Its results are compared first. Then both engines run it in turns, and
a row gives their median times.
"""

import sys
import time
from functools import partial
from statistics import geometric_mean

import numpy as np

from .engines import Arrays, Runner, open_onnxruntime, open_supple
from .operator_cases import CASES
from .operator_models import Array, Case
from .report import benchmark_parser, conditions, figure, table
from .timing import interleave, speedup

TURN_SECONDS = 0.01


def _difference(own: Array, peer: Array) -> float:
    """The largest one, over the largest magnitude. Indices must be equal."""
    if (own.shape, own.dtype) != (peer.shape, peer.dtype):
        return np.inf
    if own.dtype == np.int64:
        return 0 if np.array_equal(own, peer) else np.inf
    return float(np.abs(own.astype(np.float64) - peer).max() / np.abs(peer).max())


def _turn(run: Runner, inputs: Arrays) -> list[float]:
    run(inputs)
    calls, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < TURN_SECONDS:
        run(inputs)
        calls += 1
    return [elapsed / calls]


def measure(case: Case, threads: int, rounds: int) -> tuple[list[str], float]:
    """A row of the table, and the speed-up."""
    model, inputs = case.build()
    own, peer = open_supple(model, threads), open_onnxruntime(model, threads)
    got = own(inputs)
    # On several threads, ONNX Runtime's ScatterND loses some updates of a repeated index.
    for name, want in open_onnxruntime(model, 1)(inputs).items():
        if not (error := _difference(got[name], want)) <= case.tolerance:
            sys.exit(f"{case.name}: the results differ by {error:.1e}")
    turns = {"own": partial(_turn, own, inputs), "peer": partial(_turn, peer, inputs)}
    times = interleave(turns, rounds)
    ratio = speedup(times["own"], times["peer"])
    medians = [figure(float(np.median(each)) * 1e3) for each in times.values()]
    return [case.name, f"{ratio:.2f}", *medians], ratio


def main() -> int:
    parser = benchmark_parser(__doc__)
    parser.add_argument("words", nargs="*", help="only the cases whose names hold one of these")
    parser.set_defaults(threads=1)
    args = parser.parse_args()
    chosen = [case for case in CASES if any(word in case.name for word in args.words or [""])]
    if not chosen:
        parser.error("no case has any of these words in its name")
    rows, ratios = zip(*(measure(case, args.threads, args.rounds) for case in chosen), strict=True)
    print(conditions(["supple", "onnxruntime"], args.threads, args.rounds), end="\n\n")
    print(table(["case", "speed-up", "Supple, ms", "ONNX Runtime, ms"], rows), end="\n\n")
    print(f"Geometric mean {geometric_mean(ratios):.2f}, worst {min(ratios):.2f}")
    return 0


if __name__ == "__main__":
    sys.exit(main())

"""Times ONNX Loops at N and 10 N trips beside ONNX Runtime.

The time should grow tenfold, also where each trip adds to a scan output or to a sequence.
"""

from collections.abc import Sequence

import numpy as np
import onnx.parser

from .agreement import require_agreement
from .engines import ENGINES, ONNX_RUNTIME, SUPPLE, Arrays
from .report import benchmark_parser, conditions, figure, positive, table
from .timing import speedup, time_interleaved

HEADER = '<ir_version: 10, opset_import: ["": 21]>'
WIDTH = 16
LOOPS = {
    "scalar state": """
        loop (int64 trips, float[16] x) => (int64 y) <int64 one = {1}, int64 prime = {1000003}> {
            y = Loop(trips, "", one) <body = body (int64 i, bool go, int64 a)
                                          => (bool on, int64 b) {
                on = Identity(go)
                square = Mul(a, a)
                sum = Add(square, i)
                b = Mod(sum, prime)
            }>
        }""",
    "scan output": """
        loop (int64 trips, float[16] x) => (float[trips, 16] y) {
            last, y = Loop(trips, "", x) <body = body (int64 i, bool go, float[16] a)
                                                 => (bool on, float[16] b, float[16] row) {
                on = Identity(go)
                b = Sub(x, a)
                row = Add(b, x)
            }>
        }""",
    "sequence": """
        loop (int64 trips, float[16] x) => (float[trips, 16] y) {
            empty = SequenceEmpty<dtype = 1>()
            last, rows = Loop(trips, "", x, empty) <
                body = body (int64 i, bool go, float[16] a, seq(float[16]) before)
                         => (bool on, float[16] b, seq(float[16]) after) {
                    on = Identity(go)
                    b = Sub(x, a)
                    after = SequenceInsert(before, b)
                }>
            y = ConcatFromSequence<axis = 0, new_axis = 1>(rows)
        }""",
}


def measure(graph: str, trips: Sequence[int], threads: int, rounds: int) -> list[str]:
    """The cells of one row."""
    model = onnx.parser.parse_model(HEADER + graph).SerializeToString()
    x = np.random.default_rng(0).standard_normal(WIDTH, np.float32)
    input_sets: dict[str, Arrays] = {f"{n} trips": {"trips": np.array(n), "x": x} for n in trips}
    runners = {engine: ENGINES[engine](model, threads) for engine in (SUPPLE, ONNX_RUNTIME)}
    require_agreement(runners[SUPPLE], runners[ONNX_RUNTIME], input_sets)

    times = time_interleaved(runners, list(input_sets.values()), rounds)
    cells = [figure(speedup(times[SUPPLE], times[ONNX_RUNTIME]))]
    for each in times.values():
        short, long = 1e3 * np.median(each, axis=0)
        cells += [f"{figure(short)} / {figure(long)}", f"{long / short:.1f}"]
    return cells


def main() -> None:
    parser = benchmark_parser(__doc__)
    parser.add_argument("--trips", type=positive, default=1000, help="N (default 1000)")
    args = parser.parse_args()
    trips = [args.trips, 10 * args.trips]

    rows = [
        [name, *measure(graph, trips, args.threads, args.rounds)] for name, graph in LOOPS.items()
    ]
    print(conditions(["supple", "onnxruntime"], args.threads, args.rounds))
    print(f"Times are for {trips[0]} / {trips[1]} trips.\n")
    header = ["loop", "speed-up", f"{SUPPLE}, ms", "growth", f"{ONNX_RUNTIME}, ms", "growth"]
    print(table(header, rows))


if __name__ == "__main__":
    main()

"""Times [m, k] x constant [k, n] over changing m, to show what tiling-factor dispatch gains.

Supple runs it three ways: from one executable with code for each residue of m, from one with a
single bounds-checked tile, and from one executable for each m, compiled for that shape alone.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from .agreement import require_agreement
from .engines import ONNX_RUNTIME, open_onnxruntime, open_supple
from .report import benchmark_parser, conditions, figure, positive, table
from .timing import Times, Turn, interleave, speedup, time_turn

# Single rows, each residue of the usual tiles, and either side of their multiples.
ROWS = [1, 2, 3, 4, 5, 6, 7, 11, 12, 13, 17, 25, 37, 64, 127, 128, 257]
DISPATCH = "dispatch"


def product_model(k: int, n: int) -> bytes:
    weights = np.random.default_rng(0).standard_normal((k, n), np.float32)
    graph = helper.make_graph(
        [helper.make_node("MatMul", ["x", "w"], ["y"])],
        "product",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["m", k])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, ["m", n])],
        [numpy_helper.from_array(weights, "w")],
    )
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)])
    return bytes(model.SerializeToString())


def measure(k: int, n: int, rows: Sequence[int], threads: int, rounds: int) -> dict[str, Times]:
    model = product_model(k, n)
    random = np.random.default_rng(1)
    input_sets = {f"m = {m}": {"x": random.standard_normal((m, k), np.float32)} for m in rows}
    reference = open_onnxruntime(model, threads)
    dispatch = open_supple(model, threads)
    checked_tile = open_supple(model, threads, residue_variants=0)
    for run in (dispatch, checked_tile):
        require_agreement(run, reference, input_sets)

    changing = list(input_sets.values())
    static = []
    for m, (label, inputs) in zip(rows, input_sets.items(), strict=True):
        run = open_supple(model, threads, dims={"m": m})
        require_agreement(run, reference, {f"static {label}": inputs})
        static.append(partial(time_turn, run, [inputs]))

    turns: dict[str, Turn] = {
        DISPATCH: partial(time_turn, dispatch, changing),
        "no dispatch": partial(time_turn, checked_tile, changing),
        # Each static executable has its own weights and threads. Cycling through them would time
        # cold caches and wake-ups, so each repeats its one shape: the best case for a static build.
        "static": lambda: [seconds for turn in static for seconds in turn()],
        ONNX_RUNTIME: partial(time_turn, reference, changing),
    }
    return interleave(turns, rounds)


def main() -> None:
    parser = benchmark_parser(__doc__)
    parser.add_argument("-m", type=positive, nargs="+", default=ROWS, help="the numbers of rows")
    parser.add_argument("-k", type=positive, default=768, help="default 768")
    parser.add_argument("-n", type=positive, default=768, help="default 768")
    args = parser.parse_args()
    rows = sorted(set(args.m))

    times = measure(args.k, args.n, rows, args.threads, args.rounds)
    microseconds = 1e6 * np.array([np.median(each, axis=0) for each in times.values()]).T
    lines = [[str(m), *map(figure, line)] for m, line in zip(rows, microseconds, strict=True)]
    ratios = [f"{speedup(times[DISPATCH], each):.2f}" for each in times.values()]
    print(conditions(["supple", "onnxruntime"], args.threads, args.rounds))
    print(f"Microseconds for [m, {args.k}] x [{args.k}, {args.n}] in float32.\n")
    print(table(["m", *times], [*lines, [f"mean time over that of {DISPATCH}", *ratios]]))


if __name__ == "__main__":
    main()

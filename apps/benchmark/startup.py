"""Times the start of an InferenceSession in `supple.ort` and in ONNX Runtime.

Every start is in a new process, with the files in the operating system's cache. Supple's own cache
is a temporary folder, which its first start fills. For example:
python -m apps.benchmark.startup ZOO/bert_base
"""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from .engines import ONNX_RUNTIME, SUPPLE
from .report import benchmark_parser, conditions, figure, table
from .timing import interleave

MODULES = {SUPPLE: "supple.ort", ONNX_RUNTIME: "onnxruntime"}
STEPS = ["import", "InferenceSession", "first run"]
CLIENT = """
import importlib, sys, time
import numpy as np

module, model, inputs, threads = sys.argv[1:]
feed = dict(np.load(inputs))
times = [time.perf_counter()]
ort = importlib.import_module(module)
times.append(time.perf_counter())
options = ort.SessionOptions()
options.intra_op_num_threads = int(threads)
session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
times.append(time.perf_counter())
session.run(None, feed)
times.append(time.perf_counter())
print(*np.diff(times))
"""


def start(module: str, folder: Path, threads: int, cache: str) -> list[float]:
    """The seconds for each of `STEPS`."""
    arguments = [module, folder / "model.onnx", folder / "bench-small.npz", threads]
    output = subprocess.check_output(
        [sys.executable, "-c", CLIENT, *map(str, arguments)],
        env=os.environ | {"SUPPLE_CACHE_DIR": cache},
    )
    return [float(word) for word in output.split()]


def main() -> None:
    parser = benchmark_parser(__doc__)
    parser.add_argument("folder", type=Path, help="one model's folder in the zoo")
    args = parser.parse_args()
    if not (args.folder / "model.onnx").is_file():
        parser.error(f"{args.folder} holds no model.onnx")

    with tempfile.TemporaryDirectory() as cache:
        turns = {
            engine: partial(start, module, args.folder, args.threads, cache)
            for engine, module in MODULES.items()
        }
        seconds = {f"{SUPPLE}, compiling": turns[SUPPLE]()}
        for engine, times in interleave(turns, args.rounds).items():
            seconds[engine] = list(np.median(times, axis=0))

    print(conditions(["supple", "onnxruntime"], args.threads, args.rounds) + "\n")
    rows = [[label, *map(figure, [*steps, sum(steps)])] for label, steps in seconds.items()]
    print(table(["seconds", *STEPS, "total"], rows))


if __name__ == "__main__":
    main()

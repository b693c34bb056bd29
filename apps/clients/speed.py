"""Times chromadb's embedder on short texts, with and without `install(skip_padding=True)`.

It pads every text to 256 tokens. The engines take turns, each in a process of its own, with the
library's default threads. FOLDER keeps the model.
"""

import argparse
import os
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import supple.ort
from apps.benchmark.report import conditions, figure, positive, table

from .embedders import chroma_embedder
from .material import TEXTS, minilm

_FLOOR = 4
_TOLERANCE = 1e-4  # The embeddings have length 1.
_REST_SECONDS = 0.2  # Idle threads spin for a while.
# Whether the embedder is kept, and how many texts it gets. chromadb's collections make a new one,
# with a new session, on every call.
_CASES = {
    "1 text": (True, 1),
    "32 texts": (True, 32),
    "1 text, new session": (False, 1),
    "32 texts, new session": (False, 32),
}


def _install() -> None:
    supple.ort.install(skip_padding=True)


@cache
def _kept(folder: Path) -> Any:
    return chroma_embedder(folder)()


def _embed(folder: Path, kept: bool, count: int) -> tuple[float, NDArray[np.float32]]:
    embedder = _kept(folder) if kept else chroma_embedder(folder)()
    texts = [TEXTS[index % len(TEXTS)] for index in range(count)]
    time.sleep(_REST_SECONDS)
    start = time.perf_counter()
    embeddings = embedder(texts)
    return time.perf_counter() - start, np.array(embeddings)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m apps.clients.speed", description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--rounds", type=positive, default=7, help="turns an engine (default 7)")
    args = parser.parse_args()
    minilm(args.folder)

    rows, ratios = [], []
    with (
        ProcessPoolExecutor(1, get_context("spawn")) as reference,
        ProcessPoolExecutor(1, get_context("spawn"), _install) as own,
    ):
        for name, (kept, count) in _CASES.items():
            times = []
            for _ in range(1 + args.rounds):  # The first compiles.
                (theirs, want), (ours, got) = (
                    engine.submit(_embed, args.folder, kept, count).result()
                    for engine in (reference, own)
                )
                np.testing.assert_allclose(got, want, rtol=0, atol=_TOLERANCE)
                times.append((theirs, ours))
            theirs, ours = map(statistics.median, zip(*times[1:], strict=True))
            rows.append([name, *map(figure, (1e3 * theirs, 1e3 * ours, theirs / ours))])
            ratios += [theirs / ours] if kept else []
    print(conditions(["chromadb", "onnxruntime"], len(os.sched_getaffinity(0)), args.rounds))
    print(table(["call", "ONNX Runtime, ms", "Supple, ms", "ratio"], rows))
    return int(min(ratios) < _FLOOR)


if __name__ == "__main__":
    sys.exit(main())

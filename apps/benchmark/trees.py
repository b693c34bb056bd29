"""Times ensembles of trees beside ONNX Runtime, and the compiling of a very large one.

The models are trained on random data, and converted with their converters' defaults.
"""

import argparse
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import onnx
import onnxmltools
import xgboost
from numpy.typing import NDArray
from onnx import helper
from onnxmltools.convert.common.data_types import FloatTensorType
from skl2onnx import to_onnx
from sklearn.ensemble import RandomForestRegressor

from .agreement import require_agreement
from .engines import ENGINES, ONNX_RUNTIME, SUPPLE
from .report import benchmark_parser, conditions, figure, positive, table
from .timing import speedup, time_interleaved

ROWS = (1, 100, 2000)
FEATURES = 40
LARGE_DEPTH = 10


def trained() -> Iterator[tuple[str, onnx.ModelProto, NDArray[np.float32]]]:
    """Each model's label, and rows for it. A twentieth of the boosters' features are missing."""
    random = np.random.default_rng(0)
    x = random.standard_normal((4000, FEATURES), np.float32)
    score = np.sin(2 * x[:, 0]) + x[:, 1] * x[:, 2] + x[:, 3:10].sum(axis=1) / 3
    gaps = np.where(random.random(x.shape) < 0.05, np.nan, x).astype(np.float32)
    types = [("X", FloatTensorType([None, FEATURES]))]

    ranker = lightgbm.LGBMRanker(n_estimators=300, verbose=-1)
    ranker.fit(gaps, np.clip(score + 2, 0, 4).astype(int), group=[40] * 100)
    yield (
        "LightGBM ranker, 300 trees of 31 leaves",
        onnxmltools.convert_lightgbm(ranker, initial_types=types),
        gaps,
    )
    booster = xgboost.XGBClassifier(n_estimators=200).fit(gaps, score > 0)
    yield (
        "XGBoost classifier, 200 trees of depth 6",
        onnxmltools.convert_xgboost(booster, initial_types=types),
        gaps,
    )
    forest = RandomForestRegressor(50, max_depth=14, random_state=0).fit(x, score)
    yield "Random forest, 50 trees of depth 14", to_onnx(forest, x[:1]), x


def compare(model: bytes, x: NDArray[np.float32], args: argparse.Namespace) -> list[str]:
    runners = {name: ENGINES[name](model, args.threads) for name in (SUPPLE, ONNX_RUNTIME)}
    sets = [{"X": x[:count]} for count in ROWS]
    require_agreement(
        runners[SUPPLE], runners[ONNX_RUNTIME], dict(zip(map(str, ROWS), sets, strict=True))
    )
    times = time_interleaved(runners, sets, args.rounds)
    micros = (" / ".join(map(figure, 1e6 * np.median(each, axis=0))) for each in times.values())
    return [f"{speedup(times[SUPPLE], times[ONNX_RUNTIME]):.1f}", *micros]


def complete_trees(count: int) -> onnx.ModelProto:
    random = np.random.default_rng(0)
    size = 2 ** (LARGE_DEPTH + 1) - 1
    trees, nodes = np.divmod(np.arange(count * size), size)
    is_leaf = nodes >= size // 2
    lists: dict[str, NDArray[Any]] = {
        "nodes_treeids": trees,
        "nodes_nodeids": nodes,
        "nodes_modes": np.array([b"BRANCH_LEQ", b"LEAF"], object)[is_leaf.astype(int)],
        "nodes_featureids": random.integers(FEATURES, size=len(nodes)),
        "nodes_values": random.standard_normal(len(nodes)),
        "nodes_hitrates": np.ones(len(nodes)),
        "nodes_missing_value_tracks_true": random.integers(2, size=len(nodes)),
        "nodes_truenodeids": np.where(is_leaf, 0, 2 * nodes + 1),
        "nodes_falsenodeids": np.where(is_leaf, 0, 2 * nodes + 2),
        "target_treeids": trees[is_leaf],
        "target_nodeids": nodes[is_leaf],
        "target_ids": np.zeros_like(nodes[is_leaf]),
        "target_weights": random.standard_normal(is_leaf.sum()),
    }
    model = onnx.parser.parse_model(
        f"""<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 3]>
        large (float[n, {FEATURES}] X) => (float[n, 1] y) {{
          y = ai.onnx.ml.TreeEnsembleRegressor<n_targets = 1>(X) }}"""
    )
    for name, values in lists.items():
        # Protobuf takes a long list much faster than `make_attribute` checks one.
        attribute = model.graph.node[0].attribute.add()
        attribute.CopyFrom(helper.make_attribute(name, values[:1].tolist()))
        (attribute.ints or attribute.floats or attribute.strings).extend(values[1:].tolist())
    return model


def time_opening(count: int, threads: int) -> str:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "large.onnx"
        onnx.save(complete_trees(count), path)
        times = []
        for name in (SUPPLE, ONNX_RUNTIME):
            start = time.perf_counter()
            ENGINES[name](path, threads)
            times.append(f"{name} {time.perf_counter() - start:.1f} s")
        return (
            f"Opening {count} complete trees, {path.stat().st_size >> 20} MiB: {', '.join(times)}"
        )


def main() -> None:
    parser = benchmark_parser(__doc__)
    parser.add_argument("--large", type=positive, default=5000, help="trees (default %(default)s)")
    args = parser.parse_args()
    print(conditions(["supple", "onnxruntime"], args.threads, args.rounds))
    rows = [[label, *compare(model.SerializeToString(), x, args)] for label, model, x in trained()]
    print(table(["model", "speed-up", f"{SUPPLE}, µs", f"{ONNX_RUNTIME}, µs"], rows))
    print(time_opening(args.large, args.threads))


if __name__ == "__main__":
    main()

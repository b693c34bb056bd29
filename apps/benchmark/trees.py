"""Times how long Supple and ONNX Runtime take to open a very large ensemble of trees."""

import argparse
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper

from .engines import ENGINES, ONNX_RUNTIME, SUPPLE
from .report import conditions, positive

FEATURES = 40
LARGE_DEPTH = 10
THREADS = 2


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
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trees", type=positive, default=5000, help="(default %(default)s)")
    args = parser.parse_args()
    print(conditions(["supple", "onnxruntime"], THREADS, rounds=1))
    print(time_opening(args.trees, THREADS))


if __name__ == "__main__":
    main()

"""Generates with each decoder in FOLDER on ONNX Runtime and on Supple, and compares the logits.

FOLDER holds what apps/real_models/export_decoders.py writes. Each engine gets its own states back.
"""

import argparse
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx

import supple
from apps.benchmark.agreement import TOLERANCE
from apps.benchmark.engines import Arrays, Runner, open_onnxruntime, open_supple

# The batch, the new tokens of each run, and the rows that a sliding cache has beyond its window.
# They go past the exports' window of 8, and past the 16 positions after which Phi-3 changes tables.
GENERATIONS = [(1, [5, 1, 1, 1, 1, 1, 4, 1, 1, 1, 1], 0), (2, [13, 1, 1, 1, 1, 1], 3)]


def load(folder: Path) -> onnx.ModelProto:
    """Without `accuracy_level`, which lets an engine round the activations to 8 bits. Experts get
    SwiGLU in place of GeGLU, which ONNX Runtime has only on a GPU."""
    model = onnx.load(folder / "model.onnx")
    for node in model.graph.node:
        for attribute in node.attribute:
            if attribute.name == "accuracy_level":
                attribute.i = 0
            elif attribute.name == "activation_type" and attribute.s == b"geglu":
                attribute.s = b"swiglu"
    return model


def first_states(model: onnx.ModelProto, decoder: dict[str, Any], batch: int, slack: int) -> Arrays:
    sizes = {
        "batch_size": batch,
        "past_sequence_length": 0,
        "past_sliding_length": decoder.get("sliding_window", {}).get("window_size", 0) + slack,
        "kv_cache_dim": decoder["head_size"],
    }
    return {
        each.name: np.zeros(
            [dim.dim_value or sizes[dim.dim_param] for dim in each.type.tensor_type.shape.dim],
            onnx.helper.tensor_dtype_to_np_dtype(each.type.tensor_type.elem_type),
        )
        for each in model.graph.input
        if each.name.startswith("past")
    }


def logits(engine: Runner, model: onnx.ModelProto, config: dict[str, Any]) -> Iterator[Any]:
    """Those of each run. The tokens are random, so that both engines get the same."""
    random = np.random.default_rng(0)
    ranks = {each.name: len(each.type.tensor_type.shape.dim) for each in model.graph.input}
    for batch, counts, slack in GENERATIONS:
        states = first_states(model, config["decoder"], batch, slack)
        total = 0
        for count in counts:
            positions = np.tile(np.arange(total, total + count), (batch, 1))
            total += count
            inputs = {
                "input_ids": random.integers(0, config["vocab_size"], (batch, count)),
                "attention_mask": np.ones((batch, total), np.int64),
            }
            if rank := ranks.get("position_ids"):
                three = np.stack([positions, positions // 2, positions % 3])
                inputs["position_ids"] = positions if rank == 2 else three
            outputs = engine(inputs | states)
            states = {name: outputs["present." + name.partition(".")[2]] for name in states}
            yield outputs["logits"]


def check(folder: Path) -> tuple[bool, str]:
    """Whether it passes, and its largest error as a fraction of the largest logit."""
    model = load(folder)
    saved = model.SerializeToString()
    config = json.loads((folder / "genai_config.json").read_text())["model"]
    try:
        own = list(logits(open_supple(saved, 1), model, config))
    except supple.Error as error:
        return False, str(error)
    errors = [
        np.abs(got - want).max() / np.abs(want).max() if got.shape == want.shape else np.inf
        for got, want in zip(own, logits(open_onnxruntime(saved, 1), model, config), strict=True)
    ]
    return bool(np.max(errors) <= TOLERANCE), f"{np.max(errors):.1e}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: all")
    arguments = parser.parse_args()
    found = sorted(path.parent.name for path in arguments.folder.glob("*/genai_config.json"))
    if missing := set(arguments.names) - set(found):
        parser.error(f"{arguments.folder} has no export {min(missing)}")
    if not found:
        parser.error(f"{arguments.folder} has no exports")
    failures = 0
    for name in arguments.names or found:
        passes, words = check(arguments.folder / name)
        failures += not passes
        print(f"{name:20} {'ok' if passes else 'FAILED':7} {words}", flush=True)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())

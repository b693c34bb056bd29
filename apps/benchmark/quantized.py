"""Times quantized and float16 models beside ONNX Runtime, and compares both with float32.

onnxruntime.quantization quantizes MiniLM dynamically, and the zoo's resnet50 statically. An error
is the distance from the float32 model's first output, relative to that output's norm. On AVX2
without VNNI, ONNX Runtime's products can saturate unless the weights have a reduced range.
"""

import argparse
import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnxruntime import quantization
from onnxruntime.transformers.onnx_model import OnnxModel

from . import workloads
from .agreement import relative_error
from .engines import ONNX_RUNTIME, SUPPLE, Arrays, open_onnxruntime, open_supple
from .report import benchmark_parser
from .timing import speedup, time_interleaved
from .workloads import Workload


class Calibration(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, input_sets: list[Arrays]) -> None:
        self.remaining = iter(input_sets)

    def get_next(self) -> Arrays | None:
        return next(self.remaining, None)


def dynamic(source: Workload, path: Path, **options: Any) -> None:
    quantization.quantize_dynamic(source.model, path, **options)


def static(source: Workload, path: Path, **options: Any) -> None:
    data = Calibration([source.input_sets["bench-small"]])
    quantization.quantize_static(source.model, path, data, per_channel=True, **options)


def float16(source: Workload, path: Path) -> None:
    model = OnnxModel(onnx.load(source.model))
    model.convert_float_to_float16(use_symbolic_shape_infer=False, keep_io_types=True)
    onnx.save(model.model, path)


_UNSIGNED = quantization.QuantType.QUInt8
VARIANTS: dict[str, Callable[[Workload, Path], None]] = {
    "minilm-dynamic": dynamic,
    "minilm-dynamic-reduced": partial(dynamic, reduce_range=True),
    "minilm-float16": float16,
    "resnet50-qdq": partial(static, activation_type=_UNSIGNED),
    "resnet50-qdq-signed": static,
    "resnet50-qdq-reduced": partial(static, activation_type=_UNSIGNED, reduce_range=True),
    "resnet50-qlinear": partial(
        static, activation_type=_UNSIGNED, quant_format=quantization.QuantFormat.QOperator
    ),
    "resnet50-float16": float16,
    "mobilenet_v2-qdq": partial(static, activation_type=_UNSIGNED),
}


def measure(name: str, args: argparse.Namespace) -> str:
    """A float16 model is timed against Supple on its float32 twin."""
    family = name.partition("-")[0]
    source = (
        workloads.from_hub()
        if family == workloads.MINILM
        else workloads.from_zoo(args.zoo / family)
    )
    if not (path := args.folder / f"{name}.onnx").exists():
        VARIANTS[name](source, path)
    is_float = VARIANTS[name] is float16
    own = open_supple(path, args.threads, target=args.target)
    peer = (
        open_supple(source.model, args.threads, target=args.target)
        if is_float
        else open_onnxruntime(path, args.threads)
    )
    exact = open_onnxruntime(source.model, args.threads)
    errors = [f"{relative_error(run, exact, source.timed):.4f}" for run in (own, peer)]
    times = time_interleaved({"own": own, "peer": peer}, source.timed, args.rounds)
    shown = [
        " / ".join(f"{t * 1e3:.2f}" for t in np.median(each, axis=0)) for each in times.values()
    ]
    ratio = f"{speedup(times['own'], times['peer']):.2f}"
    against = f"{SUPPLE}, float32" if is_float else ONNX_RUNTIME
    return " | ".join(["", name, against, *shown, ratio, *errors, ""]).strip()


def main() -> None:
    parser = benchmark_parser(__doc__)
    parser.add_argument("zoo", type=Path, help="the folder that apps/zoo/export.py wrote")
    parser.add_argument("folder", type=Path, help="where the converted models are kept")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: {' '.join(VARIANTS)}")
    parser.add_argument("--target", default="cpu")
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in VARIANTS]:
        parser.error(f"unknown model: {', '.join(unknown)}")
    logging.disable(logging.WARNING)
    args.folder.mkdir(parents=True, exist_ok=True)
    print("| model | peer | Supple, ms | peer, ms | speed-up | Supple's error | peer's error |")
    print("| --- " * 7 + "|")
    for name in args.names or VARIANTS:
        print(measure(name, args), flush=True)


if __name__ == "__main__":
    main()

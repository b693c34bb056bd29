"""What can run a model. An engine takes one and gives a function from inputs to outputs."""

import warnings

import numpy as np
import onnx
import onnxruntime
from onnx.reference import ReferenceEvaluator

import supple

from .graph import Settings, tensors_in

REFERENCE = "ONNX Runtime"
"""The stage of work in which Supple takes no part."""


def onnx_runtime(model: onnx.ModelProto):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    # Buffer reuse trusts inferred shapes, and fails where a dim broadcasts only at run time.
    options.enable_mem_reuse = False
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"], enable_fallback=0
    )
    return lambda feed: session.run(None, feed)


def specification(model: onnx.ModelProto):
    """ONNX's own NumPy implementation. It is slow, and does not check its operands."""
    evaluator = ReferenceEvaluator(model)

    def run(feed):
        with warnings.catch_warnings(action="ignore"):
            outputs = evaluator.run(None, feed)
        return [output if isinstance(output, list) else np.asarray(output) for output in outputs]

    return run


def supple_vm(model: onnx.ModelProto, settings: Settings, optimize: bool):
    options = vars(settings) | {"optimize": optimize}
    threads = options.pop("threads")
    executable = supple.compile(model, **options)
    vm = supple.VM(executable, threads, checked=True)
    other = supple.VM(executable, 1 if threads > 1 else 2) if optimize else None
    caches = supple.inspect(executable).to_dict().get("caches")

    def run(feed):
        outputs = vm.run(feed)
        for name, output in other.run(feed).items() if other else ():
            if _bits(output) != _bits(outputs[name]):
                raise RuntimeError(f"the bits of '{name}' depend on the number of threads")
        if caches:
            _check_caches(executable, caches, feed, outputs)
        return list(outputs.values())

    return run


def _check_caches(executable, caches: list[dict], feed: dict, outputs: dict) -> None:
    """As state, caches that are cut back and written again in place give the same bits."""
    vm = supple.VM(executable, 1, state={cache["input"]: cache["output"] for cache in caches})
    vm.run(feed)
    rest = dict(feed)
    for cache in caches:
        name, axis = cache["input"], cache["axis"]
        vm.truncate_state(rest.pop(name).shape[axis], axis, [name])
    again = vm.run(rest) | {cache["output"]: vm.state(cache["input"]) for cache in caches}
    for name, output in outputs.items():
        if _bits(output) != _bits(again[name]):
            raise RuntimeError(f"the bits of '{name}' differ where caches are written in place")


def _bits(output) -> list:
    """All NaNs count as one."""
    return [
        (x.shape, (np.where(np.isnan(x), np.nan, x) if x.dtype.kind == "f" else x).tobytes())
        for x in tensors_in(output)
    ]


def warm_up() -> None:
    """Fills the libraries' tables of operators once, so that no forked process has to."""
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["": 21]> warm (float x) => (float y) { y = Neg(x) }'
    )
    onnx_runtime(model)
    specification(model)
    supple.compile(model)

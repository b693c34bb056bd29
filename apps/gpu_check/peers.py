"""The engines that Supple is timed beside. None may round float32 to TF32, as Supple does not."""

import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"

Tensors = dict[str, Any]
Call = Callable[[Tensors], Any]
Peer = Callable[[Path, list[Tensors], bool], tuple[Call, list[Tensors]]]
"""Takes a model, input sets and whether to use float16. Gives a call, and the inputs for that."""


def zoo_module(name: str) -> Any:
    """The module that the model was exported from, with the same weights."""
    sys.path.append(str(Path(__file__).parents[1] / "zoo"))
    torch.set_grad_enabled(False)
    return import_module("export").build(name).module


def open_pytorch(
    model: Path, input_sets: list[Tensors], half: bool, compiled: bool = False
) -> tuple[Call, list[Tensors]]:
    torch.backends.cudnn.allow_tf32 = False
    dtype = torch.float16 if half else torch.float32
    module = zoo_module(model.parent.name).to(DEVICE, dtype)
    forward = torch.compile(module, dynamic=True) if compiled else module
    converted = [
        {name: x.to(dtype) if x.is_floating_point() else x for name, x in inputs.items()}
        for inputs in input_sets
    ]

    def call(inputs: Tensors) -> object:
        return forward(*inputs.values())

    def call_with_default_device(inputs: Tensors) -> object:
        with torch.device(DEVICE):
            return call(inputs)

    # Some modules make tensors without naming a device. A default slows every operator down.
    try:
        module(*converted[0].values())
    except RuntimeError:
        return call_with_default_device, converted
    return call, converted


def open_onnxruntime(
    model: Path, input_sets: list[Tensors], half: bool
) -> tuple[Call, list[Tensors]]:
    provider = "CUDAExecutionProvider"
    if provider not in onnxruntime.get_available_providers():
        raise ModuleNotFoundError("its CUDA provider is not installed")
    if half:
        raise NotImplementedError("it has no option for float16")
    session = onnxruntime.InferenceSession(model, providers=[(provider, {"use_tf32": 0})])
    if provider not in session.get_providers():
        raise RuntimeError("its CUDA provider does not start")
    outputs = [output.name for output in session.get_outputs()]
    dtypes = {name: x.cpu().numpy().dtype.type for name, x in input_sets[0].items()}

    def call(inputs: Tensors) -> object:
        binding = session.io_binding()
        for name, x in inputs.items():
            binding.bind_input(name, "cuda", 0, dtypes[name], tuple(x.shape), x.data_ptr())
        for name in outputs:
            binding.bind_output(name, "cuda")
        session.run_with_iobinding(binding)
        return binding

    return call, input_sets


def build_engine(trt: Any, model: Path, input_sets: list[Tensors], half: bool) -> Any:
    """Its one profile spans the input sets, and favours the middle one."""
    logger = trt.Logger(trt.Logger.ERROR)
    builder = trt.Builder(logger)
    network = builder.create_network(0)
    parser = trt.OnnxParser(network, logger)
    if not parser.parse_from_file(str(model)):
        raise ValueError(parser.get_error(0).desc())
    profile = builder.create_optimization_profile()
    for name in input_sets[0]:
        shapes = np.array([tuple(inputs[name].shape) for inputs in input_sets], int)
        middle = shapes[len(shapes) // 2]
        profile.set_shape(name, shapes.min(0).tolist(), middle.tolist(), shapes.max(0).tolist())
    config = builder.create_builder_config()
    config.add_optimization_profile(profile)
    config.clear_flag(trt.BuilderFlag.TF32)
    if half:
        config.set_flag(trt.BuilderFlag.FP16)
    plan = builder.build_serialized_network(network, config)
    if plan is None:
        raise ValueError("it cannot build the model")
    return trt.Runtime(logger).deserialize_cuda_engine(plan)


def open_tensorrt(model: Path, input_sets: list[Tensors], half: bool) -> tuple[Call, list[Tensors]]:
    trt = import_module("tensorrt")
    engine = build_engine(trt, model, input_sets, half)
    context, stream = engine.create_execution_context(), torch.cuda.Stream()
    names = [engine.get_tensor_name(i) for i in range(engine.num_io_tensors)]
    outputs = [name for name in names if name not in input_sets[0]]
    itemsizes = {name: engine.get_tensor_dtype(name).itemsize for name in outputs}

    def call(inputs: Tensors) -> object:
        for name, x in inputs.items():
            context.set_input_shape(name, tuple(x.shape))
        buffers = dict(inputs)
        for name in outputs:
            shape = tuple(context.get_tensor_shape(name))
            if min(shape, default=0) < 0:
                raise NotImplementedError(f"the shape of '{name}' depends on data")
            buffers[name] = torch.empty((*shape, itemsizes[name]), dtype=torch.uint8, device=DEVICE)
        for name, x in buffers.items():
            context.set_tensor_address(name, x.data_ptr())
        if not context.execute_async_v3(stream.cuda_stream):
            raise RuntimeError("it refuses the inputs")
        return buffers

    return call, input_sets


PEERS: dict[str, Peer] = {
    "PyTorch": open_pytorch,
    "torch.compile": partial(open_pytorch, compiled=True),
    "ONNX Runtime": open_onnxruntime,
    "TensorRT": open_tensorrt,
}

"""Calls PyTorch's ONNX exporter, and refuses what it would silently get wrong."""

import logging
import re
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import onnx_ir as ir
import torch
from torch._dynamo.convert_frame import compile_lock
from torch._guards import detect_fake_mode
from torch.export.graph_signature import ConstantArgument, OutputKind

from supple._core import Error

# Protobuf stops at 2 GB, and bytes cost two more copies of the weights.
MOST_BYTES_IN_MEMORY = 2**30
_EVAL = "Supple is for inference, so call .eval() on the model first"


def check_program(program: object) -> None:
    if not isinstance(program, torch.export.ExportedProgram):
        raise Error(
            "model: a torch.nn.Module needs example inputs: pass torch.export.export(model, "
            'inputs, dynamic_shapes=...), or use torch.compile(model, backend="supple")'
        )
    if all(output is None for output in program.graph_signature.user_outputs):
        raise Error("the model returns nothing")


def convert(program: Any, *, may_change_inputs: bool = False) -> tuple[ir.Model, set[str]]:
    """The ONNX model, and the inputs that the program changes in place and the model does not."""
    _check_ports(program)
    for module in program.graph_module.modules():
        for node in module.graph.nodes:
            if isinstance(node.target, torch._ops.OpOverload):
                _check_operator(node)
    # An earlier conversion leaves the sizes that depend on data pending, and the next would fail.
    if mode := detect_fake_mode([node.meta.get("val") for node in program.graph.nodes]):
        mode.shape_env.pending_fresh_unbacked_symbols.clear()
    # Supple folds and fuses by itself, so the exporter's optimizer would only take time.
    with exporting():
        result = torch.onnx.export(program, dynamo=True, optimize=False, verbose=False)
    changed = set()
    for spec in result.exported_program.graph_signature.output_specs:
        if spec.kind == OutputKind.USER_INPUT_MUTATION and may_change_inputs:
            changed.add(spec.target)
        elif spec.kind.name.endswith("_MUTATION"):
            kind = spec.kind.name.split("_")[-2].lower()
            raise Error(
                f"the model changes its {kind} {spec.target!r} in place, which an executable "
                "cannot do: take the old value as an input, and return the new one"
            )
    return result.model, changed


@contextmanager
def exporting() -> Iterator[None]:
    """For calls of PyTorch's exporters: one at a time, quiet, and failing with an `Error`."""
    log = logging.getLogger("torch.onnx")
    # Tracing changes PyTorch's global state, as does Dynamo, whose lock this is.
    with compile_lock, warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        level = log.level
        log.setLevel(logging.ERROR)
        try:
            yield
        except (Error, MemoryError):
            raise
        except Exception as error:
            raise Error(f"PyTorch cannot export the model to ONNX: {_cause(error)}") from error
        finally:
            log.setLevel(level)


@contextmanager
def saved(model: ir.Model) -> Iterator[bytes | Path]:
    """The model's bytes, or if it is large a temporary file."""
    weights = [value.const_value for value in model.graph.initializers.values()]
    if sum(weight.nbytes for weight in weights if weight is not None) <= MOST_BYTES_IN_MEMORY:
        yield ir.to_proto(model).SerializeToString()
        return
    with tempfile.TemporaryDirectory(prefix="supple-") as folder:
        path = Path(folder, "model.onnx")
        try:
            ir.save(model, path, external_data="weights")
        except OSError as error:
            raise Error(f"cannot write the weights to {folder}: {error}; set TMPDIR") from error
        yield path


def check_tensor(what: str, tensor: Any) -> None:
    if tensor.device.type != "cpu":
        raise Error(f"{what} is on the device {tensor.device}; Supple takes PyTorch's CPU tensors")
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
        raise Error(f"{what} is sparse, nested or quantized; Supple takes dense tensors")
    if tensor.is_complex():
        raise Error(f"{what} is complex, which Supple does not take; use torch.view_as_real")


def _check_ports(program: Any) -> None:
    signature = program.graph_signature
    for name, weight in (program.state_dict | program.constants).items():
        if isinstance(weight, torch.Tensor) and weight.is_meta:
            raise Error(f"the weight {name!r} is on the meta device, so it has no values")
    for node in program.graph.nodes:
        value = node.meta.get("val")
        is_port = node.name in (*signature.user_inputs, *signature.user_outputs)
        if is_port and isinstance(value, torch.Tensor):
            check_tensor(
                f"{'input' if node.op == 'placeholder' else 'output'} {node.name!r}", value
            )
    for spec in signature.output_specs:
        if isinstance(spec.arg, ConstantArgument) and spec.arg.value is not None:
            raise Error(
                f"the model returns the Python constant {spec.arg.value!r}, which PyTorch's ONNX "
                "exporter does not take: return a tensor"
            )


def _check_operator(node: Any) -> None:
    parameters = node.target._schema.arguments
    given = dict(zip((each.name for each in parameters), node.args, strict=False)) | node.kwargs
    name = node.target._schema.name
    is_training = given.get("train") or given.get("training")
    if given.get("dropout_p") or (is_training and (given.get("p") or given.get("dropout"))):
        raise Error(f"dropout is in training mode{_place(node)}: {_EVAL}")
    if is_training and given.get("running_mean") is not None:
        raise Error(f"batch norm is in training mode{_place(node)}: {_EVAL}")
    if is_training and "rrelu" in name:
        raise Error(f"RReLU is in training mode{_place(node)}: {_EVAL}")
    if name.startswith("aten::as_strided"):
        raise Error(f"as_strided{_place(node)} depends on a layout in memory, which ONNX lacks")


def _place(node: Any) -> str:
    paths = [path for path, _ in node.meta.get("nn_module_stack", {}).values() if path]
    return f" in {paths[-1]!r}" if paths else ""


def _cause(error: BaseException) -> str:
    """The innermost message. The outer ones are advice to PyTorch's developers."""
    chain = [error]
    while chain[-1].__cause__ is not None:
        chain.append(chain[-1].__cause__)
    message = str(chain[-1]).strip().partition("\n")[0] or type(chain[-1]).__name__
    operator = re.search(r"target=torch\.ops\.([\w.]+)", " ".join(map(str, chain)))
    return f"at the operator {operator[1]}: {message}" if operator else message

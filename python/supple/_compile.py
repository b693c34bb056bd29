"""The compiler's entry point."""

import json
import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Protocol, runtime_checkable

from supple import _arguments, _core, _custom, _hints
from supple._arguments import StrPath
from supple._custom import CustomOperator
from supple._executable import Executable
from supple._interrupt import interruptibly


@runtime_checkable
class ModelProto(Protocol):
    """What Supple needs of `onnx.ModelProto`, so that it does not have to import onnx."""

    def SerializeToString(self) -> bytes: ...


def compile(
    model: StrPath | bytes | ModelProto,
    *,
    target: str = "cpu",
    dims: Mapping[str, int] | None = None,
    bounds: Mapping[str, tuple[int | None, int | None]] | None = None,
    preferred: Sequence[Mapping[str, int]] | None = None,
    dynamic: Mapping[str, str] | None = None,
    skip_unsupported: bool = False,
    skip_padding: bool = False,
    last_position: Iterable[str] = (),
    tuning: StrPath | None = None,
    dump: StrPath | None = None,
    optimize: bool = True,
    share_storage: bool = True,
    winograd: bool = True,
    weights: str | None = None,
    activations: str | None = None,
    precision: str = "float32",
    residue_variants: int | None = None,
    custom_operators: Iterable[CustomOperator] = (),
) -> Executable:
    """Compiles a model for every shape of its inputs. Other threads run, and Ctrl-C stops it.

    Args:
        model: The path of an ONNX file, its bytes, or an `onnx.ModelProto`. Or a module in the
            IR's text form: a path that ends in ".sir", or a string that contains "def @".
        target: "cpu" is this processor; "cpu:NAME" is a level such as x86-64-v3 or aarch64.
        dims: Fixes dynamic dims to numbers. A key is a dim's name, or "INPUT:AXIS".
        bounds: The least and the most size of dims, named as in `dims`; None leaves an end open.
            A run refuses other sizes. With all dims bounded, the peak memory is known.
        preferred: Sizes that get code of their own, such as `[{"height": 640, "width": 640}]`.
            Other sizes still run, and all share the weights.
        dynamic: Makes dynamic the axes that the model fixes, such as `{"images:0": "batch"}`.
        skip_unsupported: Leaves out unsupported nodes and all that depend on them. The outputs are
            those that remain, and then the values that the nodes left out would read.
        skip_padding: Also skips padded tokens where an output has a row for each token. Those rows
            are then zeros.
        last_position: Outputs of [batch, positions, ...] that keep only their last position, such
            as `["logits"]`. The other positions are not computed.
        tuning: A record that `supple.tune` wrote.
        dump: A folder for the IR after each pass, the kernels, the assembly and the bytecode.
        optimize: If False, each operator is a plain kernel of its own. For finding faults.
        share_storage: If False, each tensor has storage of its own, for a checked VM to guard.
        winograd: If False, convolutions are always direct: slower, in less memory.
        weights: "float16", "int8" or "int4" rounds the weights of matrix products to that form,
            which loses accuracy and speeds up decoding.
        activations: "int8" rounds what 4-bit and 8-bit weights multiply, which is faster and less
            accurate. "float32" never does. By default each node's `accuracy_level` decides.
        precision: "bfloat16" lets a CPU round the operands of products and convolutions, as "tf32"
            or "float16" lets a GPU. Sums, and all other arithmetic, stay float32.
        residue_variants: How many residues of a tiled extent get code of their own; by default all.
        custom_operators: Those that functions of yours compute. The result passes them to its VMs.
    """
    options = _core.CompileOptions()
    operators = _custom.checked(custom_operators)
    options.custom_operators = _custom.borrowed(operators)
    options.target = _arguments.text("target", target)
    options.optimize = _arguments.flag("optimize", optimize)
    options.share_storage = _arguments.flag("share_storage", share_storage)
    options.winograd = _arguments.flag("winograd", winograd)
    options.precision = _arguments.text("precision", precision)
    if weights is not None:
        options.weights = _arguments.text("weights", weights)
    if activations is not None:
        options.activations = _arguments.text("activations", activations)
    options.skip_padding = _arguments.flag("skip_padding", skip_padding)
    options.last_position = _arguments.names("last_position", last_position)
    if dims is not None:
        options.dims = _hints.sizes("dims", dims)
    if bounds is not None:
        options.bounds = _hints.bounds(bounds)
    if preferred is not None:
        options.preferred = _hints.preferred(preferred)
    if dynamic is not None:
        options.dynamic = _hints.dynamic(dynamic)
    options.skip_unsupported = _arguments.flag("skip_unsupported", skip_unsupported)
    if tuning is not None:
        options.tuning = _arguments.path("tuning", tuning)
    if dump is not None:
        options.dump = _arguments.path("dump", dump)
    if residue_variants is not None:
        options.residue_variants = _arguments.integer(
            "residue_variants", residue_variants, 0, 2**31 - 1
        )

    stop = _core.Flag()
    options.stop_at(stop)
    made = interruptibly(_compilation(model, options), stop)
    if dynamic:
        _warn_of_unproved_axes(made.report())
    return Executable(made, operators)


def _compilation(model: object, options: _core.CompileOptions) -> Callable[[], _core.Executable]:
    if isinstance(model, str) and "def @" in model:
        return partial(_core.compile_text, _arguments.text("model", model), options)
    if isinstance(model, str | os.PathLike):
        return partial(_core.compile_file, _arguments.path("model", model), options)
    return partial(_core.compile_onnx, serialized(model), options)


def _warn_of_unproved_axes(report: str) -> None:
    for key, size in json.loads(report)["unproved"].items() if report else ():
        name, _, axis = key.rpartition(":")
        warnings.warn(
            f"axis {axis} of input {name!r} is no longer as exported, but the model may hold "
            f"numbers that suit only the size {size}: verify it once against an export at "
            "another size",
            stacklevel=3,
        )


def serialized(model: object) -> bytes:
    if isinstance(model, bytes | bytearray | memoryview):
        return bytes(model)
    if not isinstance(model, ModelProto):
        raise _arguments.refusal("model", "a path, bytes or an onnx.ModelProto", model)
    try:
        return model.SerializeToString()
    except Exception as error:  # Protobuf refuses 2 GB or more, with an error class of its own.
        raise _core.Error(f"model: cannot be serialized ({error}); pass its path") from error

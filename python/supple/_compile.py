"""The compiler's entry point."""

import inspect
import json
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Protocol, TypeAlias, runtime_checkable

from supple import _arguments, _core, _custom, _hints, _torch
from supple._arguments import StrPath
from supple._custom import CustomOperator
from supple._executable import Executable
from supple._interrupt import interruptibly
from supple._ir import passes
from supple._ir.module import Module


@runtime_checkable
class ModelProto(Protocol):
    """What Supple needs of `onnx.ModelProto`, so that it does not have to import onnx."""

    def SerializeToString(self) -> bytes: ...


Model: TypeAlias = StrPath | bytes | ModelProto | Module | _torch.ExportedProgram
Source: TypeAlias = Path | bytes | str | _core.IrModule
"""A file, ONNX's bytes, the text form, or a module."""


def compile(
    model: Model,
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
    initializers: Mapping[str, Any] | None = None,
    rewrites: Iterable[passes.Pass] = (),
) -> Executable:
    """Compiles a model for every shape of its inputs. Other threads run, and Ctrl-C stops it.

    Args:
        model: The path of an ONNX file, its bytes, or an `onnx.ModelProto`. Or a
            `supple.ir.Module`, or the ".sirb" file that one was saved to. Or the IR's text form: a
            path that ends in ".sir", or a string that contains "def @". Or a
            `torch.export.ExportedProgram`, which keeps its dynamic dims and their bounds.
        target: "cpu" is this processor; "cpu:NAME" is a level such as x86-64-v3 or aarch64.
            "cpu:x86-64-any" has kernels for several levels, and a VM takes the best that it can.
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
        initializers: Arrays that replace an ONNX model's initializers of these names, with the same
            types and shapes. Names that the model lacks are ignored.
        rewrites: Passes from `supple.ir.rewrite`, which join the pipeline.
    """
    options = {name: value for name, value in locals().items() if name != "model"}
    inserted = passes.to_core(passes.checked(options.pop("rewrites")))
    with opened(model, options) as (source, options):
        return compile_with(
            lambda native: partial(_core.compile, source, native, inserted), options
        )


@contextmanager
def opened(model: object, options: dict[str, Any]) -> Iterator[tuple[Source, dict[str, Any]]]:
    """`model` as the compiler takes it, and `options` with those that the model brings."""
    if isinstance(model, Module):
        given = _custom.checked(options["custom_operators"])
        operators = {each.name: each for each in (*model._custom_operators, *given)}
        yield model._core, options | {"custom_operators": operators.values()}
    elif _torch.is_from_torch(model):
        with _torch.as_onnx(model, options["bounds"]) as (onnx, bounds):
            yield onnx, options | {"bounds": bounds}
    elif isinstance(model, str) and "def @" in model:
        yield _arguments.text("model", model), options
    elif isinstance(model, str | os.PathLike):
        yield _arguments.path("model", model), options
    else:
        yield serialized(model), options


def compile_with(
    compilation: Callable[[_core.CompileOptions], Callable[[], _core.Executable]],
    options: Mapping[str, Any],
) -> Executable:
    """As `compile` with the keywords `options`, where `compilation` gives the native work."""
    operators = _custom.checked(options.get("custom_operators", ()))
    native = core_options(**{**options, "custom_operators": operators})
    stop = _core.Flag()
    native.stop_at(stop)
    made = interruptibly(compilation(native), stop)
    if native.dynamic:
        _warn_of_unproved_axes(made.report())
    return Executable(made, operators)


def core_options(**keywords: Any) -> _core.CompileOptions:
    """Checks the types of keywords of `compile`. The result borrows their custom operators."""
    bound = inspect.signature(compile).bind(None, **keywords)
    bound.apply_defaults()
    given = bound.kwargs
    if given["rewrites"]:
        raise _core.Error("rewrites cannot be given here: only `supple.compile` runs them")
    options = _core.CompileOptions()
    options.custom_operators = _custom.borrowed(_custom.checked(given["custom_operators"]))
    for name in ("optimize", "share_storage", "winograd", "skip_padding", "skip_unsupported"):
        setattr(options, name, _arguments.flag(name, given[name]))
    for name in ("target", "precision"):
        setattr(options, name, _arguments.text(name, given[name]))
    options.last_position = _arguments.names("last_position", given["last_position"])
    for name, convert in _OPTIONAL.items():
        if given[name] is not None:
            setattr(options, name, convert(given[name]))
    if given["initializers"] is not None:
        _replace_initializers(options, given["initializers"])
    return options


_OPTIONAL: dict[str, Callable[[Any], object]] = {
    "weights": partial(_arguments.text, "weights"),
    "activations": partial(_arguments.text, "activations"),
    "dims": partial(_hints.sizes, "dims"),
    "bounds": _hints.bounds,
    "preferred": _hints.preferred,
    "dynamic": _hints.dynamic,
    "tuning": partial(_arguments.path, "tuning"),
    "dump": partial(_arguments.path, "dump"),
    "residue_variants": lambda count: _arguments.integer("residue_variants", count, 0, 2**31 - 1),
}


def _replace_initializers(options: _core.CompileOptions, arrays: object) -> None:
    if not isinstance(arrays, Mapping) or not all(isinstance(name, str) for name in arrays):
        raise _arguments.refusal("initializers", "a mapping from names to arrays", arrays)
    for name, array in arrays.items():
        try:
            options.replace_initializer(name, array)
        except _core.Error as error:
            raise _core.Error(f"initializer {name!r}: expected an array, got {error}") from None


def _warn_of_unproved_axes(report: str) -> None:
    for key, size in json.loads(report)["unproved"].items() if report else ():
        name, _, axis = key.rpartition(":")
        warnings.warn(
            f"axis {axis} of input {name!r} is no longer as exported, but the model may hold "
            f"numbers that suit only the size {size}: verify it once against an export at "
            "another size",
            stacklevel=4,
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

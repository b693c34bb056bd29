"""Gets the executable for a session: from a saved one, from the cache or from the compiler."""

import math
import os
import posixpath
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import supple
from supple import Error, Executable, _arguments, _core, _custom
from supple._model_files import _MAGIC, is_executable_file
from supple.ort import _elements, _entries, _errors, _scope
from supple.ort._cache import compile_cached
from supple.ort._errors import Fail, InvalidArgument, InvalidProtobuf, classified
from supple.ort._options import SessionOptions
from supple.ort._outline import ExternalTensor, Outline, outline

_FORMAT = "session.load_model_format"
_FOLDER = "session.model_external_initializers_file_folder_path"


def load(
    model: Path | bytes, options: SessionOptions, shared: Mapping[str, Any]
) -> tuple[Executable, Outline]:
    """`shared` has the options of `supple.compile` that hold for the whole process."""
    _entries.refuse_what_cannot_be_honoured(options._entries)
    _stop_if_cancelled(options)
    # An executable is native code, so it is never taken for one by its content alone: a service
    # that opens the models that it is sent would run whatever they hold.
    by_name = "SUPPLE" if isinstance(model, Path) and model.suffix == ".supple" else "ONNX"
    if (options._entries.get(_FORMAT) or by_name) == "SUPPLE":
        loaded = _open(model, options, shared), Outline()
    else:
        loaded = _compile(model, options, shared)
    _stop_if_cancelled(options)
    return loaded


def _stop_if_cancelled(options: SessionOptions) -> None:
    if options._load_cancelled:
        raise _errors.ModelLoadCanceled("no session is made, because the cancellation flag is set")


def _open(model: Path | bytes, options: SessionOptions, shared: Mapping[str, Any]) -> Executable:
    operators = _custom.checked(shared.get("custom_operators", ()))
    try:
        if isinstance(model, Path):
            exe = supple.load(model, custom_operators=operators)
        else:
            exe = Executable(_core.Executable.from_bytes(model), operators)
    except Error as error:
        missing = isinstance(model, Path) and not model.exists()
        raise (_errors.NoSuchFile if missing else InvalidProtobuf)(str(error)) from None
    dims = {size for port in exe.inputs for size in port.shape or ()}
    too_late = {
        "an option of compile": _entries.compile_texts(options._entries),
        "an initializer": options._initializers or _has_external_data(options),
        "a fixed dim": dims & options._dims.keys() or options._denoted_dims,
        "a wish for float activations": _entries.asks_for_float_activations(options._entries),
    }
    for what, given in too_late.items():
        if given:
            raise InvalidArgument(f"a saved executable is compiled already, and cannot take {what}")
    return exe


def _compile(
    model: Path | bytes, options: SessionOptions, shared: Mapping[str, Any]
) -> tuple[Executable, Outline]:
    if _entries.is_on(options._entries, "session.disable_model_compile"):
        raise _errors.ModelRequiresCompilation(
            "session.disable_model_compile is set, so the session needs a saved executable"
        )
    folder = options._entries.get(_FOLDER)
    declared = outline(model)
    arguments = _scope.applicable(shared, declared)
    initializers = _initializers(options, declared)
    if folder and declared.external.keys() - initializers.keys() and not _is_in(model, folder):
        raise _errors.NotImplemented(
            f"the config entry {_FOLDER} is not supported: keep the model beside its external "
            "data and pass its path, or use add_external_initializers_from_files_in_memory"
        )
    arguments["dims"] = {**arguments.get("dims", {}), **_fixed_dims(options, declared)}
    arguments["initializers"] = {**arguments.get("initializers", {}), **initializers}
    if _entries.asks_for_float_activations(options._entries):
        arguments["activations"] = "float32"
    try:
        return compile_cached(model, arguments, _entries.compile_texts(options._entries)), declared
    except Error as error:
        if _holds_executable(model):
            raise InvalidProtobuf(
                "the model is a saved executable, which holds native code. If you trust it, give "
                f"it the suffix .supple, or set the config entry {_FORMAT} to SUPPLE"
            ) from None
        raise classified(error) from None


def _is_in(model: Path | bytes, folder: str) -> bool:
    return isinstance(model, Path) and model.parent.resolve() == Path(folder).resolve()


def _has_external_data(options: SessionOptions) -> bool:
    return bool(options._external_initializers or options._external_files)


def _fixed_dims(options: SessionOptions, declared: Outline) -> dict[str, int]:
    denoted = {
        axis: options._denoted_dims[denotation.lower()]
        for axis, denotation in declared.denotations.items()
        if denotation.lower() in options._denoted_dims
    }
    named = {
        name: options._dims[name] for name in options._dims.keys() & _scope.free_dims(declared)
    }
    return {
        name: _arguments.integer(f"dim '{name}'", size, 0, 2**63 - 1)
        for name, size in (denoted | named).items()
    }


def _initializers(options: SessionOptions, declared: Outline) -> dict[str, NDArray[Any]]:
    for name in options._external_initializers:
        if name not in declared.external:
            raise Fail(f"the model has no initializer '{name}' whose data is external")
    files = {posixpath.normpath(name): data for name, data in options._external_files.items()}
    from_files = {
        name: _read(name, tensor, files[location])
        for name, tensor in declared.external.items()
        if (location := posixpath.normpath(tensor.place.get("location", ""))) in files
    }
    return from_files | options._external_initializers | options._initializers


def _read(name: str, tensor: ExternalTensor, file: memoryview) -> NDArray[Any]:
    try:
        dtype, offset = _elements.dtype_of(tensor.element_type), int(tensor.place.get("offset", 0))
        return np.frombuffer(file, dtype, math.prod(tensor.shape), offset).reshape(tensor.shape)
    except (Error, OverflowError, ValueError) as error:
        location = tensor.place["location"]
        raise Fail(f"initializer '{name}': cannot read it from '{location}': {error}") from None


def _holds_executable(model: Path | bytes) -> bool:
    if isinstance(model, bytes):
        return model.startswith(_MAGIC)
    return os.path.isfile(model) and os.access(model, os.R_OK) and is_executable_file(model)

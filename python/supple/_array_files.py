"""The command line's inputs and outputs, in NumPy's file formats or as JSON."""

import json
import zipfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from supple import _json_values
from supple._core import Error
from supple._executable import Port
from supple._flat import KEYS, VALUES, flatten, to_map
from supple._saving import replacing
from supple._types import holds_strings, map_types

Ports = Callable[[], Sequence[Port]]
"""Gives a model's inputs, perhaps by compiling it. Only a file that lacks their types calls it."""


def _is_json(file: str | Path) -> bool:
    return str(file).endswith(".json")


def read_inputs(arguments: Sequence[str], ports: Ports) -> dict[str, Any]:
    """Reads arguments of the forms INPUTS.npz, INPUTS.json, NAME=FILE.npy and NAME=FILE.json."""
    inputs: dict[str, Any] = {}
    for argument in arguments:
        name, file = _split(argument)
        read = _read_json if _is_json(file) else _read_arrays
        for each, value in read(name, file, ports).items():
            if each in inputs:
                raise Error(f"input '{each}' is given twice")
            inputs[each] = value
    return inputs


def read_input_sets(arguments: Sequence[str], ports: Ports) -> dict[str, dict[str, Any]]:
    """An input set for each file of inputs, by its name. Each NAME=FILE goes into all of them."""
    files = [word for word in arguments if not _split(word)[0]]
    shared = [word for word in arguments if word not in files]
    if not files:
        return {"inputs": read_inputs(shared, ports)}
    return {file: read_inputs([file, *shared], ports) for file in files}


def write_outputs(path: Path, outputs: Mapping[str, Any]) -> None:
    """Writes JSON or an .npz file. `np.savez` would take an output named "file" for its own."""
    with replacing(path) as file:
        if _is_json(path):
            file.write(_json_values.to_text(outputs).encode())
            return
        with zipfile.ZipFile(file, "w") as archive:
            for name, array in flatten(outputs):
                plain = _plain(name, array)
                with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                    np.save(entry, plain)


def _plain(name: str, array: np.ndarray) -> np.ndarray:
    """In a type that NumPy saves without a pickle."""
    if not holds_strings(array.dtype):
        return array.view(_raw(array.dtype)) if _is_narrow(array.dtype) else array
    if any(text.endswith("\0") for text in array.flat):
        raise Error(
            f"output '{name}' has a string that ends in a NUL, which NumPy's files drop: "
            "write to a .json file"
        )
    return array.astype(str)


def _is_narrow(dtype: np.dtype[Any]) -> bool:
    return dtype.type.__module__ == "ml_dtypes"


def _raw(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(f"V{dtype.itemsize}")


def _split(argument: str) -> tuple[str, str]:
    """The input's name, which is empty for a file of several, and the file."""
    name, separator, file = argument.partition("=")
    if not separator or argument.endswith(".npz") or (_is_json(file) and Path(argument).exists()):
        return "", argument
    return name, file


def _read_json(name: str, file: str, ports: Ports) -> dict[str, Any]:
    try:
        content = json.loads(Path(file).read_bytes())
    except OSError as error:
        raise Error(f"cannot read '{file}': {error.strerror or error}") from error
    except (ValueError, RecursionError) as error:
        raise Error(f"cannot read '{file}': it is not JSON: {error}") from error
    fields = {name: content} if name else content
    hint = "" if name else f". If '{file}' holds one input, say which, as NAME={file}"
    if not isinstance(fields, dict):
        raise Error(f"expected a JSON object with a field for each input{hint}")
    by_name = {port.name: port for port in ports()}
    if unknown := [each for each in fields if each not in by_name]:
        known = ", ".join(f"'{each}'" for each in by_name) or "none"
        raise Error(f"unknown input '{unknown[0]}': the model takes {known}{hint}")
    return {each: _json_values.to_input(by_name[each], value) for each, value in fields.items()}


def _read_arrays(name: str, file: str, ports: Ports) -> dict[str, Any]:
    inputs = _load(name, file)
    is_typed = not any(each.endswith(KEYS) or x.dtype.kind == "V" for each, x in inputs.items())
    for port in () if is_typed else ports():
        each = port.name
        # NumPy saves the narrow types as raw bytes, without their name.
        if port.dtype is not None and _is_narrow(port.dtype):
            if each in inputs and inputs[each].dtype == _raw(port.dtype):
                inputs[each] = inputs[each].view(port.dtype)
        elif map_types(port.type) and {each + KEYS, each + VALUES} <= inputs.keys():
            inputs[each] = to_map(each, inputs.pop(each + KEYS), inputs.pop(each + VALUES))
    return inputs


def _load(name: str, file: str) -> dict[str, Any]:
    try:
        content = np.load(file)
        if not isinstance(content, np.ndarray):
            with content:
                return dict(content)
    except OSError as error:
        raise Error(f"cannot read '{file}': {error.strerror or error}") from error
    except MemoryError:
        raise
    except Exception as error:  # NumPy lets through what its parsers and decompressors raise.
        raise Error(
            f"cannot read '{file}': it is not a NumPy file of numbers or strings. Pickled objects "
            "are not read, so save strings as array.astype(str)"
        ) from error
    if not name:
        raise Error(f"'{file}' holds one array: say which input it is, as NAME={file}")
    return {name: content}

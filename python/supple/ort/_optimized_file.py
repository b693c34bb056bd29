"""`optimized_model_filepath`. The file is ONNX Runtime's own form of a model, so it writes it."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from supple.ort import _errors, _original
from supple.ort._options import PROVIDER, SessionOptions


def write_optimized_model(
    model: Path | bytes, options: SessionOptions, disabled_optimizers: Iterable[str]
) -> None:
    """Makes a session of ONNX Runtime's, which writes the file, and drops it without a run."""
    native = _original.extension("optimized_model_filepath")
    theirs = native.SessionOptions()
    theirs.intra_op_num_threads = 1
    theirs.optimized_model_filepath = os.fspath(options.optimized_model_filepath)
    theirs.log_severity_level = options.log_severity_level
    level = int(options.graph_optimization_level)
    theirs.graph_optimization_level = native.GraphOptimizationLevel(level)
    for key, text in options._entries.items():
        theirs.add_session_config_entry(key, text)
    for name, size in options._dims.items():
        theirs.add_free_dimension_override_by_name(name, size)
    for name, size in options._denoted_dims.items():
        theirs.add_free_dimension_override_by_denotation(name, size)

    device = native.OrtDevice(native.OrtDevice.cpu(), native.OrtDevice.default_memory(), 0)
    values = []  # The options only borrow them.

    def value(array: NDArray[Any]) -> object:
        # The native module knows its package's wrapper by these two names.
        inner = native.OrtValue.ortvalue_from_numpy(array, device)
        values.append(type("OrtValue", (), {"_ortvalue": inner})())
        return values[-1]

    for name, array in options._initializers.items():
        theirs.add_initializer(name, value(array))
    if external := options._external_initializers:
        theirs.add_external_initializers(list(external), list(map(value, external.values())))
    if files := options._external_files:
        contents = list(files.values())
        theirs.add_external_initializers_from_files_in_memory(
            list(files), contents, list(map(len, contents))
        )

    is_path = isinstance(model, Path)
    try:
        session = native.InferenceSession(theirs, str(model) if is_path else model, is_path, False)
        session.initialize_session([PROVIDER], [{}], set(disabled_optimizers))
    except Exception as error:  # Its errors have no base class of their own.
        kind = getattr(_errors, type(error).__name__, _errors.Fail)
        raise kind(f"cannot write the optimized model: {error}") from None

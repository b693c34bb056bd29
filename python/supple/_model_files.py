"""Telling the kinds of files apart."""

from pathlib import Path

from supple._core import Error

MODULE_SUFFIX = ".sirb"
_MAGIC = b"\x89SUPPLE\n"


def is_executable_file(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return path.suffix == ".supple" or file.read(len(_MAGIC)) == _MAGIC
    except OSError as error:
        raise Error(f"cannot read '{path}': {error.strerror}") from error


def is_onnx_file(path: Path) -> bool:
    return not is_executable_file(path) and path.suffix.lower() not in (".sir", MODULE_SUFFIX)

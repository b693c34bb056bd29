"""What `importlib.metadata` says of onnxruntime after `install`, if it is not installed."""

import os
from importlib.metadata import Distribution
from pathlib import Path

from supple.ort._facts import VERSION
from supple.ort._original import PACKAGE

_FILES = {
    "METADATA": f"Metadata-Version: 2.1\nName: {PACKAGE}\nVersion: {VERSION}\n"
    "Summary: supple.ort, in place of ONNX Runtime\n",
    "top_level.txt": f"{PACKAGE}\n",
}


class StandIn(Distribution):
    def read_text(self, filename: str) -> str | None:
        return _FILES.get(filename)

    def locate_file(self, path: str | os.PathLike[str]) -> Path:
        return Path(__file__).parent / path

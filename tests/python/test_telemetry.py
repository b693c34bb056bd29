"""Whatever imports ONNX Runtime has turned its telemetry off by then."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# It ends the process at the import, so ONNX Runtime never loads without the setting.
WATCH = """
import os, sys

class Watch:
    def find_spec(self, name, *_):
        if name == "onnxruntime":
            print("setting:", os.environ.get("ORT_DISABLE_TELEMETRY"), flush=True)
            os._exit(0)

sys.meta_path.insert(0, Watch())
"""


def notebooks():
    for path in sorted(ROOT.glob("tutorials/*.ipynb")):
        cells = json.loads(path.read_text())["cells"]
        code = "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
        if "import onnxruntime" in code:
            yield pytest.param(code, id=path.stem)


def apps():
    """The zoo is a folder of scripts, and each other app a package."""
    for path in sorted(ROOT.glob("apps/*/__init__.py")):
        yield pytest.param(f"import apps.{path.parent.name}, onnxruntime", id=path.parent.name)
    yield pytest.param("sys.path.insert(0, 'apps/zoo'); import verify", id="zoo")


@pytest.mark.parametrize(
    "program",
    [
        pytest.param("import supple; supple.verify(b'')", id="verify"),
        pytest.param("from supple.cli import main; main(['verify', 'model.onnx'])", id="command"),
        pytest.param("import pytest; pytest.main(['-s', 'tests/python/test_ort.py'])", id="tests"),
        *apps(),
        *notebooks(),
    ],
)
def test_it_is_off_before_the_import(program):
    environment = {k: v for k, v in os.environ.items() if k != "ORT_DISABLE_TELEMETRY"}
    command = [sys.executable, "-c", WATCH + program]
    result = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert "setting: 1" in result.stdout, result.stdout + result.stderr

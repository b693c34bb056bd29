"""The notebooks in tutorials/ run, and what they assert holds.

Run as a script, it writes fresh outputs into the notebooks that it is given, or into all.

Those that import torch run in build-torch/, or with the interpreter that $TUTORIALS_PYTHON names.
"""

import json
import os
import re
import sys
import tempfile
from pathlib import Path

import nbformat
import pytest
from jupyter_client import AsyncKernelManager
from jupyter_client.kernelspec import KernelSpecManager
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError

ROOT = Path(__file__).parents[2]
TUTORIALS = ROOT / "tutorials"
NOTEBOOKS = sorted(TUTORIALS.glob("*.ipynb"))
HUB_IS_AWAY = ("LocalEntryNotFoundError", "HfHubHTTPError")


def read(path):
    return nbformat.read(path, as_version=4)


def needs_torch(path):
    return any(re.search(r"^import torch\b", cell.source, re.M) for cell in read(path).cells)


def kernel_for(path):
    python, environment = Path(sys.executable), {}
    if needs_torch(path):
        python = Path(os.environ.get("TUTORIALS_PYTHON", ROOT / "build-torch/bin/python"))
        if not python.exists():
            pytest.fail(f"{path.name} needs {python}: see tutorials/README.md", pytrace=False)
        environment["PYTHONPATH"] = str(ROOT / "python")
        # A wheel would load the system's C++ library first, which is too old for conda's torch.
        if (library := python.resolve().parents[1] / "lib/libstdc++.so.6").exists():
            environment["LD_PRELOAD"] = str(library)
    command = [str(python.absolute()), "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    return {"argv": command, "env": environment, "display_name": "Python 3", "language": "python"}


def execute(path):
    with tempfile.TemporaryDirectory() as folder:
        specification = Path(folder, "python3/kernel.json")
        specification.parent.mkdir()
        specification.write_text(json.dumps(kernel_for(path)))
        manager = AsyncKernelManager(
            kernel_spec_manager=KernelSpecManager(kernel_dirs=[folder]),
            transport="ipc",
            ip=f"{folder}/socket",
        )
        return NotebookClient(
            read(path),
            km=manager,
            resources={"metadata": {"path": TUTORIALS}},
            timeout=600,
            record_timing=False,
            coalesce_streams=True,
        ).execute(cleanup_kc=True)


def save(notebook, path):
    notebook.metadata.language_info = {"name": "python"}
    nbformat.write(notebook, path)


def kinds(notebook, without=None):
    """For each cell, whether it prints, warns, draws or shows a value."""
    return [
        {output.get("name", output.output_type) for output in cell.get("outputs", [])} - {without}
        for cell in notebook.cells
    ]


@pytest.mark.parametrize(
    "path",
    [pytest.param(path, marks=[pytest.mark.deep] * needs_torch(path)) for path in NOTEBOOKS],
    ids=lambda path: path.stem,
)
def test_the_notebook_runs_and_is_saved_with_its_outputs(path):
    try:
        executed = execute(path)
    except CellExecutionError as error:
        # The quick tests pass without a network. The deep ones need it anyway.
        if error.ename in HUB_IS_AWAY and not needs_torch(path):
            pytest.skip(f"the hub cannot be reached ({error.ename})")
        raise
    # A run may warn, as Matplotlib does while it first looks for fonts. What is saved must not.
    assert kinds(executed, without="stderr") == kinds(read(path))


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_the_saved_outputs_show_no_warning_and_no_folder_of_the_machine(path):
    outputs = [output for cell in read(path).cells for output in cell.get("outputs", [])]
    assert outputs and "stderr" not in [output.get("name") for output in outputs]
    texts = [output.get("text") or output.data.get("text/plain", "") for output in outputs]
    assert not re.findall(r"(?<!\w)/(?:home|root|tmp|usr|work)/\S*", "\n".join(texts))


if __name__ == "__main__":
    for path in map(Path, sys.argv[1:] or NOTEBOOKS):
        save(execute(path), path)

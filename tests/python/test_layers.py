"""Each layer includes only what its row in docs/architecture.md allows."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
ROW = re.compile(r"^\| `([\w/]+)/` \|.*\|(.*)\|$", re.MULTILINE)
INCLUDE = re.compile(r'^#include ([<"])([\w/.-]+)[>"]', re.MULTILINE)
# The first folder of each outside library's headers, and the layers that may use it.
LIBRARIES = {
    "llvm": {"codegen"},
    "lld": {"codegen"},
    "onnx": {"onnx", "plugin"},
    "google": {"onnx"},
    "pybind11": {"python"},
}


def read_table():
    """For each layer's name: its folder, and the layers, folders or headers that its row lists."""
    page = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    section = page.split("\n## Layers\n")[1].split("\n## ")[0]
    return {
        folder.split("/")[-1]: (ROOT / folder, set(re.findall(r"`([\w/.]+)`", uses)))
        for folder, uses in ROW.findall(section)
    }


LAYERS = read_table()


def allowed(layer):
    below = LAYERS[layer][1] if layer in LAYERS else []
    return {layer, "supple"}.union(*map(allowed, below))


def offences(layer, text):
    """The includes of `text` that `layer` may not have."""
    found = []
    for bracket, path in INCLUDE.findall(text):
        first = path.split("/")[0]
        if bracket == '"':
            is_fine = bool({first, path, path.rpartition("/")[0] + "/"} & allowed(layer))
        else:
            is_fine = layer in LIBRARIES[first] if first in LIBRARIES else first not in LAYERS
        if not is_fine:
            found.append(path)
    return found


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_includes_only_what_it_may_use(layer):
    files = [file for file in LAYERS[layer][0].rglob("*") if file.suffix in {".h", ".cc"}]
    assert files
    found = {file.name: offences(layer, file.read_text(encoding="utf-8")) for file in files}
    assert not {name: paths for name, paths in found.items() if paths}


def test_each_folder_of_the_compiler_has_a_row():
    assert set((ROOT / "src").iterdir()) <= {folder for folder, _ in LAYERS.values()}


@pytest.mark.parametrize(
    ("layer", "line"),
    [
        ("passes", '#include "schedule/kernel.h"'),
        ("passes", "#include <schedule/kernel.h>"),
        ("nn", '#include "onnx/node.h"'),
        ("emit", '#include "vm/failure.h"'),
        ("vm", '#include "shape/dim.h"'),
        ("schedule", "#include <llvm/IR/Module.h>"),
        ("python", '#include "driver/pipeline.h"'),
        ("ops", '#include "../passes/rewrite.h"'),
    ],
)
def test_an_include_against_the_table_is_found(layer, line):
    assert offences(layer, line)

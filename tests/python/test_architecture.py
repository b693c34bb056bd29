"""The dumps in docs/architecture.md are what the compiler writes for the model there."""

import re
from pathlib import Path

import onnx.parser
import pytest

import supple

PAGE = (Path(__file__).parents[2] / "docs/architecture.md").read_text(encoding="utf-8")
BLOCKS = dict(re.findall(r"^```(\w*)\n(.*?)^```$", PAGE, re.MULTILINE | re.DOTALL))


@pytest.fixture(scope="module")
def dumps(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dumps")
    supple.compile(onnx.parser.parse_model(BLOCKS["onnx"]), target="cpu:x86-64", dump=folder)
    return folder


@pytest.mark.parametrize("name", ["input", "fuse", "kills", "kernels", "bytecode"])
def test_an_excerpt_is_in_its_dump(name, dumps):
    (file,) = dumps.glob(f"*-{name}.*")
    rest = file.read_text()
    for piece in re.split(r"\s*\.\.\.\s*", BLOCKS[name].strip()):
        assert piece in rest
        rest = rest[rest.index(piece) + len(piece) :]

"""The README and the manual: their links lead somewhere, and their examples run as written."""

import io
import json
import re
import shlex
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import onnx.parser
import pytest

import supple
from plugin_sessions import needs_plugin
from small_decoder import write_folder
from supple import cli
from supple.cli.parser import parse

ROOT = Path(__file__).parents[2]
PAGES = [
    page
    for pattern in (
        "README.md",
        "docs/*.md",
        "apps/*/README.md",
        "tutorials/*.md",
        "tutorials/*.ipynb",
    )
    for page in sorted(ROOT.glob(pattern))
]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
SOURCE_PATH = re.compile(
    r"(?<![\w/.-])(?:apps|cmake|docs|format|include|plugin|python|src|tests|vm)/[\w./-]*"
)

# test_embedding_docs.py runs the first three pages. The last one's examples change the compiler.
LEFT_OUT = {"classical.md", "custom-operators.md", "embedding.md", "extending.md"}
# Python examples that need PyTorch on a GPU, a Ray cluster, or a running server.
CANNOT_RUN = re.compile(r"\b(torch|ray|tritonclient)\b")

# What the Python examples take for granted.
PREAMBLE = """
import numpy as np
import supple

ids = np.zeros((2, 7), np.int64)
op = supple.CustomOperator("example.Negative", "(f32[n]) -> f32[n]", np.negative)
"""

# The models that the examples name. They have no products, so tuning them takes no time.
ENCODER = """(int64[batch, length] input_ids) => (float[batch, length, 2] logits)
    <float[3, 2] table = {1, 2, 3, 4, 5, 6}> { logits = Gather(table, input_ids) }"""
MODELS = {
    "model": ENCODER,
    "standard": ENCODER,
    "yolo": "(float[n, 3, height, width] images) => (float[?, ?, ?, ?] y) { y = Relu(images) }",
    "at_224": "(float[1, 3, 224, 224] x) => (float[?, ?, ?, ?] y) { y = Relu(x) }",
    "at_320": "(float[1, 3, 320, 320] x) => (float[?, ?, ?, ?] y) { y = Relu(x) }",
}
INPUT_LENGTHS = {"inputs": 7, "short": 2, "long": 90, "small": 2, "medium": 20, "large": 90}


def text_of(page):
    text = page.read_text(encoding="utf-8")
    if page.suffix == ".md":
        return text
    cells = json.loads(text)["cells"]
    return "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "markdown")


def prose_of(page):
    return BLOCK.sub("", text_of(page))


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def links_of(page):
    """The file and the anchor of each link within the repository."""
    for link in map(urlsplit, re.findall(r"\]\(([^)\s]+)\)", re.sub("`.*?`", "", prose_of(page)))):
        if not link.scheme:
            yield (page.parent / (link.path or page.name)).resolve(), link.fragment


each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


@each_page
def test_links_lead_to_a_file_and_a_heading(page):
    broken = [
        f"{file.name}#{anchor}"
        for file, anchor in links_of(page)
        if not file.exists() or (anchor and anchor not in anchors_of(file))
    ]
    assert not broken


@each_page
def test_the_paths_of_sources_exist(page):
    paths = {path.rstrip(".") for path in SOURCE_PATH.findall(text_of(page))}
    assert not [path for path in paths if not (ROOT / path).exists()]


@each_page
def test_the_modules_and_tasks_that_it_runs_exist(page):
    for module in re.findall(r"-m (apps[\w.]*\w)", text_of(page)):
        path = ROOT / module.replace(".", "/")
        assert path.is_dir() or path.with_suffix(".py").exists(), module
    tasks = re.findall(r"^  (\w+)\) ", (ROOT / "dev.sh").read_text(), re.MULTILINE)
    assert set(re.findall(r"\./dev\.sh ([a-z]+)", text_of(page))) <= set(tasks)


def test_every_page_can_be_reached_from_the_readme():
    reached = [(ROOT / "README.md").resolve()]
    for page in reached:
        reached += {file for file, _ in links_of(page) if file in PAGES} - set(reached)
    assert not set(PAGES) - set(reached)


def examples_of(page):
    """The page's Python as one program, and the arguments of each `supple` command."""
    blocks = BLOCK.findall(text_of(page)) if page.name not in LEFT_OUT else []
    python = [code for kind, code in blocks if kind == "python" and not CANNOT_RUN.search(code)]
    shell = "".join(code for kind, code in blocks if kind == "sh").replace("\\\n", "")
    commands = re.findall(r"^(?:\.venv/bin/)?supple (.*)", shell, re.MULTILINE)
    return "".join(python), [shlex.split(command, comments=True) for command in commands]


@pytest.fixture
def user_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SUPPLE_CACHE_DIR", str(tmp_path / "cache"))
    for name, graph in MODELS.items():
        text = f'<ir_version: 10, opset_import: ["": 21]> {name} {graph}'
        onnx.save(onnx.parser.parse_model(text), f"{name}.onnx")
    for name, length in INPUT_LENGTHS.items():
        np.savez(name, input_ids=np.ones((1, length), np.int64))
    supple.compile("model.onnx").save("ranker.supple")
    write_folder(Path("decoder"))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"Hello\n")))
    Path("fold.sir").write_text(BLOCK.search(text_of(ROOT / "docs" / "ir.md"))[2])


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[needs_plugin] if page.stem == "plugin" else [])
        for page in PAGES
        if any(examples_of(page))
    ],
)
def test_the_examples_run(page, user_files, capsys):
    python, commands = examples_of(page)
    for arguments in commands:
        if arguments[0] == "serve":
            parse(arguments)  # It would not end.
            continue
        assert cli.main(arguments) == 0, f"{shlex.join(arguments)}: {capsys.readouterr()}"
    if python:
        done = subprocess.run(
            [sys.executable, "-c", PREAMBLE + python], capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr

"""The examples in the manual's pages on embedding work as they are written."""

import re
import subprocess
import sys

import numpy as np
import pytest

from hosts import ROOT, build_hosts, install, run


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    return install(tmp_path_factory.mktemp("manual"), "vm", "compiler")


def blocks_of(page):
    """Each block's language and code, and what the page says that it prints."""
    text = (ROOT / "docs" / page).read_text()
    return re.findall(r"^```(\w+)\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", text, re.M | re.S)


def run_python(page, folder):
    _, code, printed = zip(*(each for each in blocks_of(page) if each[0] == "python"), strict=True)
    (folder / "page.py").write_text("".join(code))
    assert run(sys.executable, "page.py", cwd=folder).decode() == "".join(printed)


@pytest.mark.parametrize(
    ("page", "programs"), [("embedding.md", 3), ("custom-operators.md", 1), ("classical.md", 1)]
)
def test_the_examples_print_what_the_page_says(page, programs, prefix, tmp_path):
    run_python(page, tmp_path)
    libraries = next(prefix.rglob("libsupple_vm.so")).parent
    for language, code, printed in blocks_of(page):
        if language == "cmake":
            (tmp_path / "CMakeLists.txt").write_text(code)
        elif language == "c":
            (tmp_path / "host.c").write_text(code)
            run("cmake", "-GNinja", f"-DCMAKE_PREFIX_PATH={prefix}", ".", cwd=tmp_path)
            run("ninja", cwd=tmp_path)
        elif language == "cpp":
            (tmp_path / "host.cc").write_text(code)
            flags = [f"-I{prefix}/include", f"-L{libraries}", f"-Wl,-rpath,{libraries}"]
            flags += ["-lsupple_compiler"] * ("compiler.h" in code) + ["-lsupple_vm"]
            run("c++", "-std=c++20", "-Wall", "-Werror", "host.cc", *flags, "-ohost", cwd=tmp_path)
        if language in ("c", "cpp"):
            assert run(tmp_path / "host", cwd=tmp_path).decode() == printed
            programs -= 1
    assert programs == 0


def test_the_host_in_c_inverts_matrices(tmp_path):
    def solve(a, b):
        text = " ".join(map(str, [len(b), *a.flat, *b]))
        command = [build_hosts() / "invert", tmp_path / "solve.supple"]
        return subprocess.run(command, input=text, capture_output=True, text=True)

    run_python("custom-operators.md", tmp_path)
    random = np.random.default_rng(0)
    for a in (np.empty((0, 0)), np.eye(3)[[1, 2, 0]], random.standard_normal((30, 30))):
        b = random.standard_normal(len(a))
        solved = solve(a, b)
        assert solved.returncode == 0
        np.testing.assert_allclose(np.float64(solved.stdout.split()), np.linalg.solve(a, b))
    singular = solve(np.ones((2, 2)), np.ones(2))
    assert singular.stderr == "node 'inverse' (Inverse): the matrix is singular\n"

"""The wheel and an installation from git, each in a new environment outside the checkout.

$TORCH_PYTHON is an interpreter that has torch, onnx and onnxruntime. Build the wheel for it first,
with `./dev.sh wheel $TORCH_PYTHON`.
"""

import itertools
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.request import urlopen

import numpy as np
import pytest

import small_models
import test_manual
from apps.benchmark.agreement import difference
from apps.benchmark.engines import open_onnxruntime
from hosts import ROOT
from single_node import floats
from test_manual import user_files  # noqa: F401

pytestmark = pytest.mark.deep

SOFTMAX = small_models.parsed("net (float[N] x) => (float[N] y) { y = Softmax(x) }")
# What the manylinux standard lets a wheel take from the system.
SYSTEM_LIBRARIES = {"libc", "libdl", "libgcc_s", "libm", "libpthread", "librt", "libstdc++", "libz"}

USE_EACH = """
import importlib, sys

def supple(module):
    return module.VM(module.compile("softmax.onnx")).run({"x": zeros})["y"]

def onnxruntime(module):
    return module.InferenceSession("softmax.onnx").run(None, {"x": zeros})[0]

def onnx(module):
    model = module.load("softmax.onnx")
    module.checker.check_model(model, full_check=True)
    return importlib.import_module("onnx.reference").ReferenceEvaluator(model).run(
        None, {"x": zeros})[0]

def torch(module):
    return module.from_numpy(zeros).softmax(0)

modules = {name: importlib.import_module(name) for name in sys.argv[1:]}
zeros = importlib.import_module("numpy").zeros(4, "float32")
for name, module in modules.items():
    assert globals()[name](module).tolist() == [0.25] * 4, name
print(modules["supple"].__file__)
"""


def run(*command, cwd, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(
        command, cwd=cwd, env=environment | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


def install(folder, python, requirement):
    """Makes `folder` a new environment, with a model in it."""
    run(python, "-m", "venv", ".", cwd=folder)
    # Under the name that CMake gives the compiler in build/, ccache has its results.
    run("bin/pip", "install", requirement, cwd=folder, CXX=os.environ.get("CXX", "c++"))
    (folder / "softmax.onnx").write_bytes(SOFTMAX)
    return folder


@pytest.fixture(scope="module")
def torch_python():
    if "TORCH_PYTHON" not in os.environ:
        pytest.fail("set TORCH_PYTHON to an interpreter that has torch, onnx and onnxruntime")
    return os.environ["TORCH_PYTHON"]


@pytest.fixture(scope="module")
def wheel():
    return max((ROOT / "dist").glob("*.whl"), key=os.path.getmtime)


@pytest.fixture(scope="module")
def from_wheel(tmp_path_factory, torch_python, wheel):
    return install(tmp_path_factory.mktemp("wheel"), torch_python, wheel)


@pytest.fixture(scope="module")
def from_git(tmp_path_factory):
    """Of the last commit."""
    return install(tmp_path_factory.mktemp("git"), sys.executable, f"git+{ROOT.as_uri()}")


@pytest.fixture(params=["from_wheel", "from_git"])
def installed(request):
    return request.getfixturevalue(request.param)


def test_the_wheel_is_under_50_megabytes(wheel):
    assert wheel.stat().st_size < 50e6


def test_it_carries_the_notices_of_what_is_inside_it(installed):
    notices = {file.stem for file in installed.glob("lib/*/site-packages/supple/licenses/*")}
    assert notices >= {"llvm", "lld", "onnx", "protobuf", "zstd"}


def test_the_wheel_brings_its_own_libraries(from_wheel):
    libraries = list(from_wheel.glob("lib/*/site-packages/supple*/**/*.so*"))
    bundled = {library.name for library in libraries}
    assert len(bundled) >= 3
    for library in libraries:
        lines = run("objdump", "-p", library, cwd=from_wheel).splitlines()
        for name in {line.split()[1] for line in lines if "NEEDED" in line} - bundled:
            assert name.partition(".")[0] in SYSTEM_LIBRARIES or name.startswith("ld-linux"), name


@pytest.mark.parametrize("make_model", [small_models.attention, small_models.detection])
def test_it_compiles_and_runs_a_model_with_no_other_program(installed, make_model):
    model, input_sets = make_model()
    (installed / "model.onnx").write_bytes(model)
    run("bin/supple", "compile", "model.onnx", "-o", "model.supple", cwd=installed, PATH="")
    for inputs in input_sets:
        np.savez(installed / "in.npz", **inputs)
        run("bin/supple", "run", "model.supple", "in.npz", "-o", "out.npz", cwd=installed, PATH="")
        with np.load(installed / "out.npz") as got:
            for name, want in open_onnxruntime(model, 1)(inputs).items():
                assert not difference(got[name], want), name


def test_it_runs_the_examples_of_the_readme(installed, request, monkeypatch):
    readme = ROOT / "README.md"
    run("bin/pip", "install", "supple[chat,demo,serve]", cwd=installed)
    monkeypatch.setenv("PATH", str(installed / "bin"))
    monkeypatch.delenv("PYTHONPATH", raising=False)
    request.getfixturevalue("user_files")
    run("python", "-c", test_manual.PREAMBLE + test_manual.examples_of(readme)[0], cwd=".")
    run("python", "-c", "import supple.ort as ort; ort.InferenceSession('model.onnx')", cwd=".")
    commands = re.findall(r"`(supple \w+ [^`]+)`", readme.read_text(encoding="utf-8"))
    assert {command.split()[1] for command in commands} == {"bench", "chat", "compile", "serve"}
    for command in commands:
        words = command.replace("FOLDER", "decoder").replace("8000", "0").split()
        if words[1] != "serve":
            assert subprocess.run(words, input=b"Hello\n").returncode == 0, command
            continue
        with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as server:
            try:
                address = re.search(r"HTTP on ([\w.:]+)", server.stdout.readline())[1]
                assert urlopen(f"http://{address}/v2/models/model/ready").status == 200
            finally:
                server.terminate()


def test_its_plugin_runs_in_onnx_runtime_and_shares_its_llvm(from_wheel):
    large = [
        file
        for file in from_wheel.glob("lib/*/site-packages/supple*/**/*")
        if file.stat().st_size > 20e6
    ]
    assert [file.name.partition(".")[0] for file in large] == ["libsupple_compiler"]
    path = run(
        "bin/python", "-c", "from supple import ep; print(ep.get_library_path())", cwd=from_wheel
    )
    client = """import sys, onnxruntime as ort
ort.register_execution_provider_library("supple", sys.argv[1])
options = ort.SessionOptions()
options.add_provider_for_devices([d for d in ort.get_ep_devices() if "Supple" in d.ep_name], {})
options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
print(ort.InferenceSession("softmax.onnx", options).run(None, {"x": [0.0, 0.0]})[0])"""
    assert (
        run(sys.executable, "-c", client, path, cwd=from_wheel, SUPPLE_CACHE_MB="0") == "[0.5 0.5]"
    )


def test_a_host_builds_against_it_with_cmake_and_with_pkg_config(installed):
    prefix = Path(run("bin/supple", "prefix", cwd=installed))
    assert prefix.is_relative_to(installed)
    hosts = shutil.copytree(ROOT / "apps" / "hosts", installed / "hosts")
    run("cmake", "-B", ".", f"-DCMAKE_PREFIX_PATH={prefix}", cwd=hosts)
    run("cmake", "--build", ".", "--target", "minimal", "tracker", cwd=hosts)
    search = {"PKG_CONFIG_PATH": str(prefix / "lib" / "pkgconfig")}
    flags = run("pkg-config", "--cflags", "--libs", "supple", cwd=hosts, **search).split()
    run("cc", "minimal.c", *flags, f"-Wl,-rpath,{prefix}/lib", "-o", "by_hand", cwd=hosts)

    run("bin/supple", "compile", "softmax.onnx", "-o", "softmax.supple", cwd=installed)
    x = floats(9)
    for host in ("minimal", "by_hand"):
        y = run(hosts / host, "softmax.supple", *map(str, x), cwd=installed).split()
        np.testing.assert_allclose(np.float32(y), np.exp(x) / np.exp(x).sum(), 1e-5)


@pytest.fixture(scope="module")
def beside_torch(tmp_path_factory, wheel):
    """A folder with the wheel's content alone, to add to that interpreter's packages."""
    folder = tmp_path_factory.mktemp("beside")
    shutil.unpack_archive(wheel, folder, "zip")
    (folder / "softmax.onnx").write_bytes(SOFTMAX)
    return folder


@pytest.mark.parametrize(
    "order", list(itertools.permutations(["supple", "torch", "onnx", "onnxruntime"])), ids=" ".join
)
def test_it_imports_beside_its_peers_in_any_order(torch_python, beside_torch, order):
    origin = run(torch_python, "-c", USE_EACH, *order, cwd=beside_torch)
    assert Path(origin).is_relative_to(beside_torch)

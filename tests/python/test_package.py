"""The installed libraries, as hosts outside the tree see them."""

import os
import re
import shutil
import subprocess

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest

import onnx_text
import supple
from hosts import ROOT, install, run

DETECTOR = """
    detector (float[1, 3, h, w] image) => (float[k, 4] found) <
      int64[3] cells = {1, 5, -1}, int64[2] parts = {4, 1}, int64[1] most = {50},
      float[1] overlap = {0.3}, int64 last = {2}, int64[2] rows = {-1, 4}
    > {
      first = Conv<pads = [1, 1, 1, 1]>(image, stem)
      features = Relu(first)
      grid = Conv<strides = [4, 4]>(features, head)
      flat = Reshape(grid, cells)
      corners, logits = Split<axis = 1>(flat, parts)
      boxes = Transpose<perm = [0, 2, 1]>(corners)
      scores = Sigmoid(logits)
      kept = NonMaxSuppression(boxes, scores, most, overlap)
      positions = Gather<axis = 1>(kept, last)
      chosen = Gather<axis = 1>(boxes, positions)
      found = Reshape(chosen, rows)
    }"""
# The same signature, and no intermediates.
CONSTANT = """
    constant (float[1, 3, h, w] image) => (float[k, 4] found) {
      found = Constant<value = float[1, 4] {1, 2, 3, 4}>()
    }"""


def build_hosts(prefix, *targets):
    sources = shutil.copytree(ROOT / "tests/package", prefix.parent / "hosts")
    run("cmake", "-S", sources, "-B", sources / "build", "-GNinja", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("ninja", "-C", sources / "build", *targets)
    return sources / "build"


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    return install(tmp_path_factory.mktemp("package"), "vm")


@pytest.fixture(scope="module")
def hosts(prefix):
    return build_hosts(prefix)


@pytest.fixture(scope="module")
def detector(tmp_path_factory):
    path = tmp_path_factory.mktemp("detector") / "detector.onnx"
    model = onnx_text.parse(DETECTOR)
    random = np.random.default_rng(0)
    for name, shape in [("stem", (16, 3, 3, 3)), ("head", (5, 16, 4, 4))]:
        weights = (0.1 * random.standard_normal(shape)).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    onnx.save(model, path)
    supple.compile(path).save(path.with_suffix(".supple"))
    return path


def assert_detects(host, model, executable=None):
    reference = onnxruntime.InferenceSession(model)
    for side in (24, 57):
        image = np.random.default_rng(side).standard_normal((1, 3, side, side), np.float32)
        saved = executable or model.with_suffix(".supple")
        found = np.frombuffer(run(host, saved, str(side), input=image.tobytes()), np.float32)
        (expected,) = reference.run(None, {"image": image})
        assert 1 < len(expected) < (side // 4) ** 2
        np.testing.assert_allclose(found.reshape(-1, 4), expected, atol=1e-4)


def test_the_shared_vm_is_small_and_needs_only_the_runtimes(prefix, tmp_path):
    library = next(prefix.rglob("libsupple_vm.so"))
    run("strip", "-o", tmp_path / "stripped", library)
    assert (tmp_path / "stripped").stat().st_size < 10**6
    needed = re.findall(r"NEEDED +(.+?)\.so", run("objdump", "-p", library).decode())
    others = set(needed) - {"libc", "libm", "libgcc_s", "libstdc++"}
    assert "libc" in needed and all(name.startswith("ld-linux") for name in others)


def test_the_shared_vm_exports_its_headers_and_no_more(prefix):
    library = next(prefix.rglob("libsupple_vm.so"))
    names = run("nm", "-DCj", "--defined-only", library).decode().splitlines()
    header = (prefix / "include/supple/c_api.h").read_text()
    declared = set(re.findall(r"SUPPLE_API [^(;]*?(supple_\w+)\(", header))
    assert {name for name in names if "::" not in name} == declared
    for name in set(names) - declared:
        assert re.match(r"([a-z ]+ for )?supple::(?!vm::|c_api::|VM::State)", name), name


def test_the_notices_of_what_is_built_in_are_installed(tmp_path):
    notices = {file.stem: file.read_text() for file in install(tmp_path, "licenses").glob("*/*")}
    built_in = (
        "llvm lld onnx protobuf zstd pybind11 dlpack dmlc xxhash nlohmann-json robin-map Apache-2.0"
    )
    plugin = ["onnxruntime"] if (ROOT / "build" / "libsupple_ep.so").exists() else []
    assert set(notices) == {*built_in.split(), *plugin}
    assert all("copyright" in text.lower() for text in notices.values())


@pytest.mark.parametrize("host", ["detect", "detect_static"])
def test_a_host_builds_with_cmake(hosts, detector, host):
    assert_detects(hosts / host, detector)


@pytest.mark.parametrize("is_static", [False, True])
def test_a_host_builds_with_pkg_config(prefix, detector, tmp_path, is_static):
    folder = next(prefix.rglob("supple.pc")).parent
    query = ["pkg-config", "--cflags", "--libs", "supple", *["--static"] * is_static]
    flags = run(*query, env=os.environ | {"PKG_CONFIG_PATH": str(folder)}).decode().split()
    if is_static:
        flags[flags.index("-lsupple_vm")] = "-l:libsupple_vm.a"
    else:
        flags.append(f"-Wl,-rpath,{folder.parent}")
    strict = ["-std=c99", "-Wall", "-Wpedantic", "-Werror"]
    run("cc", *strict, ROOT / "tests/package/detect.c", *flags, "-o", tmp_path / "detect")
    assert_detects(tmp_path / "detect", detector)


def test_a_program_calls_the_installed_compiler(hosts, detector, tmp_path):
    program = build_hosts(install(tmp_path, "vm", "compiler"), "compile") / "compile"
    run(program, detector, tmp_path / "made.supple")
    assert_detects(hosts / "detect", detector, tmp_path / "made.supple")
    refused = subprocess.run([program, tmp_path / "absent.onnx", "x"], capture_output=True)
    assert refused.returncode == 1 and b"absent.onnx" in refused.stderr


def test_the_steady_state_allocates_nothing_for_intermediates(hosts, detector, tmp_path):
    def allocations(executable):
        lines = run(hosts / "count_allocations", executable).splitlines()
        return [tuple(map(int, line.split())) for line in lines]

    supple.compile(onnx_text.parse(CONSTANT)).save(tmp_path / "constant.supple")
    handles = allocations(tmp_path / "constant.supple")[-1]
    first, *steady = allocations(detector.with_suffix(".supple"))
    assert first[1] > 10**6
    assert set(steady) == {handles} and handles[1] < 2000

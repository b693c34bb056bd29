"""One executable for several levels of x86-64."""

import pickle
import subprocess
from pathlib import Path

import numpy as np
import pytest

import small_models
import small_quantized_models as quantized
import supple
from hosts import emulated, run_folders
from onnx_text import parse
from single_node import RANDOM, floats

ANY = "cpu:x86-64-any"
RELEASED = Path(__file__).parents[1] / "data" / "released"
FLOAT_LEVELS = ["cpu:x86-64-v4", "cpu:x86-64-v3", "cpu:x86-64"]
# qemu has neither AVX-512 nor VNNI.
PROCESSORS = {
    "Opteron_G1": "cpu:x86-64",
    "Nehalem": "cpu:x86-64",
    "IvyBridge": "cpu:x86-64",
    "Haswell": "cpu:x86-64-v3",
}
SIDE = 1000  # No multiple of any panel's width but the narrowest.


def product(weights, depth=SIDE):
    model = parse(f"g (float[n, {depth}] x) => (y) {{ y = MatMul(x, w) }}", w=weights)
    return model, {"x": floats(3, depth)}


def integer_product(weights):
    depth = len(weights)
    model = parse(f"g (uint8[n, {depth}] x) => (y) {{ y = MatMulInteger(x, w) }}", w=weights)
    return model, {"x": RANDOM.integers(0, 256, (3, depth), np.uint8)}


def convolution(channels, groups):
    model = parse(
        f"g (float[n, {channels}, h, w] x) => (y) {{ y = Conv<group={groups}>(x, k) }}",
        k=floats(channels, channels // groups, 3, 3),
    )
    return model, {"x": floats(1, channels, 9, 11)}


def blocks(bits, level):
    model, _ = quantized.block_product(bits, 32, 4096, SIDE, "whole", level)
    return model, {"x": floats(3, 4096)}


FORMATS = {
    "float32": lambda: product(floats(SIDE, SIDE)),
    "exact float16": lambda: product(np.float32(np.float16(floats(2048, SIDE))), 2048),
    "exact bfloat16": lambda: product(np.float32(RANDOM.integers(-99, 99, (2048, SIDE))), 2048),
    "int8 of an odd depth": lambda: integer_product(
        RANDOM.integers(-128, 128, (4001, SIDE), np.int8)
    ),
    "seven bits": lambda: integer_product(RANDOM.integers(0, 128, (4000, SIDE), np.uint8)),
    "4-bit blocks": lambda: blocks(4, 0),
    "4-bit blocks, rounded": lambda: blocks(4, 4),
    "8-bit blocks, rounded": lambda: blocks(8, 4),
    "Winograd": lambda: convolution(256, 1),
    "groups of 8": lambda: convolution(8192, 1024),
}


def size_of_weights(exe):
    content = exe._core.to_bytes()
    entries = np.frombuffer(content, "<u4,<u4,<u8,<u8,<u8", content[12], 32).tolist()
    return next(size for kind, _, _, size, _ in entries if kind == 8)


@pytest.mark.parametrize("name", FORMATS)
def test_levels_share_their_weights_and_give_the_bits_of_their_own_builds(name):
    model, inputs = FORMATS[name]()
    exe = supple.compile(model, target=ANY)
    own = supple.compile(model, target=exe.level)
    assert size_of_weights(exe) < 1.06 * size_of_weights(own)
    want = supple.VM(own).run(inputs)["y"]
    copy = pickle.loads(pickle.dumps(exe))
    for each in (exe, copy):
        np.testing.assert_array_equal(supple.VM(each).run(inputs)["y"], want, strict=True)
    assert copy._core.to_bytes() == exe._core.to_bytes()
    (oldest,) = run_folders(emulated("x86_64 Opteron_G1"), exe, [inputs])
    np.testing.assert_allclose(oldest["y"], want, atol=0.02 * np.abs(want).max())


@pytest.mark.parametrize("processor", PROCESSORS)
@pytest.mark.parametrize(
    "make_model", [small_models.convolution, small_models.trees, quantized.qdq]
)
def test_each_processor_runs_its_best_level(make_model, processor, tmp_path):
    model, input_sets = make_model()
    exe, level = supple.compile(model, target=ANY), PROCESSORS[processor]
    command = emulated(f"x86_64 {processor}")
    np.testing.assert_equal(
        run_folders(command, exe, input_sets),
        run_folders(command, supple.compile(model, target=level), input_sets),
    )
    exe.save(tmp_path / "model.supple")
    said = subprocess.run([*command, tmp_path / "model.supple", tmp_path], capture_output=True)
    assert said.stdout.decode() == f"kernels for {level}\n"


def test_only_the_extensions_that_a_model_uses_get_levels():
    model, _ = product(floats(64, 64), 64)
    assert supple.compile(model, target=ANY).levels == FLOAT_LEVELS
    rounded = supple.compile(model, target=ANY, precision="bfloat16")
    assert rounded.levels == ["cpu:x86-64-v4,avx512bf16", *FLOAT_LEVELS]
    with_vnni = {"cpu:x86-64-v4,avx512vnni", "cpu:x86-64-v3,avxvnni"}
    assert {*supple.compile(quantized.qdq()[0], target=ANY).levels} == {*FLOAT_LEVELS, *with_vnni}


def test_the_vm_and_the_report_say_which_level_runs(tmp_path):
    model, _ = product(floats(64, 64), 64)
    exe, native = supple.compile(model, target=ANY, dump=tmp_path), supple.compile(model)
    assert supple.VM(exe).level == exe.level == native.level
    assert native.levels == [native.level] and "Levels" not in str(supple.inspect(native))
    report = supple.inspect(exe)
    assert report.to_dict()["levels"] == FLOAT_LEVELS
    (line,) = (line for line in str(report).splitlines() if "runs here" in line)
    assert line.split()[0] == exe.level
    assert len([*tmp_path.glob("*/*-assembly.s")]) == len(FLOAT_LEVELS)


@pytest.mark.parametrize("target", [f"{ANY},avxvnni", f"{ANY}+cuda"])
def test_it_takes_no_suffix(target):
    with pytest.raises(supple.Error, match="cpu:x86-64-any alone"):
        supple.compile(product(floats(4, 4), 4)[0], target=target)


@pytest.mark.parametrize("mapped", [False, True])
def test_weights_that_were_repacked_can_be_saved_again(mapped, tmp_path):
    model, inputs = FORMATS["float32"]()
    first, second = tmp_path / "first.supple", tmp_path / "second.supple"
    supple.compile(model, target=ANY).save(first)
    exe = supple.load(first, mapped=mapped)
    exe.save(second)
    assert first.read_bytes() == second.read_bytes()
    want = supple.VM(supple.compile(model)).run(inputs)["y"]
    np.testing.assert_array_equal(supple.VM(exe).run(inputs)["y"], want)


def test_a_released_executable_runs_at_each_level():
    exe = supple.load(RELEASED / "levels.supple")
    assert len(exe.levels) == 5
    inputs = {"x": np.uint8(np.arange(21).reshape(3, 7))}
    weights = np.arange(7 * 40).reshape(7, 40) % 251 - 125
    results = [supple.VM(exe).run(inputs)]
    for processor in ("Opteron_G1", "Haswell"):
        results += run_folders(emulated(f"x86_64 {processor}"), exe, [inputs])
    for outputs in results:
        np.testing.assert_array_equal(outputs["y"], inputs["x"] @ weights)

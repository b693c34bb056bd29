"""Products that read fewer bytes: rounded activations, exact 16-bit weights and tied embeddings."""

import ml_dtypes
import numpy as np
import onnxruntime
import pytest

import supple
from onnx_text import parse
from single_node import RANDOM, floats
from small_quantized_models import block_product


def size_of(exe):
    return len(exe._core.to_bytes())


def rounded(x, run):
    runs = x.reshape(*x.shape[:-1], -1, run)
    peak = np.maximum(np.abs(runs).max(-1, keepdims=True), np.float32(1e-30))
    return (np.rint(np.float64(runs) * (np.float32(127) / peak)) * peak / 127).reshape(x.shape)


def product(exe, x, threads=2):
    return supple.VM(exe, threads, checked=True).run({"x": x})["y"]


@pytest.mark.parametrize("target", ["cpu", "cpu,lanes=16", "cpu:x86-64"])
@pytest.mark.parametrize(
    ("bits", "block", "depth", "zeros"),
    [
        (4, 32, 96, None),
        (4, 16, 48, "whole"),
        (4, 128, 2240, "real"),
        (8, 64, 320, "whole"),
        (2, 32, 64, None),
    ],
)
def test_level_four_multiplies_activations_that_are_rounded_in_runs(
    target, bits, block, depth, zeros
):
    made, weights = block_product(bits, block, depth, 70, zeros, level=4)
    exe = supple.compile(made, target=target)
    x = floats(150, depth) * np.float32(10.0 ** RANDOM.integers(-3, 3, (150, 1)))
    x[0], x[1] = 0, 3
    whole, size = product(exe, x), np.abs(x) @ np.abs(weights) + 1e-30
    forms = [x] if target == "cpu:x86-64" else [rounded(x, run) for run in (16, 32) if run <= block]
    assert min(np.abs((whole - form @ weights) / size).max() for form in forms) < 2e-6
    for rows in (1, 2, 3, 5, 8, 27):
        np.testing.assert_array_equal(product(exe, x[-rows:], 3), whole[-rows:])


@pytest.mark.parametrize("variants", [0, 1])
def test_fewer_residue_variants_give_the_same_bits(variants):
    made, _ = block_product(4, 32, 64, 40, level=4)
    full, fewer = (supple.compile(made, residue_variants=n) for n in (None, variants))
    for rows in range(1, 8):
        x = floats(rows, 64)
        np.testing.assert_array_equal(product(fewer, x), product(full, x))


def test_it_rounds_as_onnx_runtime_does():
    made, weights = block_product(4, 32, 256, 64, level=4)
    x = floats(9, 256)
    [peer] = onnxruntime.InferenceSession(made.SerializeToString()).run(None, {"x": x})
    errors = [np.linalg.norm(y - x @ weights) for y in (product(supple.compile(made), x), peer)]
    assert errors[0] < 1.05 * errors[1] + 1e-4


@pytest.mark.parametrize(
    ("level", "option", "is_rounded"),
    [(0, None, False), (1, None, False), (4, "float32", False), (0, "int8", True), (4, None, True)],
)
def test_only_the_file_or_the_option_allows_rounding(level, option, is_rounded):
    made, weights = block_product(4, 32, 64, 40, level=level)
    x = floats(5, 64)
    error = np.abs(product(supple.compile(made, activations=option), x) - x @ weights).max()
    assert (error > 1e-4) == is_rounded


def test_the_option_serves_weights_that_the_compiler_narrows():
    w, x = floats(256, 96), floats(7, 256)
    made = parse("g (float[n, 256] x) => (float[n, 96] y) { y = MatMul(x, w) }", w=w)
    exact, fast = (supple.compile(made, weights="int8", activations=a) for a in (None, "int8"))
    assert 1e-3 < np.abs(product(fast, x) - product(exact, x)).max() < 0.01 * np.abs(x @ w).max()
    with pytest.raises(supple.Error, match="expected int8 or float32"):
        supple.compile(made, activations="int4")


def test_the_largest_sums_do_not_overflow_and_what_is_not_finite_shows():
    made, weights = block_product(4, 32, 64, 16, "whole", level=4, fill=255)
    x = np.float32([[1] * 64, [-1] * 64, [1e30] * 64, [1e-37] * 64, [1] * 64, [1] * 64])
    x[4, 3], x[5, 40] = np.nan, np.inf
    got = product(supple.compile(made), x)
    np.testing.assert_allclose(got[:4], x[:4] @ weights, rtol=1e-5, atol=1e-36)
    assert not np.isfinite(got[4:]).any()


@pytest.mark.parametrize("half", [ml_dtypes.bfloat16, np.float16])
def test_weights_that_sixteen_bits_hold_take_half_the_room_and_give_the_same_bits(half):
    w = floats(300, 1000).astype(half).astype(np.float32)
    w[0, :3] = 2.0**-24, 65504 if half is np.float16 else np.inf, -0.0
    other = w.copy()
    other[-1, -1] = np.nextafter(w[-1, -1], 9)
    text = "g (float[n, 300] x) => (float[n, 1000] y) { y = MatMul(x, w) }"
    narrow, wide = (supple.compile(parse(text, w=each)) for each in (w, other))
    assert size_of(narrow) < 0.6 * size_of(wide)
    for rows in (1, 2, 5, 40):
        x = floats(rows, 300)
        np.testing.assert_array_equal(product(narrow, x)[:, :-1], product(wide, x)[:, :-1])


def tied(form):
    table = floats(2001, 64)
    if form == "bfloat16":
        table = table.astype(ml_dtypes.bfloat16).astype(np.float32)
    weights = {"table": table, "copy": table.T.copy()}
    nodes = {
        "transposed": "x = Gather(table, ids)  head = Transpose(table)  y = MatMul(x, head)",
        "from the head": "rows = Transpose(copy)  x = Gather(rows, ids)  y = MatMul(x, copy)",
    }.get(form, "x = Gather(table, ids)  y = MatMul(x, copy)")
    if form == "other":
        weights["copy"][5, 2000] += 1
    if form.startswith("int"):
        bits, level = int(form[3]), 4 * form.endswith("rounded")
        packed = RANDOM.integers(0, 256, (9001, 2, 4 * bits), np.uint8)
        weights = {"packed": packed, "flat": np.int64([9001, -1]), "scales": floats(9001, 2) / 99}
        nodes = f"""table = Reshape(packed, flat)
          x = com.microsoft.GatherBlockQuantized<bits={bits}, block_size=32>(table, ids, scales)
          y = com.microsoft.MatMulNBits<K=64, N=9001, bits={bits}, block_size=32,
            accuracy_level={level}>(x, packed, scales)"""
    text = f"g (int64[b, s] ids) => (float[] x, float[] y) {{ {nodes} }}"
    return parse(text, {"com.microsoft": 1}, **weights)


@pytest.mark.parametrize(
    "form",
    ["transposed", "from the head", "copied", "bfloat16", "other"]
    + ["int4", "int4 rounded", "int8", "int8 rounded"],
)
def test_tied_embeddings_are_stored_once(form):
    made = tied(form)
    exe, plain = supple.compile(made), supple.compile(made, optimize=False)
    ids = np.int64([[0, 1, 17], [2000, -1, 1000]])
    got, want = (supple.VM(each, checked=True).run({"ids": ids}) for each in (exe, plain))
    np.testing.assert_array_equal(got["x"], want["x"])
    np.testing.assert_allclose(got["y"], want["y"], atol=0.02 * np.abs(want["y"]).max())
    looks_up_twice = "[2001, 64]" in exe.disassemble() or "[9001, " in exe.disassemble()
    assert looks_up_twice == (form == "other") and "[64, 2001]" not in exe.disassemble()
    with pytest.raises(supple.Error, match="index 9001 is out of range"):
        supple.VM(exe).run({"ids": np.int64([[9001]])})

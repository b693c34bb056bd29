"""What the option `precision` rounds, and what it leaves in float32."""

import numpy as np
import pytest

import supple
from gpu_kernels import Compiled, model, normal, whole
from supple import cli


def layers(first, w=None):
    return model(
        f"g (float[m, 32] x) => (float[m, 24] y) {{ {first}  y = MatMul(a, w) }}",
        w=whole(32, 24) if w is None else w,
        large=np.float32(1e6),
    )


@pytest.mark.parametrize(
    ("precision", "kept"), [(None, 2**-12), ("float32", 2**-12), ("tf32", 0), ("float16", 0)]
)
def test_only_float32_keeps_the_last_digits(precision, kept):
    options = {"precision": precision} if precision else {}
    gpu = Compiled(layers("a = Bounded(x)", np.eye(32, 24, dtype=np.float32)), **options)
    y = gpu.vm.run({"x": np.full((9, 32), 1 + 2**-12, np.float32)})["y"]
    np.testing.assert_array_equal(y, np.full((9, 24), 1 + kept, np.float32), strict=True)


def test_sums_and_results_are_float32():
    gpu = Compiled(
        layers("a = Bounded(x)", np.full((32, 24), 4001, np.float32) // 2), precision="float16"
    )
    assert gpu.tensor_cores == {"f16"}
    gpu.check(x=np.abs(whole(9, 32)) + 1)


@pytest.mark.parametrize(
    ("first", "scale", "w"),
    [
        ("a = Identity(x)", 1e6, None),
        ("a = Relu(x)", 1e6, None),
        ("b = Bounded(x)  a = Mul(b, large)", 1, None),
        ("b = Bounded(x)  a = Div(b, large)", 1, None),
        ("b = Bounded(x)  c = Exp(b)  a = Mul(c, c)", 2, None),
        ("i = Cast<to=7>(x)  a = Cast<to=1>(i)", 1e6, None),
        ("a = Bounded(x)", 1, whole(32, 24) * 1e6),
        ("a = Bounded(x)", 1, whole(32, 24) * 1e-8),
    ],
)
def test_what_might_not_fit_stays_float32(first, scale, w):
    gpu = Compiled(layers(first, w), precision="float16")
    assert gpu.tensor_cores == {"tf32"}
    gpu.check(2e-3, x=whole(9, 32) * scale)


def test_a_residual_stream_may_exceed_float16():
    made = model(
        """g (float[m, 32] x) => (float[m, 32] y) {
          a = LayerNormalization(x, scale)  b = MatMul(a, w)  stream = Add(x, b)
          c = LayerNormalization(stream, scale)  y = MatMul(c, w) }""",
        scale=normal(32),
        w=normal(32, 32),
    )
    gpu = Compiled(made, precision="float16")
    assert gpu.tensor_cores == {"f16"}
    gpu.check(2e-3, x=normal(9, 32) * 1e6)


@pytest.mark.parametrize("masked", [-np.inf, -3e38, np.finfo(np.float32).min])
def test_masks_do_not_become_nan(masked):
    made = model(
        """g (float[2, l, 16] x, bool[2, 1, l] keep) => (float[2, l, 16] y) {
          a = Bounded(x)  q = MatMul(a, w)
          k = Transpose<perm=[0, 2, 1]>(a)
          scores = MatMul(q, k)
          mask = Where(keep, zero, masked)
          sum = Add(scores, mask)
          p = Softmax(sum)
          y = MatMul(p, a) }""",
        w=normal(16, 16) / 16,
        zero=np.float32(0),
        masked=np.float32(masked),
    )
    gpu = Compiled(made, precision="float16")
    assert gpu.tensor_cores == {"f16"}
    keep = np.tile(np.arange(70) > 65, (2, 1, 1))
    keep[1] &= masked == -np.inf  # A finite mask may cover a whole row.
    inputs = {"x": normal(2, 70, 16), "keep": keep}
    assert np.isfinite(gpu.vm.run(inputs)["y"]).all()
    gpu.check(3e-3, **inputs)


def test_angles_keep_their_digits():
    made = model(
        """g (float[m, 1] x) => (float[m, 32] y) {
          t = Tanh(x)  position = Mul(t, last)  angle = MatMul(position, w)  y = Sin(angle) }""",
        last=np.float32(4099),
        w=normal(1, 32),
    )
    Compiled(made, precision="float16").check(1e-3, x=np.full((20, 1), 30, np.float32))


def test_tensors_between_convolutions_are_stored_as_float16(tmp_path):
    made = model(
        """g (float[n, 8, h, w] x) => (float[n, 8, ?, ?] y) {
          a = Conv<pads=[1, 1, 1, 1]>(x, k)  b = Relu(a)
          c = Conv<pads=[1, 1, 1, 1]>(b, k)  d = Add(c, b)
          e = MaxPool<kernel_shape=[2, 2]>(d)
          both = Concat<axis=1>(e, e)
          y = Conv(both, last) }""",
        k=normal(8, 8, 3, 3) / 8,
        last=normal(8, 16, 1, 1),
    )
    Compiled(made, precision="float16").check(3e-3, x=normal(2, 8, 7, 6))
    supple.compile(made, target="cuda", precision="float16", dump=tmp_path)
    kernels = next(tmp_path.glob("*-fuse.sir")).read_text().splitlines()
    results = [line.rpartition("-> ")[2][:3] for line in kernels if line.startswith("kernel")]
    # The input and the output, before and after their transposes.
    assert results.count("f32") == 3
    assert results.count("f16") >= 3


def test_an_overflow_at_run_time_is_an_error():
    gpu = Compiled(
        layers("b = MatMul(x, w)  c = Transpose(w)  a = MatMul(b, c)"), precision="float16"
    )
    gpu.check(3e-3, x=whole(9, 32))
    with pytest.raises(supple.Error, match=r"MatMul.*too large for the precision float16"):
        gpu.vm.run({"x": whole(9, 32) * 1e5})
    gpu.check(3e-3, x=whole(9, 32))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "cuda", "precision": "half"}, "expected float32, bfloat16, tf32 or float16"),
        ({"precision": "float16"}, "needs a GPU"),
        ({"target": "cuda", "precision": 16}, "precision"),
    ],
)
def test_a_wrong_precision_is_refused(options, message):
    with pytest.raises(supple.Error, match=message):
        supple.compile(layers("a = Relu(x)"), **options)


def test_the_command_line_takes_a_precision(tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(layers("a = Bounded(x)").SerializeToString())
    flags = ["--target", "cuda", "--precision", "float16", "--dump", str(tmp_path)]
    assert cli.main(["compile", str(path), "-o", str(tmp_path / "model.supple"), *flags]) == 0
    assert "f32.f16.f16.f32" in next(tmp_path.glob("*.ptx")).read_text()


@pytest.mark.parametrize(("scale", "tensor_cores"), [(0.5, {"f16"}), (600, {"tf32"})])
def test_quantized_weights_are_rounded_only_if_they_fit(scale, tensor_cores):
    made = model(
        """g (float[m, 32] x) => (float[m, 24] y) {
          a = Bounded(x)  w = DequantizeLinear(q, scale)  y = MatMul(a, w) }""",
        q=(whole(32, 24) * 31).astype(np.int8),
        scale=np.float32(scale),
    )
    gpu, x = Compiled(made, precision="float16"), whole(20, 32)
    assert gpu.tensor_cores == tensor_cores
    want = x @ (whole(32, 24) * 31 * scale)
    np.testing.assert_allclose(gpu.vm.run({"x": x})["y"], want, atol=1e-3 * abs(want).max())

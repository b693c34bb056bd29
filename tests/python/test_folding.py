"""Constants are computed on the host, whatever the target, and one that fails spoils no other."""

import platform

import numpy as np
import pytest

import onnx_text
import supple
from single_node import RANDOM, fixed, floats, model_of

BYTES = RANDOM.integers(0, 100, (30, 40), np.uint8), RANDOM.integers(-60, 60, (40, 70), np.int8)
IMAGE = floats(1, 16, 9, 11)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it runs code for x86-64")
@pytest.mark.parametrize(
    ("op", "operands", "weights", "tolerance"),
    [
        ("MatMul", [floats(30, 40), floats(40, 70)], None, 1e-4),
        ("MatMul", [floats(30, 256), floats(256, 300)], "int8", 1),
        ("MatMulInteger", BYTES, None, 0),
        ("Conv", [IMAGE, floats(13, 16, 1, 3)], None, 1e-4),
        ("Conv", [IMAGE, floats(40, 16, 3, 3)], None, 1e-3),
        ("ConvInteger", [BYTES[0].reshape(1, 4, 15, 20), BYTES[1].reshape(175, 4, 2, 2)], None, 0),
    ],
)
@pytest.mark.parametrize("target", ["cpu:x86-64", "cpu,lanes=2", "cpu,lanes=32"])
def test_a_product_of_constants_for_another_level(op, operands, weights, tolerance, target):
    model = model_of(op, [fixed(x) for x in operands])
    want = supple.VM(supple.compile(model, optimize=False)).run({})["y0"]
    exe = supple.compile(model, target=target, weights=weights)
    np.testing.assert_allclose(supple.VM(exe).run({})["y0"], want, rtol=0, atol=tolerance)


@pytest.mark.parametrize("length", [2, 1000])
@pytest.mark.parametrize("failing", ["Div(a, b)", "Gather(a, b)"])
def test_a_constant_that_fails_costs_only_itself(failing, length):
    def open_vm(last):
        b = np.ones(length, np.int64)
        b[-1] = last
        model = onnx_text.parse(
            f"""g (float[n, 64] x, bool c) => (float[n, 64] y, int64[?] z) {{
              h = MatMul(x, v)
              z = If(c) <then_branch = t () => (int64[?] q) {{ q = {failing} }},
                         else_branch = e () => (int64[?] r) {{ r = Neg(a) }}>
              y = MatMul(h, w)
            }}""",
            a=np.arange(length),
            b=b,
            v=np.ones((64, 64), np.float32),
            w=np.full((64, 64), 2, np.float32),
        )
        return supple.VM(supple.compile(model), profile=True)

    good, bad = open_vm(1), open_vm(0 if "Div" in failing else length)
    inputs = {"x": np.ones((1, 64), np.float32), "c": np.array(False)}
    assert (good.run(inputs)["y"] == 8192).all() and (bad.run(inputs)["y"] == 8192).all()
    assert len(bad.profile().calls) == len(good.profile().calls)
    with pytest.raises(supple.Error, match="node 'q'"):
        bad.run(inputs | {"c": np.array(True)})

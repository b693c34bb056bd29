"""`verify` tells rounding, ties and random numbers from faults, and excuses no fault as those."""

import numpy as np
import onnx
import pytest

import onnx_text
import supple
from dynamic_models import floats, ints, parse
from supple.cli import main

RANDOM = np.random.default_rng(0)


def relu(function):
    """Supple's engine, with `function` applied to what Relu gives."""
    signature = "(T[...]) -> T[...]"
    return [supple.CustomOperator("Relu", signature, lambda x: np.float32(function(x.clip(0))))]


def last_bits(x):
    """As an engine that sums in another order, though more so."""
    return x * (1 + 2e-5 * np.cos(np.arange(x.size)).reshape(x.shape))


def weights(*shape, most=63):
    return np.random.default_rng(1).integers(-most, most + 1, shape).astype(np.int8)


def static(after="Abs", scale=0.02):
    return parse(
        f"""g (float[n, 64] x) => (float[n, 64] y) {{
          [first] a = Relu(x)
          [round] q = QuantizeLinear(a, s, z)       d = DequantizeLinear(q, own, z)
          k = DequantizeLinear <axis=1> (w, scales)
          b = MatMul(d, k)                          [later] c = {after}(b)
          [again] r = QuantizeLinear(c, t, z)       y = DequantizeLinear(r, t, z)
        }}""",
        s=np.float32(scale),
        own=np.float32(0.02),
        t=np.float32(0.05),
        z=np.uint8(3),
        w=weights(64, 64),
        scales=np.linspace(0.005, 0.01, 64, dtype=np.float32),
    )


def dynamic(after="Abs", most=63):
    return parse(
        f"""g (float[n, 64] x) => (float[n, 64] y) {{
          [first] a = Relu(x)                       centred = Sub(a, half)
          [round] q, s, z = DynamicQuantizeLinear(centred)
          [product] p = MatMulInteger(q, w, z)      f = Cast <to=1> (p)
          b = Mul(f, s)                             [later] c = {after}(b)
          [again] r, t, u = DynamicQuantizeLinear(c)
          y = DequantizeLinear(r, t, u)
        }}""",
        half=np.float32(0.5),
        w=weights(64, 64, most=most),
    )


def linear(after="Abs", scale=0.05):
    return parse(
        f"""g (float[n, 64] x) => (float[n, 64] y) {{
          [first] a = Relu(x)
          [round] q = QuantizeLinear(a, s, z)
          [product] p = QLinearMatMul(q, s, z, w, ws, wz, t, middle)
          b = DequantizeLinear(p, own, middle)      [later] y = {after}(b)
        }}""",
        s=np.float32(0.02),
        t=np.float32(scale),
        own=np.float32(0.05),
        z=np.uint8(3),
        middle=np.uint8(128),
        w=weights(64, 64),
        ws=np.float32(0.0071),
        wz=np.int8(0),
    )


def blocks(after="Abs"):
    product = "com.microsoft.MatMulNBits <K=64, N=64, bits=4, block_size=32, accuracy_level=4>"
    random = np.random.default_rng(2)
    return onnx_text.parse(
        f"""g (float[n, 64] x) => (float[n, 64] y) {{
          [first] a = Relu(x)                       [round] b = {product} (a, w, scales)
          [later] c = {after}(b)                    y = {product} (c, w, scales)
        }}""",
        {"": 18, "com.microsoft": 1},
        w=random.integers(0, 256, (64, 2, 16), np.uint8),
        scales=np.float32(random.uniform(0.05, 0.1, 128)),
    )


ROWS = [{"x": floats(400, 64)}]
each_quantized = pytest.mark.parametrize("make", [static, dynamic, linear, blocks])


@each_quantized
def test_rounding_is_no_fault(make):
    result = supple.verify(make(), ROWS, custom_operators=relu(last_bits))
    assert not result.ok and not result.faults
    assert "rounding" in result.cases[0].explanation
    assert (result.culprit.node, result.culprit.cause) == ("round", "rounding")
    assert "No fault was found" in str(result)


def one_value(x):
    x = last_bits(x)
    x.flat[np.argmax(x > 1)] += 0.03
    return x


def part_of_a_step(x):
    return x + 0.003 * (x > 0.5)


@pytest.mark.parametrize(
    ("make", "fault"),
    [(static, part_of_a_step), (dynamic, part_of_a_step), (linear, one_value), (blocks, one_value)],
)
def test_a_fault_as_small_as_rounding_is_a_fault(make, fault):
    result = supple.verify(make(), ROWS, custom_operators=relu(fault))
    assert result.faults == result.cases
    assert (result.culprit.node, result.culprit.cause) == ("first", "node")


@each_quantized
def test_a_fault_behind_rounding_is_found_and_named(make):
    slightly = supple.CustomOperator("Abs", "(T[...]) -> T[...]", lambda x: abs(x) * 1.004)
    result = supple.verify(make(), ROWS, custom_operators=[*relu(last_bits), slightly])
    assert result.faults
    assert (result.culprit.node, result.culprit.cause) == ("later", "node")


@pytest.mark.parametrize(
    ("ours", "theirs", "node"),
    [(static(scale=0.02002), static(), "round"), (linear(scale=0.05005), linear(), "product")],
)
def test_a_quantizer_that_is_off_by_one_step_is_a_fault(ours, theirs, node):
    result = supple.verify(ours, ROWS, reference=theirs)
    assert result.faults and result.culprit.node == node


@pytest.mark.parametrize("make", [static, dynamic])
def test_a_fault_that_only_the_executable_under_test_has_is_a_fault(make):
    """Stands in for a fault of fusion: it is gone once the rounded values are outputs."""
    examined = False

    def progress(step):
        nonlocal examined
        examined |= "rounding" in step

    operators = relu(lambda x: last_bits(x) if examined else one_value(x))
    result = supple.verify(make(), ROWS, custom_operators=operators, progress=progress)
    assert examined and result.faults


def test_the_reference_s_saturating_sums_are_no_fault():
    """Where the processor has VNNI, nothing saturates."""
    inputs = [{"x": np.float32(RANDOM.uniform(3, 4, (8, 64)))}]
    result = supple.verify(dynamic(most=127), inputs)
    assert result.ok or "saturate" in result.cases[0].explanation
    assert supple.verify(dynamic("Neg", most=127), inputs, reference=dynamic(most=127)).faults


def test_rounding_in_a_freed_batch():
    def fixed(scale):
        model = static(scale=scale)
        for port in (model.graph.input[0], model.graph.output[0]):
            port.type.tensor_type.shape.dim[0].dim_value = 200
        return model

    def verify(scale):
        return supple.verify(fixed(scale), ROWS, reference=fixed(0.02), dynamic={"x:0": "n"})

    assert verify(0.0200004).cases[0].explanation
    assert verify(0.0201).faults


CHOOSERS = {
    "TopK": "[choose] best, y = TopK(a, k)",
    "ArgMax": "[choose] y = ArgMax <axis=-1> (a)",
    "NonMaxSuppression": "[choose] y = NonMaxSuppression(boxes, a, k, overlap)",
    "a threshold": "[choose] kept = Greater(a, limit) y = NonZero(kept)",
    "in a loop": """[choose] y = Loop (twice, going)
        <body = b (int64 i, bool c) => (bool d, int64[] top) {
          d = Identity(c) row = Squeeze(a) best, top = TopK(row, k) }>""",
}
each_chooser = pytest.mark.parametrize("chooser", CHOOSERS)


def choosing(body, first="a = Relu(x)"):
    return parse(
        f"g (float[1, 1, 8] x) => (int64[] y) {{ [first] {first} {body} }}",
        k=ints(3),
        going=np.True_,
        twice=np.int64(2),
        boxes=np.float32([[[0, 2 * i, 1, 2 * i + 1] for i in range(8)]]),
        overlap=np.float32([0.5]),
        limit=np.float32(2),
        mask=np.float32([0, 0, 0, *[-1e4] * 5]),
    )


SCORES = [{"x": np.float32([[[1, 2, 2, 0.5, 0.3, 0.7, 0.2, 0.9]]])}]


def raised(amount):
    """Puts the second of the two best scores first."""
    return relu(lambda x: x + amount * (np.arange(8) == 2))


@each_chooser
def test_a_swapped_tie_is_no_fault(chooser):
    result = supple.verify(choosing(CHOOSERS[chooser]), SCORES, custom_operators=raised(1e-6))
    assert [case.explanation for case in result.cases] == ["near ties"]
    assert (result.culprit.node, result.culprit.cause) == ("choose", "rounding")


@each_chooser
@pytest.mark.parametrize("first", ["a = Relu(x)", "r = Relu(x) a = Add(r, mask)"])
def test_a_fault_that_breaks_a_tie_is_a_fault(chooser, first):
    """Also beside a mask's large numbers."""
    model = choosing(CHOOSERS[chooser], first)
    result = supple.verify(model, SCORES, custom_operators=raised(0.01))
    assert result.faults and result.culprit.node == "first"


def test_the_wrong_end_of_an_exact_tie_is_a_fault():
    last = choosing("[choose] y = ArgMax <axis=-1, select_last_index=1> (a)")
    result = supple.verify(last, SCORES, reference=choosing(CHOOSERS["ArgMax"]))
    assert result.faults and (result.culprit.node, result.culprit.cause) == ("choose", "node")


def test_a_fault_in_a_loop_that_has_a_tie_is_a_fault():
    theirs = choosing(CHOOSERS["in a loop"])
    ours = choosing(CHOOSERS["in a loop"].replace("TopK", "TopK <largest=0>"))
    result = supple.verify(ours, SCORES, reference=theirs, custom_operators=raised(1e-6))
    assert result.faults and result.culprit.node == "choose"


def test_a_fault_behind_a_swapped_tie_is_found_and_named():
    def model(last):
        return choosing(f"best, i = TopK(a, k) [last] y = {last}(i)")

    operators = raised(1e-6)
    result = supple.verify(model("Neg"), SCORES, reference=model("Abs"), custom_operators=operators)
    assert result.faults and result.culprit.node == "last"


def test_one_explained_case_does_not_excuse_another():
    operators = relu(lambda x: x + np.where(x > 5, 0.1, 1e-6) * (np.arange(8) == 2))
    inputs = [*SCORES, {"x": 3 * SCORES[0]["x"]}]
    result = supple.verify(choosing(CHOOSERS["ArgMax"]), inputs, custom_operators=operators)
    assert result.faults == result.cases[1:] and result.culprit.node == "first"


def noisy(scale=1.0, last="Add"):
    body = f"[draw] r = RandomNormalLike <scale={scale}> (x) [last] y = {last}(x, r)"
    return parse(f"g (float[n, 64] x) => (float[n, 64] y) {{ {body} }}")


def test_random_numbers_are_taken_over_and_checked():
    assert supple.verify(noisy(), ROWS).cases[0].explanation == "random numbers"
    assert supple.verify(noisy(last="Sub"), ROWS, reference=noisy()).culprit.node == "last"
    result = supple.verify(noisy(1.2), ROWS, reference=noisy())
    assert result.faults and result.culprit.node == "draw"


def test_the_exit_codes(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, scale in (("exact", 0.02), ("near", 0.0200004), ("far", 0.0201)):
        onnx.save(static(scale=scale), f"{name}.onnx")
    np.savez("rows.npz", **ROWS[0])

    def code(line):
        return main([*line.split(), "rows.npz", "--reference", "exact.onnx"])

    assert code("verify near.onnx") == 6
    assert code("verify near.onnx --allow-rounding") == 0
    assert code("verify far.onnx") == code("verify far.onnx --allow-rounding") == 3
    capsys.readouterr()
    assert code("bench near.onnx --compare --seconds 0.01") == 0
    assert "differ only by" in capsys.readouterr().out
    assert code("bench far.onnx --compare --seconds 0.01") == 3

"""`supple.verify`."""

import tempfile

import numpy as np
import onnx
import pytest

import supple
from dynamic_models import decoder, floats, ints, masked, parse, pyramid, recurrent, selector
from supple.cli import main


def network(middle):
    return parse(
        f"""g (float[batch, length, 8] x) => (float[?, ?, ?] y) {{
          a = MatMul(x, w)
          b = Tanh(a)
          [middle] c = {middle}(b)
          d = MatMul(c, w)
          e = Add(d, x)
          y = Softmax(e)
        }}""",
        w=(8, 8),
    )


@pytest.mark.parametrize("make", [pyramid, decoder, masked, selector, recurrent])
def test_makes_up_inputs_that_the_model_takes(make):
    result = supple.verify(make())
    assert result.ok
    assert len({case.label for case in result.cases}) == 3
    assert (result.culprit, result.notes) == (None, [])
    assert "agrees with ONNX Runtime in 3 cases" in str(result)


def test_tries_the_bounds_and_the_preferred_sizes():
    bounds = {"batch": (1, 1), "length": (40, 50)}
    result = supple.verify(network("Relu"), bounds=bounds, preferred=[{"length": 44}])
    assert [case.label for case in result.cases] == ["length=40", "length=50", "length=44"]


def test_finds_the_node_at_which_two_models_part():
    result = supple.verify(network("Sin"), reference=network("Relu"))
    assert not result
    assert (result.culprit.node, result.culprit.cause) == ("middle", "node")
    assert "The first to differ is node 'middle' (Sin)" in str(result)


@pytest.mark.parametrize(("function", "culprit"), [(np.sinh, None), (np.cosh, "middle")])
def test_finds_a_wrong_custom_operator(function, culprit):
    operator = supple.CustomOperator("example.Sinh", "(T[...]) -> T[...]", function)
    result = supple.verify(
        network("example.Sinh"), reference=network("Sinh"), custom_operators=[operator]
    )
    assert (result.culprit and result.culprit.node) == culprit
    assert result.ok == (culprit is None)


def test_finds_a_wrong_replacement_for_a_standard_operator():
    operator = supple.CustomOperator("Relu", "(T[...]) -> T[...]", np.abs)
    culprit = supple.verify(network("Relu"), custom_operators=[operator]).culprit
    assert (culprit.node, culprit.op_type, culprit.cause) == ("middle", "Relu", "node")


def test_finds_a_fault_that_shows_only_in_company():
    """Stands in for a fault of fusion: it is gone once every value is an output."""
    exposed = False

    def progress(step):
        nonlocal exposed
        exposed = "every value" in step

    operator = supple.CustomOperator(
        "Relu", "(T[...]) -> T[...]", lambda x: x.clip(0) if exposed else x
    )
    culprit = supple.verify(network("Relu"), custom_operators=[operator], progress=progress).culprit
    assert (culprit.node, culprit.cause) == ("middle", "fusion")


def test_tells_a_near_tie_from_a_fault():
    model = parse("g (float[n] x) => (float[n] y) { a = Relu(x) [step] y = Floor(a) }")
    operator = supple.CustomOperator("Relu", "(T[...]) -> T[...]", lambda x: x - 1e-5)
    culprit = supple.verify(model, [{"x": np.float32([1, 2])}], custom_operators=[operator]).culprit
    assert (culprit.node, culprit.cause) == ("step", "rounding")


def test_gives_a_mask_the_length_of_the_cache():
    model = parse(
        """g (float[past] cache, float[new] x, float[total] mask) => (float[?] y) {
          present = Concat <axis=0> (cache, x)
          length = Size(present)
          positions = Range(zero, length, one)
          kept = Gather(mask, positions)
          y = Mul(present, kept)
        }""",
        zero=np.int64(0),
        one=np.int64(1),
    )
    assert supple.verify(model).cases[0].label == "past=7, new=10, total=17"


def test_makes_images_large_enough_for_the_strides():
    text = "y = MaxPool <kernel_shape=[16], strides=[8]> (x)"
    result = supple.verify(parse(f"g (float[1, 1, n] x) => (float[1, 1, ?] y) {{ {text} }}"))
    assert (result.ok, result.cases[0].label) == (True, "n=19")


def test_axes_that_are_named_alike_get_one_size():
    model = parse("g (float[n] a, float[n] b) => (float[?] y) { y = Concat <axis=0> (a, b) }")
    assert supple.verify(model).cases[0].label == "n=7, n_2=7"


def test_takes_given_inputs():
    input_sets = {"positive": {"x": np.float32([1, 2])}, "mixed": {"x": np.float32([1, -2])}}
    ours, theirs = (
        parse(f"g (float[n] x) => (float[n] y) {{ y = {op}(x) }}") for op in ("Abs", "Relu")
    )
    result = supple.verify(ours, input_sets, reference=theirs)
    assert [(case.label, case.difference) for case in result.cases] == [
        ("positive", ""),
        ("mixed", "'y' differs in 1 of 2 values: at [1] it is 2.0, not 0.0"),
    ]


@pytest.mark.parametrize(
    ("body", "difference"),
    [
        ("y = Sqrt(x)", "it is nan, not -1.0"),
        ("y = Div(x, zero)", "it is -inf, not -1.0"),
        ("y = Concat <axis=0> (x, x)", "is float32[2], not float32[1]"),
        ("y = Cast <to=11> (x)", "is float64[1], not float32[1]"),
    ],
)
def test_no_difference_slips_through(body, difference):
    def model(body):
        return parse(f"g (float[n] x) => (float[?] y) {{ {body} }}", zero=np.float32(0))

    result = supple.verify(
        model(body), [{"x": np.float32([-1])}], reference=model("y = Identity(x)")
    )
    assert difference in result.cases[0].difference


def test_nans_and_infinities_in_the_same_places_are_no_difference():
    model = parse("g (float[n] x) => (float[n] y) { y = Log(x) }")
    assert supple.verify(model, [{"x": np.float32([-1, 0, 2, np.inf])}])


@pytest.mark.parametrize("other", ["Relu(x)", "Identity(y)"])
def test_an_output_that_is_always_nan_shows_nothing(other, tmp_path, capsys):
    body = f"zero = Sub(x, x) y = Div(zero, zero) z = {other}"
    model = parse(f"g (float[n] x) => (float[n] y, float[n] z) {{ {body} }}")
    result = supple.verify(model)
    assert not result and "y" in result.never_shown
    assert ("z" in result.never_shown) == (other == "Identity(y)")
    assert "showed nothing about 'y'" in str(result) and "agrees" not in str(result)
    onnx.save(model, tmp_path / "model.onnx")
    assert main(["verify", str(tmp_path / "model.onnx")]) == 5
    assert "NaN" in capsys.readouterr().out


def test_given_inputs_that_give_only_nan_show_nothing():
    model = parse("g (float[n] x) => (float[n] y) { y = Log(x) }")
    blank, telling = {"x": np.float32([-1, 0])}, {"x": np.float32([2])}
    assert supple.verify(model, [blank]).never_shown == ["y"]
    assert "agrees with ONNX Runtime in 1 case." in str(supple.verify(model, [blank, telling]))


@pytest.mark.parametrize(
    "body",
    [
        "a = Log(x) b = Log(w) c = Add(a, b)",
        "a = Acosh(x) b = Acosh(w) c = Add(a, b)",
        "a = Asin(x) b = Acosh(w) c = Add(a, b)",
    ],
)
def test_tries_other_inputs_where_normal_ones_give_nan(body):
    def model(last):
        text = f"{body} d = ReduceSum(c) [last] y = {last}(d)"
        return parse(f"g (float[n, 64] x, float[n, 64] w) => (float[1, 1] y) {{ {text} }}")

    result = supple.verify(model("Neg"))
    assert result and any("floats from" in case.label for case in result.cases)
    assert supple.verify(model("Neg"), reference=model("Identity")).culprit.node == "last"


def test_the_search_in_a_model_from_memory_writes_no_file(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    assert supple.verify(network("Sin"), reference=network("Relu")).culprit.node == "middle"


def test_the_search_in_a_file(tmp_path):
    onnx.save(network("Sin"), tmp_path / "model.onnx")
    result = supple.verify(tmp_path / "model.onnx", reference=network("Relu"))
    assert result.culprit.node == "middle"


def test_rounded_weights_need_a_tolerance():
    model = parse(
        "g (float[n, 256] x) => (float[n, 64] y) { [dense] y = MatMul(x, w) }", w=(256, 64)
    )
    assert supple.verify(model, weights="int4").culprit.node == "dense"
    assert supple.verify(model, weights="int4", tolerance=0.3)


def test_checks_a_freed_batch_against_the_exported_model():
    def model(op):
        text = f"g (float[2, 3, 4] x) => (float[2, 12] y) {{ [act] a = {op}(x) y = Reshape(a, s) }}"
        return parse(text, s=ints(2, 12))

    result = supple.verify(model("Relu"), dynamic={"x:0": "batch"})
    assert result.ok
    assert [case.label for case in result.cases] == ["batch=2", "batch=4", "batch=6"]
    result = supple.verify(model("Abs"), reference=model("Relu"), dynamic={"x:0": "batch"})
    assert result.culprit.node == "act"


def test_says_when_a_freed_dim_was_not_tried():
    model = parse("g (float[12] x) => (float[12] y) { y = Softmax(x) }")
    result = supple.verify(model, dynamic={"x:0": "n"})
    assert result.notes == ["The reference fixes n, so only that size is tried."]


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        (pyramid(), {"input_sets": [{"image": floats(1, 3, 6, 8)}]}, "must be a multiple of 4"),
        (pyramid(), {"input_sets": []}, "one or more dicts"),
        (pyramid(), {"tolerance": -1}, "not negative"),
        (network("Relu"), {"reference": network("example.Op")}, "ONNX Runtime cannot load"),
        (parse("g (float[] x) => (float[] y) { y = Relu(x) }"), {}, "cannot make up input 'x'"),
    ],
)
def test_says_why_it_cannot_verify(model, arguments, message):
    with pytest.raises(supple.Error, match=message):
        supple.verify(model, **arguments)

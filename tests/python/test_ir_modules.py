"""Modules: their files, and the hints that they take."""

from pathlib import Path

import numpy as np
import pytest

import dynamic_models
import onnx_suite
import onnx_text
import small_models
import supple
from dynamic_models import assert_results, floats, ints, parse, reference
from supple import ir

RELEASED = Path(__file__).parents[1] / "data" / "released"


def through_a_file(module, folder, **options):
    module.save(folder / "m.sirb")
    return ir.load(folder / "m.sirb", **options)


def weights_of(module):
    operands = (x for value in module.walk() for x in value.operands)
    return [x.numpy().tobytes() for x in operands if x.op == "constant"]


def assert_saves_whole(model, folder):
    module = ir.load(model)
    loaded = through_a_file(module, folder)
    assert loaded.text(origins=True) == module.text(origins=True)
    assert weights_of(loaded) == weights_of(module)
    direct, *others = (supple.compile(each) for each in (model, module, loaded))
    for exe in others:
        assert (exe.inputs, exe.outputs, exe.metadata) == (
            direct.inputs,
            direct.outputs,
            direct.metadata,
        )
        assert exe.disassemble() == direct.disassemble()
        assert (
            supple.inspect(exe).to_dict()["batching"]
            == supple.inspect(direct).to_dict()["batching"]
        )
    assert supple.inspect(others[0]).to_dict() == supple.inspect(direct).to_dict()


@pytest.mark.parametrize(
    "make",
    [
        *(dynamic_models.pyramid, dynamic_models.decoder, dynamic_models.masked),
        *(dynamic_models.selector, dynamic_models.recurrent),
        *(small_models.loop, small_models.detection, small_models.trees),
    ],
)
def test_a_module_saves_and_loads_whole(make, tmp_path):
    made = make()
    assert_saves_whole(made[0] if isinstance(made, tuple) else made, tmp_path)


def test_each_of_onnxs_own_models_reads_back_as_it_was(tmp_path):
    count = 0
    for name in onnx_suite.names():
        try:
            module = ir.load(onnx_suite.load(name).model)
        except supple.Error as error:
            assert not isinstance(error, supple.InternalError), name
            continue
        loaded = through_a_file(module, tmp_path)
        assert loaded.text(origins=True) == module.text(origins=True), name
        assert loaded.shape_function().kind == module.shape_function().kind
        count += 1
    assert count > 2000


def test_the_released_file_has_weights_strings_maps_defaults_bounds_and_custom_operators():
    above = supple.CustomOperator(
        "sample.Above", "(f32[n]) -> f32[<= n]", lambda x, least, table: x[x > least] + table[0]
    )
    exe = supple.compile(RELEASED / "module-1.sirb", custom_operators=[above])
    assert exe.metadata["author"] == "sample"
    vm = supple.VM(exe)
    got = vm.run({"words": np.array(["日本", "?", "b"]), "scores": {"b": 2.0}})
    assert list(got["picked"]) == [199 + 7, 101 + 7]
    assert got["by_name"] == [{"first": 2.0, "second": 0.0}]
    with pytest.raises(supple.Error, match="compiled for a size of at most 4"):
        vm.run({"words": np.array(["b"] * 5), "scores": {}})


def test_a_module_keeps_its_custom_operators():
    model = onnx_text.parse("g (float[n] x) => (float[n] y) { y = mine.Twice(x) }", {"mine": 1})
    twice = supple.CustomOperator("mine.Twice", "(f32[n]) -> f32[n]", lambda x: 2 * x)
    module = ir.pipeline()["simplify"](ir.load(model, custom_operators=[twice]))
    assert supple.VM(supple.compile(module)).run({"x": np.float32([3])})["y"] == 6


def test_a_file_that_is_wrong_is_refused(tmp_path):
    path = tmp_path / "m.sirb"
    ir.load(dynamic_models.pyramid()).save(path)
    whole = path.read_bytes()
    for words, content in {
        "not a module that Supple has saved": b"def @main",
        "cut short": whole[:20],
        "damaged or cut short": whole[:-1],
        "is damaged": whole[:-9] + bytes([whole[-9] ^ 1]) + whole[-8:],
        "has format 2": whole[:8] + b"\2" + whole[9:],
    }.items():
        path.write_bytes(content)
        with pytest.raises(supple.Error, match=f"cannot read '.*m.sirb': .*{words}"):
            ir.load(path)
    with pytest.raises(supple.Error, match="a name that ends in .sirb"):
        ir.load(dynamic_models.pyramid()).save(tmp_path / "m.onnx")
    with pytest.raises(supple.Error, match="cannot write"):
        ir.load(dynamic_models.pyramid()).save(tmp_path / "absent" / "m.sirb")


def test_a_module_outlives_what_it_was_made_from_and_a_value_its_module():
    value = next(
        v for v in ir.load(dynamic_models.decoder().SerializeToString()).walk() if v.op == "gather"
    )
    assert value.operands[0].numpy().shape == (50, 8)


def test_a_module_has_no_initializers_to_replace():
    with pytest.raises(supple.Error, match="replace them when the model is loaded"):
        supple.compile(ir.load(dynamic_models.decoder()), initializers={"w": floats(8, 8)})


def vision(batch):
    return parse(
        f"""g (float[{batch}, 3, 8, 8] image, int64[{batch}, 2] ids) => (float[?, ?, ?] y) {{
          c = Conv <strides=[2, 2], pads=[1, 1, 1, 1]> (image, w)
          flat = Reshape(c, rows)
          looked = Gather(table, ids)
          tokens = Concat <axis=1> (token, flat, looked)
          y = Slice(tokens, start, end, axis)
        }}""",
        w=(4, 3, 3, 3),
        table=(9, 16),
        token=(batch, 1, 16),
        rows=ints(batch, 4, 16),
        start=ints(0),
        end=ints(6),
        axis=ints(1),
    )


def test_the_batch_of_a_module_can_be_made_dynamic(tmp_path):
    model, dynamic = vision(1), {"image:0": "batch", "ids:0": "batch"}
    module = through_a_file(ir.load(model), tmp_path)
    exe = supple.compile(module, dynamic=dynamic, bounds={"batch": (1, 8)})
    assert exe.inputs[0].shape == ("batch", 3, 8, 8) and exe.outputs[0].shape[1:] == (6, 16)
    inputs = {"image": floats(3, 3, 8, 8), "ids": ints(1, 2, 3, 4, 5, 6).reshape(3, 2)}
    alone = [reference(model, {k: x[i : i + 1] for k, x in inputs.items()}) for i in range(3)]
    expected = [np.concatenate([y for (y,) in alone])]
    assert_results(supple.VM(exe, checked=True), inputs, expected)


@pytest.mark.parametrize(
    ("model", "key"),
    [
        (vision(1), "image:2"),
        (vision(2), "image:0"),
        (dynamic_models.recurrent(1), "x:1"),
        (parse("g (float[3, 2] x) => (float[3, 2] y) { y = Softmax <axis=0> (x) }"), "x:0"),
    ],
)
def test_any_other_axis_of_a_module_is_refused(model, key):
    with pytest.raises(supple.Error, match="give `dynamic` when the ONNX model is loaded"):
        supple.compile(ir.load(model), dynamic={key: "size"})


def test_loading_makes_any_axis_dynamic_that_compiling_does():
    module = ir.load(dynamic_models.recurrent(1), dynamic={"x:1": "batch"})
    inputs = {"x": floats(4, 3, 4)}
    assert_results(
        supple.VM(supple.compile(module)), inputs, reference(dynamic_models.recurrent(), inputs)
    )


def test_the_text_names_a_long_formula_once_and_reads_back():
    rows, columns = ir.Dim("number_of_rows"), ir.Dim("number_of_columns")

    @ir.function(ir.tensor("float32", [rows, columns]))
    def main(x):
        size = ir.op.min(rows, columns)
        return ir.if_else(rows > 2, lambda: x[0, :size], lambda: x[:size, 0]) * size

    text = ir.build(main).text()
    assert text.count("min(number_of_rows, number_of_columns)") == text.count("let ") == 1
    x = floats(4, 3)
    np.testing.assert_array_equal(
        supple.VM(supple.compile(text)).run({"x": x})["output0"], 3 * x[0]
    )

"""Strings, maps and ai.onnx.ml through `supple.ort`. Most tests hold for ONNX Runtime too."""

import queue
from collections import OrderedDict

import numpy as np
import onnx
import onnxruntime
import pytest

import supple.ort
from onnx_text import parse

GRAPHS = {
    "strings": "g (string[n] x) => (string[n] y) { y = Identity(x) }",
    "table": "g (string[n, m] x) => (string[n, m] y) { y = Identity(x) }",
    "optional": "g (optional(string[n]) x) => (optional(string[n]) y) { y = Identity(x) }",
    "sequence": "g (seq(string[n]) x) => (seq(string[n]) y) { y = Identity(x) }",
    "spelling": "g (int64[n] x) => (string[n] y) { y = Cast <to = 8> (x) }",
    "words": """g (map(string, float) x) => (float[1, 2] y) {
        y = ai.onnx.ml.DictVectorizer <string_vocabulary = ["a", "é"]> (x) }""",
    "numbers": """g (map(int64, float) x) => (float[1, 2] y) {
        y = ai.onnx.ml.DictVectorizer <int64_vocabulary = [7, 3]> (x) }""",
    "zip": """g (float[n, 2] x) => (seq(map(int64, float)) y) {
        y = ai.onnx.ml.ZipMap <classlabels_int64s = [5, 2]> (x) }""",
    "named zip": """g (float[n, 2] x) => (seq(map(string, float)) y) {
        y = ai.onnx.ml.ZipMap <classlabels_strings = ["日本", "a"]> (x) }""",
}


def model(name):
    return parse(GRAPHS[name], {"ai.onnx.ml": 3})


def opened(ort, name):
    return ort.InferenceSession(model(name).SerializeToString())


@pytest.fixture(params=[supple.ort, onnxruntime], ids=["supple", "onnxruntime"])
def ort(request):
    return request.param


@pytest.mark.parametrize(
    ("name", "ports"),
    [
        ("table", [("tensor(string)", ["n", "m"])] * 2),
        ("sequence", [("seq(tensor(string))", [])] * 2),
        ("words", [("map(string,tensor(float))", []), ("tensor(float)", [1, 2])]),
        ("numbers", [("map(int64,tensor(float))", []), ("tensor(float)", [1, 2])]),
        ("zip", [("tensor(float)", ["n", 2]), ("seq(map(int64,tensor(float)))", [])]),
        ("named zip", [("tensor(float)", ["n", 2]), ("seq(map(string,tensor(float)))", [])]),
    ],
)
def test_ports(ort, name, ports):
    session = opened(ort, name)
    assert [(p.type, p.shape) for p in (*session.get_inputs(), *session.get_outputs())] == ports


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("strings", [["a", "", "b\0"], [], [1, 2.5, None], np.array(["é", "日本"])]),
        ("strings", [np.array(["a", np.nan, None], object), np.array(["a", "b", "c"])[::2]]),
        ("table", [[["a"], ["b"]], [np.array(["a", "b"])], [[]]]),
        ("optional", [None, ["a"], np.array(["a"])]),
        ("sequence", [[], [np.array(["a"]), np.array(["b", "c"], object)]]),
        ("words", [{"é": 1, "other": 2.0}, {"a": np.float32(0.1)}, OrderedDict(a=True)]),
        ("numbers", [{3: 0.1}, {np.int64(7): 2, -1: 3}]),
        ("zip", [[[0.1, 2], [3, 4]], np.zeros((0, 2), np.float32)]),
        ("named zip", [np.float32([[0.1, 2]])]),
    ],
)
def test_results_have_the_same_values_types_and_order(name, values):
    ours, theirs = opened(supple.ort, name), opened(onnxruntime, name)
    for value in values:
        assert repr(ours.run(None, {"x": value})) == repr(theirs.run(None, {"x": value}))


@pytest.mark.parametrize(
    ("name", "value", "kind"),
    [
        ("strings", np.float32([1]), "InvalidArgument"),
        ("strings", {"a": 1.0}, "InvalidArgument"),
        ("strings", ("a",), RuntimeError),
        ("table", [["a"], ["b", "c"]], "InvalidArgument"),
        ("spelling", np.array(["1"]), "InvalidArgument"),
        ("spelling", ["a"], RuntimeError),
        ("words", {1: 1.0}, "InvalidArgument"),
        ("words", np.float32([1]), "InvalidArgument"),
        ("words", {"a": "b"}, RuntimeError),
        ("words", {"a": None}, RuntimeError),
        ("words", [{"a": 1.0}], RuntimeError),
        ("numbers", {"a": 1.0}, "InvalidArgument"),
        ("numbers", {1.5: 1.0}, RuntimeError),
    ],
)
def test_error_classes(ort, name, value, kind):
    if isinstance(kind, str):
        kind = getattr(ort.capi.onnxruntime_pybind11_state, kind)
    with pytest.raises(kind):
        opened(ort, name).run(None, {"x": value})


def test_an_unknown_category_fails(ort):
    graph = """g (string[n] x) => (float[n, 1] y) {
        y = ai.onnx.ml.OneHotEncoder <cats_strings = ["a"], zeros = 0> (x) }"""
    session = ort.InferenceSession(parse(graph, {"ai.onnx.ml": 3}).SerializeToString())
    with pytest.raises(ort.capi.onnxruntime_pybind11_state.Fail):
        session.run(None, {"x": ["b"]})


def only_value(ort, name, array):
    inputs = {"x": ort.OrtValue.ortvalue_from_numpy(array)}
    return opened(ort, name).run_with_ort_values(None, inputs)[0]


def test_a_value_of_strings_comes_only_from_a_run(ort):
    value = only_value(ort, "spelling", np.int64([1, 20]))
    assert (value.data_type(), value.element_type(), value.shape()) == ("tensor(string)", 8, [2])
    assert opened(ort, "strings").run(None, {"x": value})[0].tolist() == ["1", "20"]
    with pytest.raises(RuntimeError):
        value.__dlpack__()
    for dtype in (object, str, "T"):
        with pytest.raises(RuntimeError):
            ort.OrtValue.ortvalue_from_numpy(np.array(["a"], dtype))
    with pytest.raises(RuntimeError):
        ort.OrtValue.ortvalue_from_shape_and_type([2], np.str_)


@pytest.mark.parametrize("rows", [0, 2])
def test_a_value_of_maps(ort, rows):
    value = only_value(ort, "zip", np.zeros((rows, 2), np.float32))
    assert value.data_type() == "seq(map(int64,tensor(float)))"
    assert value.has_value() and not (value.is_tensor() or value.is_tensor_sequence())
    with pytest.raises(RuntimeError):
        value.numpy()


def test_strings_and_maps_can_be_bound():
    for name, value, want in [
        ("strings", np.array(["a"]), "[array(['a'], dtype=object)]"),
        ("zip", np.float32([[1, 2]]), "[[{2: 2.0, 5: 1.0}]]"),
    ]:
        session = opened(supple.ort, name)
        binding = session.io_binding()
        binding.bind_cpu_input("x", value)
        binding.bind_output("y")
        session.run_with_iobinding(binding)
        assert repr(binding.copy_outputs_to_cpu()) == want
        assert binding.get_outputs()[0].data_type() == session.get_outputs()[0].type


def test_run_async():
    answers = queue.Queue()
    session = opened(supple.ort, "words")
    session.run_async(None, {"x": {"é": 2}}, lambda *answer: answers.put(answer), None)
    outputs, _, error = answers.get(timeout=30)
    assert (outputs[0].tolist(), error) == ([[0, 2]], "")


def test_a_cached_or_saved_executable_keeps_its_strings(tmp_path, monkeypatch):
    monkeypatch.setenv("SUPPLE_CACHE_DIR", str(tmp_path / "cache"))
    onnx.save(model("named zip"), tmp_path / "m.onnx")
    supple.compile(tmp_path / "m.onnx").save(tmp_path / "m.supple")
    for file in ("m.onnx", "m.onnx", "m.supple"):
        session = supple.ort.InferenceSession(tmp_path / file)
        assert session.get_outputs()[0].type == "seq(map(string,tensor(float)))"
        assert session.run(None, {"x": [[1, 2]]}) == [[{"a": 2, "日本": 1}]]
    assert len([*(tmp_path / "cache").iterdir()]) == 1

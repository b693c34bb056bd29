"""`supple.ort` behaves as onnxruntime does: most tests here run on both."""

import json
import os
import queue
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx.parser
import onnxruntime
import pytest

import onnx_text
import supple
import supple.ort

MODEL = onnx.parser.parse_model("""
<ir_version: 10, opset_import: ["": 21], producer_name: "maker", domain: "org.example",
 model_version: 7, doc_string: "About it", metadata_props: ["labels": "cat dog"]>
g (float[batch, ?, 3] x, int64[n] k, float[3] bias = {1, 2, 3})
    => (float[batch, ?, 3] y, int64[n] m) {
    y = Add(x, bias)
    m = Neg(k)
}""")
MODEL.graph.doc_string = "About the graph"
CONTAINERS = onnx.parser.parse_model("""
<ir_version: 10, opset_import: ["": 21]>
g (seq(double[n]) s, optional(float16[]) o, bool b, uint8[] u)
    => (seq(double[n]) s2, optional(float16[]) o2, bool b2, uint8[] u2) {
    s2 = Identity(s)
    o2 = Identity(o)
    b2 = Identity(b)
    u2 = Identity(u)
}""")
FEED = {"x": np.zeros((1, 1, 3), np.float32), "k": np.int64([4, 5])}
Y, M = [[[1, 2, 3]]], [-4, -5]


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SUPPLE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=[onnxruntime, supple.ort], ids=["onnxruntime", "supple"])
def ort(request):
    return request.param


@pytest.fixture
def errors(ort):
    return ort.capi.onnxruntime_pybind11_state


@pytest.fixture
def session(ort):
    return ort.InferenceSession(MODEL.SerializeToString(), providers=["CPUExecutionProvider"])


def described(arguments):
    return [(each.name, each.type, each.shape) for each in arguments]


def lists(arrays):
    return [array.tolist() for array in arrays]


def test_inputs_and_outputs_are_described(session):
    x, k = ("tensor(float)", ["batch", None, 3]), ("tensor(int64)", ["n"])
    assert described(session.get_inputs()) == [("x", *x), ("k", *k)]
    assert described(session.get_outputs()) == [("y", *x), ("m", *k)]
    assert described(session.get_overridable_initializers()) == [("bias", "tensor(float)", [3])]


def test_outputs_keep_the_names_that_the_model_gives_their_sizes(ort):
    graph = """g (float[past, 2] x, float[new, 2] y, int64[?] to)
        => (float["past + new", width] z, float[rows, 3] r) {
        z = Concat<axis = 0>(x, y)
        r = Reshape(z, to)
    }"""
    outputs = open_graph(ort, graph).get_outputs()
    assert [each.shape for each in outputs] == [["past + new", 2], ["rows", 3]]


def test_the_private_attributes_that_clients_read(ort, session, tmp_path):
    assert (session._model_path, session._model_bytes) == (None, MODEL.SerializeToString())
    onnx.save(MODEL, tmp_path / "model.onnx")
    session = ort.InferenceSession(tmp_path / "model.onnx")
    assert (session._model_path, session._model_bytes) == (str(tmp_path / "model.onnx"), None)
    assert session._providers == list(session._provider_options) == ["CPUExecutionProvider"]
    assert [each.name for each in session._inputs_meta + session._outputs_meta] == [*"xkym"]


def test_metadata(session):
    meta = session.get_modelmeta()
    assert (meta.producer_name, meta.domain, meta.version) == ("maker", "org.example", 7)
    assert (meta.graph_name, meta.graph_description) == ("g", "About the graph")
    assert (meta.description, meta.custom_metadata_map) == ("About it", {"labels": "cat dog"})


def test_sequences_optionals_and_scalars(ort):
    session = ort.InferenceSession(CONTAINERS.SerializeToString())
    assert described(session.get_inputs()) == [
        ("s", "seq(tensor(double))", []),
        ("o", "optional(tensor(float16))", []),
        ("b", "tensor(bool)", []),
        ("u", "tensor(uint8)", []),
    ]
    feed = {"s": [np.ones(1), np.zeros(2)], "b": np.array(True), "u": []}
    sequence, optional, scalar, empty = session.run(None, feed)
    assert (lists(sequence), optional, scalar.shape) == ([[1], [0, 0]], None, ())
    assert (empty.dtype, empty.shape) == (np.uint8, (0,))
    assert session.run(["o2"], feed | {"o": [1, 2]})[0].dtype == np.float16


@pytest.mark.parametrize(
    ("names", "expected"),
    [(None, [Y, M]), ([], [Y, M]), (["m"], [M]), (("m", "y", "m"), [M, Y, M])],
)
def test_outputs_are_chosen_by_name(session, names, expected):
    outputs = session.run(names, FEED)
    assert isinstance(outputs, list)
    assert lists(outputs) == expected


def test_lists_take_the_type_of_their_input(session):
    y, m = session.run(output_names=None, input_feed={"x": [[[0, 0, 0]]], "k": [4, 5]})
    assert (y.dtype, m.dtype) == (np.float32, np.int64)
    assert lists([y, m]) == [Y, M]


@pytest.mark.parametrize(("bias", "expected"), [(np.float32([7, 8, 9]), [[[7, 8, 9]]]), (None, Y)])
def test_an_initializer_can_be_overridden(session, bias, expected):
    assert lists(session.run(["y"], FEED | {"bias": bias})) == [expected]


@pytest.mark.parametrize(
    ("names", "change"),
    [
        (["z"], {}),
        (None, {"z": FEED["x"]}),
        (None, {"x": np.zeros((1, 1, 3))}),
        (None, {"x": np.zeros((1, 3), np.float32)}),
        (None, {"x": np.zeros((1, 1, 4), np.float32)}),
    ],
)
def test_wrong_names_types_and_shapes_are_invalid_arguments(session, errors, names, change):
    with pytest.raises(errors.InvalidArgument):
        session.run(names, FEED | change)


def test_a_missing_input_is_a_value_error(session):
    with pytest.raises(ValueError, match="'k'"):
        session.run(None, {"x": FEED["x"]})


def test_a_failing_node_is_named(ort, errors):
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21]>
        g (float[a] x, float[b] y) => (float[c] z) { [add_sides] z = Add(x, y) }""")
    with pytest.raises(errors.Fail, match="add_sides"):
        ort.InferenceSession(model.SerializeToString()).run(None, {"x": [1, 2], "y": [1, 2, 3]})


def test_files_that_are_missing_or_not_models(ort, errors, tmp_path):
    path = tmp_path / "model.onnx"
    with pytest.raises(errors.NoSuchFile):
        ort.InferenceSession(path)
    for content in (b"<html>Not found</html>", MODEL.SerializeToString()[:99]):
        path.write_bytes(content)
        with pytest.raises(errors.InvalidProtobuf):
            ort.InferenceSession(str(path))


def test_a_ragged_list_is_refused_by_name():
    session = supple.ort.InferenceSession(MODEL.SerializeToString())
    with pytest.raises(supple.Error, match="input 'k': not a tensor of int64"):
        session.run(None, FEED | {"k": [[1], [2, 3]]})


def test_another_provider_draws_a_warning(ort):
    providers = [("CUDAExecutionProvider", {"device_id": 0}), "CPUExecutionProvider"]
    with pytest.warns(UserWarning, match="CUDAExecutionProvider"):
        session = ort.InferenceSession(MODEL.SerializeToString(), providers=providers)
    assert session.get_providers() == ["CPUExecutionProvider"]
    assert ort.get_device() == "CPU"


@pytest.mark.parametrize("kind", ["SessionOptions", "RunOptions"])
def test_options_have_the_same_fields_and_defaults(kind):
    real, own = getattr(onnxruntime, kind)(), getattr(supple.ort, kind)()
    for name in dir(real):
        if not name.startswith("_") and not callable(default := getattr(real, name)):
            assert getattr(own, name) == getattr(default, "value", default), name
    with pytest.raises(AttributeError):
        own.misspelt = 1


def test_a_dim_can_be_fixed(ort):
    options = ort.SessionOptions()
    options.add_free_dimension_override_by_name("batch", 4)
    options.add_free_dimension_override_by_name("absent", 1)
    session = ort.InferenceSession(MODEL.SerializeToString(), options)
    assert session.get_inputs()[0].shape == [4, None, 3]


def test_terminate_refuses_a_run(ort, session, errors):
    options = ort.RunOptions()
    options.terminate = True
    with pytest.raises(errors.Fail, match="terminate"):
        session.run(None, FEED, options)


def open_graph(ort, graph, **settings):
    options = ort.SessionOptions()
    for name, value in {"intra_op_num_threads": 1, **settings}.items():
        setattr(options, name, value)
    return ort.InferenceSession(onnx_text.parse(graph).SerializeToString(), options)


def test_terminate_stops_the_runs_that_have_it_and_no_others(ort, errors):
    session = open_graph(
        ort,
        """g (int64 trips, float[1] x) => (float[1] y) {
          y = Loop(trips, "", x) <body = b (int64 i, bool c, float[1] s) => (bool d, float[1] t) {
            d = Identity(c)
            t = Neg(s)
          }>
        }""",
    )

    def run(trips, options):
        return session.run(None, {"trips": np.array(trips), "x": np.float32([1])}, options)[0]

    options = ort.RunOptions()
    with ThreadPoolExecutor(4) as pool:
        endless = [pool.submit(run, 10**15, options) for _ in range(3)]
        other = pool.submit(run, 20_001, ort.RunOptions())
        threading.Timer(0.2, setattr, (options, "terminate", True)).start()
        for each in endless:
            with pytest.raises(errors.Fail, match="terminate flag"):
                each.result()
        assert other.result() == -1
    options.terminate = False
    assert run(2, options) == 1


GRAM = """g (float[n, 8] x, int64 row) => (float[n, 8] y, float[n] z) {
  t = Transpose(x)
  gram = MatMul(x, t)
  y = MatMul(gram, x)
  z = Gather(gram, row)
}"""
LARGE = {"x": np.ones((2000, 8), np.float32), "row": np.array(0)}


def test_without_the_arena_a_session_keeps_no_memory():
    session = open_graph(supple.ort, GRAM, enable_cpu_mem_arena=False)
    assert session.run(["y"], LARGE)[0][0, 0] == 16000
    assert session._runner.vm.held_bytes() < 10_000
    with pytest.raises(supple.Error, match="Gather"):
        session.run(None, LARGE | {"row": np.array(2000)})
    assert session._runner.vm.held_bytes() < 10_000


def test_a_run_can_shrink_the_arena():
    session, options = open_graph(supple.ort, GRAM), supple.ort.RunOptions()
    session.run(None, LARGE, options)
    assert session._runner.vm.held_bytes() > 16_000_000
    options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
    session.run(None, LARGE, options)
    assert session._runner.vm.held_bytes() < 10_000


def draws(session, count=2):
    feed = {"x": np.ones((200, 200), np.float32)}
    return [tuple(each.tobytes() for each in session.run(None, feed)) for _ in range(count)]


def random_graph(body):
    return f"""g (float[n, n] x) => (float[n, n] y, float[n, n] z)
        <float ratio = {{0.5}}, bool training = {{1}}> {{ {body} }}"""


@pytest.mark.parametrize(
    "node", ["RandomUniformLike<seed = 1.0>(x)", "Dropout<seed = 1>(x, ratio, training)"]
)
def test_clients_of_a_session_share_one_series(ort, node):
    graph = random_graph(f"y = {node} z = MatMul(y, y)")
    session = open_graph(ort, graph)
    with ThreadPoolExecutor(2) as pool:
        together = [each for part in pool.map(draws, [session] * 2, [20] * 2) for each in part]
    assert len(set(together)) == 40
    assert set(together) == set(draws(open_graph(ort, graph), 40))


def test_nodes_with_one_seed_draw_the_same(ort):
    body = "y = RandomNormalLike<seed = 1.0>(x) z = RandomNormalLike<seed = 1.0>(x)"
    first, second = draws(open_graph(ort, random_graph(body)))
    assert first[0] == first[1] != second[0] == second[1]


@pytest.mark.parametrize("node", ["RandomUniformLike(x)", "Dropout(x, ratio, training)"])
def test_set_seed_makes_new_sessions_repeat(ort, node, monkeypatch):
    monkeypatch.setattr(supple.ort._process.settings, "seed", None)

    def series(seed, body):
        ort.set_seed(seed)
        return draws(open_graph(ort, random_graph(body)))

    unseeded = f"y = {node} z = {node}"
    first = series(5, unseeded)
    assert len({*first[0], *first[1]}) == 4
    assert series(5, unseeded) == first != series(-6, unseeded)
    seeded = "y = RandomUniformLike<seed = 1.0>(x) z = Neg(y)"
    assert series(5, seeded) == series(6, seeded)
    for wrong in (1.5, None, 2**63):
        with pytest.raises(TypeError):
            ort.set_seed(wrong)


def test_the_version_is_that_of_the_reference():
    assert supple.ort.__version__ == supple.ort.get_version_string() == onnxruntime.__version__


def test_threads_share_an_inference_session(ort):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    session = ort.InferenceSession(MODEL.SerializeToString(), options)

    def negate(count):
        return session.run(["m"], FEED | {"k": np.arange(count)})[0].sum()

    counts = range(50_000, 50_040)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(negate, counts)) == [-sum(range(count)) for count in counts]


def test_run_async_calls_back_from_another_thread(ort):
    session, answers = open_graph(ort, GRAM, intra_op_num_threads=2), queue.Queue()

    def callback(*arguments):
        answers.put((*arguments, threading.get_ident()))

    feed = {"x": np.ones((2, 8), np.float32), "row": np.array(0)}
    session.run_async(["z"], feed, callback, "mine")
    outputs, data, error, thread = answers.get(timeout=60)
    assert (lists(outputs), data, error) == ([[8, 8]], "mine", "")
    assert thread != threading.get_ident()
    session.run_async(None, feed | {"row": np.array(2)}, callback, 7)
    outputs, data, error, _ = answers.get(timeout=60)
    assert (outputs, data) == ([], 7) and "Gather" in error
    with pytest.raises(ValueError, match="'row'"):
        session.run_async(None, {"x": feed["x"]}, callback, None)


def test_a_failing_callback_is_logged_and_stops_no_other(caplog):
    session, answers = supple.ort.InferenceSession(MODEL.SerializeToString()), queue.Queue()
    session.run_async(None, FEED, lambda *_: 1 / 0, None)
    session.run_async(["m"], FEED, lambda outputs, *_: answers.put(outputs), None)
    assert lists(answers.get(timeout=60)) == [M]
    session._pools[os.getpid()].shutdown()
    assert "ZeroDivisionError" in caplog.text


def test_a_profile_has_each_run_and_its_nodes(ort, tmp_path):
    prefix = str(tmp_path / "times")
    session = open_graph(ort, GRAM, enable_profiling=True, profile_file_prefix=prefix)
    for _ in range(2):
        session.run(None, LARGE)
    path = session.end_profiling()
    assert path.startswith(prefix) and session.get_profiling_start_time_ns() > 0
    events = json.loads(Path(path).read_text())
    runs = [event for event in events if event["name"] == "model_run"]
    kernels = [event for event in events if event["name"].endswith("_kernel_time")]
    assert len(runs) == 2 and "MatMul" in {event["args"]["op_name"] for event in kernels}
    assert sum(event["dur"] for event in kernels) > 0
    for event in kernels:
        assert (event["cat"], event["ph"]) == ("Node", "X")
        assert any(0 <= event["ts"] - run["ts"] <= run["dur"] + 1 for run in runs)
    assert session.run(["y"], LARGE)[0][0, 0] == 16000
    assert session.end_profiling() == open_graph(ort, GRAM).end_profiling() == ""


def test_a_profile_that_is_not_ended_is_written_with_the_end_of_its_session(ort, tmp_path):
    open_graph(ort, GRAM, enable_profiling=True).run(None, LARGE)
    (path,) = tmp_path.glob("onnxruntime_profile_*.json")
    assert "model_run" in path.read_text()


def test_it_stands_in_for_a_library_that_imports_onnxruntime():
    client = """
import sys, supple.ort
sys.modules["onnxruntime"] = supple.ort
sys.modules["onnx"] = None

from onnxruntime import InferenceSession
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidProtobuf
try:
    InferenceSession(b"<html>")
except InvalidProtobuf as error:
    print(error)
"""
    result = subprocess.run([sys.executable, "-c", client], capture_output=True, text=True)
    assert "is not an ONNX model" in result.stdout, result.stderr

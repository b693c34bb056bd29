"""An option of `supple.ort` that would change results or safety is honoured or refused."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import supple
import supple.ort
from onnx_text import parse
from supple.ort._outline import outline
from supple.ort.capi import _pybind_state as errors

SUM = "g (float[n, 2] x) => (float[n, 2] y) { y = Add(x, w) }"
MODEL = parse(SUM, w=np.float32([1, 2])).SerializeToString()
FEED = {"x": np.zeros((1, 2), np.float32)}

on_both = pytest.mark.parametrize("ort", [onnxruntime, supple.ort], ids=["onnxruntime", "supple"])


@pytest.fixture(autouse=True)
def own_folder_and_settings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SUPPLE_CACHE_DIR", str(tmp_path / "cache"))
    for name in ("threads", "memory_limit"):
        monkeypatch.setattr(supple.ort._process.settings, name, 0)


def with_entries(entries):
    options = supple.ort.SessionOptions()
    for key, value in entries.items():
        options.add_session_config_entry(key, value)
    return options


def answer(model=MODEL, options=None, ort=supple.ort):
    return ort.InferenceSession(model, options).run(None, FEED)[0][0].tolist()


def with_external_data():
    """The model and its file of weights, in which `w` does not come first."""
    graph = SUM.replace("y = Add(x, w)", "s = Add(x, zeros) y = Add(s, w)")
    model = parse(graph, zeros=np.float32([0, 0]), w=np.float32([1, 2]))
    onnx.save(model, "saved.onnx", save_as_external_data=True, location="data", size_threshold=0)
    content = Path("data").read_bytes()
    Path("data").unlink()
    return Path("saved.onnx").read_bytes(), content


@on_both
def test_an_initializer_is_replaced_in_that_session_alone(ort):
    Path("model.onnx").write_bytes(MODEL)
    for w in ([5, 6], [7, 8]):
        options, value = ort.SessionOptions(), ort.OrtValue.ortvalue_from_numpy(np.float32(w))
        options.add_initializer("w", value)
        options.add_initializer("absent", value)
        assert answer("model.onnx", options, ort) == w
        assert answer("model.onnx", ort=ort) == [1, 2]


@pytest.mark.parametrize("w", [np.float32([1, 2, 3]), np.int64([1, 2])])
def test_an_initializer_of_another_type_or_shape_is_refused(w):
    options = supple.ort.SessionOptions()
    options.add_initializer("w", supple.ort.OrtValue.ortvalue_from_numpy(w))
    with pytest.raises(errors.Fail, match="'w'"):
        answer(options=options)


@on_both
def test_external_data_is_given_from_memory(ort):
    model, content = with_external_data()
    options = ort.SessionOptions()
    values = [ort.OrtValue.ortvalue_from_numpy(np.float32(each)) for each in ([1, 1], [4, 5])]
    options.add_external_initializers(["zeros", "w"], values)
    assert answer(model, options, ort) == [5, 6]
    options = ort.SessionOptions()
    options.add_external_initializers_from_files_in_memory(["data"], [content], [len(content)])
    assert answer(model, options, ort) == [1, 2]


def test_external_data_that_is_short_or_elsewhere_is_refused():
    model, content = with_external_data()
    options = supple.ort.SessionOptions()
    options.add_external_initializers_from_files_in_memory(["data"], [content], [len(content) - 1])
    with pytest.raises(errors.Fail, match="initializer 'w': cannot read it from 'data'"):
        answer(model, options)
    Path("data").write_bytes(content)
    key = "session.model_external_initializers_file_folder_path"
    assert answer("saved.onnx", with_entries({key: "."})) == [1, 2]
    with pytest.raises(errors.NotImplemented, match=key):
        answer("saved.onnx", with_entries({key: "other"}))


@on_both
def test_a_dim_is_fixed_by_its_denotation(ort):
    model, options = onnx.load_from_string(MODEL), ort.SessionOptions()
    model.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    options.add_free_dimension_override_by_denotation("data_batch", 3)
    session = ort.InferenceSession(model.SerializeToString(), options)
    assert session.get_inputs()[0].shape == session.get_outputs()[0].shape == [3, 2]


def test_the_outline_of_a_damaged_model_is_only_incomplete():
    model, _ = with_external_data()
    whole = outline(model)
    assert (whole.inputs, whole.external["w"].shape) == ({"x": ["n", 2]}, [2])
    for at in range(len(model)):
        assert outline(model[:at]).inputs in ({}, whole.inputs)
        for byte in (b"\x00", b"\x08", b"\xff"):
            assert len(outline(model[:at] + byte + model[at + 1 :]).inputs) <= 1


def test_entries_set_options_of_compile():
    session = supple.ort.InferenceSession(MODEL, with_entries({"supple.last_position": "y"}))
    assert session.run(None, FEED)[0].tolist() == [[2]]
    for key, value in {"supple.misspelt": "1", "supple.skip_padding": "perhaps"}.items():
        with pytest.raises(supple.Error, match=key.removeprefix("supple.")):
            answer(options=with_entries({key: value}))


@pytest.mark.parametrize(
    ("key", "harmless", "refused"),
    [
        ("session.set_denormal_as_zero", "0", "1"),
        ("optimization.enable_gelu_approximation", "0", "1"),
        ("session.strict_shape_type_inference", "0", "1"),
        ("session.gqa_value_layout", "BNSH", "BNHS"),
        ("session.load_model_format", "ONNX", "ORT"),
        ("session.disable_model_compile", "0", "1"),
        ("ep.context_enable", "0", "1"),
    ],
)
def test_entries_that_cannot_be_honoured_are_refused(key, harmless, refused):
    machinery = {"session.intra_op.allow_spinning": "0", "session.disable_prepacking": "1"}
    assert answer(options=with_entries(machinery | {key: harmless})) == [1, 2]
    with pytest.raises(supple.Error, match=key):
        answer(options=with_entries({key: refused}))


def test_an_entry_keeps_the_activations_of_narrow_weights_exact():
    random = np.random.default_rng(0)
    packed, x = random.integers(256, size=(8, 2, 16), dtype=np.uint8), random.random((1, 64), "f4")
    model = parse(
        """g (float[n, 64] x) => (float[n, 8] y) { y = com.microsoft.MatMulNBits
            <K = 64, N = 8, bits = 4, block_size = 32, accuracy_level = 4>(x, w, scales) }""",
        {"com.microsoft": 1},
        w=packed,
        scales=np.ones(16, np.float32),
    ).SerializeToString()
    exact = x @ (np.stack([packed & 15, packed >> 4], -1).reshape(8, 64) - 8.0).T

    def error(entries):
        session = supple.ort.InferenceSession(model, with_entries(entries))
        return np.abs(session.run(None, {"x": x})[0] - exact).max()

    assert error({"mlas.qnbit.force_fp32": "1"}) < 1e-4 < error({})


def test_what_needs_onnx_runtime_is_refused():
    with pytest.raises(errors.NotImplemented, match="ops.so.*custom_operators"):
        supple.ort.SessionOptions().register_custom_ops_library("ops.so")
    with pytest.raises(errors.NotImplemented, match="LoRA"):
        supple.ort.RunOptions().add_active_adapter(object())
    with pytest.raises(errors.NotImplemented, match="'other'"):
        supple.ort.register_execution_provider_library("other", "other.so")
    with pytest.raises(AttributeError, match="stands in for ONNX Runtime, has no 'SparseTensor'"):
        supple.ort.SparseTensor  # noqa: B018


def test_the_shared_allocator_limits_the_sessions_that_use_it():
    ort = supple.ort
    place = ort.OrtMemoryInfo(
        "Cpu", ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, ort.OrtMemType.DEFAULT
    )
    ort.create_and_register_allocator(place, ort.OrtArenaCfg({"max_mem": 1_000_000}))
    large = {"x": np.zeros((500_000, 2), np.float32)}
    assert ort.InferenceSession(MODEL).run(None, large)[0].shape == (500_000, 2)
    session = ort.InferenceSession(MODEL, with_entries({"session.use_env_allocators": "1"}))
    assert session.run(None, FEED)[0].shape == (1, 2)
    with pytest.raises(errors.Fail, match="limit"):
        session.run(None, large)


def test_the_global_number_of_threads_is_the_default():
    supple.ort.set_global_thread_pool_sizes(3, 1)
    assert supple.ort.InferenceSession(MODEL)._runner.vm.threads == 3


def test_the_optimized_model_is_that_of_onnx_runtime():
    model = parse(
        "g (float[n, 2] x) => (float[n, 2] y) { v = Neg(w) y = Add(x, v) }", w=np.float32([1, 2])
    )
    for ort in (onnxruntime, supple.ort):
        options = ort.SessionOptions()
        options.optimized_model_filepath = f"{ort.__name__}.onnx"
        options.add_free_dimension_override_by_name("n", 1)
        assert answer(model.SerializeToString(), options, ort) == [-1, -2]
    assert [node.op_type for node in onnx.load("supple.ort.onnx").graph.node] == ["Add"]
    assert onnx.load("supple.ort.onnx") == onnx.load("onnxruntime.onnx")
    with pytest.raises(errors.NoSuchFile):
        answer("absent.onnx", options)


def test_a_session_opens_a_saved_executable():
    supple.compile(MODEL).save("model.supple")
    assert answer("model.supple", with_entries({"session.disable_model_compile": "1"})) == [1, 2]
    session = supple.ort.InferenceSession("model.supple")
    assert (session.get_outputs()[0].shape, session.get_modelmeta().graph_name) == (["n", 2], "g")
    with pytest.raises(errors.InvalidArgument, match="compiled already"):
        answer("model.supple", with_entries({"supple.weights": "int8"}))
    with pytest.raises(errors.NoSuchFile):
        answer("absent.supple")
    Path("short.supple").write_bytes(Path("model.supple").read_bytes()[:-9])
    with pytest.raises(errors.InvalidProtobuf):
        answer("short.supple")


def test_native_code_is_not_run_because_a_model_turns_out_to_be_an_executable():
    supple.compile(MODEL).save("upload.onnx")
    for model in ("upload.onnx", Path("upload.onnx").read_bytes()):
        with pytest.raises(errors.InvalidProtobuf, match="native code. If you trust it"):
            answer(model)
        assert answer(model, with_entries({"session.load_model_format": "SUPPLE"})) == [1, 2]

"""Supple as a plugin execution provider, under the ONNX Runtime of the Python environment."""

import ctypes
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime import OrtValue

import small_decoder
import small_models
import small_quantized_models
import supple.ort
from onnx_text import parse
from plugin_sessions import alone, claims, needs_plugin, session_options, with_plugin
from random_trees import Branch, by_id
from single_node import floats
from supple import ep

pytestmark = needs_plugin

MICROSOFT = {"com.microsoft": 1}
# ONNX Runtime has this operator, and Supple has not.
HASH = "com.microsoft.MurmurHash3<positive=0>"


@pytest.fixture(autouse=True)
def environment(tmp_path, monkeypatch):
    monkeypatch.setenv("SUPPLE_VERBOSE", "1")
    monkeypatch.setenv("SUPPLE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("SUPPLE_CACHE_FROM_MEMORY", raising=False)


def model_of(graph, **weights):
    return parse(graph, MICROSOFT, **weights).SerializeToString()


@pytest.fixture
def agrees(capfd):
    """Compares with ONNX Runtime alone, and gives the plugin's log."""

    def check(model, *input_sets, **provider_options):
        session, reference = with_plugin(model, **provider_options), alone(model)
        for inputs in input_sets:
            results = zip(session.run(None, inputs), reference.run(None, inputs), strict=True)
            for got, want in results:
                for each, wanted in zip(
                    *([v] if hasattr(v, "shape") else v for v in (got, want)), strict=True
                ):
                    assert (each.dtype, each.shape) == (wanted.dtype, wanted.shape)
                    if wanted.dtype.kind == "f":
                        peak = np.abs(wanted).max(initial=0)
                        np.testing.assert_allclose(each, wanted, atol=1e-4 * peak)
                    else:
                        np.testing.assert_array_equal(each, wanted)
        return capfd.readouterr().err

    return check


@pytest.mark.parametrize("name", ["convolution", "attention", "loop", "detection", "ranker"])
def test_a_supported_model_is_one_group_for_all_shapes(agrees, name):
    model, input_sets = getattr(small_models, name)()
    log = agrees(model, *input_sets)
    assert list(claims(log).values()) == [(0, 1)]
    assert log.count("compiling") == 1


def test_an_8_bit_model_gives_what_the_vm_gives():
    model, input_sets = small_quantized_models.products()
    session, vm = with_plugin(model), supple.VM(supple.compile(model))
    for inputs in input_sets:
        for got, want in zip(session.run(None, inputs), vm.run(inputs).values(), strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-5)


def test_a_refused_node_splits_a_model_in_two(agrees):
    model = model_of(
        f"""g (float[n, 8] x) => (float[n, 8] y, float[n, 8] side) {{
          a = MatMul(x, w)  side = Tanh(a)  sign = Sign(a)  ids = Cast<to=6>(sign)
          hashes = {HASH}(ids)
          unit = Sign(hashes)  scale = Cast<to=1>(unit)  b = Mul(a, scale)  y = MatMul(b, w)
        }}""",
        w=floats(8, 8),
    )
    log = agrees(model, *({"x": floats(n, 8)} for n in (1, 0, 9)))
    assert claims(log) == {"g": (1, 2)}
    assert "leaves node 'hashes' (MurmurHash3): the operator com.microsoft.MurmurHash3" in log


def test_refused_nodes_side_by_side_cost_one_cut(agrees):
    model = model_of(f"""g (int32[n] x) => (int32[n] y) {{
      a = Neg(x)  b = Abs(x)  c = {HASH}(a)  d = {HASH}(b)
      e = Sign(c)  f = Max(e, d)  y = Min(f, a)
    }}""")
    assert claims(agrees(model, {"x": np.int32([1, -2, 3])})) == {"g": (2, 2)}


def test_dequantized_weights_stay_with_their_product(agrees, tmp_path):
    model = model_of(
        f"""g (int32[n, 8] x) => (float[n, 8] y) {{
          w = DequantizeLinear(stored, scale)  a = Neg(x)  hashes = {HASH}(a)
          unit = Sign(hashes)  b = Cast<to=1>(unit)  y = MatMul(b, w)
        }}""",
        stored=np.int8(floats(8, 8) * 20),
        scale=np.float32(0.5),
    )
    agrees(model, {"x": np.int32(floats(3, 8) * 9)}, dump=str(tmp_path / "dump"))
    groups = [min(folder.glob("*.sir")).read_text() for folder in (tmp_path / "dump").iterdir()]
    assert sorted("f32" in group for group in groups) == [False, True]


def test_what_only_the_importer_refuses_is_left_too(agrees):
    attention = "com.microsoft.MultiHeadAttention<num_heads=1>"
    model = model_of(f"""g (float[1, n, 4] x)
        => (float[1, n, 4] y, float[1, 1, n, n] first, float[1, 1, n, n] second) {{
      a = Tanh(x)  b, k, v, first = {attention}(a, a, a)
      c, k2, v2, second = {attention}(b, b, b)  y = Neg(c)
    }}""")
    log = agrees(model, {"x": floats(1, 3, 4)})
    assert claims(log) == {"g": (2, 2)}
    assert log.count("the output 'qk' is not supported") == 2


def test_a_computed_shape_keeps_its_length_between_groups(agrees, tmp_path):
    model = model_of(
        f"""g (int32[n, t] x) => (int32[n, t, 1] y) {{
          sizes = Shape(x)  shape = Concat<axis=0>(sizes, one)  a = Reshape(x, shape)
          b = {HASH}(a)  c = Sign(b)  y = Reshape(c, shape)
        }}""",
        one=np.int64([1]),
    )
    agrees(model, {"x": np.ones((2, 3), np.int32)}, dump=str(tmp_path))
    assert any("%shape: i64[3]" in file.read_text() for file in tmp_path.glob("*/00-input.sir"))


def test_sequences_stay_with_onnx_runtime(agrees):
    model = model_of("""g (string[n] words, float[n] x) => (seq(float) parts, float[n] y) {
      numbers = Cast<to=1>(words)  y = Add(numbers, x)  z = Exp(y)
      first = SequenceConstruct(y)  parts = SequenceInsert(first, z)
    }""")
    log = agrees(model, {"words": np.array(["1.5", "-2"], object), "x": floats(2)})
    assert claims(log) == {"g": (2, 1)}


def test_strings_cross_both_ways_and_maps_stay_with_onnx_runtime(capfd):
    model = parse(
        """g (string[n] words) => (string[n] joined, seq(map(int64, float)) scores) {
          joined = StringConcat(words, suffix)
          column = Unsqueeze(words, axes)  same = Equal(column, known)  hot = Cast<to = 1>(same)
          scores = ai.onnx.ml.ZipMap<classlabels_int64s = [1, 2]>(hot) }""",
        {"ai.onnx.ml": 3},
        suffix=np.array(["é"], object),
        known=np.array(["日本", "a\0b"], object),
        axes=np.int64([1]),
    ).SerializeToString()
    options = session_options()
    options.log_severity_level = 1
    own = with_plugin(model, options)
    assert claims(capfd.readouterr().err) == {"g": (1, 1)}
    for words in (["日本", "", "a\0b"], [""], []):
        inputs = {"words": np.array(words, object)}
        assert repr(own.run(None, inputs)) == repr(alone(model).run(None, inputs))


@pytest.mark.parametrize("label", ["b", "b\0b"])
def test_a_listed_string_is_not_split_at_a_nul(capfd, label):
    words = {"keys_strings": ["a\0b", "é"], "values_strings": ["x\0y", "z"]}
    stump = Branch("LEQ", 0, 0.0, False, [(0, 1)], [(2, 1)])
    nodes = [
        onnx.helper.make_node("LabelEncoder", ["words"], ["coded"], domain="ai.onnx.ml", **words),
        onnx.helper.make_node(
            "TreeEnsembleClassifier",
            ["x"],
            ["label", "scores"],
            domain="ai.onnx.ml",
            classlabels_strings=["a", label, "c"],
            **by_id([stump], "class"),
        ),
    ]
    model = parse(
        "g (string[m] words, float[n, 1] x) => (string[m] coded, string[n] label) {}",
        {"ai.onnx.ml": 3},
    )
    model.graph.node.extend(nodes)
    options = session_options()
    options.log_severity_level = 1
    own = with_plugin(model.SerializeToString(), options)
    assert bool(claims(capfd.readouterr().err)) == (label == "b")
    inputs = {"words": np.array(["a\0b", "é", "a"], object), "x": np.float32([[-1], [1]])}
    coded, labels = own.run(None, inputs)
    assert (coded.tolist(), labels.tolist()) == (["x\0y", "z", "_Unused"], ["a", "c"])


def test_packed_elements_cross_both_ways(agrees):
    model = model_of(
        f"""g (float[n] x, int32[n] i) => (float[n] y, int32[n] h) {{
          q = QuantizeLinear<output_dtype=22>(x, scale)  r = DequantizeLinear(q, scale)
          ids = Cast<to=6>(r)  h = {HASH}(ids)  unit = Sign(h)  factor = Cast<to=1>(unit)
          y = DequantizeLinear<axis=0>(q, factor)
        }}""",
        scale=np.float32(0.25),
    )
    log = agrees(model, *({"x": floats(n), "i": np.zeros(n, np.int32)} for n in (2, 7)))
    assert claims(log) == {"g": (1, 2)}


def test_sizes_that_a_model_wrongly_declares_are_not_relied_on(agrees):
    model = model_of(f"""g (int32[n] x) => (int32[m] y) <int32[1] a, int32[1] b> {{
      a = Neg(x)  b = {HASH}(a)  y = Sign(b)
    }}""")
    assert claims(agrees(model, {"x": np.int32([1, 2, 3])})) == {"g": (1, 2)}


def test_nor_is_the_declared_length_of_a_slice_by_a_shape(agrees):
    model = model_of(
        f"""g (int32[n] x) => (int32[m] y) <int32[1] places> {{
          size = Shape(x)  places = Slice(table, zero, size)
          a = Add(x, places)  b = {HASH}(a)  c = Sign(b)  y = Add(c, places)
        }}""",
        table=np.arange(9, dtype=np.int32),
        zero=np.int64([0]),
    )
    assert claims(agrees(model, {"x": np.int32([1, 2, 3])})) == {"g": (1, 2)}


BRANCHES = """g (bool flag, int32[n] x) => (int32[n] y) {{
  a = Neg(x)
  y = If(flag) <
    then_branch = yes () => (int32[n] p) <int32 k = {{3}}> {{ m = Mul(a, k)  p = Add(m, outer) }},
    else_branch = no () => (int32[n] q) <int32 k = {{5}}> {{
      t = Mul(x, k)  u = {middle}(t)  q = Sign(u) }}>
}}"""


@pytest.mark.parametrize(
    ("middle", "expected"),
    [("Neg", {"g": (0, 1)}), (HASH, {"yes": (0, 1), "no": (1, 2), "g": (1, 1)})],
    ids=["whole", "by its bodies"],
)
def test_a_branch_is_taken(agrees, middle, expected):
    model = model_of(BRANCHES.format(middle=middle), outer=np.int32(7))
    input_sets = ({"flag": np.array(flag), "x": np.int32([1, -2])} for flag in (True, False))
    assert claims(agrees(model, *input_sets)) == expected


def test_a_models_own_functions_are_taken(agrees):
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21, "local": 1]>
      g (float[n] x) => (float[n] y) { a = Exp(x)  b = local.twice(a)  y = Neg(b) }
      <domain: "local", opset_import: ["": 21]> twice (v) => (w) { w = Add(v, v) }""")
    log = agrees(model.SerializeToString(), {"x": floats(3)})
    assert (claims(log), log.count("compiling")) == ({"g": (0, 1)}, 1)


def test_an_initializer_that_is_an_input_can_be_overridden(agrees):
    model = model_of("g (float[n] x, float[1] k) => (float[n] y) { y = Mul(x, k) }", k=floats(1))
    agrees(model, {"x": floats(3)}, {"x": floats(3), "k": floats(1)})


def test_a_failure_names_the_node_and_leaves_the_session_usable():
    graph = "g (int64[n] i) => (float[n] y) { [lookup] y = Gather(table, i) }"
    session = with_plugin(model_of(graph, table=np.float32([5, 6])))
    with pytest.raises(Exception, match=r"node 'lookup' \(Gather\).*9"):
        session.run(None, {"i": np.int64([9])})
    assert session.run(None, {"i": np.int64([1])})[0] == 6


def test_an_output_may_be_bound_to_the_memory_of_an_input():
    session = with_plugin(model_of("g (float[n, n] x) => (float[n, n] y) { y = MatMul(x, x) }"))
    x = floats(40, 40)
    want, binding, shared = x @ x, session.io_binding(), OrtValue.ortvalue_from_numpy(x)
    binding.bind_ortvalue_input("x", shared)
    binding.bind_ortvalue_output("y", shared)
    session.run_with_iobinding(binding)
    np.testing.assert_allclose(shared.numpy(), want, atol=1e-4)


@pytest.mark.parametrize("shares", [False, True], ids=["apart", "in place"])
def test_a_decoder_keeps_its_cache(shares):
    session = with_plugin(small_decoder.decoder().SerializeToString())
    reference, tokens = small_decoder.reference_logits(), [5, 6, 7]
    empty = (1, 2, 16 if shares else 0, small_decoder.HEAD)
    caches = {
        k: OrtValue.ortvalue_from_numpy(np.zeros(empty, np.float32)) for k in ("key", "value")
    }
    for fresh in (3, 1, 1):
        binding = session.io_binding()
        binding.bind_cpu_input("input_ids", np.int64([tokens[-fresh:]]))
        binding.bind_cpu_input("attention_mask", np.ones((1, len(tokens)), np.int64))
        binding.bind_output("logits")
        for kind, cache in caches.items():
            binding.bind_ortvalue_input(f"past_key_values.0.{kind}", cache)
            if shares:
                binding.bind_ortvalue_output(f"present.0.{kind}", cache)
            else:
                binding.bind_output(f"present.0.{kind}")
        session.run_with_iobinding(binding)
        logits, *presents = binding.get_outputs()
        np.testing.assert_allclose(logits.numpy()[0, -1], reference(tokens), atol=1e-3)
        caches = caches if shares else dict(zip(caches, presents, strict=True))
        tokens.append(int(logits.numpy()[0, -1].argmax()))


def test_several_threads_run_one_session():
    model, (_, inputs) = small_models.convolution()
    session = with_plugin(model)
    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(lambda _: session.run(None, inputs)[0], range(40))
    np.testing.assert_allclose(first, alone(model).run(None, inputs)[0], rtol=1e-3, atol=1e-2)
    assert all(np.array_equal(first, other) for other in others)


@pytest.mark.parametrize("threads", [1, 2])
def test_it_starts_no_thread_of_its_own(threads):
    model, (_, inputs) = small_models.convolution()
    session = with_plugin(model, session_options(threads))
    before = set(os.listdir("/proc/self/task"))
    session.run(None, inputs)
    assert set(os.listdir("/proc/self/task")) <= before


def test_the_weights_are_held_once(tmp_path):
    graph = "g (float[n, 4096] x) => (float[n, 4096] y) { y = MatMul(x, w) }"
    onnx.save(parse(graph, w=floats(4096, 4096)), tmp_path / "model.onnx")
    client = """
import sys, numpy as np, psutil, plugin_sessions, small_models
plugin_sessions.with_plugin(small_models.loop()[0])
before = psutil.Process().memory_info().rss
session = plugin_sessions.with_plugin(sys.argv[1])
session.run(None, {"x": np.ones((1, 4096), np.float32)})
print(psutil.Process().memory_info().rss - before)
"""
    folder = Path(__file__).parent
    variables = os.environ | {"PYTHONPATH": f"{folder}:{folder.parents[1]}"}
    for _ in ("compiled", "from the cache"):
        command = [sys.executable, "-c", client, tmp_path / "model.onnx"]
        assert int(subprocess.check_output(command, env=variables)) < 1.4 * 4 * 4096**2


def test_it_caches_a_file_beside_the_entries_of_supple_ort(tmp_path, capfd):
    model, _ = small_models.loop()
    with_plugin(model)
    assert not (tmp_path / "cache").exists()
    (tmp_path / "model.onnx").write_bytes(model)
    capfd.readouterr()
    for _ in range(3):
        with_plugin(tmp_path / "model.onnx")
    assert capfd.readouterr().err.count("compiling") == 1
    supple.ort.InferenceSession(tmp_path / "model.onnx")
    assert len(list((tmp_path / "cache").iterdir())) == 2


@pytest.mark.parametrize("as_file", [False, True])
def test_weights_that_come_from_memory_stay_off_the_disk(tmp_path, as_file):
    w, path = floats(40, 40), tmp_path / "model.onnx"
    model = parse("g (float[n, 40] x) => (float[n, 40] y) { y = MatMul(x, w) }", w=floats(40, 40))
    onnx.save(model, path, save_as_external_data=True, location="weights.bin")
    options, value = session_options(), OrtValue.ortvalue_from_numpy(w)
    if as_file:
        options.add_external_initializers_from_files_in_memory(["weights.bin"], [w], [w.nbytes])
    else:
        options.add_external_initializers(["w"], [value])
    (y,) = with_plugin(path, options).run(None, {"x": np.eye(40, dtype=np.float32)})
    np.testing.assert_array_equal(y, w)
    assert not list(tmp_path.glob("cache/*"))
    with_plugin(path)
    assert list(tmp_path.glob("cache/*"))


def test_a_shared_initializer_replaces_the_models_own():
    w, options = floats(40, 40), session_options()
    model = model_of(
        "g (float[n, 40] x) => (float[n, 40] y) { y = MatMul(x, w) }", w=floats(40, 40)
    )
    value = OrtValue.ortvalue_from_numpy(w)
    options.add_initializer("w", value)
    (y,) = with_plugin(model, options).run(None, {"x": np.eye(40, dtype=np.float32)})
    np.testing.assert_array_equal(y, w)


def test_options_come_from_the_provider_or_from_config_entries():
    model, (*_, inputs) = small_models.attention()
    inputs["attention_mask"][:, 4:] = 0
    entries = session_options()
    entries.add_session_config_entry("supple.skip_padding", "1")
    assert with_plugin(model).run(None, inputs)[0][:, 4:].any()
    for session in (with_plugin(model, skip_padding="1"), with_plugin(model, entries)):
        assert not session.run(None, inputs)[0][:, 4:].any()


def test_hints_reach_the_groups_that_they_concern(agrees):
    model = model_of(f"""g (int32[n, t] x) => (int32[n, t] y) {{
      a = Neg(x)  b = {HASH}(a)  y = Sign(b)
    }}""")
    hints = {"bounds": "n=1..4", "preferred": "n=2", "dims": "x:1=3"}
    agrees(model, {"x": np.ones((2, 3), np.int32)}, **hints)
    with pytest.raises(Exception, match="n .*4"):
        with_plugin(model, **hints).run(None, {"x": np.ones((5, 3), np.int32)})


def test_a_seed_repeats_random_numbers():
    model = model_of("g (float[n] x) => (float[n] y) { y = RandomNormalLike(x) }")
    first, again, other = (
        with_plugin(model, seed=seed).run(None, {"x": floats(9)})[0].tolist() for seed in "112"
    )
    assert first == again != other


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weight": "int8"}, "unknown option 'weight'"),
        ({"weights": "int3"}, "unknown form of weights 'int3'"),
        ({"seed": "x"}, "option 'seed': expected an integer"),
        ({"dims": "batch=1"}, "option 'dims': no input has a dim 'batch'"),
        ({"last_position": "logits"}, "option 'last_position': 'logits' is not an output"),
        ({"dynamic": "x:0=n"}, "ONNX Runtime itself refuses sizes"),
    ],
)
def test_a_wrong_option_fails_the_session(options, message):
    with pytest.raises(Exception, match=message):
        with_plugin(model_of("g (float[n] x) => (float[n] y) { y = Exp(x) }"), **options)


def test_a_second_onnx_runtime_in_the_process_is_refused():
    with_plugin(small_models.loop()[0])
    library = ctypes.CDLL(next(Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so.*")))
    plugin = ctypes.CDLL(ep.get_library_path())
    library.OrtGetApiBase.restype = plugin.CreateEpFactories.restype = ctypes.c_void_p
    base, factory, count = (
        ctypes.c_void_p(library.OrtGetApiBase()),
        ctypes.c_void_p(),
        ctypes.c_size_t(),
    )
    failure = plugin.CreateEpFactories(
        b"", base, None, ctypes.byref(factory), ctypes.c_size_t(1), ctypes.byref(count)
    )
    assert failure and count.value == 0
    with_plugin(small_models.loop()[0])


def test_the_session_lists_the_provider():
    session = with_plugin(small_models.loop()[0])
    assert session.get_providers()[0] == "SuppleExecutionProvider"

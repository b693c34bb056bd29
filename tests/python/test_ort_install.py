"""`supple.ort.install`. It changes the whole process, so each test starts one."""

import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest

import supple
from onnx_text import parse

PRODUCT = """g (float[batch, length, 64] x) => (float[batch, length, 64] logits) {
    v = Neg(w)
    h = MatMul(x, u)
    logits = MatMul(h, v)
}"""


@pytest.fixture(autouse=True)
def models(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SUPPLE_CACHE_DIR", str(tmp_path / "cache"))
    u, w = np.random.default_rng(0).normal(size=(2, 64, 64)).astype(np.float32)
    onnx.save(parse(PRODUCT, u=u, w=w), "product.onnx")
    classifier = "g (float[n, 3] pixels) => (float[n, 3] logits) { logits = Neg(pixels) }"
    onnx.save(parse(classifier), "classifier.onnx")


def python(program, *options):
    """The lines that it prints."""
    command = [sys.executable, *options, "-c", f"import sys, numpy as np, supple.ort\n{program}"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_every_way_to_import_it_gives_supple_and_loads_nothing_of_onnx_runtime():
    program = """
supple.ort.install()
import importlib.metadata, importlib.util
import onnxruntime, onnxruntime.capi._pybind_state as C
from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession
from onnxruntime.capi.onnxruntime_pybind11_state import Fail
from onnxruntime import datasets

assert onnxruntime is supple.ort and onnxruntime.capi._pybind_state is C and C.Fail is Fail
assert InferenceSession is C.InferenceSession is supple.ort.InferenceSession
assert datasets is sys.modules["onnxruntime.datasets"]
assert importlib.util.find_spec("onnxruntime")
assert not importlib.util.find_spec("onnxruntime.training")
assert len(list(importlib.metadata.distributions(name="onnxruntime"))) == 1
session = InferenceSession(datasets.get_example("sigmoid.onnx"))
print(session.run(None, {"x": np.zeros((3, 4, 5), np.float32)})[0].max())
print("onnxruntime/capi" in open("/proc/self/maps").read())
"""
    assert python(program, "-Werror") == ["0.5", "False"]


def test_it_needs_no_onnx_runtime(tmp_path):
    packages = tmp_path / "packages"
    packages.mkdir()
    for module in (np, ml_dtypes, supple):
        folder = Path(module.__file__).parent
        for each in folder.parent.glob(f"{folder.name}*"):
            (packages / each.name).symlink_to(each)
    program = """
supple.ort.install()
import importlib.metadata, importlib.util, onnxruntime
(distribution,) = importlib.metadata.packages_distributions()["onnxruntime"]
print(distribution, importlib.metadata.version(distribution))
print(importlib.util.find_spec("onnxruntime.quantization"), hasattr(onnxruntime, "tools"))
print(onnxruntime.InferenceSession("classifier.onnx").run(None, {"pixels": [[1, 2, 3]]})[0])
options = onnxruntime.SessionOptions()
options.optimized_model_filepath = "optimized.onnx"
try:
    onnxruntime.InferenceSession("classifier.onnx", options)
except supple.Error as error:
    print(error)
"""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(packages))
        assert python(program, "-S") == [
            "onnxruntime 1.32.0",
            "None False",
            "[[-1. -2. -3.]]",
            "optimized_model_filepath needs the package onnxruntime to be installed",
        ]


def test_options_apply_to_the_models_that_have_what_they_name():
    program = """
def show(path, options=None):
    session = supple.ort.InferenceSession(path, options)
    print(session.get_inputs()[0].shape, session.get_outputs()[0].shape)

supple.ort.install(
    dims={"batch": 2, "pixels:1": 7, "absent": 1}, bounds={"length": (1, 9)},
    preferred=[{"length": 4, "height": 8}], last_position=iter(["logits", "absent"]),
    dynamic={"images:0": "batch"}, weights=None,
)
show("product.onnx")
show("classifier.onnx")
options = supple.ort.SessionOptions()
options.add_free_dimension_override_by_name("batch", 5)
show("product.onnx", options)
try:
    supple.ort.install(weights="int3")
except supple.Error as error:
    print(error)
show("product.onnx")
supple.ort.install(dynamic={"pixels:1": "width"})
show("product.onnx")
show("classifier.onnx")
"""
    assert python(program) == [
        "[2, 'length', 64] [2, 1, 64]",
        "['n', 3] ['n', 3]",
        "[5, 'length', 64] [5, 1, 64]",
        "unknown form of weights 'int3': expected float16, int8 or int4",
        "[2, 'length', 64] [2, 1, 64]",
        "['batch', 'length', 64] ['batch', 'length', 64]",
        "['n', 'width'] ['n', None]",
    ]


def test_it_names_the_libraries_that_came_too_early():
    Path("early.py").write_text("import onnxruntime as rt")
    Path("earlier.py").write_text("from onnxruntime import InferenceSession")
    program = """
import warnings, early, earlier
with warnings.catch_warnings(record=True) as caught:
    supple.ort.install()
    supple.ort.install()
print(*(each.message for each in caught), sep="\\n")
import onnxruntime
from onnxruntime.capi._pybind_state import Fail, quantize_matmul_4bits
assert quantize_matmul_4bits is early.rt.capi._pybind_state.quantize_matmul_4bits
print(onnxruntime.__name__, issubclass(Fail, supple.Error))
print(earlier.InferenceSession("classifier.onnx").run(None, {"pixels": [[1, 2, 3]]})[0])
"""
    warning, *rest = python(program)
    assert warning.startswith("earlier, early imported onnxruntime before supple.ort.install()")
    assert rest == ["supple.ort True", "[[-1. -2. -3.]]"]


TOOLS = """
import onnx
from pathlib import Path
from onnxruntime import quantization
from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer
from onnxruntime.tools.onnx_model_utils import optimize_model
from onnxruntime.transformers import float16

class Samples(quantization.CalibrationDataReader):
    left = list(np.random.default_rng(0).normal(size=(3, 1, 4, 64)).astype(np.float32))

    def get_next(self):
        return {"x": self.left.pop()} if self.left else None

for source, name in (("product.onnx", "prepared"), (onnx.load("product.onnx"), "from_memory")):
    quantization.quant_pre_process(source, f"{out}/{name}.onnx", skip_symbolic_shape=True)
quantization.quantize_dynamic(f"{out}/prepared.onnx", f"{out}/dynamic.onnx")
quantization.quantize_static(f"{out}/prepared.onnx", f"{out}/static.onnx", Samples())
narrow = MatMulBnb4Quantizer(onnx.load("product.onnx"), MatMulBnb4Quantizer.NF4, 32)
narrow.process()
onnx.save(narrow.model.model, f"{out}/narrow.onnx")
optimize_model(Path("product.onnx"), Path(out, "optimized.onnx"))
onnx.save(float16.convert_float_to_float16(onnx.load("product.onnx")), f"{out}/half.onnx")
"""


def test_the_tools_write_what_they_write_without_it():
    for out, start in {"theirs": "", "ours": "supple.ort.install(weights='int4')"}.items():
        Path(out).mkdir()
        python(f"out = {out!r}\n{start}\n{TOOLS}")
    for name in ("prepared", "from_memory", "dynamic", "narrow", "optimized", "half"):
        assert onnx.load(f"ours/{name}.onnx") == onnx.load(f"theirs/{name}.onnx"), name
    ours, theirs = (onnx.load(f"{out}/static.onnx").graph for out in ("ours", "theirs"))
    assert ours.node == theirs.node
    for own, other in zip(ours.initializer, theirs.initializer, strict=True):
        np.testing.assert_allclose(*map(onnx.numpy_helper.to_array, (own, other)), rtol=1e-5)
    # Supple has calibrated, and has not compiled the models that were only rewritten.
    assert len(list(Path("cache").iterdir())) == 1


def test_a_model_that_supple_refuses_is_not_run_by_onnx_runtime_instead():
    graph = 'g (string[n] x) => (bool[n] y) { y = RegexFullMatch<pattern = "a+">(x) }'
    onnx.save(parse(graph), "regex.onnx")
    program = """
supple.ort.install()
import onnxruntime
options = onnxruntime.SessionOptions()
options.optimized_model_filepath = "optimized.onnx"
try:
    onnxruntime.InferenceSession("regex.onnx", options)
except onnxruntime.capi._pybind_state.NotImplemented as error:
    print("RegexFullMatch" in str(error))
"""
    assert python(program) == ["True"]

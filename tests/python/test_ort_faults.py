"""`supple.ort` raises the class that onnxruntime raises for the same fault. Each runs on both."""

import numpy as np
import onnxruntime
import pytest

import supple
import supple.ort
from onnx_text import parse

pytestmark = pytest.mark.parametrize(
    "ort", [onnxruntime, supple.ort], ids=["onnxruntime", "supple"]
)

NEGATE = parse("g (float[n] x) => (float[n] y) { y = Neg(x) }").SerializeToString()
X = np.ones(3, np.float32)


def ones(*shape):
    return np.ones(shape, np.float32)


def raises_exactly(ort, kind, action):
    if isinstance(kind, str):
        kind = getattr(ort.capi._pybind_state, kind)
    with pytest.raises(kind) as caught:
        action()
    assert ort is onnxruntime or isinstance(caught.value, supple.Error)


def test_the_classes_are_the_same_and_apart(ort):
    theirs = vars(onnxruntime.capi._pybind_state)
    names = [n for n, v in theirs.items() if isinstance(v, type) and issubclass(v, Exception)]
    kinds = [getattr(ort.capi.onnxruntime_pybind11_state, name) for name in names]
    assert [kind.__name__ for kind in kinds] == names
    assert sum(issubclass(one, other) for one in kinds for other in kinds) == len(names) > 10


@pytest.mark.parametrize(
    ("kind", "nodes", "opsets"),
    [
        ("InvalidGraph", "y = Nope(x)", {}),
        ("InvalidGraph", "y = Neg<a = 1>(x)", {}),
        ("InvalidGraph", "y = Cast(x)", {}),
        ("InvalidGraph", "y = Add(x)", {}),
        ("InvalidGraph", "z = Sin(k) y = Cast<to = 1>(z)", {}),
        ("InvalidArgument", "y = Neg(unknown)", {}),
        ("Fail", "y = org.example.Nope(x)", {"org.example": 1}),
        ("Fail", "y = Neg(x)", {"": 99}),
        ("Fail", "z = Neg(x)", {}),
        ("Fail", "y = Add(x, z) z = Neg(y)", {}),
        ("Fail", "y = Neg(x) y = Abs(x)", {}),
        ("Fail", "y = Add(x, k)", {}),
    ],
)
def test_models(ort, kind, nodes, opsets):
    model = parse(f"g (float[n] x, int64[n] k) => (float[n] y) {{ {nodes} }}", opsets)
    raises_exactly(ort, kind, lambda: ort.InferenceSession(model.SerializeToString()))


@pytest.mark.parametrize(
    ("kind", "source"),
    [("InvalidArgument", b""), ("InvalidProtobuf", "/"), (TypeError, 3), (TypeError, bytearray(1))],
)
def test_sources(ort, kind, source):
    raises_exactly(ort, kind, lambda: ort.InferenceSession(source))


@pytest.mark.parametrize(
    ("kind", "operator", "operands"),
    [
        ("InvalidArgument", "Gather", [X, np.int64([5])]),
        ("InvalidArgument", "GatherND", [X, np.int64([[5]])]),
        ("InvalidArgument", "ScatterND", [X, np.int64([[5]]), ones(1)]),
        ("InvalidArgument", "ScatterElements", [X, np.int64([5]), ones(1)]),
        ("InvalidArgument", "Expand", [X, np.int64([5])]),
        ("InvalidArgument", "Gemm", [ones(2, 2), ones(3, 3)]),
        ("InvalidArgument", "Conv", [ones(1, 1, 1), ones(1, 1, 3)]),
        ("Fail", "GatherElements", [X, np.int64([5])]),
        ("Fail", "MatMul", [ones(2, 2), ones(3, 3)]),
        ("Fail", "Reshape", [X, np.int64([5])]),
    ],
)
def test_operands(ort, kind, operator, operands):
    feed = dict(zip("abc", operands, strict=False))
    ports = [
        f"float[{', '.join('?' * x.ndim)}] {name}"
        if x.dtype == np.float32
        else f"int64{list(x.shape)} {name}"
        for name, x in feed.items()
    ]
    model = parse(f"g ({', '.join(ports)}) => (float[] y) {{ y = {operator}({', '.join(feed)}) }}")
    session = ort.InferenceSession(model.SerializeToString())
    raises_exactly(ort, kind, lambda: session.run(None, feed))


def test_arguments(ort):
    session = ort.InferenceSession(NEGATE)
    for value in ("text", 1.0, [[1], [2, 3]]):
        raises_exactly(ort, RuntimeError, lambda value=value: session.run(None, {"x": value}))
    raises_exactly(ort, TypeError, lambda: session.run("y", {"x": X}))
    raises_exactly(ort, TypeError, lambda: session.run(None, {"x": X}, "options"))
    raises_exactly(ort, TypeError, lambda: ort.InferenceSession(NEGATE, ["CPUExecutionProvider"]))


def test_options(ort):
    options, value = ort.SessionOptions(), ort.OrtValue.ortvalue_from_numpy(X)
    raises_exactly(ort, RuntimeError, lambda: options.get_session_config_entry("absent"))
    raises_exactly(ort, RuntimeError, lambda: ort.RunOptions().get_run_config_entry("absent"))
    raises_exactly(ort, RuntimeError, lambda: options.add_session_config_entry("", "1"))
    raises_exactly(ort, TypeError, lambda: options.add_session_config_entry("key", 1))
    raises_exactly(
        ort, "InvalidArgument", lambda: options.add_provider("CUDAExecutionProvider", {})
    )
    options.add_initializer("w", value)
    raises_exactly(ort, RuntimeError, lambda: options.add_initializer("w", value))
    options.set_load_cancellation_flag(True)
    raises_exactly(ort, "ModelLoadCanceled", lambda: ort.InferenceSession(NEGATE, options))
    options.set_load_cancellation_flag(False)
    options.add_external_initializers(["absent"], [value])
    raises_exactly(ort, "Fail", lambda: ort.InferenceSession(NEGATE, options))
    options = ort.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    raises_exactly(ort, "Fail", lambda: ort.InferenceSession(NEGATE, options))


def test_values(ort):
    make = ort.OrtValue.ortvalue_from_numpy
    raises_exactly(ort, RuntimeError, lambda: make([1.0]))
    raises_exactly(ort, RuntimeError, lambda: make(X, "cuda"))
    raises_exactly(ort, RuntimeError, lambda: make(ones(2)).update_inplace(X))
    raises_exactly(ort, TypeError, lambda: make(ones(1)).update_inplace([1.0]))


def test_bindings(ort):
    session, room = ort.InferenceSession(NEGATE), np.zeros(2, np.float32)
    binding = session.io_binding()

    def run():
        session.run_with_iobinding(binding)

    raises_exactly(ort, RuntimeError, lambda: binding.bind_cpu_input("absent", X))
    raises_exactly(
        ort, RuntimeError, lambda: binding.bind_output("y", "cpu", 0, np.float32, [3], 0)
    )
    raises_exactly(ort, ValueError, lambda: binding.bind_output("y", buffer_ptr=room.ctypes.data))
    raises_exactly(
        ort, ValueError, lambda: ort.InferenceSession(NEGATE).run_with_iobinding(binding)
    )
    binding.bind_output("y")
    raises_exactly(ort, RuntimeError, run)
    binding.bind_cpu_input("x", np.int64([1]))
    raises_exactly(ort, RuntimeError, run)
    binding.bind_cpu_input("x", X)
    binding.bind_output("y", "cpu", 0, np.float32, [2], room.ctypes.data)
    raises_exactly(ort, RuntimeError, run)
    assert not room.any()
    binding.clear_binding_outputs()
    raises_exactly(ort, RuntimeError, run)

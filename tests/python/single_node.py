"""Models of one node whose every dim is dynamic, and their comparison with ONNX Runtime."""

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper

import supple

RANDOM = np.random.default_rng(0)


def floats(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def integers(dtype, *shape):
    limits = np.iinfo(dtype)
    return RANDOM.integers(limits.min, limits.max, shape, dtype, endpoint=True)


def texts(*strings):
    return np.array(strings, object)


def fixed(array):
    """Marks an input as an initializer."""
    return numpy_helper.from_array(np.asarray(array))


def feeds(inputs):
    return {
        f"x{i}": np.asarray(x)
        for i, x in enumerate(inputs)
        if isinstance(x, np.ndarray | np.generic)
    }


def model_of(operator, inputs, outputs=1, opset=21, ml_opset=3, **attributes):
    """`operator` may start with its domain. An input of None is left out, and so is an output
    where `outputs` is a list with False for it."""
    domain, _, name = operator.rpartition(".")
    wanted = [True] * outputs if isinstance(outputs, int) else outputs
    node = helper.make_node(
        name,
        ["" if x is None else f"x{i}" for i, x in enumerate(inputs)],
        [f"y{i}" if is_wanted else "" for i, is_wanted in enumerate(wanted)],
        domain=domain,
        **{key.removesuffix("_"): value for key, value in attributes.items()},
    )
    fed = feeds(inputs)
    graph = helper.make_graph(
        [node],
        "g",
        [
            helper.make_tensor_value_info(
                key, helper.np_dtype_to_tensor_dtype(x.dtype), [None] * x.ndim
            )
            for key, x in fed.items()
        ],
        [helper.make_empty_tensor_value_info(output) for output in node.output if output],
    )
    for key, x in zip(node.input, inputs, strict=True):
        if key and key not in fed:
            graph.initializer.append(x)
            graph.initializer[-1].name = key
    versions = {"": opset, "com.microsoft": 1, "ai.onnx.ml": ml_opset}
    opsets = [helper.make_opsetid(*each) for each in versions.items()]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()


def open_supple(operator, inputs, **options):
    """A function from a list of inputs to a list of outputs."""
    vm = supple.VM(supple.compile(model_of(operator, inputs, **options)), threads=2, checked=True)
    return lambda values: list(vm.run(feeds(values)).values())


def open_peer(operator, inputs, **options):
    settings = onnxruntime.SessionOptions()
    settings.log_severity_level = 4
    settings.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model_of(operator, inputs, **options), settings)
    return lambda values: session.run(None, feeds(values))


def assert_agrees(operator, input_sets, reference=None, atol=1e-4, **options):
    """Compiles once. Without a `reference` for the first output, ONNX Runtime is the judge."""
    run = open_supple(operator, input_sets[0], **options)
    peer = None if reference else open_peer(operator, input_sets[0], **options)
    for inputs in input_sets:
        expected = peer(inputs) if peer else [reference(*inputs)]
        for got, want in zip(run(inputs), expected, strict=True):
            assert (got.dtype, got.shape) == (want.dtype, want.shape)
            if got.dtype == object:
                assert got.tolist() == want.tolist()
                continue
            rtol = 1e-4 if got.dtype.kind == "f" else 0
            np.testing.assert_allclose(got.astype(float), want.astype(float), rtol, atol)

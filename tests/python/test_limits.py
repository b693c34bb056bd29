"""A model beyond a stated limit is refused with that limit, and one within it runs."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import supple
from onnx_text import parse
from single_node import fixed, floats, model_of

OPSETS = [helper.make_opsetid("", 21), helper.make_opsetid("own", 1)]


def model(nodes, functions=(), **more):
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["n"])
    graph = helper.make_graph(nodes, "g", [x], [helper.make_empty_tensor_value_info("y")], **more)
    return helper.make_model(graph, opset_imports=OPSETS, functions=functions, ir_version=10)


def run(made, x):
    return supple.VM(supple.compile(made), checked=True).run({"x": x})["y"]


def nested_functions(depth, calls):
    """Each calls the one below it `calls` times, and the lowest negates."""
    names = ["x", *(f"v{i}" for i in range(calls - 1)), "y"]

    def function(level, nodes):
        return helper.make_function("own", f"f{level}", ["x"], ["y"], nodes, OPSETS)

    def call(level, i):
        return helper.make_node(f"f{level}", [names[i]], [names[i + 1]], domain="own")

    functions = [function(0, [helper.make_node("Neg", ["x"], ["y"])])]
    functions += [function(n, [call(n - 1, i) for i in range(calls)]) for n in range(1, depth)]
    return model([helper.make_node(f"f{depth - 1}", ["x"], ["y"], domain="own")], functions)


def nested_branches(depth):
    """Filled in place, since copying a deep message is limited too."""
    made = model([])
    made.graph.input.append(helper.make_tensor_value_info("c", TensorProto.BOOL, [depth]))
    graph, result = made.graph, "y"
    for level in range(depth):
        graph.node.add(op_type="Constant", output=[f"i{level}"]).attribute.append(
            helper.make_attribute("value_int", level)
        )
        graph.node.add(op_type="Gather", input=["c", f"i{level}"], output=[f"c{level}"])
        node = graph.node.add(op_type="If", input=[f"c{level}"], output=[result])
        other, graph = (
            node.attribute.add(name=name, type=onnx.AttributeProto.GRAPH).g
            for name in ("else_branch", "then_branch")
        )
        other.node.add(op_type="Abs", input=["x"], output=[other.output.add(name=f"a{level}").name])
        result = graph.output.add(name=f"y{level}").name
    graph.node.add(op_type="Neg", input=["x"], output=[result])
    return made.SerializeToString()


def test_functions_that_multiply_their_nodes():
    x = floats(3)
    np.testing.assert_array_equal(run(nested_functions(6, 3), x), -x)
    with pytest.raises(supple.Error, match="more than 1000000 nodes once its functions"):
        supple.compile(nested_functions(60, 2))


@pytest.mark.parametrize("depth", [65, 20_000])
def test_functions_nest_64_deep(depth):
    x = floats(3)
    np.testing.assert_array_equal(run(nested_functions(64, 1), x), -x)
    with pytest.raises(supple.Error, match="more than 64 deep"):
        supple.compile(nested_functions(depth, 1))


def test_branches_nest_64_deep():
    vm, x = supple.VM(supple.compile(nested_branches(64))), floats(3)
    np.testing.assert_array_equal(vm.run({"x": x, "c": np.arange(64) < 64})["y"], -x)
    np.testing.assert_array_equal(vm.run({"x": x, "c": np.arange(64) < 63})["y"], abs(x))
    with pytest.raises(supple.Error, match="more than 64 deep"):
        supple.compile(nested_branches(200))


def test_a_tensor_has_64_axes_at_most():
    def reshaped(rank):
        return model_of("Reshape", [floats(2), fixed(np.int64([1] * (rank - 1) + [-1]))])

    assert supple.VM(supple.compile(reshaped(64))).run({"x0": floats(2)})["y0"].ndim == 64
    with pytest.raises(supple.Error, match=r"\(Reshape\): a tensor of 65 axes .* limit of 64"):
        supple.compile(reshaped(65))
    with pytest.raises(supple.Error, match=r"\(Reshape\): .* lists 1000000 numbers"):
        supple.compile(reshaped(1_000_000))
    made = model([helper.make_node("Neg", ["x"], ["y"])])
    made.graph.input[0].CopyFrom(helper.make_tensor_value_info("x", TensorProto.FLOAT, [1] * 65))
    with pytest.raises(supple.Error, match="input 'x': it has 65 axes"):
        supple.compile(made)


def nested_loops(depth):
    text = "v0 = Neg(x)"
    for level in range(depth):
        body = f"b (int64 i{level}, bool c{level}) => (bool c{level}, float[] w{level})"
        inner = f"{text} w{level} = ReduceSum<keepdims = 0>(v{level})"
        text = f'v{level + 1} = Loop(one, "") <body = {body} {{ {inner} }}>'
    return parse(
        f"g (float[n] x) => (float[] y) <int64 one = {{1}}>{{ {text} y = Identity(v{depth}) }}"
    )


def test_loops_that_multiply_their_trials():
    assert run(nested_loops(6), np.float32([1, 2])).tolist() == [-3]
    with pytest.raises(supple.Error, match="nests loops so deeply.* over 100 times each"):
        supple.compile(nested_loops(28))


def test_ranks_that_multiply():
    inputs = {f"s{i}": floats(2, 3) for i in range(8)}

    def joined_by(op, **attributes):
        made = model([helper.make_node(op, list(inputs), ["y"], **attributes)])
        made.graph.ClearField("input")
        made.graph.input.extend(
            helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in inputs
        )
        return made

    got = supple.VM(supple.compile(joined_by("Concat", axis=0))).run(inputs)["y"]
    np.testing.assert_array_equal(got, np.concatenate(list(inputs.values())))
    product = joined_by("Einsum", equation=",".join(["ab"] * 8) + "->ab")
    got = supple.VM(supple.compile(product)).run(inputs)["y"]
    np.testing.assert_allclose(got, np.prod(list(inputs.values()), 0), 1e-5)
    with pytest.raises(supple.Error, match="so many tensors of unknown rank"):
        supple.compile(joined_by("Einsum", equation=",".join(["..."] * 8)))


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "words"),
    [
        ("GridSample", [floats(*[1] * 22), floats(*[1] * 21, 20)], {}, "more than 1024 elements"),
        (
            "MaxPool",
            [floats(1, 1, 4)],
            {"kernel_shape": [2], "strides": [2**62]},
            "'strides' holds",
        ),
        ("Conv", [floats(1, 1, 4)] * 2, {"pads": [0, -(2**63)]}, "'pads' holds"),
        ("Range", [floats(), fixed(np.int64(2)), floats()], {}, "combine float32 with int64"),
    ],
)
def test_a_node_beyond_a_limit(op, inputs, attributes, words):
    with pytest.raises(supple.Error, match=rf"\({op}\): .*{words}"):
        supple.compile(model_of(op, inputs, **attributes))


@pytest.mark.parametrize("op", ["Reshape", "Unsqueeze"])
def test_a_long_list_of_sizes_or_axes_that_comes_at_run_time(op):
    with pytest.raises(supple.Error, match="lists 60000 numbers, and the limit is 128"):
        supple.compile(model_of(op, [floats(2), np.int64([1])]), dims={"x1:0": 60_000})


def test_a_written_constant_that_would_fill_the_memory():
    with pytest.raises(supple.Error, match="line 1.* would take 4398046511104 bytes"):
        supple.compile("def @main() -> (y: f32[?, ?]) { (f32[1048576, 1048576] {0},) }")


def test_a_sparse_initializer_that_would_fill_the_memory():
    values = helper.make_tensor("w", TensorProto.FLOAT, [1], [1])
    sparse = helper.make_sparse_tensor(values, fixed(np.int64([0])), [2**20, 2**20])
    with pytest.raises(supple.Error, match="'w': it would take 4398046511104 bytes"):
        supple.compile(
            model([helper.make_node("Add", ["x", "w"], ["y"])], sparse_initializer=[sparse])
        )


@pytest.mark.parametrize("shape", [[2**32, 2**32], [2**45, 3], [2**62, 4], [2**63 - 1]])
def test_a_size_that_overflows_is_refused_before_or_at_the_run(shape):
    with pytest.raises(supple.Error, match="too large|overflows|not a valid shape"):
        supple.VM(supple.compile(model_of("ConstantOfShape", [fixed(np.int64(shape))]))).run({})
    vm = supple.VM(supple.compile(model_of("ConstantOfShape", [np.int64(shape)])))
    with pytest.raises(supple.Error, match="too large|not a valid shape"):
        vm.run({"x0": np.int64(shape)})
    assert vm.run({"x0": np.int64([2, 3])})["y0"].shape == (2, 3)


@pytest.mark.parametrize(("kind", "count"), [("onnx", 60), ("executable", 20)])
def test_damaged_files(kind, count):
    script = Path(__file__).parents[1] / "fuzz" / "damage.py"
    command = [sys.executable, script, kind, "--count", str(count), "--originals", "32"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr

"""Shape functions say what runs then give."""

import numpy as np
import pytest

import dynamic_models
import supple
from dynamic_models import floats, ints
from supple import ir
from supple.ir import op
from tests.fuzz.random_graphs import engines, generate
from tests.fuzz.random_graphs.export import export_case

n, m, k = ir.Dim("n"), ir.Dim("m"), ir.Dim("k")


def f32(*shape):
    return ir.tensor("float32", shape)


def assert_covers(shapes, outputs):
    for name, shape in shapes.items():
        for size, real in zip(shape, outputs[name].shape, strict=True) if shape is not None else ():
            assert size is None or (real in size if isinstance(size, range) else real == size)


def test_each_operator_declares_its_kind():
    kinds = {name: getattr(op, name).kind for name in dir(op)}
    bounded = {name for name, kind in kinds.items() if kind == "upper_bound"}
    assert bounded == {"nonzero", "non_max_suppression"}
    assert (kinds["conv"], kinds["sequence_at"]) == ("data_independent", None)


def test_an_operators():
    product = op.matmul.shape_function(f32(n, k), f32(m, 3))
    assert (product.kind, str(product.outputs["result"])) == ("data_independent", "f32[n, 3]")
    assert [str(each) for each in product.conditions] == ["k == m"]
    assert product((5, 2), (2, 3)) == product(n=5, k=2, m=2) == {"result": (5, 3)}
    with pytest.raises(supple.Error, match=r"cannot multiply \[5, 2\] by \[4, 3\]"):
        product((5, 2), (4, 3))
    best = op.top_k.shape_function(f32(n), k=k, largest=True)
    assert best((9,), k=4) == {"result": (4,)}
    found = op.nonzero.shape_function(ir.tensor(bool, [n]))
    assert (found.kind, str(found.learned)) == ("upper_bound", "{'count': n}")
    assert found((7,)) == {"result": (range(8),)}


def test_a_kernels():
    fused = ir.pipeline()["fuse"](
        ir.build(ir.function(f32(n, 4), f32(4, m))(lambda a, b: op.tanh(a @ b)))
    )
    (kernel,) = (each for each in fused.functions.values() if each.is_kernel)
    function = kernel.shape_function()
    assert function.kind == "data_independent"
    assert function((5, 4), (4, 6)) == {"result": (5, 6)}
    with pytest.raises(supple.Error, match=r"must be f32\[4, 6\], but has the shape \[3, 6\]"):
        function((5, 4), (3, 6))
    assert fused.shape_function()((5, 4), (4, 6)) == {"output0": (5, 6)}


def test_a_models_has_its_formulas_and_its_checks():
    function = ir.load(dynamic_models.pyramid()).shape_function()
    assert function.kind == "data_independent" and not function.learned
    assert function(image=(2, 3, 8, 12)) == {"boxes": (2, 6, 24)}
    assert function.outputs["boxes"].shape[2].evaluate(batch=2, height=8, width=12) == 24
    assert "in   image: f32[batch, 3, height, width]" in str(function)
    with pytest.raises(supple.Error, match=r"node 'join' \(Concat\)"):
        function(image=(2, 3, 6, 12))


def test_a_recurrence_has_the_length_of_its_input():
    function = ir.load(dynamic_models.recurrent()).shape_function()
    assert function.kind == "data_independent"
    assert function((7, 3, 4)) == {"y": (7, 2, 3, 5), "h": (2, 3, 5)}


def test_a_data_dependent_one_reads_the_arrays_that_it_is_given():
    function = ir.load(dynamic_models.masked()).shape_function()
    assert function.kind == "data_dependent"
    assert function(x=(2, 5), x_lens=(2,))["mask"] == (2, None)
    assert function({"x": (2, 5), "x_lens": ints(5, 3)}) == {"y": (2, 5), "mask": (2, 5)}
    with pytest.raises(supple.Error, match="cannot broadcast"):
        function(x=(2, 5), x_lens=ints(4, 3))


def test_a_bound_goes_through_the_formulas_after_it():
    @ir.function(f32(n))
    def main(x):
        return op.concat(x[x > 0], x, axis=0)

    function = ir.build(main).shape_function()
    assert function.kind == "upper_bound"
    assert function(floats(4)) == {"output0": (range(4, 9),)}


def test_branches_and_calls_are_followed():
    @ir.function(f32(n))
    def pad(x):
        return ir.if_else(n < 3, lambda: op.concat(x, x, axis=0), lambda: x[1:])

    function = ir.build(ir.function(f32(m))(lambda x: pad(pad(x)))).shape_function()
    assert function.kind == "data_independent"
    assert [function(m=size)["output0"] for size in (1, 2, 3, 9)] == [(4,), (3,), (4,), (7,)]


@pytest.mark.parametrize(
    ("words", "arguments"),
    [
        ("the size of batch is missing", {}),
        ("there is no input 'picture'", {"picture": (1, 3, 4, 4)}),
        ("there is no input or dim 'depth'", {"depth": 3}),
        (r"but has the shape \[3, 4, 4\]", {"image": (3, 4, 4)}),
        ("batch is 9, but must be from 1 to 8", {"image": (9, 3, 4, 4)}),
        ("but holds float64", {"image": np.ones((1, 3, 4, 4))}),
        ("expected a shape or an array", {"image": "big"}),
    ],
)
def test_wrong_arguments(words, arguments):
    function = ir.load(dynamic_models.pyramid(), bounds={"batch": (1, 8)}).shape_function()
    with pytest.raises(supple.Error, match=words):
        function(**arguments)


def test_lowering_gives_a_shape_function_the_kind_of_what_it_reads():
    def kinds(model):
        module = ir.load(model)
        for each in ir.pipeline():
            module = each(module)
        return [v.attributes["kind"] for v in module.walk() if v.op == "shape_function"]

    assert kinds(dynamic_models.selector()) == ["data_independent", "upper_bound"]
    assert kinds(dynamic_models.masked()) == ["data_independent", "data_dependent"]


@pytest.mark.parametrize(
    "seed", [*range(12), *(pytest.param(i, marks=pytest.mark.deep) for i in range(12, 300))]
)
def test_a_random_graphs_covers_its_runs(seed):
    engines.warm_up()
    case = generate(seed)
    exported = export_case(case)
    function = ir.load(exported.model).shape_function()
    vm = supple.VM(supple.compile(exported.model, optimize=False), 1)
    for feed in map(exported.feed, case.runs):
        outputs = vm.run(feed)
        assert_covers(function(feed), outputs)
        shapes = function({name: array.shape for name, array in feed.items()})
        assert_covers(shapes, outputs)
        if function.kind == "data_independent":
            assert shapes == {name: array.shape for name, array in outputs.items()}

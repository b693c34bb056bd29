"""Passes as values, and rewrites that are written in Python."""

import random
import re

import numpy as np
import pytest

import dynamic_models
import supple
from dynamic_models import floats, parse
from supple import ir
from supple.ir import op
from tests.fuzz.random_graphs import engines, generate
from tests.fuzz.random_graphs.export import export_case
from tests.fuzz.random_graphs.rounding import difference

GRAPH_PASSES = [
    "explain-checks",
    "widen-halves",
    "center-exactly",
    "common-subexpressions",
    "simplify",
    "layout",
    "filter-banks",
    "sink-slices",
    "merge-products",
    "fold-constants",
]


@pytest.fixture(scope="module")
def model():
    return parse(
        """g (float[rows, 4] x) => (float[rows, 3] y) {
          [product] p = MatMul(x, w)
          [squash] t = Tanh(p)
          [again] u = Tanh(p)
          y = Add(t, u)
        }""",
        w=(4, 3),
    )


@ir.rewrite
def hard_tanh(value):
    if value.op == "tanh":
        return op.min(op.max(value.operands[0], -1), 1)


def operators(module):
    return [value.op for value in module.walk()]


def run(model, x, **options):
    return supple.VM(supple.compile(model, **options), 1).run({"x": x})["y"]


def test_a_value_has_its_type_its_operands_and_its_origin(model):
    module = ir.load(model)
    assert (module.inputs, module.outputs) == (("x",), ("y",))
    assert operators(module) == ["match_shape", "matmul", "tanh", "tanh", "add", "tuple"]
    _, product, squash, *_ = module.walk()
    assert (str(product.type), product.dtype) == ("f32[rows, 3]", np.float32)
    assert product.shape[0].evaluate(rows=5) == 5 and product.shape[1] == 3
    assert product.origins == ("node 'product' (MatMul)",)
    assert squash.operands[0] is product
    weights = product.operands[1]
    assert weights.op == "constant"
    np.testing.assert_array_equal(
        weights.numpy().ravel(), np.frombuffer(model.graph.initializer[0].raw_data, np.float32)
    )
    assert "tanh(%1) from \"node 'squash' (Tanh)\"" in module.text(origins=True)


def test_attributes_are_sizes_lists_or_words_and_can_be_given_back():
    module = ir.load(dynamic_models.decoder())
    found = {value.op: value.attributes for value in module.walk()}
    assert found["concat"] == {"axis": 1}
    assert found["reduce"] == {"by": "add", "axes": (2,)}

    @ir.rewrite
    def again(value):
        return getattr(op, value.op)(*value.operands, **value.attributes)

    assert operators(again(module)).count("matmul") == 3


def test_walking_enters_functions_and_branches():
    module = ir.load(dynamic_models.recurrent())
    calls = [value for value in module.walk() if value.op == "call"]
    assert {call.attributes["function"] for call in calls} == set(module.functions) - {"main"}
    branch = next(value for value in module.walk() if value.op == "if")
    assert len(branch.blocks) == 2 and isinstance(branch.attributes["condition"], ir.Dim)
    assert {value for block in branch.blocks for value in block.values} <= set(module.walk())


def test_the_pipeline_is_what_a_compilation_runs(model, tmp_path):
    for options in ({}, {"optimize": False}, {"bounds": {"rows": (1, 9)}, "rewrites": [hard_tanh]}):
        folder = tmp_path / str(len(options))
        supple.compile(model, dump=folder, **options)
        dumped = [path.stem.split("-", 1)[1] for path in sorted(folder.glob("*.sir"))]
        passes = ir.pipeline(**options)
        assert [each.name for each in passes] == [x for x in dumped[1:] if x != "dead-code"]
        module = ir.load(model)
        for each in passes:
            module = each(module)
        assert module.text(origins=True) == max(folder.glob("*.sir")).read_text()


def test_a_pass_runs_alone_and_leaves_its_module_as_it_was(model):
    module = ir.load(model)
    merged = ir.pipeline()["common-subexpressions"](module)
    assert (operators(module).count("tanh"), operators(merged).count("tanh")) == (2, 1)
    fused = ir.pipeline()["fuse"](merged)
    assert [f.is_kernel for f in fused.functions.values()] == [False, True]
    assert ir.pipeline()[:"fuse"][-1].name == "concatenate-in-place"


def test_passes_out_of_order_are_errors(model, tmp_path):
    module, passes = ir.load(model), ir.pipeline()
    packed, fused = passes["pack-weights"](module), passes["fuse"](module)
    for words, deed in {
        "'allocate' needs a module that has been through 'fuse'": lambda: passes["allocate"](
            module
        ),
        "'kills' needs a module that has been through 'shape-functions'": lambda: passes["kills"](
            fused
        ),
        "'simplify' cannot run after 'fuse'": lambda: passes["simplify"](fused),
        "'hard_tanh' cannot run after 'fuse'": lambda: hard_tanh(fused),
        "cannot run twice": lambda: passes["pack-weights"](packed),
        "cannot be compiled: the pass 'pack-weights'": lambda: supple.compile(packed),
        "cannot be saved: the pass 'fuse'": lambda: fused.save(tmp_path / "m.sirb"),
        "there is no pass 'fusion'": lambda: passes["fusion"],
        "expected an ir.Module": lambda: passes[0](model),
        "a list of passes from `ir.rewrite`": lambda: supple.compile(model, rewrites=[passes[0]]),
    }.items():
        with pytest.raises(supple.Error, match=re.escape(words)):
            deed()


def test_a_rewrite_runs_alone_or_within_a_compilation(model):
    x = floats(5, 4)
    weights = next(v for v in ir.load(model).walk() if v.op == "matmul").operands[1].numpy()
    rewritten = hard_tanh(ir.load(model))
    assert [v.origins for v in rewritten.walk() if v.op == "min"][0] == ("node 'squash' (Tanh)",)
    for got in (run(rewritten, x), run(model, x, rewrites=[hard_tanh])):
        np.testing.assert_allclose(got, 2 * np.clip(x @ weights, -1, 1), atol=1e-6)


def test_a_rewrite_follows_the_pass_that_it_names(model):
    seen = []
    watch = ir.rewrite(lambda value: seen.append(value.op), after="pack-weights")
    passes = ir.pipeline(rewrites=[watch])
    assert passes[passes.index(watch) - 1].name == "pack-weights"
    supple.compile(model, rewrites=[watch])
    assert "matmul_packed" in seen and seen.count("tanh") == 1
    for late in ("concatenate-in-place", "fuse", "nothing"):
        with pytest.raises(supple.Error, match=f"cannot run after '{late}'.*can follow: explain"):
            supple.compile(model, rewrites=[ir.rewrite(lambda _: None, after=late)])


def test_a_late_rewrite_takes_back_the_proof_that_requests_may_be_batched(model):
    def centered(value):
        return value - value.mean(0) if value.op == "tanh" else None

    def batching(**options):
        return supple.inspect(model, **options).to_dict()["batching"]

    assert batching(rewrites=[hard_tanh]) == batching()
    for after in ("", "pack-weights"):
        assert batching(rewrites=[ir.rewrite(centered, after=after)])["obstacle"]


@pytest.mark.parametrize(
    "apply", [lambda r, m: r(ir.load(m)), lambda r, m: supple.compile(m, rewrites=[r])]
)
def test_a_rewrites_mistakes_reach_the_user(model, apply):
    with pytest.raises(ZeroDivisionError):
        apply(ir.rewrite(lambda _: 1 / 0), model)
    with pytest.raises(
        supple.Error, match=r"returns for <matmul: .*'product'.* must be f32\[rows, 3\]"
    ):
        apply(ir.rewrite(lambda value: value > 0), model)
    with pytest.raises(supple.Error, match="cannot add a function"):
        apply(ir.rewrite(lambda v: ir.function(v.type)(lambda x: x)(v)), model)
    foreign = next(v for v in ir.load(model).walk() if v.op == "tanh")
    with pytest.raises(supple.Error, match="the rewrite 'lambda' has broken the module.*not bound"):
        apply(ir.rewrite(lambda value: value + foreign), model)
    with pytest.raises(supple.Error, match="symbol stray is not bound"):
        apply(ir.rewrite(lambda value: value * ir.Dim("stray")), model)


def test_a_rewrite_may_branch_and_reach_into_loops():
    @ir.rewrite
    def by_cases(value):
        if value.op == "sigmoid":
            (x,) = value.operands
            return ir.if_else(x.shape[0] > 1, lambda: 0.5 + 0.5 * op.tanh(x / 2), lambda: value)

    model = dynamic_models.recurrent()
    vm = supple.VM(supple.compile(model, rewrites=[by_cases]), checked=True)
    for batch in (1, 3):
        inputs = {"x": floats(4, batch, 4)}
        dynamic_models.assert_results(vm, inputs, dynamic_models.reference(model, inputs))


def test_bounds_that_a_module_relies_on_stay_enforced():
    text = "def @main(%x: f32[n]) -> (y: f32[]) { (if n <= 4 { f32[] {1} } else { f32[] {2} },) }"
    for module in (
        ir.load(text, bounds={"n": (0, 4)}),
        ir.pipeline(bounds={"n": (0, 4)})["bound-dims"](ir.load(text)),
    ):
        assert "if" not in operators(module)
        with pytest.raises(supple.Error, match="compiled for a size of at most 4"):
            run(module, floats(5))
        with pytest.raises(supple.Error, match="contradict those of the module"):
            supple.compile(module, dims={"n": 5})


@pytest.mark.parametrize(
    "seed", [*range(8), *(pytest.param(i, marks=pytest.mark.deep) for i in range(8, 300))]
)
def test_a_random_graph_keeps_its_results_through_passes_a_rewrite_and_a_file(seed, tmp_path):
    engines.warm_up()
    case = generate(seed)
    exported = export_case(case)
    module = ir.rewrite(lambda value: value.reshape(1, *value.shape)[0])(ir.load(exported.model))
    for name in random.Random(seed).choices(GRAPH_PASSES, k=6):
        module = ir.pipeline()[name](module)
    module.save(tmp_path / "m.sirb")
    plain = supple.VM(supple.compile(exported.model), 1)
    changed = supple.VM(supple.compile(tmp_path / "m.sirb"), 1, checked=True)
    for feed in map(exported.feed, case.runs):
        expected = plain.run(feed)
        for value, got in zip(case.outputs, changed.run(feed).values(), strict=True):
            assert not difference(got, expected[value.name], value.tolerance)

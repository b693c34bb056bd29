"""The judge of the random graphs finds the faults that are small beside a tensor's peak."""

from dataclasses import replace

import numpy as np
import pytest

import supple
from tests.fuzz.random_graphs import Case, engines, judge, report, shrink, wild
from tests.fuzz.random_graphs.builder import Builder
from tests.fuzz.random_graphs.export import export_case
from tests.fuzz.random_graphs.graph import Settings, fixed
from tests.fuzz.random_graphs.patterns.types import half_norm


def case_of(build):
    """With enough wild runs that every kind of data occurs, and no tame ones."""
    engines.warm_up()
    g = Builder("bounds")
    g.opset = 21
    case = Case(g.values, [build(g)], Settings(), runs=())
    inputs = export_case(case).inputs
    return replace(case, wild_runs=sum((wild.draw(inputs, g.numbers) for _ in range(12)), ()))


def engine_with(fault):
    """ONNX Runtime in Supple's place, with `fault(x, y)` in place of its result."""

    def engine(model, *_):
        run = engines.onnx_runtime(model)

        def faulty(feed):
            [y] = run(feed)
            with np.errstate(all="ignore"):
                return [fault(next(iter(feed.values())), y).astype(y.dtype)]

        return faulty

    return engine


def image(g):
    return g.input([fixed(size) for size in (1, 16, 12, 12)])


def learned_filters(g):
    return g.Conv(image(g), g.weights(16, 16, 3, 3, fan_in=144))


def box_filters(g):
    return g.Conv(image(g), np.ones((16, 16, 3, 3), np.float32))


def softplus(g):
    return g.Softplus(image(g))


def layer_norm(g):
    return g.LayerNormalization(image(g), np.ones(12, np.float32))


def feels_far_outliers(x, y):
    return np.where(y == 0, y, y + 1e-9 * np.abs(x[np.isfinite(x)]).max(initial=0))


def spreads_nan(x, y):
    return y + 0 * np.roll(y, 1, -1)


def hides_nan(_, y):
    return np.where(np.isnan(y), 0, y)


def leaves_no_zero(_, y):
    return np.where(y == 0, 1e-20, y)


def rounds_whole_sums(_, y):
    return y * np.float32(1 + 2**-23)


def loses_the_tail(x, _):
    return np.maximum(x, 0) + np.log(1 + np.exp(-np.abs(x)))


def rounds_the_mean(x, y):
    is_flat = np.ptp(x, -1, keepdims=True) == 0
    return np.where(is_flat, (x - x.cumsum(-1)[..., -1:] / 12) / 1e-5**0.5, y)


@pytest.mark.parametrize("build", [learned_filters, box_filters, softplus, layer_norm, half_norm])
def test_onnx_runtime_is_within_the_bounds(build):
    case = case_of(build)
    verdict = judge(case, engine_with(lambda _, y: y))
    assert verdict.failure is None
    assert verdict.runs.total() == len(case.wild_runs) > 0


@pytest.mark.parametrize(
    ("build", "fault"),
    [
        (learned_filters, feels_far_outliers),
        (learned_filters, spreads_nan),
        (learned_filters, hides_nan),
        (learned_filters, leaves_no_zero),
        (box_filters, rounds_whole_sums),
        (softplus, loses_the_tail),
        (layer_norm, rounds_the_mean),
    ],
)
def test_a_fault_is_outside_the_bounds(build, fault):
    failure = judge(case_of(build), engine_with(fault)).failure
    assert failure.kind == "unoptimized against the bounds: wrong values"


def test_a_chain_of_float16_must_not_overflow():
    failure = judge(case_of(half_norm), lambda model, *_: engines.specification(model)).failure
    assert failure.kind == "unoptimized against the bounds: wrong values"


def test_a_shrunken_case_keeps_its_wild_data():
    def check(case):
        return judge(case, engine)

    def engine(model, *_):
        ends_in_softplus = model.graph.node[-1].op_type == "Softplus"
        return engine_with(hides_nan if ends_in_softplus else lambda _, y: y)(model)

    case = case_of(lambda g: g.Softplus(g.Neg(g.Add(image(g), 1))))
    case, failure = shrink(case, check(case).failure, check)
    assert [node.op_type for node in export_case(case).model.graph.node] == ["Softplus"]
    assert "wild data" in report.describe(case, failure)


def test_the_inputs_of_an_operator_without_a_rule_stay_tame():
    case = case_of(lambda g: g.Det(g.Mul(image(g), 0.125)))
    verdict = judge(case, engine_with(lambda _, y: y))
    assert verdict.failure is None
    assert not verdict.runs


def test_bits_must_not_depend_on_the_threads(monkeypatch):
    class VM:
        def __init__(self, _, threads, checked=False):
            self.threads = threads

        def run(self, _):
            return {"y": np.float32([0.0 if self.threads == 1 else -0.0])}

    model = export_case(case_of(softplus)).model
    monkeypatch.setattr(supple, "VM", VM)
    with pytest.raises(RuntimeError, match="depend on the number of threads"):
        engines.supple_vm(model, Settings(), optimize=True)({})

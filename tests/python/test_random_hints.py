"""Shape hints and reports on random graphs, whose runs say what is true."""

import pytest

import supple
from supple._report.formulas import Formulas
from tests.fuzz.random_graphs import engines, generate
from tests.fuzz.random_graphs.export import export_case
from tests.fuzz.random_graphs.rounding import difference


def sizes_in(feed, model):
    return {
        f"{port.name}:{axis}": feed[port.name].shape[axis]
        for port in model.graph.input
        for axis, dim in enumerate(port.type.tensor_type.shape.dim)
        if dim.dim_param
    }


def check_report(report, feed, outputs):
    """A run that went through meets each rule, and has the shapes that the formulas give."""
    data = report.to_dict()
    sizes = {}
    for dim in data["dims"]:
        found = {feed[axis["input"]].shape[axis["axis"]] for axis in dim.get("axes", [])}
        if len(found) > 1:
            assert not dim["must_be_equal"]
            return
        for size in found:
            sizes[dim["name"]] = size
            allowed = dim["allowed"]
            assert size in allowed["also"] or (
                allowed["min"] <= size <= allowed["max"]
                and size % allowed["period"] in allowed["remainders"]
            )
    formulas = Formulas(data)
    for each in data["constraints"]:
        if not each["within"] and formulas.dims_in(each["condition"]) <= sizes.keys():
            assert formulas.value(each["condition"], sizes)
    for name, shape in report.shapes_at(sizes).items():
        for axis, size in enumerate(shape or ()):
            assert size in (None, outputs[name].shape[axis])


def check(seed):
    engines.warm_up()
    case = generate(seed)
    exported = export_case(case)
    model, feeds = exported.model, [exported.feed(run) for run in case.runs]
    plain = supple.compile(model)
    sizes = [sizes_in(feed, model) for feed in feeds]
    bounds = {key: (min(s[key] for s in sizes), max(s[key] for s in sizes)) for key in sizes[0]}
    preferred = [sizes[0], dict(list(sizes[1].items())[:1])] if bounds else []
    hinted = supple.compile(model, bounds=bounds, preferred=preferred)
    reports = [supple.inspect(plain), supple.inspect(hinted)]
    assert all("Memory" in str(report) and "Graph" in report.to_html() for report in reports)
    peak = reports[1].peak_bytes
    measured = supple.VM(hinted, 1, profile=True, reserve=peak is not None)
    for feed in feeds:
        expected = supple.VM(plain, 1).run(feed)
        for vm in (measured, supple.VM(hinted, 1, checked=True)):
            for value, got in zip(case.outputs, vm.run(feed).values(), strict=True):
                assert not difference(got, expected[value.name], value.tolerance)
        assert peak is None or measured.profile().peak_bytes <= peak
        for report in reports:
            check_report(report, feed, expected)


@pytest.mark.parametrize("seed", range(12))
def test_hints_change_no_result_and_reports_hold(seed):
    check(seed)


@pytest.mark.deep
@pytest.mark.parametrize("seed", range(12, 300))
def test_many_more(seed):
    check(seed)

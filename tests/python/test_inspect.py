"""`supple.inspect`."""

import json
import pickle
import platform
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest

import supple
from dynamic_models import decoder, floats, ints, masked, parse, pyramid, recurrent, selector

RELEASED = Path(__file__).parents[1] / "data" / "released"


def dims_of(report):
    return {dim["name"]: dim for dim in report.to_dict()["dims"]}


def shapes_of(report):
    return {port["name"]: port["shape"] for port in report.to_dict()["outputs"]}


def words(report):
    return " ".join(str(report).split())


@pytest.fixture(scope="module")
def detector():
    return supple.compile(pyramid())


def test_traces_a_length_to_the_values_of_an_input():
    report = supple.inspect(masked())
    length = dims_of(report)["from_x_lens"]
    assert (length["source"], length["inputs"]) == ("values", ["x_lens"])
    assert shapes_of(report)["mask"] == ["batch", "max(from_x_lens, 0)"]
    assert "the values of input 'x_lens', through 'longest' (ReduceMax)" in words(report)
    assert [wait["node"] for wait in report.to_dict()["waits"]] == ["node 'positions' (Range)"]


def test_gives_a_cache_as_past_plus_new():
    report = supple.inspect(decoder())
    assert shapes_of(report) == {
        "hidden": ["batch", "new", 8],
        "present": ["batch", "new + past", 8],
    }
    assert report.to_dict()["waits"] == []
    assert "the values of 'ids' lead to positions in an axis of 50" in words(report)


def test_states_an_upper_bound():
    count = dims_of(supple.inspect(selector()))["find_count"]
    assert (count["source"], count["bound"]) == ("upper_bound", "n")


def test_finds_a_size_that_a_loop_changes():
    model = parse(
        """g (float[n] x, int64 trips) => (float[?] y) {
          [grow] y = Loop <body = b (int64 i, bool go, float[?] v) => (bool on, float[?] w) {
            on = Identity(go)
            w = Concat <axis=0> (v, v)
          }> (trips, , x)
        }"""
    )
    report = supple.inspect(model, bounds={"n": (1, 8)})
    (length,) = shapes_of(report)["y"]
    assert dims_of(report)[length]["source"] == "loop"
    assert report.peak_bytes is None


def test_finds_a_size_that_a_custom_operator_decides():
    operator = supple.CustomOperator("example.Unique", "(T[n]) -> T[?]", np.unique)
    model = parse("g (float[n] x) => (float[?] y) { u = example.Unique(x) y = Neg(u) }")
    report = supple.inspect(model, custom_operators=[operator])
    assert not report.unsupported
    assert dims_of(report)[shapes_of(report)["y"][0]]["source"] == "custom"


def test_branches_leave_nothing_alive():
    def model(count):
        arm = "g () => (float[?] r{0}) {{ r{0} = {1}(v{0}) }}"
        nodes = [
            f"v{i + 1} = If <then_branch = {arm.format(i, 'Sin')}, "
            f"else_branch = {arm.format(i, 'Cos')}> (c)"
            for i in range(count)
        ]
        return parse(
            f"g (float[n] v0, bool c) => (float[?] y) {{ {' '.join(nodes)} y = Neg(v{count}) }}"
        )

    few, many = (supple.inspect(model(count), dims={"n": 1000}).peak_bytes for count in (3, 9))
    assert few == many


def test_the_stated_rule_is_exactly_what_runs(detector):
    height = dims_of(supple.inspect(detector))["height"]
    assert height["rule"] == "a multiple of 4, or 1 less (3 to 4, 7 to 8, 11 to 12, ...)"
    allowed = height["allowed"]
    vm = supple.VM(detector, 1)
    for size in range(1, 40):
        inputs = {"image": floats(1, 3, size, 8)}
        if size >= allowed["min"] and size % allowed["period"] in allowed["remainders"]:
            vm.run(inputs)
            continue
        with pytest.raises(supple.Error, match="^node 'join'") as refusal:
            vm.run(inputs)
        place = "height (axis 2 of input 'image')"
        assert f"{place} is {size}, but must be {height['rule']}" in str(refusal.value)


def test_output_formulas_give_the_real_shapes(detector):
    report = supple.inspect(detector)
    sizes = {"batch": 2, "height": 19, "width": 12}
    got = supple.VM(detector, 1).run({"image": floats(2, 3, 19, 12)})["boxes"]
    assert report.shapes_at(sizes) == {"boxes": got.shape}


def test_states_a_constraint_between_inputs():
    model = parse(
        "g (float[m, k] a, float[j, n] b) => (float[?, ?] c) { [times] c = MatMul(a, b) }"
    )
    (constraint,) = supple.inspect(model).to_dict()["constraints"]
    assert constraint["words"] == "k must be j"
    assert constraint["nodes"] == ["node 'times' (MatMul)"]


def test_a_name_that_is_used_twice_makes_two_dims():
    report = supple.inspect(parse("g (float[n, n] x) => (float[?, ?] y) { y = Transpose(x) }"))
    assert shapes_of(report) == {"y": ["n_2", "n"]}


def test_says_what_was_fused(detector):
    steps = supple.inspect(detector).to_dict()["graph"]
    fused = [set(step["nodes"]) for step in steps if step["kind"] == "kernel"]
    assert any({"node 'half' (Conv)", "node 'active' (Relu)"} <= nodes for nodes in fused)
    vm = supple.VM(detector, 1, profile=True)
    vm.run({"image": floats(1, 3, 8, 8)})
    assert len(fused) == len(vm.profile().calls)


@pytest.mark.parametrize("shape", [(1, 8, 8), (3, 64, 20), (2, 99, 128)])
def test_memory_is_what_a_run_takes(detector, shape):
    vm = supple.VM(detector, 1, profile=True)
    vm.run({"image": floats(shape[0], 3, *shape[1:])})
    sizes = dict(zip(["batch", "height", "width"], shape, strict=True))
    assert supple.inspect(detector).memory_at(sizes) == vm.profile().peak_bytes


def test_memory_needs_every_dim(detector):
    with pytest.raises(supple.Error, match="depends on the dim 'width'"):
        supple.inspect(detector).memory_at({"batch": 1, "height": 8})
    with pytest.raises(supple.Error, match="expected some of .*got 'depth'"):
        supple.inspect(detector).memory_at({"depth": 1})


def test_lists_all_that_is_unsupported_and_describes_the_rest():
    model = parse(
        """g (float[n] x) => (float[?] y, float[?] z) {
          doubled = Concat <axis=0> (x, x)
          [first] a = example.Blur(doubled)
          [second] b = example.Sharpen(a)
          y = Relu(b)
          z = Neg(x)
        }"""
    )
    report = supple.inspect(model)
    assert report.unsupported == {
        "the operator example.Blur": ["node 'first' (Blur)"],
        "the operator example.Sharpen": ["node 'second' (Sharpen)"],
    }
    assert shapes_of(report) == {"z": ["n"], "doubled": ["2 * n"]}
    assert "leaves out 3 nodes" in words(report)


def test_an_executable_keeps_its_report(detector, tmp_path):
    detector.save(tmp_path / "model.bin")
    expected = supple.inspect(pyramid()).to_dict()
    assert json.loads(supple.inspect(tmp_path / "model.bin").to_json()) == expected
    assert supple.inspect(pickle.loads(pickle.dumps(detector))).to_dict() == expected
    with pytest.raises(supple.Error, match="the option dims needs the model"):
        supple.inspect(detector, dims={"batch": 1})


def test_an_executable_without_a_report_shows_its_signature():
    path = RELEASED / "format-1.supple"
    report = supple.inspect(path)
    assert "saved without a report" in words(report)
    for port in supple.load(path).inputs:
        assert port.type in str(report)
    assert "kernel call" in report.to_html()


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the file holds x86-64 code")
def test_a_released_executable_keeps_its_report_and_its_rooms():
    exe = supple.load(RELEASED / "hints.supple")
    report = supple.inspect(exe)
    assert "n must be from 1 to 64" in words(report)
    assert shapes_of(report) == {"y": ["n", 4]}
    vm = supple.VM(exe, 1, reserve=True, profile=True)
    for x in (floats(8, 4), floats(64, 4)):
        np.testing.assert_allclose(vm.run({"x": x})["y"], x @ (x.T @ x), rtol=1e-4, atol=1e-4)
    assert vm.profile().peak_bytes == report.peak_bytes == report.memory_at({"n": 64})


def test_takes_the_text_form():
    report = supple.inspect("def @main(%x: f32[n]) -> (y: f32[?]) { (concat(%x, %x, axis=0),) }")
    assert shapes_of(report) == {"y": ["2 * n"]}


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = set(), {}, ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        for name, value in attributes:
            self.attributes.setdefault(name, []).append(value)

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize("make", [masked, recurrent, selector])
def test_the_page_has_each_step_and_loads_nothing(make):
    report = supple.inspect(make())
    page = Page(report.to_html())
    rows = [style for style in page.attributes["class"] if style.startswith("row ")]
    assert len(rows) == len(report.to_dict()["graph"])
    assert not page.tags & {"script", "link", "img", "iframe"}
    assert all(link.startswith("#") for link in page.attributes["href"])


def test_names_stay_text(tmp_path):
    name = '"><img src=x onerror=alert(1)></style>&amp;\x1b[2J\né'
    model = parse(
        "g (float[n] x) => (float[?] y, float[?] z) { y = Reshape(x, s) z = example.Op(y) }",
        s=ints(-1, 2),
    )
    graph = model.graph
    graph.input[0].type.tensor_type.shape.dim[0].dim_param = name
    graph.input[0].name = graph.node[0].input[0] = name
    graph.node[0].name = graph.node[1].name = graph.node[1].op_type = name
    path = tmp_path / "<img src=y>.onnx"
    path.write_bytes(model.SerializeToString())
    report = supple.inspect(path)
    shown = name.replace("\x1b", r"\x1b").replace("\n", r"\n")
    for html in (report.to_html(), report._repr_html_()):
        page = Page(html)
        assert "img" not in page.tags
        assert shown in page.text
    assert "\x1b" not in str(report) + report.to_json()
    assert shown in str(report)
    assert report.to_dict()["inputs"][0]["name"] == name

    vm = supple.VM(supple.compile(path, skip_unsupported=True, bounds={name: (0, 4)}), 1)
    for size in (3, 6):
        with pytest.raises(supple.Error) as refusal:
            vm.run({name: np.zeros(size, np.float32)})
        assert f"{name} (axis 0 of input '{name}') is {size}, " in str(refusal.value)


def test_results_read_well_in_a_notebook(detector):
    assert "image: float32[batch, 3, height, width]" in repr(detector)
    vm = supple.VM(detector, 1, profile=True)
    vm.run({"image": floats(1, 3, 8, 8)})
    assert "'half' (Conv)" in repr(vm.profile())

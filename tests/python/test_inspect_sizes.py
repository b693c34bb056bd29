"""What `supple.inspect` says of the sizes that a run learns, in the terms of the model."""

import os
import platform
import re
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

import supple
from dynamic_models import assert_results, floats, ints, parse, pyramid, reference, selector
from supple import cli
from true_reports import check_formulas

RELEASED = Path(__file__).parents[1] / "data" / "released"
GUARD = re.compile(r"\d{14}")


def dims_of(report):
    return {dim["name"]: dim for dim in report.to_dict()["dims"]}


def results_of(report):
    steps = report.to_dict()["graph"]
    return {each["name"]: each["type"] for step in steps for each in step["results"]}


def words(text):
    return " ".join(str(text).split())


def padded():
    """Pads an image to a multiple of 8 as PyTorch exports it: in floats, with reordered pads."""
    return parse(
        """g (float[1, 3, height, width] image) => (float[?, ?, ?, ?] y, int32[?] columns) {
          sides = Shape <start=2> (image)
          real = Cast <to=1> (sides)
          blocks = Div(real, eight)
          whole = Ceil(blocks)
          rounded = Mul(whole, eight)
          wanted = Cast <to=7> (rounded)
          missing = Sub(wanted, sides)
          below, right = Split <num_outputs=2> (missing)
          given = Concat <axis=0> (zero, right, zero, below)
          rest = ConstantOfShape <value = int64[1] {0}> (four)
          listed = Concat <axis=0> (given, rest)
          pairs = Reshape(listed, by_two)
          turned = Slice(pairs, back, far, zero, back)
          ends = Transpose(turned)
          pads = Reshape(ends, back)
          ["/prepare/Pad"] even = Pad(image, pads)
          half = Conv <strides=[2, 2], pads=[1, 1, 1, 1]> (even, w1)
          active = Relu(half)
          y = Conv <strides=[2, 2], pads=[1, 1, 1, 1]> (active, w2)
          last = Shape <start=3> (y)
          narrow = Cast <to=6> (last)
          count = Squeeze(narrow)
          columns = Range(first, count, step)
        }""",
        eight=np.float32(8),
        zero=ints(0),
        four=ints(4),
        back=ints(-1),
        far=ints(-(2**63) + 1),
        by_two=ints(-1, 2),
        first=np.int32(0),
        step=np.int32(1),
        w1=(5, 3, 3, 3),
        w2=(7, 5, 3, 3),
    )


def filtered(declared="kept"):
    """The first three positive values, behind a branch for an empty input as NMS is exported."""
    return parse(
        f"""g (float[n] x) => (float[{declared}] best, int64[{declared}] places) {{
          size = Size(x)
          is_empty = Equal(size, none)
          [guard] places = If <
            then_branch = a () => (int64[?] nothing) {{ nothing = Identity(empty) }},
            else_branch = b () => (int64[?] flat) {{
              positive = Greater(x, zero)
              ["/head/filter/NonZero"] found = NonZero(positive)
              flat = Reshape(found, any)
            }}> (is_empty)
          few = Slice(places, start, three)
          best = Gather(x, few)
        }}""",
        none=np.int64(0),
        zero=np.float32(0),
        empty=ints(),
        any=ints(-1),
        start=ints(0),
        three=ints(3),
    )


def test_known_pads_stay_known_beside_computed_ones():
    report = supple.inspect(padded())
    assert list(dims_of(report)) == ["height", "width", "prepare_Pad_axis2", "prepare_Pad_axis3"]
    assert [port["type"] for port in report.to_dict()["outputs"]] == [
        "float32[1, 7, (prepare_Pad_axis2 + 3) // 4, (prepare_Pad_axis3 + 3) // 4]",
        "int32[(prepare_Pad_axis3 + 3) // 4]",
    ]
    assert "prepare_Pad_axis2 axis 2 of the result of '/prepare/Pad' (Pad)" in words(report)
    assert len(report.to_dict()["waits"]) == 1


@pytest.mark.parametrize("sides", [(1, 1), (8, 16), (13, 30)])
@pytest.mark.parametrize(
    "hints", [{}, {"bounds": {"height": (1, 64)}, "preferred": [{"width": 16}]}]
)
def test_the_formulas_of_a_padded_image_are_true(sides, hints):
    model, inputs = padded(), {"image": floats(1, 3, *sides)}
    exe = supple.compile(model, **hints)
    assert_results(exe, inputs, reference(model, inputs))
    assert {"y", "columns"} <= check_formulas(supple.inspect(exe), model, inputs)


def test_memory_follows_from_the_padded_sizes():
    exe = supple.compile(padded())
    vm = supple.VM(exe, 1, profile=True)
    vm.run({"image": floats(1, 3, 90, 61)})
    sizes = {"height": 90, "width": 61, "prepare_Pad_axis2": 96, "prepare_Pad_axis3": 64}
    assert supple.inspect(exe).memory_at(sizes) == vm.profile().peak_bytes


@pytest.mark.parametrize("kind", [np.int32, np.int64])
def test_a_computed_element_keeps_its_wrapping_arithmetic(kind):
    name = kind.__name__
    model = parse(
        f"""g ({name}[1] v) => (float[?, ?, ?] y) {{
          pair = Concat <axis=0> (v, one)
          next = Add(pair, one)
          grew = Greater(next, pair)
          sizes = Where(grew, three, one)
          again = Gather(sizes, order)
          shape = Cast <to=7> (again)
          y = ConstantOfShape(shape)
        }}""",
        one=kind([1]),
        three=kind([3]),
        order=ints(0, 1, 0),
    )
    exe = supple.compile(model)
    (shape,) = (port["shape"] for port in supple.inspect(exe).to_dict()["outputs"])
    assert shape == ["from_v", 3, "from_v"]
    for value, size in ((-5, 3), (np.iinfo(kind).max, 1)):
        assert supple.VM(exe, 1).run({"v": kind([value])})["y"].shape == (size, 3, size)


def test_a_bad_index_into_equal_sizes_still_fails():
    model = parse(
        "g (int64[1] at) => (float[?] y) { shape = Gather(same, at) y = ConstantOfShape(shape) }",
        same=ints(2, 2),
    )
    vm = supple.VM(supple.compile(model), 1)
    assert vm.run({"at": ints(-1)})["y"].shape == (2,)
    with pytest.raises(supple.Error, match="Gather"):
        vm.run({"at": ints(2)})


@pytest.mark.parametrize("start, end", [(1, 4), (-3, -1), (2, 2**63 - 1), (-(2**62), 3), (5, 2)])
def test_guards_against_overflow_do_not_show(start, end):
    model = parse(
        """g (float[n] x, int64[1] start, int64[1] end, int64[2] pads) => (float[?] y, float[?] z) {
          y = Slice(x, start, end)
          z = Pad(x, pads)
        }"""
    )
    report = supple.inspect(model)
    assert not GUARD.search(report.to_text(full=True) + str(report.to_dict()["abbreviations"]))
    inputs = {"x": floats(7), "start": ints(start), "end": ints(end), "pads": ints(-2, 5)}
    given = {"from_start": start, "from_end": end, "from_pads": -2, "from_pads_2": 5}
    assert check_formulas(report, model, inputs, **given) == {"y", "z"}


def test_results_have_the_models_layout():
    model = pyramid()
    report = supple.inspect(model)
    own = results_of(report)
    assert "float32[batch, 8, (height + 3) // 4, (width + 3) // 4]" in own.values()
    assert check_formulas(report, model, {"image": floats(2, 3, 19, 12)}) == {"boxes", *own}
    heads = re.findall(r'<code class="type">(.*?)</code>', report.to_html())
    assert any(", 8, " in head for head in heads) and not any(h.endswith(", 8]") for h in heads)


def test_a_result_in_a_loop_shows_only_what_all_trips_share():
    model = parse(
        """g (float[2, 3] x, int64 trips) => (float[?, ?] y) {
          y = Loop <body = b (int64 i, bool go, float[?, 3] v) => (bool on, float[?, 3] w) {
            on = Identity(go)
            twice = Concat <axis=0> (v, v)
            w = Sin(twice)
          }> (trips, , x)
        }"""
    )
    assert results_of(supple.inspect(model))["w"] == "float32[?, 3]"


def test_sizes_of_outputs_have_the_models_names():
    model = filtered()
    report = supple.inspect(model)
    text = words(report)
    assert "best float32[kept] places int64[places_kept] where kept = min(places_kept, 3)" in text
    assert "places_kept 0 or filter_NonZero_count, by the branch that 'guard' (If) takes" in text
    assert "how many '/head/filter/NonZero' (NonZero) finds, at most n" in text
    assert report.shapes_at({"places_kept": 5}) == {"best": (3,), "places": (5,)}
    for size in (0, 2, 30):
        assert {"best", "places"} <= check_formulas(report, model, {"x": floats(size)})


@pytest.mark.parametrize("declared", ["?", "n", "Gatherbest_dim_0", "unk__12"])
def test_a_made_up_or_misleading_name_gives_way_to_the_nodes(declared):
    shapes = [port["shape"] for port in supple.inspect(filtered(declared)).to_dict()["outputs"]]
    assert shapes == [["min(guard_axis0, 3)"], ["guard_axis0"]]


def test_does_not_claim_to_know_the_sizes_in_a_sequence():
    model = parse(
        "g (float[n] x, int64[k] parts) => (seq(float[?]) y) { y = SplitToSequence(x, parts) }"
    )
    assert "Only a run knows a size shown as ?" in words(supple.inspect(model))
    assert "The shapes of the outputs follow" in words(supple.inspect(pyramid()))


def test_a_long_sum_is_named_once():
    parts = " ".join(
        f"p{k} = MaxPool <kernel_shape=[1, 1], strides=[{k}, {k}]> (x) f{k} = Flatten(p{k})"
        for k in (2, 4, 8)
    )
    model = parse(
        f"""g (float[1, 1, height, width] x) => (float[?, ?] y, float[?, ?] z) {{
          {parts} y = Concat <axis=1> (f2, f4, f8) z = Neg(y)
        }}"""
    )
    report = supple.inspect(model)
    assert [port["shape"] for port in report.to_dict()["outputs"]] == [[1, "t1"]] * 2
    assert words(report).count("t1 = ") == 1
    assert {"y", "z"} <= check_formulas(report, model, {"x": floats(1, 1, 13, 22)})


def test_lists_the_sizes_that_pass_where_no_rule_sums_them_up():
    pool = "MaxPool <kernel_shape=[1], strides=[2]>"
    model = parse(
        f"""g (float[1, 1, n] x) => (float[?, ?, ?] y) {{
          a = {pool} (x) b = {pool} (a) c = {pool} (b)
          up = Resize(c, , twice) sum = Add(up, b)
          again = Resize(sum, , twice) y = Add(again, a)
        }}""",
        twice=np.float32([1, 1, 2]),
    )
    exe = supple.compile(model)
    stated = re.search(r"n may be ([\d, to]*), \.\.\.", words(supple.inspect(exe)))[1]
    runs = [[int(size) for size in run.split(" to ")] for run in stated.split(", ")]
    vm = supple.VM(exe, 1)
    for size in range(1, runs[-1][-1] + 2):
        if any(run[0] <= size <= run[-1] for run in runs):
            vm.run({"x": floats(1, 1, size)})
        else:
            with pytest.raises(supple.Error, match="cannot broadcast"):
                vm.run({"x": floats(1, 1, size)})


def test_layers_that_differ_only_in_their_numbers_take_one_row():
    widths = [4] * 12 + [5]
    inputs = ", ".join(f"float[past, width] old{i}" for i in range(len(widths)))
    outputs = ", ".join(f"float[?, ?] new{i}" for i in range(len(widths)))
    nodes = " ".join(f"new{i} = Concat <axis=0> (old{i}, row{n})" for i, n in enumerate(widths))
    report = supple.inspect(
        parse(f"g ({inputs}) => ({outputs}) {{ {nodes} }}", row4=(1, 4), row5=(1, 5))
    )
    text = words(report)
    assert "new0 float32[past + 1, 4] and 11 more likewise" in text
    assert "new12 float32[past_13 + 1, 5]" in text
    assert "width and 11 more must be 4" in text and "width_13 must be 5" in text
    full = words(report.to_text(full=True))
    assert "old7 float32[past_8, width_8]" in full and "width_8 must be 4" in full


def test_the_brief_report_counts_what_the_full_one_lists(tmp_path, capsys):
    stages = " ".join(
        f"[find{i}] w{i} = NonZero(v{i}) c{i} = Cast <to=1> (w{i}) v{i + 1} = Squeeze(c{i}, first)"
        for i in range(40)
    )
    model = parse(f"g (float[n] v0) => (float[?] v40) {{ {stages} }}", first=ints(0))
    onnx.save(model, tmp_path / "model.onnx")
    assert cli.main(["inspect", str(tmp_path / "model.onnx")]) == 0
    brief = capsys.readouterr().out
    assert len(brief.splitlines()) < 40 and "--full" in brief
    assert "find39_count how many 'find39' (NonZero) finds, at most find38_count" in words(brief)
    assert "A run learns 38 more sizes" in brief
    assert cli.main(["inspect", str(tmp_path / "model.onnx"), "--full"]) == 0
    full = capsys.readouterr().out
    assert all(f"how many 'find{i}'" in full for i in range(40)) and "What was fused" in full


@pytest.mark.parametrize("make", [padded, filtered, selector])
def test_a_report_without_the_newer_fields_prints_whole(make):
    data = supple.inspect(make()).to_dict()
    for row in [*data["dims"], *data["graph"]]:
        for field in ("place", "choices", "results"):
            row.pop(field, None)
    report = supple.Report(data, "old")
    for text in (report.to_text(full=True), report.to_html()):
        assert all(dim["name"] in text for dim in data["dims"] if dim.get("steps"))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the files hold x86-64 code")
@pytest.mark.parametrize("path", sorted(RELEASED.glob("*.supple")), ids=lambda path: path.stem)
def test_each_released_executable_prints(path):
    report = supple.inspect(path)
    for text in (str(report), report.to_text(full=True), report.to_html(), report._repr_html_()):
        assert all(port.name in text for port in supple.load(path).outputs)
        assert "kernel call" in text


@pytest.mark.deep
@pytest.mark.skipif("TORCH_PYTHON" not in os.environ, reason="it needs a Python with torchvision")
def test_mask_rcnn_fits_a_screen_and_its_formulas_are_true(tmp_path):
    path = tmp_path / "model.onnx"
    script = Path(__file__).with_name("export_mask_rcnn.py")
    subprocess.run([os.environ["TORCH_PYTHON"], script, path], check=True, capture_output=True)
    exe = supple.compile(path)
    report = supple.inspect(exe)
    assert len(str(report).splitlines()) <= 50
    assert not GUARD.search(report.to_text(full=True))
    assert "boxes float32[objects, 4]" in words(report)
    own = results_of(report)
    assert own["/backbone/body/maxpool/MaxPool_output_0"].startswith("float32[1, 64, ")

    model, vm = onnx.load(path), supple.VM(exe, 1)
    for sides in ((97, 160), (230, 120)):
        inputs = {"image": np.abs(floats(3, *sides)) / 4}
        checked = check_formulas(report, model, inputs)
        assert {"boxes", "masks"} <= checked and len(checked) > len(own) / 2
        assert vm.run(inputs)["masks"].shape[1:] == (1, *sides)

"""The headline figures: the manual says what was measured, and shows losses as it shows wins."""

import os
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest

from apps.benchmark import workloads
from apps.benchmark.agreement import Mismatch, remembered, require_accuracy
from apps.benchmark.dispatch import product_model
from apps.benchmark.engines import ENGINES, ONNX_RUNTIME, OPENVINO, SUPPLE
from apps.benchmark.headline import pages, plot, results, run
from apps.benchmark.headline.__main__ import PAGES, PLOT, ROOT, TIMES, outputs
from apps.benchmark.headline.results import Group, Results
from apps.benchmark.measurement import Measurement
from apps.benchmark.models import measure


def measured(peer, other=None):
    """Supple takes a second at each size."""
    times = {SUPPLE: [1, 1, 1], ONNX_RUNTIME: peer} | ({OPENVINO: other} if other else {})
    left_out = {} if other else {OPENVINO: "differs"}
    return Measurement({name: np.array([each], float) for name, each in times.items()}, 1, left_out)


@pytest.fixture
def sample():
    rows = {
        "wins": measured([8, 8, 8], [2, 4, 8]),
        "mixed": measured([0.5, 1, 16]),
        "loses": measured([4, 4, 4], [0.5, 0.5, 0.5]),
    }
    return Results("A processor", {ONNX_RUNTIME: "1.0"}, 1, {"zoo": Group("Zoo", 2, rows=rows)})


def cells(markdown):
    lines = [line.split("|")[1:-1] for line in markdown.splitlines() if line.startswith("|")]
    return [[cell.strip() for cell in line] for line in lines[2:]]


def test_the_manual_has_the_saved_figures():
    assert (ROOT / TIMES).exists(), "run ./dev.sh figures"
    stale = [path.name for path, text in outputs(ROOT).items() if path.read_text("utf-8") != text]
    assert not stale, "run python -m apps.benchmark.headline"


def test_the_manual_has_a_place_for_every_table():
    readme, performance = (
        [place[1] for place in pages.PLACE.findall((ROOT / page).read_text("utf-8"))]
        for page in PAGES
    )
    assert readme == ["summary"]
    assert sorted(performance) == sorted([*run.groups(2), "summary", "losses"])


def test_the_summary_is_against_the_fastest_peer_and_names_the_worst_model(sample):
    assert cells(pages.summary(sample)) == [
        ["Zoo", "3", "2", "**1.59**", "0.50 (loses)", "4.00 (wins)"]
    ]


def test_a_loss_at_one_size_is_listed(sample):
    assert cells(pages.losses(sample)) == [
        ["loses", "Zoo", "0.50", "0.50 / 0.50 / 0.50"],
        ["mixed", "Zoo", "2.00", "0.50 / 1.00 / 16.00"],
    ]


def test_a_model_that_supple_fails_on_is_in_the_summary(sample):
    with run.noting_failure(sample, "broken"):
        raise Mismatch("small: y differs")
    assert "**Supple fails on broken**" in pages.summary(sample)


def test_a_loss_is_as_long_a_bar_as_the_same_win_on_the_other_side_of_one(sample):
    picture = ElementTree.fromstring(plot.svg(sample))
    one = float(picture.find("{*}line[@class='one']").get("x1"))
    (_, doubled), (halved,) = (
        [[float(bar.get(key)) for key in ("x", "width")] for bar in picture.findall(pattern)]
        for pattern in ("{*}rect[@class='win']", "{*}rect[@class='loss']")
    )
    assert doubled[0] == one
    assert halved == pytest.approx([one - doubled[1], doubled[1]], abs=0.11)


def test_the_command_rewrites_only_the_marked_places_from_the_saved_times(sample, tmp_path):
    (tmp_path / "docs").mkdir()
    results.save(sample, tmp_path / TIMES)
    for page, name in zip(PAGES, ("summary", "zoo"), strict=True):
        (tmp_path / page).write_text(
            f"Before\n<!-- figures: {name} -->\nstale\n<!-- end -->\nAfter"
        )
    command = [sys.executable, "-m", "apps.benchmark.headline", "--root", os.fspath(tmp_path)]
    subprocess.run(command, cwd=ROOT, check=True, capture_output=True)
    text = (tmp_path / PAGES[1]).read_text()
    assert text.startswith("Before\n") and text.endswith("\nAfter") and "stale" not in text
    assert cells(text)[1] == [
        "mixed", "2.00", "1000 / 1000 / 1000", "500 / 1000 / 16000", "differs", "1.0"
    ]  # fmt: skip
    assert (tmp_path / PLOT).read_text("utf-8") == plot.svg(sample)


def test_a_peer_with_wrong_results_is_not_timed(tmp_path, monkeypatch):
    def open_wrong(model, threads):
        right = ENGINES[ONNX_RUNTIME](model, threads)
        return lambda inputs: {name: value + 1 for name, value in right(inputs).items()}

    (tmp_path / "model.onnx").write_bytes(product_model(8, 20))
    for rows, size in enumerate(workloads.SIZES, 1):
        np.savez(tmp_path / f"bench-{size}.npz", x=np.ones((rows, 8), np.float32))
    monkeypatch.setitem(ENGINES, "wrong", open_wrong)
    result = measure(workloads.from_zoo(tmp_path), ["wrong"], threads=1, rounds=1)
    assert list(result.times) == [SUPPLE, ONNX_RUNTIME]
    assert result.left_out == {"wrong": "differs"}


def test_a_quantized_model_may_be_little_less_accurate_than_in_the_reference():
    def off_by(error):
        return lambda inputs: {"y": inputs["x"] + error}

    input_sets = [{"x": np.ones(4)}]
    require_accuracy(off_by(-0.11), off_by(0.1), off_by(0), input_sets)
    for error in (0.12, np.nan):
        with pytest.raises(Mismatch, match="from the float32 model"):
            require_accuracy(off_by(error), off_by(0.1), off_by(0), input_sets)


def test_the_reference_runs_once_for_each_input_set():
    seen = []
    reference = remembered(lambda inputs: seen.append(inputs["x"]) or {"y": inputs["x"]})
    first, second = {"x": 1}, {"x": 2}
    assert [reference(each)["y"] for each in (first, second, first)] == [1, 2, 1]
    assert seen == [1, 2]

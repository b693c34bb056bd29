"""The demo and the benchmarks run, and the benchmarks do not time wrong answers."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from apps.benchmark.agreement import Mismatch, require_agreement
from apps.benchmark.dispatch import product_model
from apps.benchmark.timing import speedup, time_interleaved


def run_app(module, *arguments, **environment):
    result = subprocess.run(
        [sys.executable, "-m", module, *map(str, arguments)],
        cwd=Path(__file__).parents[2],
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def first_column(output):
    """The labels of a Markdown table's rows."""
    return [line.split("|")[1].strip() for line in output.splitlines() if line.startswith("|")][2:]


def compare(got, want):
    require_agreement(lambda _: got, lambda _: want, {"sample": {}})


@pytest.fixture
def zoo(tmp_path):
    folder = tmp_path / "product"
    folder.mkdir()
    (folder / "model.onnx").write_bytes(product_model(8, 20))
    for size, m in {"small": 1, "medium": 7, "large": 30}.items():
        np.savez(folder / f"bench-{size}.npz", x=np.ones((m, 8), np.float32))
    return tmp_path


def test_demo_runs_the_built_in_model_without_the_hub(tmp_path):
    output = run_app("apps.demo", HF_HUB_OFFLINE="1", HF_HUB_CACHE=str(tmp_path))
    assert "The hub cannot be reached" in output
    assert "The nearest pairs" in output
    assert [label.split(" x ")[0] for label in first_column(output)] == ["1", "3", "5", "7"]


def test_model_benchmark_has_a_row_for_each_model(zoo):
    output = run_app("apps.benchmark.models", "--zoo", zoo, "product", "--rounds", 1)
    assert first_column(output) == ["product"]


def test_zoo_check_counts_the_models(zoo):
    assert "1 passed, 0 failed" in run_app("apps.benchmark.check", zoo)


def test_operator_benchmark_has_a_row_for_each_case():
    output = run_app("apps.benchmark.operators", "Pad edge", "Trilu", "--rounds", 1)
    rows = [line.split("|")[1].strip() for line in output.splitlines() if line.startswith("| ")]
    assert rows[2:] == ["Pad edge", "Trilu"]


@pytest.mark.deep
def test_tree_benchmark_opens_the_ensemble():
    assert "Opening 3 complete trees" in run_app("apps.benchmark.trees", "--trees", 3)


def test_dispatch_benchmark_has_a_row_for_each_size():
    output = run_app("apps.benchmark.dispatch", "-m", 1, 7, "-k", 8, "-n", 20, "--rounds", 1)
    assert first_column(output)[:-1] == ["1", "7"]


@pytest.mark.parametrize(
    ("got", "message"),
    [
        ({"y": np.float32([1, 100.2])}, "sample: y: 1 of 2 values differ"),
        ({"y": np.float32([np.nan, 100])}, "sample: y: 1 of 2 values differ"),
        ({"y": np.float32([[1, 100]])}, r"float32\[1, 2\], expected float32\[2\]"),
        ({"y": np.float64([1, 100])}, r"float64\[2\], expected float32\[2\]"),
        ({}, "missing"),
    ],
)
def test_wrong_answers_are_refused(got, message):
    with pytest.raises(Mismatch, match=message):
        compare(got, {"y": np.float32([1, 100])})


def test_detections_may_swap_only_where_scores_are_tied():
    def detections(scores, order):
        boxes = np.float32([[0, 0, 1, 1], [2, 2, 3, 3]])
        index = np.zeros(2, np.int64)
        return {"boxes": boxes[order], "scores": np.float32(scores)[order], "image_index": index}

    compare(detections([0.5, 0.5], [1, 0]), detections([0.5, 0.5], [0, 1]))
    with pytest.raises(Mismatch):
        compare(detections([0.9, 0.5], [1, 0]), detections([0.9, 0.5], [0, 1]))


def test_timing_changes_the_input_on_every_call():
    seen = []
    times = time_interleaved({"engine": seen.append}, ["a", "b", "c"], rounds=1)
    assert times["engine"].shape == (1, 3)
    assert all(before != after for before, after in zip(seen, seen[1:], strict=False))


def test_speedup_is_a_geometric_mean_that_ignores_an_odd_round():
    peer = np.array([[1.0, 4.0], [1.0, 4.0], [90.0, 90.0]])
    assert speedup(np.ones((3, 2)), peer) == pytest.approx(2)

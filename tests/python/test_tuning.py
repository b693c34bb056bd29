"""Tuning records, `supple tune` and `supple bench`."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest

import supple
from onnx_text import parse
from supple._tune import as_ranges
from supple.cli import main
from test_schedules import assert_agrees, normal

CONV = "conv f32 3x3x16x40 strides=1,1 dilations=1,1 groups=1"
DENSE = "dense f32 40x300"
MODEL = parse(
    """g (float[1, 16, h, w] x) => (float[1, h, w, 300] y) {
      [first] c = Conv<pads=[1, 1, 1, 1]>(x, k)
      t = Transpose<perm=[0, 2, 3, 1]>(c)
      [second] y = MatMul(t, m)
    }""",
    k=normal(40, 16, 3, 3),
    m=normal(40, 300),
)
INPUTS = [{"x": normal(1, 16, size, size + 1)} for size in (2, 11, 30)]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(MODEL, "model.onnx")
    np.savez("small.npz", **INPUTS[0])
    np.savez("large.npz", **INPUTS[2])


def record(workloads):
    Path("record.json").write_text(json.dumps({"format": 1, "workloads": workloads}))
    return "record.json"


@pytest.mark.parametrize(
    "settings",
    [
        {"block_rows": 1, "group_columns": 1, "chunk": 4, "split_rows": 1, "winograd": 0},
        {"block_rows": 4096, "group_columns": 4096, "split_rows": 2**30, "winograd": 0},
        {"block_rows": 13, "group_columns": 70, "chunk": 7, "winograd": 1, "block_tiles": 1},
        {"chunk": 65536, "winograd": 1, "block_tiles": 512},
    ],
)
def test_no_setting_changes_a_result(settings):
    ranges = [{"max_rows": 3}, settings]
    assert_agrees(MODEL, INPUTS, tuning=record({CONV: ranges, DENSE: ranges}))


def test_a_released_record_drives_the_dispatch_by_size():
    # Winograd's algorithm rounds in its own way.
    def uses_winograd(size):
        inputs = {"x": normal(1, 16, size, size)}
        return (vm.run(inputs)["y"] != direct.run(inputs)["y"]).any()

    released = Path(__file__).parents[1] / "data" / "released" / "tuning-1.json"
    vm = supple.VM(supple.compile(MODEL, tuning=released))
    direct = supple.VM(supple.compile(MODEL, tuning=released, winograd=False))
    assert [uses_winograd(size) for size in (3, 4, 5, 30, 31)] == [True, True, False, False, True]


@pytest.mark.parametrize("encode", [str.encode, lambda text: text.encode("utf-8-sig")])
def test_a_record_may_come_from_any_editor(encode):
    text = json.dumps({"format": 1, "workloads": {CONV: [{"winograd": 0}]}}, indent="\t")
    Path("record.json").write_bytes(encode(text.replace("\n", "\r\n") + "\r\n"))
    x = np.ones((1, 16, 30, 30), np.float32)
    x[0, 0, 0, 0] = np.inf
    y = supple.VM(supple.compile(MODEL, tuning="record.json")).run({"x": x})["y"]
    assert np.isfinite(y[0, 2, 2]).all()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "not JSON"),
        ('{"format": 1,\n"workloads": {"a": [{"chunk": }]}}', "at line 2"),
        ('{"format": 2, "novelty": []}', "needs a newer Supple"),
        ('{"workloads": {}}', "does not state its format"),
        ('{"format": 1} {"format": 1}', "expected end of input"),
        ('{"format": 1, "workloads": {"a": [{"chunks": 8}]}}', "unknown setting 'chunks'"),
        ('{"format": 1, "workloads": {"a": [{"chunk": 0}]}}', "'chunk' of 'a' is 0"),
    ],
)
def test_a_bad_record_is_refused_and_kept(text, words):
    Path("record.json").write_text(text)
    with pytest.raises(supple.Error, match=f"'record.json'.*{words}"):
        supple.tune(MODEL, INPUTS, "record.json")
    assert Path("record.json").read_text() == text


def test_ranges_meet_halfway_and_equal_neighbours_merge():
    a, b = {"chunk": 64}, {"chunk": 512}
    assert as_ranges({4: a, 16: a, 64: b, 256: {}}) == [
        {"max_rows": 32, **a},
        {"max_rows": 128, **b},
        {},
    ]


def test_tune_adds_to_a_record_that_compile_takes(capsys):
    record({"dense f32 1x1": [{"chunk": 8}]})
    assert (
        main(
            ["tune", "model.onnx", "small.npz", "large.npz", "-o", "record.json", "--budget", "0.1"]
        )
        == 0
    )
    printed = capsys.readouterr()
    assert "trial 1 of" in printed.err
    assert "of 2 workloads" in printed.out
    workloads = json.loads(Path("record.json").read_text())["workloads"]
    assert set(workloads) == {"dense f32 1x1", CONV, DENSE}
    assert main(["compile", "model.onnx", "--tuning", "record.json", "-o", "model.supple"]) == 0
    assert_agrees(MODEL, INPUTS, tuning="record.json")


def test_tune_says_at_once_that_it_cannot_write(capsys):
    assert main(["tune", "model.onnx", "small.npz", "-o", "nowhere/record.json"]) == 1
    assert capsys.readouterr().err.startswith("supple: cannot write 'nowhere/record.json'")


def test_bench_profiles_and_traces(capsys):
    line = "bench model.onnx small.npz large.npz --seconds 0.01 --profile --trace trace.json"
    assert main(line.split()) == 0
    printed = capsys.readouterr().out
    assert printed.count("GFLOP/s") == 2
    assert "'second' (MatMul)" in printed
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    product = [e["args"] for e in events if e["tid"] == 1 and e["name"].startswith("matmul")]
    assert [each["operations"] for each in product] == [2 * 30 * 31 * 40 * 300]
    assert "node 'second' (MatMul)" in product[0]["nodes"]


def test_a_file_without_winograd_lacks_only_its_code():
    assert main(["compile", "model.onnx", "-o", "fast.supple"]) == 0
    assert main(["compile", "model.onnx", "--no-winograd", "-o", "small.supple"]) == 0
    saved = Path("fast.supple").stat().st_size - Path("small.supple").stat().st_size
    assert 0 < saved < 36 * 16 * 40 * 4

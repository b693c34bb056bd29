"""`supple bench` and `supple run` without input files, `--compare` and `--profile`."""

import itertools
import re
import sys
import time
import unicodedata

import numpy as np
import onnx
import pytest

import supple
from dynamic_models import decoder, masked, parse, pyramid
from supple import KernelCall, Profile
from supple._bench import timing
from supple._bench.profiles import undisturbed
from supple.cli import main


def unary(op):
    return parse(f"g (float[n, 8] x) => (float[n, 8] y) {{ y = {op}(x) }}")


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    models = {"net": pyramid(), "relu": unary("Relu"), "abs": unary("Abs"), "masked": masked()}
    for name, model in models.items():
        onnx.save(model, f"{name}.onnx")


def bench(line):
    return main(["bench", *line.split(), "--seconds", "0.01", "--threads", "1"])


def test_compares_without_input_files(capsys):
    assert bench("net.onnx --compare") == 0
    printed = capsys.readouterr().out
    assert "image  float32[1, 3, 640, 640]" in printed
    assert "The results agree" in printed
    assert max(map(len, printed.splitlines())) <= 80
    ours, theirs = map(float, re.findall(r"^  (?:Supple|ONNX Runtime \S+) +(\S+)", printed, re.M))
    ratio = float(re.search(r"Supple is (\S+) times as fast", printed)[1])
    assert ratio == pytest.approx(theirs / ours, abs=0.01, rel=0.01)
    assert printed.endswith("  --shapes batch=1,height=640,width=640\n")


def test_times_each_size_that_is_asked_for(capsys):
    assert main(["compile", "net.onnx", "-o", "net.supple"]) == 0
    assert bench("net.supple --shapes image:2x3x8x12 --shapes batch=3,height=4,image:3=16") == 0
    labels = re.findall("^(.*): median", capsys.readouterr().out, re.M)
    assert labels == ["batch=2, height=8, width=12", "batch=3, height=4, width=16"]


def test_a_decoder_is_compared_twice(capsys):
    onnx.save(decoder(), "decoder.onnx")
    assert bench("decoder.onnx --compare") == 0
    assert capsys.readouterr().out.count("The results agree") == 2


def test_compares_the_last_position_only(capsys):
    onnx.save(decoder(), "decoder.onnx")
    assert bench("decoder.onnx --compare --last-position hidden --shapes new=5") == 0
    assert "The results agree" in capsys.readouterr().out


def test_a_difference_is_shown_with_the_times(capsys):
    assert bench("abs.onnx --compare --reference relu.onnx") == 3
    printed = capsys.readouterr().out
    assert "times as fast" in printed and "The results differ: 'y'" in printed
    assert bench("abs.onnx --compare --reference relu.onnx --tolerance 100") == 0


def test_nan_against_nan_is_no_agreement(capsys):
    np.savez("negative.npz", x=-np.ones((2, 8), np.float32))
    onnx.save(unary("Log"), "log.onnx")
    assert bench("log.onnx negative.npz --compare") == 5
    assert "only NaN for 'y'" in capsys.readouterr().out


def test_an_endless_model_ends_at_the_time_limit(capsys):
    text = """g (float[4] x) => (float[4] y) {
      y = Loop (trips, , x) <body = b (int64 i, bool c, float[4] v) => (bool d, float[4] w) {
        d = Identity(c) w = Sin(v) }> }"""
    onnx.save(parse(text, trips=np.int64(2**60)), "endless.onnx")
    assert bench("endless.onnx --compare --time-limit 0.4") == 1
    assert "Supple had not finished a run" in capsys.readouterr().err
    onnx.save(parse("g (float[4] x) => (float[4] y) { y = Sin(x) }"), "quick.onnx")
    assert bench("quick.onnx --compare --reference endless.onnx --time-limit 1") == 1
    assert "but ONNX Runtime had not finished a run" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("net.onnx --shapes img:1x3x8x8", "no input 'img'; it has 'image'"),
        ("net.onnx --shapes image:1x4x8x8", "and cannot be [1, 4, 8, 8]"),
        ("net.onnx --shapes image:8x8", "and cannot be [8, 8]"),
        ("net.onnx --shapes depth=8", "no input has a dynamic dim 'depth'; the model has batch"),
        ("net.onnx --compare --shapes image:1x3x6x8", "must be a multiple of 4"),
        ("net.onnx --shapes image:99999x3x99996x99996", "too large"),
        ("relu.onnx --compare --tolerance -1", "not negative"),
        ("blur.onnx --compare", "example.Blur"),
        ("relu.onnx --compare --reference blur.onnx", "ONNX Runtime cannot load"),
        ("relu.supple --compare", "no ONNX file"),
    ],
)
def test_says_why_it_cannot(line, message, capsys):
    onnx.save(unary("example.Blur"), "blur.onnx")
    supple.compile("relu.onnx").save("relu.supple")
    assert bench(line) == 1
    assert message in capsys.readouterr().err


def test_only_comparing_needs_onnx_runtime(monkeypatch, capsys):
    for name in ("supple._bench.contest", "supple._verify.reference"):
        monkeypatch.delitem(sys.modules, name, raising=False)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert bench("relu.onnx") == 0
    assert bench("relu.onnx --compare") == 1
    assert "--compare needs the package onnxruntime: pip install" in capsys.readouterr().err


def test_a_flag_of_comparing_is_refused_without_it(capsys):
    with pytest.raises(SystemExit, match="2"):
        bench("relu.onnx --tolerance 0.1")
    assert "--tolerance needs --compare" in capsys.readouterr().err


def test_runs_on_inputs_that_it_makes_up(capsys):
    assert main(["run", "relu.onnx", "--make-up", "-o", "first.npz"]) == 0
    printed = capsys.readouterr()
    assert printed.out == "y: float32[1, 8]\n" and "made up" in printed.err
    assert main(["run", "relu.onnx", "--make-up", "-o", "same.npz"]) == 0
    assert main(["run", "relu.onnx", "--make-up", "--seed", "1", "-o", "other.npz"]) == 0
    first, same, other = (np.load(f"{name}.npz")["y"] for name in ("first", "same", "other"))
    assert (first == same).all() and (first != other).any()


def test_runs_on_some_inputs_and_makes_up_the_rest():
    np.save("x.npy", np.full((2, 5), 7, np.float32))
    assert main(["run", "masked.onnx", "x=x.npy", "--make-up", "-o", "out.npz"]) == 0
    assert np.load("out.npz")["y"].tolist() == [[7] * 5] * 2


@pytest.mark.parametrize("shapes", ["'x:0':3x8,s:scalar", "x:0:3x8,s:", "x*:3x8"])
def test_takes_names_and_scalars_as_trtexec_writes_them(shapes, capsys):
    model = parse("g (float[n, 8] x, float s) => (float[n, 8] y) { y = Mul(x, s) }")
    model.graph.input[0].name = model.graph.node[0].input[0] = "x:0"
    onnx.save(model, "colon.onnx")
    assert main(["run", "colon.onnx", f"--shapes={shapes}", "-o", "out.npz"]) == 0
    assert capsys.readouterr().out == "y: float32[3, 8]\n"


def test_engines_take_turns_in_an_order_that_reverses():
    calls = []
    engines = [lambda name=name: calls.append(name) for name in "ab"]
    rounds = timing.time_in_turns(engines, 1e-9, float("inf"))
    assert [len(turns) for turns in rounds] == [3, 3]
    assert "".join(name for name, _ in itertools.groupby(calls)) == "abab"
    assert [len(turns) for turns in timing.time_in_turns(engines, 1e-9, 0)] == [1, 1]


def test_a_turn_waits_while_the_last_engine_s_threads_spin(monkeypatch):
    events = []
    used = itertools.chain([0, 1, 1, 2, 2, 3], itertools.repeat(3))
    monkeypatch.setattr(time, "process_time", lambda: next(used))
    monkeypatch.setattr(time, "sleep", lambda _: events.append("pause"))
    timing.time_in_turns([lambda: events.append("run")], 1e-9, 0)
    assert events[:5] == ["pause"] * 4 + ["run"]


def call(kernel, operator, milliseconds, node="n"):
    origin = f"node '{node}' ({operator})"
    return KernelCall(kernel, origin, (), 0, milliseconds / 1e3, (origin,), 1e6, 1e6, "", 0)


def profile(*calls):
    return Profile(list(calls), sum(each.duration for each in calls) + 1e-4, 0, 0)


def test_a_profile_has_each_call_s_least_time_and_totals_by_kind():
    def run(first, second, third):
        calls = call("a_1", "Conv", first), call("b_2", "Conv", second), call("c_3", "Add", third)
        return profile(*calls)

    least = undisturbed([run(2, 3, 13), run(15, 3, 1), run(2, 14, 1)])
    assert [each.duration for each in least.calls] == [0.002, 0.003, 0.001]
    assert least.total == pytest.approx(0.0061)
    rows = [line.split() for line in str(least).splitlines()]
    assert [(row[0], row[2], row[-1]) for row in rows[2:4]] == [
        ("5.000", "2", "Conv"),
        ("1.000", "1", "Add"),
    ]


def test_a_profile_fits_a_terminal_whatever_the_names():
    names = ["/very/long" * 30, "宽" * 100, "a\x1b[2J\nb"]
    calls = [call(f"{names[i % 3]}_{i}", f"Op{i}", 1e4 + i, names[i % 3]) for i in range(60)]
    lines = str(profile(*calls)).split("\n")
    assert len(lines) < 50 and "48 other kernels" in lines[-2]
    for line in lines:
        assert line.isprintable()
        assert sum(1 + (unicodedata.east_asian_width(c) == "W") for c in line) <= 80

"""The `supple` command."""

import json
import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress

import ml_dtypes
import numpy as np
import onnx.parser
import pytest

import supple
from dynamic_models import floats, ints, parse, pyramid
from supple.cli import main

MODEL = """
<ir_version: 10, opset_import: ["": 21]>
g (float[n] a, float[n] b) => (float[n] total) { total = Add(a, b) }
"""
NARROW_MODEL = """
<ir_version: 10, opset_import: ["": 21]>
g (bfloat16[n] x) => (bfloat16[n] y) { y = Identity(x) }
"""
A = np.array([1, 2, 3], np.float32)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(onnx.parser.parse_model(MODEL), "add.onnx")
    np.save("a.npy", A)
    np.savez("both.npz", a=A, b=10 * A)


def command(line):
    return main(line.split())


def test_compiles_and_then_runs():
    assert command("compile add.onnx -o add.bin") == 0
    assert command("run add.bin --threads 1 both.npz -o out.npz") == 0
    np.testing.assert_array_equal(np.load("out.npz")["total"], 11 * A)


def test_runs_a_model_and_prints(capsys):
    assert command("run add.onnx a=a.npy b=a.npy") == 0
    assert capsys.readouterr().out == "total: float32[3]\n[2. 4. 6.]\n"


def test_passes_options_to_the_compiler(tmp_path):
    assert command("compile add.onnx -o arm.supple --dim n=5 --target cpu:aarch64 --dump ir") == 0
    exe = supple.load("arm.supple")
    assert exe.inputs[0].shape == (5,)
    assert "aarch64" in exe.disassemble()
    assert any((tmp_path / "ir").iterdir())


def test_narrow_types_travel_as_raw_bytes():
    onnx.save(onnx.parser.parse_model(NARROW_MODEL), "narrow.onnx")
    x = A.astype(ml_dtypes.bfloat16)
    np.save("x.npy", x)
    assert command("run narrow.onnx x=x.npy -o out.npz") == 0
    assert np.load("out.npz")["y"].tobytes() == x.tobytes()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run absent.onnx", "cannot read 'absent.onnx'"),
        ("run add.onnx a=a.npy", "input 'b' is missing"),
        ("run add.onnx a.npy", "NAME=a.npy"),
        ("run add.onnx both.npz a=a.npy", "input 'a' is given twice"),
        ("run add.onnx a=add.onnx", "not a NumPy file"),
        ("run add.onnx both.npz -o absent/out.npz", "cannot write"),
        ("compile add.onnx -o absent/add.supple", "cannot save"),
        ("compile add.onnx -o ./add.onnx", "is the model itself"),
        ("compile add.onnx -o out --bound m=1..2", "no input has a dynamic dim 'm'"),
        ("inspect add.onnx --html add.onnx", "is the model itself"),
        ("bench add.onnx both.npz --trace add.onnx", "is the model itself"),
        ("inspect add.onnx --html absent/page.html", "'absent/page.html': No such file"),
        ("inspect both.npz", "both.npz"),
        ("verify add.onnx a=a.npy", "input 'b' is missing"),
    ],
)
def test_reports_a_failure_in_one_line(line, message, capsys):
    assert command(line) == 1
    (report,) = capsys.readouterr().err.splitlines()
    assert message in report


def test_a_damaged_header_is_the_fault_of_its_file(tmp_path, capsys):
    (tmp_path / "a.npy").write_bytes((tmp_path / "a.npy").read_bytes().replace(b"}", b"("))
    assert command("run add.onnx a=a.npy") == 1
    assert "cannot read 'a.npy': it is not a NumPy file" in capsys.readouterr().err


def test_a_wrong_command_line_exits_with_2():
    line = "-m supple compile add.onnx -o out --dim n"
    result = subprocess.run([sys.executable, *line.split()], capture_output=True, text=True)
    assert result.returncode == 2
    assert "expected NAME=SIZE" in result.stderr


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "examples:"),
        ("polish add.onnx", "invalid choice: 'polish'"),
        ("inspect add.onnx --json --html", "not allowed with"),
        ("inspect add.onnx --bound n=4", "expected NAME=MIN..MAX"),
        ("inspect add.onnx --dynamic a", "expected INPUT:AXIS"),
        ("inspect add.onnx --prefer 640x640", "expected sizes such as"),
        ("bench add.onnx --shapes a:1xN", "expected INPUT:1x3x640x640"),
        ("run add.onnx --shapes n=99999999999999999999999", "too large"),
        ("inspect add.onnx --minShapes=a:1xN", "expected INPUT:1x3x640x640"),
    ],
)
def test_says_what_is_wrong_with_a_command_line(line, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        command(line)
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("name", ["inspect", "verify", "compile", "run", "bench", "tune"])
def test_the_examples_in_the_help_are_understood(name, capsys):
    with pytest.raises(SystemExit, match="0"):
        command(f"{name} --help")
    examples = capsys.readouterr().out.split("examples:\n")[1].splitlines()
    assert examples
    for example in examples:
        assert command(example.removeprefix("  supple ")) == 1
        assert "cannot read" in capsys.readouterr().err


def test_inspects_in_each_form(tmp_path, capsys):
    assert command("compile add.onnx -o add.bin") == 0
    assert command("inspect add.bin") == 0
    assert "total  float32[n]" in capsys.readouterr().out
    assert command("inspect --json add.onnx") == 0
    assert json.loads(capsys.readouterr().out)["outputs"][0]["shape"] == ["n"]
    assert command("inspect add.onnx --html page.html") == 0
    assert command("inspect add.onnx --html") == 0
    assert capsys.readouterr().out == (tmp_path / "page.html").read_text() + "\n"


def test_exit_codes_tell_findings_from_failures(capsys):
    onnx.save(onnx.parser.parse_model(MODEL.replace("Add", "Sub")), "sub.onnx")
    onnx.save(parse("g (float[n] x) => (float[n] y) { y = example.Blur(x) }"), "blur.onnx")
    assert command("verify add.onnx both.npz") == 0
    assert command("verify sub.onnx --reference add.onnx") == 3
    assert "The first to differ is node 'total' (Sub)" in capsys.readouterr().out
    assert command("inspect blur.onnx") == 4
    assert "the operator example.Blur" in capsys.readouterr().out


def test_takes_the_shapes_of_trtexec(capsys):
    onnx.save(pyramid(), "net.onnx")
    ours = "--dim batch=1 --bound height=8..64 --bound width=4..32 --prefer height=16,width=8"
    theirs = "--minShapes=image:1x3x8x4 --optShapes=image:1x3x16x8 --maxShapes='image':1x3x64x32"
    assert command(f"compile net.onnx -o ours.supple {ours}") == 0
    assert "Intermediate tensors take at most" in capsys.readouterr().out
    assert command(f"compile net.onnx -o theirs.supple {theirs}") == 0
    assert supple.load("ours.supple").disassemble() == supple.load("theirs.supple").disassemble()


def test_takes_a_scalar_as_trtexec_writes_it():
    onnx.save(parse("g (float[n] x, float s) => (float[n] y) { y = Mul(x, s) }"), "scale.onnx")
    assert command("compile scale.onnx -o out --minShapes=x:2,s:scalar --maxShapes=s:,x:2") == 0
    assert supple.load("out").inputs[0].shape == (2,)


def test_makes_a_fixed_dim_dynamic(capsys):
    text = "g (float[1, 2, 3] x) => (float[1, 6] y) { y = Reshape(x, s) }"
    onnx.save(parse(text, s=ints(1, -1)), "fixed.onnx")
    np.save("x.npy", floats(4, 2, 3))
    assert command("run fixed.onnx --dynamic x:0 x=x.npy -o out.npz") == 0
    assert capsys.readouterr().out == "y: float32[4, 6]\n"


def test_shows_progress_on_a_terminal_and_stops_at_ctrl_c():
    screen, terminal = pty.openpty()
    line = "-m supple bench add.onnx both.npz --seconds 600 --threads 1"
    with subprocess.Popen([sys.executable, *line.split()], stderr=terminal) as process:
        os.close(terminal)
        shown = b""
        try:
            while b"timing for 600 s" not in shown:
                shown += os.read(screen, 1000)
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == -signal.SIGINT
    with suppress(OSError):  # This is how a terminal without a writer ends.
        while True:
            shown += os.read(screen, 1000)
    assert b"Traceback" not in shown
    os.close(screen)

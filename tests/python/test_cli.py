"""The `supple` command."""

import subprocess
import sys

import ml_dtypes
import numpy as np
import onnx.parser
import pytest

import supple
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
    ],
)
def test_reports_a_failure_in_one_line(line, message, capsys):
    assert command(line) == 1
    (report,) = capsys.readouterr().err.splitlines()
    assert message in report


def test_a_wrong_command_line_exits_with_2():
    line = "-m supple compile add.onnx -o out --dim n"
    result = subprocess.run([sys.executable, *line.split()], capture_output=True, text=True)
    assert result.returncode == 2
    assert "expected NAME=SIZE" in result.stderr

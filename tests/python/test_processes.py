"""Compiling and loading beside overwritten files, read-only folders, Ctrl-C and exits."""

import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import onnx
import pytest

import onnx_text
import supple
from supple import _core


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SUPPLE_CACHE_DIR", str(tmp_path / "cache"))


def product(value, columns=256):
    weights = np.full((256, columns), value, np.float32)
    return onnx_text.parse("g (float[n, 256] x) => (float[n, m] y) { y = MatMul(x, w) }", w=weights)


def convolutions(count):
    """Each has a width of its own, and so a kernel of its own."""
    nodes = " ".join(f"x{i + 1} = Conv<pads = [1, 1, 1, 1]>(x{i}, w{i})" for i in range(count))
    weights = {f"w{i}": np.ones((17 + i, 16 + i, 3, 3), np.float32) for i in range(count)}
    graph = f"g (float[n, 16, h, w] x0) => (float[n, c, h, w] x{count}) {{ {nodes} }}"
    return onnx_text.parse(graph, **weights)


def python(program, *arguments):
    """What it prints. A fault here ends the process that has it."""
    command = [sys.executable, "-c", program, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize("columns", [256, 16])
def test_a_loaded_executable_outlives_a_copy_over_its_file(columns):
    supple.compile(product(1)).save("model.supple")
    supple.compile(product(2, columns)).save("new.supple")
    program = """
import shutil, numpy as np, supple
vm = supple.VM(supple.load("model.supple"))
shutil.copyfile("new.supple", "model.supple")
print({*vm.run({"x": np.ones((1, 256), np.float32)})["y"].ravel().tolist()})
"""
    assert python(program) == "{256.0}\n"


def test_a_mapped_executable_stays_in_its_file_and_outlives_a_save():
    supple.compile(product(1)).save("model.supple")
    exe = supple.load("model.supple", mapped=True)
    assert os.path.abspath("model.supple") in Path("/proc/self/maps").read_text()
    supple.compile(product(2)).save("model.supple")
    assert (supple.VM(exe).run({"x": np.ones((1, 256), np.float32)})["y"] == 256).all()


@pytest.mark.parametrize("is_external", [False, True])
def test_a_model_that_is_being_overwritten_is_read_whole_or_refused(is_external):
    table = np.ones(1 << 20, np.float32)
    model = onnx_text.parse("g (int64[n] i) => (float[n] y) { y = Gather(t, i) }", t=table)
    onnx.save(model, "model.onnx", save_as_external_data=is_external, location="weights")
    program = """
import os, sys, threading, time, numpy as np, supple, supple.ort
content = open(sys.argv[1], "rb").read()
done = threading.Event()

def overwrite():
    while not done.is_set():
        with open(sys.argv[1], "wb") as file:
            file.write(content)
        time.sleep(np.random.uniform(0, 0.004))

def check(session):
    assert (session.run(None, {"i": np.arange(1 << 20)})[0] == 1).all()

writer = threading.Thread(target=overwrite, daemon=True)
writer.start()
for _ in range(40):
    try:
        check(supple.ort.InferenceSession("model.onnx"))
    except supple.Error as error:
        assert "internal" not in str(error), error
done.set()
writer.join()
os.environ["SUPPLE_CACHE_MB"] = "0"
session = supple.ort.InferenceSession("model.onnx")
open(sys.argv[1], "wb").close()
check(session)
print("whole")
"""
    assert python(program, "weights" if is_external else "model.onnx") == "whole\n"


WITHOUT_FOLDERS = """
import sys, tempfile, numpy as np, supple.cli, supple.ort
tempfile._candidate_tempdir_list = lambda: ["/proc"]
session = supple.ort.InferenceSession("model.onnx")
print(session.run(None, {"x": np.ones((1, 256), np.float32)})[0][0, 0])
sys.argv[1:] = ["run", "model.onnx", "x=x.npy"]
sys.exit(supple.cli.main())
"""


def test_compiling_needs_no_writable_folder(monkeypatch):
    onnx.save(product(1, 1), "model.onnx")
    np.save("x.npy", np.full((1, 256), 2, np.float32))
    # Permissions would not stop root, but nobody can make a file in /proc.
    monkeypatch.setenv("TMPDIR", "/proc")
    monkeypatch.setenv("SUPPLE_CACHE_DIR", "/proc")
    assert python(WITHOUT_FOLDERS) == "256.0\ny: float32[1, 1]\n[[512.]]\n"


def endless_constant():
    """Folding it takes 2,000 products, each a kernel call of its own."""
    nodes = " ".join(f"c{i + 1} = MatMul(c{i}, w)" for i in range(2000))
    square = np.eye(1000, dtype=np.float32)
    graph = f"g (float[1] x) => (float[?, ?] y) {{ {nodes} y = Add(c2000, x) }}"
    return onnx_text.parse(graph, c0=square, w=square)


@pytest.mark.parametrize(
    ("make", "last_dump", "never"),
    [
        (lambda: convolutions(60), "input.sir", "kernels.txt"),
        (lambda: convolutions(60), "kernels.txt", "assembly.s"),
        (endless_constant, "pack-weights.sir", "fold-constants.sir"),
    ],
    ids=["passes", "llvm", "folding"],
)
def test_ctrl_c_stops_a_compilation_and_its_work(make, last_dump, never, monkeypatch):
    model, ended, outcomes = make(), threading.Event(), []
    original = _core.compile

    def watched(*arguments):
        try:
            outcomes.append(original(*arguments))
        except supple.Error as error:
            outcomes.append(error)
        finally:
            ended.set()

    def press():
        while not (ended.wait(0.005) or any(Path("dump").glob(f"*{last_dump}"))):
            pass
        os.kill(os.getpid(), signal.SIGINT)

    monkeypatch.setattr(_core, "compile", watched)
    with pytest.raises(KeyboardInterrupt):
        threading.Thread(target=press).start()
        supple.compile(model, dump="dump")
    ended.wait()
    assert isinstance(outcomes[0], supple.Cancelled)
    assert not any(Path("dump").glob(f"*{never}"))
    monkeypatch.setattr(_core, "compile", original)
    assert supple.compile(product(1)).outputs[0].name == "y"


@pytest.mark.parametrize("stage", ["input.sir", "kernels.txt"])
def test_python_may_exit_while_a_daemon_thread_compiles(stage):
    onnx.save(convolutions(8), "model.onnx")
    program = """
import ctypes, glob, sys, threading, time, supple

# The compiler runs on while the process ends, as it would on a busy machine. Handlers run in
# reverse, so this one follows the destructors of all that the compiler makes.
libc = ctypes.CDLL(None)
getattr(libc, "__cxa_atexit")(libc.usleep, ctypes.c_void_p(500_000), None)

def compile_for_ever():
    while True:
        supple.compile("model.onnx", dump="dump")

threading.Thread(target=compile_for_ever, daemon=True).start()
while not glob.glob(f"dump/*{sys.argv[1]}"):
    time.sleep(0.005)
print("ends")
"""
    assert python(program, stage) == "ends\n"


@pytest.mark.parametrize(
    "start", ["threading.Thread(target=serve).start()", "atexit.register(serve)"]
)
def test_a_session_can_be_made_after_the_main_thread_has_ended(start):
    onnx.save(product(1, 20_000), "model.onnx")
    program = f"""
import atexit, threading

def serve():
    if threading.current_thread() is not threading.main_thread():
        threading.main_thread().join()
    import supple.ort
    print(supple.ort.InferenceSession("model.onnx").get_outputs()[0].name)

{start}
"""
    assert python(program) == "y\n"
    assert len(list(Path("cache").iterdir())) == 1

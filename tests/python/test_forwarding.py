"""A C++ program of ONNX Runtime 1.24, with the plugin or the forwarding library."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import onnxruntime
import pytest

import small_models
from hosts import ROOT, run
from plugin_sessions import claims, needs_plugin
from supple import ep

OLDEST = ROOT / "build-onnxruntime"
NEWEST = next((Path(onnxruntime.__file__).parent / "capi").glob("libonnxruntime.so.*"))
SONAME = "libonnxruntime.so.1"

pytestmark = [
    needs_plugin,
    pytest.mark.skipif(not OLDEST.exists(), reason="./dev.sh needs micromamba for ONNX Runtime"),
]

CAPTURING = """g (float[n] x, float[n] other) => (float[n] y) {
  length = Size(x)  limit = Constant<value_int=2>()  long = Greater(length, limit)
  y = If(long) <then_branch = yes () => (float[n] p) { p = Add(x, other) },
                else_branch = no () => (float[n] q) { q = Neg(other) }>
}"""


def build(program, *sources):
    headers, library = OLDEST / "include/onnxruntime/core/session", OLDEST / "lib"
    linking = [f"-L{library}", "-lonnxruntime", f"-Wl,--enable-new-dtags,-rpath,{library}"]
    run("c++", *sources, f"-I{headers}", "-o", program, *linking)
    return program


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    source = ROOT / "apps/ort_programs/timed.cc"
    return build(tmp_path_factory.mktemp("program") / "timed", "-std=c++20", source)


@pytest.fixture
def start(tmp_path):
    def start(*command, **variables):
        own = {"SUPPLE_VERBOSE": "1", "SUPPLE_CACHE_DIR": tmp_path / "cache"} | variables
        environment = os.environ | {name: str(value) for name, value in own.items()}
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    return start


@pytest.fixture
def agrees(program, start, tmp_path):
    """Runs a model as it is and then as asked, and gives what the second run wrote."""

    def check(*options, model=None, shapes=("1x3x20x30",), **variables):
        (tmp_path / "model.onnx").write_bytes(model or small_models.convolution()[0])
        arguments = ["2", tmp_path / "model.onnx", *shapes]
        runs = [start(program, *arguments), start(program, *options, *arguments, **variables)]
        assert [each.returncode for each in runs] == [0, 0], runs[1].stderr
        want, got = (float(re.search(r"magnitude (\S+)", each.stdout)[1]) for each in runs)
        assert got == pytest.approx(want, rel=1e-4)
        assert not runs[0].stderr
        return runs[1].stdout + runs[1].stderr

    return check


@pytest.fixture
def preload():
    return {"LD_PRELOAD": ep.get_forwarding_library_path()}


@pytest.fixture
def place(tmp_path):
    """A folder in which the forwarding library has ONNX Runtime's name."""
    (tmp_path / SONAME).symlink_to(ep.get_forwarding_library_path())
    return tmp_path


def test_the_program_registers_the_plugin(agrees):
    log = agrees("--plugin", ep.get_library_path())
    assert "ONNX Runtime 1.24" in log
    assert claims(log) == {"net": (0, 1)}


def test_a_branch_is_left_where_the_old_release_would_drop_its_input(agrees):
    model = small_models.parsed(CAPTURING)
    for size in "25":
        log = agrees("--plugin", ep.get_library_path(), model=model, shapes=[size, size])
        assert claims(log) == {"g": (1, 1)}


def test_preloading_changes_nothing_else(agrees, preload):
    assert claims(agrees(**preload)) == {"net": (0, 1)}
    assert "supple" not in agrees(**preload, SUPPLE_VERBOSE="0")


def test_a_program_that_registers_the_plugin_may_be_preloaded_too(agrees, preload):
    log = agrees("--plugin", ep.get_library_path(), **preload)
    assert (claims(log), "without Supple" in log) == ({"net": (0, 1)}, False)


def test_in_onnx_runtimes_place_it_finds_the_real_one_beside_it(agrees, place):
    (place / f"{SONAME}.real").symlink_to(OLDEST / "lib" / SONAME)
    log = agrees(LD_LIBRARY_PATH=place)
    assert claims(log) == {"net": (0, 1)}
    assert "version information" not in log


def test_the_real_one_may_be_named_and_newer(agrees, place):
    log = agrees(LD_LIBRARY_PATH=place, SUPPLE_ONNXRUNTIME=NEWEST)
    assert f"ONNX Runtime {onnxruntime.__version__}" in log
    assert claims(log) == {"net": (0, 1)}


@pytest.mark.parametrize(
    ("named", "message"),
    [
        ("", "cannot find the real ONNX Runtime"),
        ("/nowhere.so", "SUPPLE_ONNXRUNTIME does not name ONNX Runtime's library: /nowhere.so"),
        ("libm.so.6", "SUPPLE_ONNXRUNTIME does not name ONNX Runtime's library"),
    ],
)
def test_it_says_so_if_there_is_no_real_one(program, start, place, named, message):
    done = start(program, LD_LIBRARY_PATH=place, SUPPLE_ONNXRUNTIME=named)
    assert (done.returncode, message in done.stderr) == (1, True), done.stderr


def test_options_come_from_the_environment(agrees, preload, tmp_path):
    agrees(**preload, SUPPLE_OPTIONS=f" winograd=0  dump={tmp_path}/dump ")
    assert list((tmp_path / "dump" / "group0").iterdir())


@pytest.mark.parametrize(
    ("options", "cause"),
    [("winograd", "expected NAME=VALUE, got 'winograd'"), ("fast=1", "unknown option 'fast'")],
)
def test_a_session_that_cannot_have_supple_runs_and_says_why(agrees, preload, options, cause):
    log = agrees(**preload, SUPPLE_OPTIONS=options, SUPPLE_VERBOSE="0")
    assert re.search(f"supple: a session runs without Supple: .*{cause}", log)


def test_a_copy_without_the_plugin_says_so(agrees, tmp_path):
    copy = shutil.copy(ep.get_forwarding_library_path(), tmp_path)
    assert re.search("without Supple: .*libsupple_ep.so", agrees(LD_PRELOAD=copy))


def test_a_fault_of_the_model_is_not_blamed_on_supple(program, start, preload):
    done = start(program, "1", "missing.onnx", **preload)
    assert (done.returncode, "missing.onnx" in done.stderr) == (1, True)
    assert "supple" not in done.stderr


def test_a_release_that_is_too_old_is_passed_through(start, preload, tmp_path):
    (tmp_path / "old.c").write_text("""
      static const char* version(void) { return "1.17.3"; }
      static const void* base[] = {0, version};
      const void* OrtGetApiBase(void) { return base; }""")
    run("cc", "-shared", "-fPIC", "old.c", "-o", "old.so", cwd=tmp_path)
    client = """import ctypes, sys
real, first = (each.OrtGetApiBase for each in (ctypes.CDLL(sys.argv[1]), ctypes.CDLL(None)))
assert first() == real()"""
    done = start(sys.executable, "-c", client, tmp_path / "old.so", **preload)
    assert done.returncode == 0, done.stderr
    assert "needs ONNX Runtime 1.24 or later, and this is 1.17.3" in done.stderr


def test_it_says_when_preloading_did_not_reach_the_program(start, preload):
    assert not start(sys.executable, "-c", "pass", **preload).stderr
    done = start(sys.executable, "-c", "import onnxruntime", **preload)
    assert "directly, so it ran without Supple" in done.stderr


def test_a_c_program_gains_it_in_each_environment_though_it_asks_for_the_cpu(
    start, preload, tmp_path
):
    (tmp_path / "model.onnx").write_bytes(small_models.convolution()[0])
    (tmp_path / "main.c").write_text("""
      #include <onnxruntime_c_api.h>
      OrtStatus* OrtSessionOptionsAppendExecutionProvider_CPU(OrtSessionOptions*, int);
      int main(int count, char** arguments) {
        const OrtApi* api = OrtGetApiBase()->GetApi(12);
        for (int round = 0; round < 2; ++round) {
          OrtEnv* env; OrtSessionOptions* options; OrtSession* session;
          if (api->CreateEnv(ORT_LOGGING_LEVEL_ERROR, "c", &env) ||
              api->CreateSessionOptions(&options) ||
              OrtSessionOptionsAppendExecutionProvider_CPU(options, 1) ||
              api->CreateSession(env, arguments[1], round ? 0 : options, &session)) return 1;
          api->ReleaseSession(session); api->ReleaseSessionOptions(options); api->ReleaseEnv(env);
        }
      }""")
    built = build(tmp_path / "main", "-xc", tmp_path / "main.c")
    done = start(built, tmp_path / "model.onnx", **preload)
    assert (done.returncode, done.stderr.count("in 1 group")) == (0, 2), done.stderr

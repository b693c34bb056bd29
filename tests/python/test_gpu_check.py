"""The check for a GPU machine keeps to its budget, times one job at a time, and loses no result."""

import asyncio
import sys
import textwrap
import time

import numpy as np
import psutil
import pytest

from apps.gpu_check import results as results_module
from apps.gpu_check.check import Check, together, within
from apps.gpu_check.jobs import Jobs
from apps.gpu_check.model import float16_error
from apps.gpu_check.results import Results, State, speed_table
from apps.gpu_check.suite import Suite

PRELUDE = "import os, subprocess, sys, time\nfrom apps.gpu_check.channel import alone, send\n"


def program(text):
    return [sys.executable, "-u", "-c", PRELUDE + textwrap.dedent(text)]


@pytest.fixture
def check(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    return Check(Jobs(3), Results(tmp_path, "run", "a card"))


def saved(folder):
    """The summary's outcomes."""
    lines = (folder / "run.md").read_text().splitlines()
    return [line.removeprefix("- ") for line in lines if line.startswith("- ")]


def test_how_a_job_ends_is_its_outcome(check, tmp_path):
    texts = {
        "crash": "os.kill(os.getpid(), 9)",
        "wrong": "print('first'); sys.exit('it differs')",
        "absent": "print('it needs a package'); sys.exit(3)",
        "right": "print('3 input sets')",
    }
    asyncio.run(together(*(check.attempt(name, program(text)) for name, text in texts.items())))
    assert saved(tmp_path) == [
        "right: passed: 3 input sets",
        "absent: skipped: it needs a package",
        "crash: FAILED: Killed",
        "wrong: FAILED: it differs",
    ]
    assert "[wrong] first" in (tmp_path / "run.log").read_text()
    assert not check.results.all_passed


def test_the_budget_kills_jobs_with_their_children_and_keeps_what_came(check, tmp_path):
    endless = program("print(subprocess.Popen(['sleep', '600']).pid); time.sleep(600)")
    work = together(check.attempt("quick", program("")), check.attempt("endless", endless))
    start = time.monotonic()
    asyncio.run(within(3, work))
    assert 3 <= time.monotonic() - start < 30
    quick, unfinished = saved(tmp_path)
    assert quick == "quick: passed"
    child = int(unfinished.removeprefix("endless: UNFINISHED: "))
    assert not psutil.pid_exists(child) or psutil.Process(child).status() == psutil.STATUS_ZOMBIE
    assert not check.results.all_passed


def test_other_jobs_stand_still_while_one_is_alone(check, tmp_path):
    ticks, end = tmp_path / "ticks", tmp_path / "end"
    ticks.touch()
    ticking = f"""
        while not os.path.exists('{end}'):
            os.truncate('{ticks}', os.path.getsize('{ticks}') + 1)
            time.sleep(0.01)"""
    timed = f"""
        def growth():
            before = os.path.getsize('{ticks}')
            time.sleep(0.2)
            return os.path.getsize('{ticks}') - before
        while not growth(): pass
        with alone():
            growth()  # A signal takes a moment.
            send(growth=growth())
        while not growth(): pass
        open('{end}', 'w')"""
    records = []
    jobs = [
        check.attempt("a", program(ticking)),
        check.attempt("b", program(timed), records.append),
    ]
    asyncio.run(within(60, together(*jobs)))
    assert records == [{"growth": 0}]
    assert check.results.all_passed


@pytest.mark.parametrize(
    ("action", "detail"),
    [("time.sleep(600)", "it kept the other jobs stopped for too long"), ("os._exit(1)", "in")],
)
def test_a_job_that_hangs_or_dies_alone_frees_the_others(check, tmp_path, action, detail):
    check = Check(Jobs(2, alone_seconds=1), check.results)
    begun = tmp_path / "begun"
    stuck = program(f"with alone(): open('{begun}', 'w'); print('in'); {action}")
    waiting = program(f"while not os.path.exists('{begun}'): time.sleep(0.01)")
    asyncio.run(within(60, together(check.attempt("a", waiting), check.attempt("b", stuck))))
    assert saved(tmp_path) == ["a: passed", f"b: FAILED: {detail}"]


def test_a_sanitizer_s_finding_is_kept_before_its_job_ends(check, tmp_path):
    text = """
        print('========= COMPUTE-SANITIZER')
        print('========= Invalid __global__ write of size 4 bytes')
        print('=========     at map0')
        time.sleep(600)"""

    async def run_until_the_second_line():
        job = asyncio.ensure_future(check.attempt("memcheck", program(text)))
        while "at map0" not in (tmp_path / "run.log").read_text():
            await asyncio.sleep(0.01)
        job.cancel()
        await job

    asyncio.run(within(60, run_until_the_second_line()))
    assert saved(tmp_path) == ["memcheck: FAILED: Invalid __global__ write of size 4 bytes"]


def test_a_finding_fails_the_test_during_which_it_came(check, tmp_path):
    tests = """
        def test_clean(): print("========= RACECHECK SUMMARY: 0 hazards displayed")
        def test_racy(): print("========= Error: Race reported")"""
    (tmp_path / "test_some.py").write_text(textwrap.dedent(tests))
    asyncio.run(Suite(check, "race", [str(tmp_path), f"--rootdir={tmp_path}", "-s"]).run(1))
    assert saved(tmp_path) == [
        "race: FAILED: 2 passed, of 2",
        "race: test_some.py::test_racy: FAILED: Error: Race reported",
    ]


def test_tests_go_on_in_a_new_process_after_a_failure_or_a_crash(check, tmp_path):
    tests = """
        import os, onnxruntime, pytest
        spoiled = []
        def test_fault():
            spoiled.append(1)
            raise RuntimeError("illegal address")
        def test_crash(): os._exit(7)
        def test_skip(): pytest.skip()
        def test_no_reference(): onnxruntime.InferenceSession(b"no model")
        @pytest.mark.parametrize("i", range(5))
        def test_later(i): assert not spoiled"""
    (tmp_path / "test_some.py").write_text(textwrap.dedent(tests))
    (tmp_path / "test_broken.py").write_text("import what_the_machine_lacks")
    asyncio.run(Suite(check, "tests", [str(tmp_path), f"--rootdir={tmp_path}"]).run(2))
    total, *failures = saved(tmp_path)
    assert total == "tests: FAILED: 2 failed, 5 passed, 1 refused by ONNX Runtime, 1 skipped, of 9"
    broken, crash, fault = sorted(failures)
    assert broken.endswith("No module named 'what_the_machine_lacks'")
    assert crash.startswith("tests: test_some.py::test_crash: FAILED: its process ended")
    assert fault == "tests: test_some.py::test_fault: FAILED: RuntimeError: illegal address"


@pytest.mark.parametrize(("keywords", "passes"), [("test_one", True), ("no_such_test", False)])
def test_a_suite_passes_only_if_it_ran_something(check, tmp_path, keywords, passes):
    (tmp_path / "test_some.py").write_text("def test_one(): pass")
    asyncio.run(Suite(check, "tests", [str(tmp_path), "-k", keywords]).run(2))
    assert check.results.all_passed == passes


def test_the_table_holds_each_peer_against_its_goal():
    own = np.array([[1e-3, 2e-3, 4e-3], [1.1e-3, 2e-3, 4e-3], [1e-3, 2e-3, 4e-3]])
    times = {
        ("bert", "torch.compile"): own * 1.1,
        ("bert", "PyTorch"): own * [1, 3, 9],
        ("bert", "Supple"): own,
        ("gpt2", "PyTorch"): own,
    }
    lines = speed_table(times).splitlines()[2:]
    assert [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines] == [
        ["bert", "Supple", "1", "2", "4", "10%", "", ""],
        ["bert", "PyTorch", "1", "6", "36", "10%", "3", "2: met"],
        ["bert", "torch.compile", "1.1", "2.2", "4.4", "10%", "1.1", "1.2: missed"],
        ["gpt2", "PyTorch", "1", "2", "4", "10%", "", ""],
    ]


def test_many_failures_flood_neither_the_screen_nor_the_log(check, tmp_path, monkeypatch):
    monkeypatch.setattr(results_module, "LOGGED_CHARACTERS", 1000)
    for number in range(50):
        check.results.note(f"test {number}", State.FAILED)
        check.results.log("loud", "x" * 100)
    check.results.log("quiet", "still heard")
    assert check.results.summary(2).endswith("test 1: FAILED\n- 48 more failures are in run.md\n")
    assert len(saved(tmp_path)) == 50
    log = (tmp_path / "run.log").read_text()
    assert len(log) < 1100 and "[loud] is cut here" in log and "still heard" in log


def test_float16_is_compared_unless_a_model_selects():
    want = {"y": np.float32([1, -4])}
    assert float16_error({"y": np.float32([1.5, -4])}, want) == 0.125
    assert np.isnan(float16_error({"y": np.float32([np.nan, -4])}, want))
    assert float16_error({"y": np.float32([1])}, want) == np.inf
    assert float16_error(want | {"i": np.array([2])}, want | {"i": np.array([1])}) is None

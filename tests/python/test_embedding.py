"""Serving, state and control, from Python."""

import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import onnx_text
import supple
from apps.benchmark import sharing


def compiled(graph):
    return supple.compile(onnx_text.parse(graph))


def floats(*values):
    return np.array(values, np.float32)


@pytest.fixture(scope="module")
def history():
    """Appends x to the past, and then picks an element, which can fail."""
    return compiled("""
        history (float[n] past, float[m] x, int64 at) => (float[k] present, float picked) {
          present = Concat<axis = 0>(past, x)
          picked = Gather(present, at)
        }""")


@pytest.fixture(scope="module")
def counter():
    """Adds `trips` to `count`, one at a time."""
    return compiled("""
        counter (int64 trips, float count) => (float total) {
          total = Loop(trips, "", count) <
            body = step (int64 i, bool go, float sum) => (bool again, float next) {
              one = Constant<value_float = 1.0>()
              again = Identity(go)
              next = Add(sum, one)
            }>
        }""")


@pytest.fixture(scope="module")
def gram():
    return compiled("""
        gram (float[n, 8] x) => (float[n] y, int64[1, m] positive) {
          t = Transpose(x)
          products = MatMul(x, t)
          again = MatMul(products, products)
          axes = Constant<value_ints = [1]>()
          y = ReduceMax<keepdims = 0>(again, axes)
          positive = NonZero(y)
        }""")


def rows(n):
    return np.random.default_rng(n).integers(-2, 3, (n, 8)).astype(np.float32)


def gram_of(x):
    return (x @ x.T @ x @ x.T).max(axis=1)


ENDLESS = {"trips": np.int64(2**62), "count": np.float32(0)}
THREE = {"trips": np.int64(3), "count": np.float32(0)}
FIRST = np.int64(0)


def test_state_is_carried_read_overridden_and_reset(history):
    vm = supple.VM(history, state={"past": "present"})
    assert vm.state("past") is None
    with pytest.raises(supple.Error, match="input 'past' is missing, and has no state yet"):
        vm.run({"x": floats(1), "at": FIRST})
    assert vm.run({"past": floats(), "x": floats(1, 2), "at": FIRST}) == {"picked": 1}
    assert vm.run({"x": floats(3), "at": np.int64(2)}) == {"picked": 3}
    vm.state("past")[:] = 0
    assert vm.state("past").tolist() == [1, 2, 3]
    vm.run({"past": floats(7), "x": floats(8), "at": FIRST})
    assert vm.state("past").tolist() == [7, 8]
    vm.reset_state()
    assert vm.state("past") is None


def test_a_failed_run_leaves_the_state(history):
    vm = supple.VM(history, state={"past": "present"})
    vm.run({"past": floats(1), "x": floats(2), "at": FIRST})
    with pytest.raises(supple.Error, match="Gather"):
        vm.run({"x": floats(3), "at": np.int64(9)})
    with pytest.raises(supple.Error, match="room for 0"):
        vm.run({"x": floats(3), "at": FIRST}, buffers={"picked": floats()})
    vm.trim()
    assert vm.state("past").tolist() == [1, 2]


def test_outputs_arrive_in_the_callers_buffers(gram):
    vm = supple.VM(gram)
    buffers = {"y": np.empty(100, np.float32), "positive": np.empty((10, 10), np.int64)}
    for n in (100, 7, 1):
        outputs = vm.run({"x": rows(n)}, buffers=buffers)
        np.testing.assert_array_equal(outputs["y"], gram_of(rows(n)))
        np.testing.assert_array_equal(outputs["positive"], np.nonzero(outputs["y"]))
        assert all(np.shares_memory(outputs[name], buffers[name]) for name in buffers)


def test_wrong_buffers_are_refused(gram):
    x = rows(4)
    frozen = np.empty(4, np.float32)
    frozen.flags.writeable = False
    for name, buffer, cause in [
        ("y", floats(0, 0, 0), r"output 'y': it is float32\[4\], and its buffer has room for 3"),
        ("y", np.empty(4), "output 'y': expected a buffer of float32, got one of float64"),
        ("y", np.empty(8, np.float32)[::2], "output 'y': expected a writable, contiguous"),
        ("y", frozen, "output 'y': expected a writable, contiguous"),
        ("y", x[3], "output 'y': its buffer overlaps input 'x'"),
        ("z", floats(), "unknown output 'z': the model gives 'y', 'positive'"),
    ]:
        with pytest.raises(supple.Error, match=cause):
            supple.VM(gram).run({"x": x}, buffers={name: buffer})


def test_timeouts_and_should_stop_end_an_endless_loop(counter):
    vm = supple.VM(counter, state={"count": "total"})
    vm.run(THREE)
    endless = {"trips": ENDLESS["trips"]}
    with pytest.raises(supple.DeadlineExceeded):
        vm.run(endless, timeout=0.02)
    answers = iter([False, False, True])
    with pytest.raises(supple.Cancelled):
        vm.run(endless, should_stop=lambda: next(answers))
    with pytest.raises(ZeroDivisionError):
        vm.run(endless, should_stop=lambda: 1 / 0)
    with pytest.raises(supple.Error, match="from within one of its own runs"):
        vm.run(endless, should_stop=vm.trim)
    vm.run({"trips": np.int64(2)}, timeout=float("inf"))
    vm.run({"trips": np.int64(0)}, timeout=10**400)
    assert vm.state("count") == 5


def test_ctrl_c_stops_an_endless_loop(counter):
    vm = supple.VM(counter)
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()
        vm.run(ENDLESS)
    assert vm.run(THREE) == {"total": 3}


def start_endless(pool, vm):
    started = threading.Event()
    running = pool.submit(vm.run, ENDLESS, should_stop=started.set)
    started.wait()
    return running


def test_throughput_mode_runs_requests_beside_an_endless_one(counter):
    vm = supple.VM(counter, mode="throughput")
    assert vm.threads == 1
    with ThreadPoolExecutor() as pool:
        running = start_endless(pool, vm)
        assert vm.run(THREE) == {"total": 3}
        vm.cancel()
        assert isinstance(running.exception(), supple.Cancelled)
    assert vm.run(THREE) == {"total": 3}


def test_concurrent_runs_go_beside_an_endless_one(counter):
    vm = supple.VM(counter, threads=2, concurrent_runs=2)
    assert vm.threads == 2
    with ThreadPoolExecutor() as pool:
        running = start_endless(pool, vm)
        assert vm.run(THREE, trim=True) == {"total": 3}
        vm.cancel()
        assert isinstance(running.exception(), supple.Cancelled)
    with pytest.raises(supple.Error, match="takes no profile"):
        supple.VM(counter, concurrent_runs=2, profile=True)


@pytest.mark.parametrize("series_per_node", [False, True])
def test_runs_side_by_side_continue_one_series(series_per_node):
    model = onnx_text.parse("""g (float[n, n] x) => (float[n, n] y) {
      r = RandomUniformLike(x)
      y = MatMul(r, r)
    }""")
    exe = supple.compile(model)

    def first_draws(vm, map):
        inputs = [{"x": np.zeros((200, 200), np.float32)}] * 40
        return {outputs["y"].tobytes() for outputs in map(vm.run, inputs)}

    options = {"seed": 7, "series_per_node": series_per_node}
    with ThreadPoolExecutor(2) as pool:
        together = first_draws(supple.VM(exe, mode="throughput", **options), pool.map)
    assert len(together) == 40
    assert together == first_draws(supple.VM(exe, **options), map)


def test_a_node_has_one_series_at_preferred_and_other_sizes():
    model = onnx_text.parse("g (float[n] x) => (float[n] y) { y = RandomUniformLike(x) }")
    vm = supple.VM(supple.compile(model, preferred=[{"n": 2}]), seed=7, series_per_node=True)
    assert vm.run({"x": floats(0, 0)})["y"][0] != vm.run({"x": floats(0, 0, 0)})["y"][0]


def test_throughput_mode_gives_each_thread_its_own_answers(gram):
    vm = supple.VM(gram, mode="throughput")
    sizes = list(range(1, 100)) * 3
    with ThreadPoolExecutor(8) as pool:
        for n, outputs in zip(
            sizes, pool.map(lambda n: vm.run({"x": rows(n)}), sizes), strict=True
        ):
            np.testing.assert_array_equal(outputs["y"], gram_of(rows(n)))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_can_use_a_vm_that_was_running_at_the_fork(counter):
    vm = supple.VM(counter, state={"count": "total"})
    vm.run(THREE)
    with ThreadPoolExecutor() as pool:
        running = start_endless(pool, vm)
        if (child := os.fork()) == 0:
            try:
                vm.run({"trips": np.int64(4)}, timeout=30)
                os._exit(int(vm.state("count")))
            finally:
                os._exit(1)
        vm.cancel()
        assert isinstance(running.exception(), supple.Cancelled)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_that_closes_its_descriptors_loads_its_own_code():
    double, triple = (
        compiled(f"g (float[n] x) => (float[n] y) <float k = {{{k}}}> {{ y = Mul(x, k) }}")
        for k in (2, 3)
    )
    number = os.dup(0)  # The lowest that is free, which the next library takes.
    os.close(number)
    supple.VM(double)
    if (child := os.fork()) == 0:
        try:
            os.close(number)
            os._exit(int(supple.VM(triple).run({"x": floats(1)})["y"][0]))
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 3


def test_python_may_exit_while_daemon_threads_run():
    program = """
import sys, threading, time, numpy, supple

def nap(x=None):
    time.sleep(0.001)
    return x

def serve(vm, should_stop, has_run):
    while True:
        vm.run({"x": numpy.ones(9, "f")}, should_stop=should_stop)
        has_run.set()

plain = supple.compile("def @main(%x: f32[n]) -> (f32[n],) { (%x,) }")
operator = supple.CustomOperator("my.Nap", "(f32[n]) -> f32[n]", nap)
custom = supple.compile(sys.stdin.buffer.read(), custom_operators=[operator])
for exe, should_stop in [(plain, None), (plain, nap), (custom, None)]:
    has_run = threading.Event()
    threading.Thread(None, serve, args=(supple.VM(exe), should_stop, has_run), daemon=True).start()
    has_run.wait()

# Keeps Python at its shutdown until each thread has asked for the GIL.
class Slow:
    def __del__(self, sleep=time.sleep):
        sleep(0.1)

sys.modules["slow"] = Slow()
"""
    model = onnx_text.parse("g (float[n] x) => (float[n] y) { y = my.Nap(x) }", {"my": 1})
    done = subprocess.run([sys.executable, "-c", program], input=model.SerializeToString())
    assert done.returncode == 0


def test_the_memory_limit_refuses_a_run_and_trim_empties_the_pool(gram):
    vm = supple.VM(gram, threads=2, memory_limit=2**21)
    with pytest.raises(supple.OutOfMemory, match="node .*the memory limit is 2097152 bytes"):
        vm.run({"x": rows(2000)})
    np.testing.assert_array_equal(vm.run({"x": rows(200)})["y"], gram_of(rows(200)))
    assert 200 * 200 * 4 < vm.held_bytes() <= 2**21
    vm.trim()
    assert vm.held_bytes() < 4096
    np.testing.assert_array_equal(vm.run({"x": rows(200)})["y"], gram_of(rows(200)))


def test_pinning_lasts_for_the_run(counter):
    before = os.sched_getaffinity(0)
    during = []
    vm = supple.VM(counter, pin_cores=1, pin_one_per_core=True)
    assert vm.threads == 1
    with pytest.raises(supple.Cancelled):
        vm.run(ENDLESS, should_stop=lambda: during.append(os.sched_getaffinity(0)) or during[1:])
    assert during[-1] == {min(before)}
    assert os.sched_getaffinity(0) == before


def test_sixteen_vms_share_the_weights(tmp_path):
    weights = np.random.default_rng(0).random((2048, 4096), np.float32)
    model = onnx_text.parse(
        "dense (float[n, 2048] x) => (float[n, 4096] y) { y = MatMul(x, w) }", w=weights
    )
    supple.compile(model).save(tmp_path / "dense.supple")
    growth, _ = sharing.measure(tmp_path / "dense.supple", {"x": weights[:4, :2048]}, 16)
    assert weights.nbytes < growth[0] < 1.25 * weights.nbytes
    assert growth[-1] - growth[0] < 0.5 * weights.nbytes


def test_an_idle_vm_uses_no_processor(gram):
    def switches():
        total = 0
        for thread in workers:
            with open(f"/proc/self/task/{thread}/status") as status:
                fields = dict(line.split(":", 1) for line in status)
            if "sleeping" not in fields["State"]:
                return None
            total += int(fields["voluntary_ctxt_switches"])
        return total

    others = set(os.listdir("/proc/self/task"))
    vm = supple.VM(gram, threads=4)
    vm.run({"x": rows(500)})
    workers = set(os.listdir("/proc/self/task")) - others
    assert len(workers) == 3
    for _ in range(100):
        before = switches()
        time.sleep(0.1)
        if before is not None and switches() == before:
            return
    pytest.fail("the workers never stay asleep")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"mode": "fast"}, "mode: expected 'latency' or 'throughput'"),
        ({"mode": "throughput", "threads": 2}, "throughput mode runs each request on its caller"),
        ({"mode": "throughput", "state": {"past": "present"}}, "it takes no state"),
        ({"pin_cores": 10**6}, "cannot pin to 1000000 cores"),
        ({"memory_limit": 0}, "memory_limit: expected an integer from 1"),
        ({"state": ["past"]}, "state: expected a mapping"),
        ({"state": {"present": "past"}}, "unknown input 'present'"),
        ({"state": {"past": "picked"}}, "output 'picked' cannot be the state of input 'past'"),
    ],
)
def test_wrong_options_are_refused(history, options, cause):
    with pytest.raises(supple.Error, match=cause):
        supple.VM(history, **options)

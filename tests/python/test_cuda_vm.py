"""The VM on a GPU: device tensors, streams, memory, state, and what can go wrong."""

import ctypes
import gc
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_int64, c_size_t, c_void_p
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import small_models
import stand_in
import supple
from dlpack_peers import Consumer, Producer
from single_node import floats

DOUBLE = """def @main(%x: f32[n, m]) -> (y: f32[n, m]) {
  %y = add(%x, %x) from "the sum"
  (%y,)
}"""
PICK = """def @main(%x: f32[n], %at: i64[m]) -> (y: f32[m]) {
  %y = gather(%x, %at, follows=[-1], shape=[m]) from "the pick"
  (%y,)
}"""
TOTAL = """def @main(%x: f32[n], %at: i64[n], %sum: f32[n]) -> (y: f32[n], next: f32[n]) {
  %next = add(%sum, gather(%x, %at, follows=[-1], shape=[n]))
  (neg(%next), %next)
}"""
REPEAT = """def @repeat[n, trips](%x: f32[n]) -> f32[n] {
  if trips == 0 { %x } else { @repeat[n, trips - 1](neg(%x)) }
}
def @main(%x: f32[n], %trips: i64[]) -> (y: f32[n]) {
  match_values(%trips) : [trips in [0, 1000000000]]
  (@repeat[n, trips](%x),)
}"""


@cache
def compiled(source):
    return supple.compile(source, target=stand_in.TARGET)


def open_vm(source=DOUBLE, **options):
    return supple.VM(compiled(source), threads=1, **options)


def on_device(x):
    return open_vm(device_outputs=True).run({"x": x / 2})["y"]


def used_bytes():
    gc.collect()
    return stand_in.ask("used_bytes", 0)


@pytest.fixture
def context():
    with stand_in.context():
        yield


def test_device_tensors_go_in_and_come_out_without_a_copy():
    x = floats(3, 5)
    given, vm = on_device(x), open_vm(device_outputs=True)
    y = vm.run({"x": given})["y"]
    assert (y.shape, y.dtype, y.device, y.__dlpack_device__()) == ((3, 5), np.float32, 0, (2, 0))
    assert repr(y) == "DeviceArray(float32, shape=(3, 5), device=0)"
    assert_array_equal(y.numpy(), 2 * x)
    with stand_in.counting() as counts:
        vm.run({"x": given})
    assert (counts["bytes in"], counts["bytes within"], counts["copies out"]) == (0, 0, 1)


def test_an_output_outlives_its_vm_and_later_runs():
    vm = open_vm(device_outputs=True)
    inputs = [floats(4, n) for n in (9, 0, 9, 9, 700, 9, 9, 9)]
    outputs = [vm.run({"x": x})["y"] for x in inputs]
    del vm
    for x, y in zip(inputs, outputs, strict=True):
        assert_array_equal(y.numpy(), 2 * x, strict=True)


def test_a_consumer_gets_a_capsule_and_no_copy():
    y = on_device(x := floats(2, 3))
    assert_array_equal(open_vm().run({"x": SimpleNamespace(__dlpack__=y.__dlpack__)})["y"], 2 * x)
    for request in ({"copy": True}, {"dl_device": (1, 0)}):
        with pytest.raises(BufferError, match="numpy"):
            y.__dlpack__(**request)


@pytest.mark.parametrize(
    "most, version", [(None, None), ((0, 8), None), ((1, 0), (1, 0)), ((2, 3), (1, 0))]
)
def test_a_capsule_has_strides_and_a_version_that_its_consumer_knows(context, most, version):
    start, x = used_bytes(), floats(2, 3)
    consumer = Consumer(on_device(x), max_version=most)
    assert (consumer.version, consumer.flags, consumer.strides) == (version, 0, [3, 1])
    assert_array_equal(stand_in.download(consumer.address, floats(2, 3)), x)
    consumer.drop()
    on_device(x).__dlpack__(max_version=most)
    assert used_bytes() == start


def test_a_read_only_tensor_is_an_input_and_state_does_not_share_it(context):
    x, vm = floats(300), open_vm(TOTAL, state={"sum": "next"})
    given = Producer(stand_in.upload(x), x.shape, is_read_only=True)
    vm.run({"x": given, "at": np.arange(300), "sum": given})
    assert_allclose(vm.run({"x": given, "at": np.arange(300)})["y"], -3 * x, 1e-6)
    assert_array_equal(stand_in.download(given.address, floats(300)), x)


@pytest.mark.parametrize("kind", ["default", "blocking", "named"])
@pytest.mark.parametrize("then", ["reuse", "trim", "end"])
def test_a_dropped_output_is_left_alone_while_its_consumer_s_stream_reads_it(context, kind, then):
    stream = None if kind == "default" else stand_in.make_stream(is_blocking=kind == "blocking")
    vm = open_vm(device_outputs=True, stream=stand_in.make_stream())
    x, read = floats(30, 40), floats(30, 40)
    consumer = Consumer(vm.run({"x": x})["y"], stream=stream if kind == "named" else None)
    stand_in.queue_download(consumer.address, read, stream)
    if then == "end":
        del vm
    consumer.drop()
    if then == "trim":
        vm.trim()
    if then == "reuse":
        later = [Consumer(vm.run({"x": -x})["y"]) for _ in range(6)]
        assert consumer.address in [each.address for each in later]
        for each in later:
            each.drop()
    stand_in.call("cuStreamSynchronize", c_void_p(stream))
    assert_array_equal(read, 2 * x)


@pytest.mark.parametrize("is_blocking", [False, True])
@pytest.mark.parametrize("elsewhere", [False, True])
def test_a_host_s_capture_survives_all_that_a_vm_does(context, is_blocking, elsewhere):
    stream, x = stand_in.make_stream(is_blocking), floats(30, 40)

    def use_a_vm():
        vm = supple.VM(supple.compile(DOUBLE, target=stand_in.TARGET), device_outputs=True)
        for rows in range(1, 13):
            y = vm.run({"x": x[:rows]})["y"]
            assert_array_equal(y.numpy(), 2 * x[:rows])
            Consumer(y, stream=[None, stream][rows % 2]).drop()
        vm.trim()
        state = open_vm(TOTAL, state={"sum": "next"})
        state.run({"x": x[0], "at": np.arange(40), "sum": x[0]})
        assert_array_equal(state.state("sum"), 2 * x[0])

    with stand_in.capturing(stream), ThreadPoolExecutor(1) as thread:
        thread.submit(use_a_vm).result() if elsewhere else use_a_vm()


def test_a_run_in_a_stream_that_is_being_captured_is_refused_and_spoils_nothing(context):
    stream, x = stand_in.make_stream(), floats(2, 3)
    vm, other = open_vm(stream=stream), open_vm(stream=stream, device_outputs=True)
    y = other.run({"x": x})["y"]
    with stand_in.capturing(stream):
        for attempt in (lambda: vm.run({"x": x}), lambda: open_vm(stream=stream)):
            with pytest.raises(supple.Error, match="taken by the capture of a CUDA graph"):
                attempt()
        assert_array_equal(y.numpy(), 2 * x)
        del y, other
    assert_array_equal(vm.run({"x": x})["y"], 2 * x)


@pytest.mark.parametrize("call", ["cuCtxSynchronize", "cuMemAlloc_v2", "cuStreamSynchronize"])
def test_the_host_s_own_calls_still_spoil_its_capture_after_a_run(context, call):
    stream = stand_in.make_stream()
    arguments = (byref(c_void_p()), c_size_t(8)) if "Alloc" in call else (c_void_p(stream),)
    with pytest.raises(stand_in.Fault, match="^901"), stand_in.capturing(stream):
        open_vm().run({"x": floats(2, 3)})
        with pytest.raises(stand_in.Fault, match="^900"):
            stand_in.call(call, *arguments)


def test_copies_of_any_size_pass_through_a_bounded_amount_of_pinned_memory():
    with stand_in.counting() as counts:
        vm = open_vm()
    assert counts["pinned bytes"] < 5 << 20
    inputs = [floats(*shape) for shape in [(1300, 1001), (3, 5), (512, 512), (700, 900)]]
    for _ in range(2):
        with stand_in.counting() as counts:
            for x in inputs:
                assert_array_equal(vm.run({"x": x})["y"], 2 * x)
        assert (counts["pageable copies"], counts["pinned bytes"], counts["waits"]) == (0, 0, 4)
    assert counts["allocations"] == 0


def test_the_host_s_own_pinned_memory_is_copied_directly(context):
    vm, memory, count = open_vm(), c_void_p(), 1 << 19
    stand_in.call("cuMemAllocHost_v2", byref(memory), c_size_t(8 * count))
    x, y = np.frombuffer((ctypes.c_float * (2 * count)).from_address(memory.value), "f").reshape(
        2, 2, -1
    )
    x[:] = floats(*x.shape)
    with stand_in.counting() as counts:
        vm.run({"x": x}, buffers={"y": y})
    assert_array_equal(y, 2 * x)
    assert (counts["copies in"], counts["copies out"], counts["pageable copies"]) == (1, 2, 0)
    stand_in.call("cuMemFreeHost", memory)


def test_other_threads_run_while_the_driver_compiles():
    exe = supple.compile(DOUBLE, target=stand_in.TARGET)
    stand_in.ask("probe_compiling", ctypes.pythonapi.PyGILState_Check)
    with stand_in.counting() as counts:
        supple.VM(exe)
    stand_in.ask("probe_compiling", None)
    assert (counts["modules"], counts["probe"]) == (1, 0)


@pytest.mark.parametrize(
    "view, expected",
    [
        ({"shape": (4, 6)}, lambda x: x),
        ({"shape": (3, 5), "offset": 4}, lambda x: x.ravel()[1:16].reshape(3, 5)),
        ({"shape": (6, 4), "strides": (1, 6)}, lambda x: x.T),
        ({"shape": (4, 3), "strides": (-6, 2), "offset": 72}, lambda x: x[::-1, ::2]),
        ({"shape": (2, 6), "strides": (0, 1)}, lambda x: x[[0, 0]]),
    ],
    ids=["dense", "misaligned", "transposed", "reversed", "broadcast"],
)
def test_any_view_of_device_memory_is_an_input(context, view, expected):
    x, vm = floats(4, 6), open_vm()
    # The upload is still queued in the default stream, which the VM's own must follow.
    producer = Producer(stand_in.upload(x), **view)
    assert_array_equal(vm.run({"x": producer})["y"], 2 * expected(x))
    assert producer.streams == [1]


def test_the_host_s_stream_gets_the_work_and_producers_are_told_of_it(context):
    x, stream = floats(4, 6), stand_in.make_stream()
    vm = open_vm(stream=stream)
    producer = Producer(stand_in.upload(x, stream), x.shape)
    assert_array_equal(vm.run({"x": producer})["y"], 2 * x)
    assert producer.streams == [stream]
    transposed = Producer(stand_in.upload(x, stream), (6, 4), strides=(1, 6))
    assert_array_equal(vm.run({"x": transposed})["y"], 2 * x.T)
    del vm
    stand_in.call("cuStreamSynchronize", c_void_p(stream))


def test_a_run_leaves_the_thread_s_context_as_it_was():
    with ThreadPoolExecutor(1) as thread:
        thread.submit(open_vm().run, {"x": floats(2, 2)}).result()
        with pytest.raises(stand_in.Fault, match="^201"):  # No context is current.
            thread.submit(stand_in.call, "cuCtxSynchronize").result()


def test_an_output_goes_to_the_caller_s_buffer_in_either_memory(context):
    x, vm, room = floats(2, 3), open_vm(), np.zeros(8, np.float32)
    address = stand_in.upload(room)
    y = vm.run({"x": x}, buffers={"y": Producer(address, (8,))})["y"]
    assert_array_equal(y.numpy(), 2 * x)
    assert_array_equal(stand_in.download(address, floats(6)), 2 * x.ravel())
    assert np.shares_memory(vm.run({"x": x}, buffers={"y": room})["y"], room)
    assert_array_equal(room[:6], 2 * x.ravel())
    for buffer, words in [
        (Producer(address, (5,)), "room for 5 elements"),
        (Producer(address, (4,), strides=(2,)), "not contiguous"),
        (Producer(address, (8,), device=1), "on CUDA device 1"),
        (Producer(address, (8,), is_read_only=True), "read-only"),
    ]:
        with pytest.raises(supple.Error, match=f"output 'y'.*{words}"):
            vm.run({"x": x}, buffers={"y": buffer})


def test_a_tensor_that_the_vm_cannot_reach_is_refused():
    with pytest.raises(supple.Error, match="input 'x'.*CUDA device 1.*the VM uses device 0"):
        open_vm().run({"x": Producer(256, (2, 2), device=1)})
    exe = supple.compile(DOUBLE)
    with pytest.raises(supple.Error, match="input 'x'.*CUDA device 0.*is for the CPU"):
        supple.VM(exe).run({"x": on_device(floats(2, 2))})
    with pytest.raises(supple.Error, match="compiled for CUDA"):
        supple.VM(exe, device_outputs=True)


def test_a_check_that_fails_on_the_device_names_its_node_and_leaves_the_vm_usable():
    vm, x = open_vm(PICK), floats(9)
    for bad in (9, -10):
        with pytest.raises(supple.Error, match=f"^the pick: index {bad} is out of range.* 9$"):
            vm.run({"x": x, "at": np.int64([0, bad, 3])})
        assert_array_equal(vm.run({"x": x, "at": np.int64([8, -9])})["y"], x[[8, 0]])


def test_state_stays_on_the_device_and_survives_a_failure():
    vm, x, at = open_vm(TOTAL, state={"sum": "next"}), floats(300), np.arange(300)
    vm.run({"x": x, "at": at, "sum": x})
    with pytest.raises(supple.Error, match="out of range"):
        vm.run({"x": x, "at": at + 1})
    assert_allclose(vm.run({"x": x, "at": at})["y"], -3 * x, 1e-6)
    assert_allclose(vm.state("sum"), 3 * x, 1e-6)
    with stand_in.counting() as counts:
        vm.run({"x": x, "at": at})
    assert (counts["copies in"], counts["copies within"], counts["copies out"]) == (2, 0, 2)


def test_state_of_changing_size_is_that_of_the_cpu():
    model, frames = small_models.tracker()
    state = {"tracks": "next_tracks", "frames": "next_frames"}
    gpu, cpu = open_vm(model, state=state), supple.VM(supple.compile(model), state=state)
    frames[0] |= {"tracks": floats(0), "frames": np.array(0)}
    for inputs in frames:
        assert_allclose(gpu.run(inputs)["shown"], cpu.run(inputs)["shown"], 1e-6, strict=True)


@pytest.mark.parametrize("device_outputs", [False, True])
def test_the_steady_state_allocates_nothing(device_outputs):
    vm = open_vm(device_outputs=device_outputs)
    inputs = [floats(7, n) for n in (500, 3, 90)]
    for x in inputs * 8:
        vm.run({"x": x})
    with stand_in.counting() as counts:
        for x in inputs * 8:
            vm.run({"x": x})
    assert (counts["allocations"], counts["modules"]) == (0, 0)


def test_vms_share_their_weights_and_give_all_memory_back():
    start = used_bytes()
    model, (inputs, *_) = small_models.ranker()
    exe = supple.compile(model, target=stand_in.TARGET)
    first = supple.VM(exe, device_outputs=True)
    with stand_in.counting() as counts:
        second = supple.VM(exe)
    assert (counts["modules"], counts["copies in"]) == (0, 0)
    idle = used_bytes()
    second.run(inputs)
    assert idle < used_bytes() <= idle + second.held_bytes()
    second.trim()
    assert used_bytes() == idle
    output = first.run(inputs)
    del exe, first, second
    assert used_bytes() > start
    del output
    assert used_bytes() == start


def test_the_memory_limit_holds_on_the_device():
    vm, large = open_vm(memory_limit=1 << 20, device_outputs=True), on_device(floats(600, 500))
    with pytest.raises(supple.OutOfMemory, match="the sum: .*CUDA device 0.*limit is 1048576"):
        vm.run({"x": large})
    assert vm.run({"x": floats(10, 500)})["y"].shape == (10, 500)


def test_a_full_device_is_a_clear_error_and_the_pool_makes_room_first():
    vm = open_vm()
    stand_in.ask("set_capacity", 0, c_int64(used_bytes() + 300_000))
    try:
        for rows in (10, 20, 30):
            assert_array_equal(vm.run({"x": (x := floats(rows, 1000))})["y"], 2 * x)
        with pytest.raises(
            supple.OutOfMemory, match="the sum: cannot allocate 200000 bytes on CUDA"
        ):
            vm.run({"x": floats(50, 1000)})
        assert_array_equal(vm.run({"x": x})["y"], 2 * x)
    finally:
        stand_in.ask("set_capacity", 0, c_int64(1 << 34))


def test_a_loop_that_never_waits_can_be_stopped():
    vm, x = open_vm(REPEAT), floats(4)
    endless = {"x": x, "trips": np.array(10**9)}
    with pytest.raises(supple.DeadlineExceeded):
        vm.run(endless, timeout=0.02)
    questions = iter(range(3))
    with pytest.raises(supple.Cancelled):
        vm.run(endless, should_stop=lambda: next(questions) == 2)
    assert_array_equal(vm.run({"x": x, "trips": np.array(101)})["y"], -x)


def test_the_host_stays_only_a_little_ahead_of_the_device():
    vm = open_vm(REPEAT)
    stand_in.ask("longest_queue")
    vm.run({"x": floats(4), "trips": np.array(1000)})
    assert 32 < stand_in.ask("longest_queue") <= 70


def test_requests_run_side_by_side_in_throughput_mode():
    vm, inputs = open_vm(mode="throughput"), [floats(3, n) for n in range(40)]
    with ThreadPoolExecutor(4) as pool:
        for x, outputs in zip(inputs, pool.map(lambda x: vm.run({"x": x}), inputs), strict=True):
            assert_array_equal(outputs["y"], 2 * x)


def test_a_profile_has_the_device_s_kernels():
    vm = open_vm(profile=True)
    vm.run({"x": floats(3, 5)})
    assert [(call.origin, call.operations) for call in vm.profile().calls] == [("the sum", 15)]


def start_elsewhere(code, **machine):
    """What `code` prints or raises in a new process, whose driver is the stand-in as described."""
    if stand_in.IS_REAL:
        pytest.skip("it needs other machines than this one")
    program = f"""if True:
        import os, pickle, sys, numpy, supple
        exe = pickle.load(sys.stdin.buffer)
        try:
            {code}
        except supple.Error as error:
            print(error)"""
    settings = {f"SUPPLE_STAND_IN_{name.upper()}": value for name, value in machine.items()}
    return subprocess.run(
        [sys.executable, "-c", program],
        input=pickle.dumps(compiled(DOUBLE)),
        env=os.environ | settings | {"LD_LIBRARY_PATH": str(stand_in.FOLDER) if machine else ""},
        capture_output=True,
        check=True,
    ).stdout.decode()


@pytest.mark.parametrize(
    "machine, device, words",
    [
        ({"devices": ""}, 0, "NVIDIA's driver finds no CUDA device"),
        ({"devices": "90 90"}, 2, "there is no CUDA device 2: the driver finds 2"),
        ({"devices": "90 86"}, 1, "needs a GPU of sm_90 or newer, and CUDA device 1 (Stand-in 86)"),
        ({"version": "11040"}, 0, "too old for the executable's PTX: it is for CUDA 11.4"),
    ],
)
def test_a_machine_that_cannot_run_it_says_why(machine, device, words):
    assert words in start_elsewhere(f"supple.VM(exe, device={device})", **machine)


def test_without_a_driver_an_executable_loads_and_a_vm_says_why_not():
    if "libcuda.so.1" in subprocess.check_output(["/sbin/ldconfig", "-p"], text=True):
        pytest.skip("this machine has a driver")
    assert "CUDA needs NVIDIA's driver, but libcuda.so.1" in start_elsewhere("supple.VM(exe)")


def test_a_second_and_newer_device():
    run = "supple.VM(exe, device=1, device_outputs=True).run({'x': numpy.float32([[3]])})['y']"
    assert (
        start_elsewhere(f"y = {run}; print(y.device, y.numpy())", devices="75 120") == "1 [[6.]]\n"
    )


def test_a_forked_child_is_told_that_it_cannot_use_cuda():
    code = "vm = supple.VM(exe); os.wait() if os.fork() else vm.run({'x': numpy.float32([[3]])})"
    assert "forked" in start_elsewhere(code, devices="90")

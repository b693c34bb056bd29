"""Key/value caches on the GPU. The CPU's tests of them run here too, compiled for it."""

# ruff: noqa: F403
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import stand_in
import supple
from dlpack_peers import Producer
from onnx_text import parse
from single_node import floats
from small_decoder import HEAD, greedy, reference_logits, write_folder
from test_caches import *
from test_caches import WRITES, cached, pasts, reference, state_of, step

# The first is too large for the stand-in, and the others are about the CPU's own interfaces.
del test_a_token_needs_no_second_copy_of_the_cache  # noqa: F821
del test_a_binding_of_one_value_to_both_keeps_what_follows_the_new_positions  # noqa: F821
del test_a_released_executable_writes_its_cache_in_place  # noqa: F821

PROMPT = [5, 80, 3, 200, 17]


@pytest.fixture(autouse=True)
def compile_for_the_gpu(monkeypatch):
    monkeypatch.setattr(supple, "compile", partial(supple.compile, target=stand_in.TARGET))


@pytest.fixture(scope="module")
def compiled():
    return {kind: supple.compile(cached(kind), target=stand_in.TARGET) for kind in WRITES}


def moved(counts):
    return sum(counts[f"bytes {way}"] for way in ("in", "out", "within", "stored"))


@pytest.mark.parametrize("kind", WRITES)
def test_a_token_copies_no_cache_and_takes_one_launch_for_each(compiled, kind):
    def token_after(length):
        vm = supple.VM(compiled[kind], state=state_of(kind))
        room = length + 8 if kind in ("linear", "circular") else length
        vm.run(step([length] * 2) | pasts(kind, floats(2, 2, room, 8)))
        vm.run(step([length + 1] * 2))
        with stand_in.counting() as counts:
            vm.run(step([length + 2] * 2))
        assert counts["of supple_copy_rows"] == len(state_of(kind))
        assert (counts["waits"], counts["allocations"]) == (1, 0)
        # A cache of fixed length also saves the position that it overwrites.
        written = floats(2, 2, 1, 8).nbytes * (1 if room == length else 2)
        assert counts["bytes stored by supple_copy_rows"] == len(state_of(kind)) * written
        assert counts["bytes in"] + counts["bytes out"] + counts["bytes within"] < 1000
        return moved(counts)

    # Only the partial results of attention grow, as more blocks share the keys.
    assert token_after(400) - token_after(20) < floats(2, 2, 380, 8).nbytes / 4


@pytest.mark.parametrize("kind", ["grouped", "linear"])
def test_samples_at_different_places_share_a_launch(compiled, kind):
    vm, at = supple.VM(compiled[kind], state=state_of(kind)), np.arange(6)
    vm.run(step(at) | pasts(kind, floats(6, 2, 12, 8)))
    with stand_in.counting() as counts:
        vm.run(step(at + 1))
    assert counts["of supple_copy_rows"] == len(state_of(kind))


def test_a_past_that_is_no_state_is_copied_in_the_same_launch(compiled):
    vm = supple.VM(compiled["concat"])
    inputs = step([20] * 2) | pasts("concat", floats(2, 2, 20, 8))
    with stand_in.counting() as counts:
        vm.run(inputs)
    assert counts["of supple_copy_rows"] == 1
    assert counts["copies in"] <= len(inputs)


def test_growth_is_amortized():
    model = parse(
        """g (float[2, p, 200] past, float[2, n, 200] new) => (float[] present) {
          present = Concat<axis=1>(past, new) }"""
    )
    vm = supple.VM(supple.compile(model), state={"past": "present"})
    rows = floats(2, 300, 200)
    vm.run({"past": rows[:, :0], "new": rows[:, :1]})
    with stand_in.counting() as counts:
        for at in range(1, 300):
            vm.run({"new": rows[:, at : at + 1]})
    assert_array_equal(vm.state("past"), rows)
    assert counts["bytes stored"] + counts["bytes within"] < 4 * rows.nbytes
    assert counts["allocations"] < 10


@pytest.mark.parametrize("width", [1, 3, 5])
def test_positions_of_any_width_are_written_and_restored(width):
    model = parse(
        """g (uint8[b, 2, p, w] past, uint8[b, 2, n, w] new, int64[b] at, int64[1] pick)
            => (uint8[] z, uint8[] present) {
          present = TensorScatter(past, new, at)  z = Gather(present, pick) }""",
        {"": 24},
    )
    vm = supple.VM(supple.compile(model), state={"past": "present"})
    random = np.random.default_rng(0)
    expected = random.integers(256, size=(2, 2, 9, width), dtype=np.uint8)
    first = {"past": expected.copy()}
    for at in ([1, 6], [3, 3]):
        new = random.integers(256, size=(2, 2, 2, width), dtype=np.uint8)
        vm.run({"new": new, "at": np.int64(at), "pick": np.int64([0])} | first)
        for sample, start in enumerate(at):
            expected[sample, :, start : start + 2] = new[sample]
        with pytest.raises(supple.Error, match="out of range"):
            vm.run({"new": ~new, "at": np.int64(at) + 1, "pick": np.int64([7])})
        assert_array_equal(vm.state("past"), expected)
        first = {}


@pytest.mark.parametrize("kind", ["concat", "linear", "circular"])
@pytest.mark.parametrize("offset", [0, 4])
def test_one_buffer_on_the_device_is_past_and_present(compiled, kind, offset):
    vm, run, expected = supple.VM(compiled[kind]), reference(kind), floats(2, 2, 6, 8)
    room = np.concatenate([floats(offset // 4), expected.ravel(), floats(100)])
    with stand_in.context():
        address = stand_in.upload(room) + offset
        buffers = {"present": Producer(address, (expected.size + 100,))}
        for at in ([3, 1], [4, 4]):
            past = {"past": Producer(address, expected.shape)}
            with pytest.raises(supple.Error, match="out of range"):
                vm.run(step(at, pick=7) | past, buffers=buffers)
            assert_array_equal(stand_in.download(address, np.empty_like(expected)), expected)
            inputs = step(at)
            want, expected = run(expected, inputs)
            with stand_in.counting() as counts:
                assert_allclose(vm.run(inputs | past, buffers=buffers)["z"], want, atol=1e-5)
            assert_array_equal(stand_in.download(address, np.empty_like(expected)), expected)
            assert (counts["bytes within"] == 0) == (kind != "concat" and offset == 0)


def test_a_read_only_past_is_no_buffer(compiled):
    past = floats(1, 2, 6, 8)
    with stand_in.context():
        given = Producer(stand_in.upload(past), past.shape, is_read_only=True)
        vm = supple.VM(compiled["linear"], state={"past": "present"})
        vm.run(step([2]) | {"past": given})
        vm.run(step([3]))
        with pytest.raises(supple.Error, match="output 'present': its buffer is read-only"):
            supple.VM(compiled["linear"]).run(
                step([2]) | {"past": given}, buffers={"present": given}
            )
        assert_array_equal(stand_in.download(given.address, np.empty_like(past)), past)


def test_a_small_cache_that_only_the_host_reads_stays_there():
    model = parse(
        """g (int64[p] past, int64[n] new) => (int64[] present, int64[] seen) {
          present = Concat<axis=0>(past, new)  seen = Unique(present) }"""
    )
    vm = supple.VM(supple.compile(model), state={"past": "present"})
    vm.run({"past": np.int64([4]), "new": np.int64([2, 4])})
    with stand_in.counting() as counts:
        assert vm.run({"new": np.int64([3])})["seen"].tolist() == [2, 3, 4]
    assert counts["of supple_copy_rows"] == 0
    assert vm.state("past").tolist() == [4, 2, 4, 3]


@pytest.mark.parametrize("kind", ["grouped", "joined", "sliding", "switching"])
def test_a_language_model_generates_the_tokens_of_the_cpu(tmp_path, kind):
    folder = write_folder(tmp_path, kind)
    gpu, cpu = supple.LanguageModel(folder, target=stand_in.TARGET), supple.LanguageModel(folder)
    first = PROMPT + greedy(reference_logits(kind), PROMPT, 20)
    for prompt in (PROMPT, first + [9], first[:8] + [1, 2]):
        tokens = list(gpu.generate(prompt, max_tokens=20, stop_tokens=[]))
        assert tokens == list(cpu.generate(prompt, max_tokens=20, stop_tokens=[]))


@pytest.mark.parametrize("kind", ["grouped", "joined"])
def test_a_language_model_s_token_copies_no_cache(tmp_path, kind):
    model = supple.LanguageModel(write_folder(tmp_path, kind), target=stand_in.TARGET)

    def token_after(length):
        tokens = model.generate(list(range(length, 2 * length)), stop_tokens=[])
        next(tokens), next(tokens)
        with stand_in.counting() as counts:
            next(tokens)
        assert (counts["waits"], counts["of supple_copy_rows"]) == (1, 2)
        return moved(counts)

    # Only the mask and the partial results of attention may grow.
    assert token_after(58) - token_after(4) < floats(2, 54, HEAD).nbytes / 4


def test_a_language_model_names_a_device_that_is_not_there(tmp_path):
    with pytest.raises(supple.Error, match="there is no CUDA device 99"):
        supple.LanguageModel(write_folder(tmp_path), target=stand_in.TARGET, device=99)


def test_the_chat_command_takes_a_gpu_target(tmp_path, monkeypatch):
    if not stand_in.IS_REAL:
        monkeypatch.setenv("LD_LIBRARY_PATH", str(stand_in.FOLDER))
    command = [sys.executable, "-m", "supple", "chat", write_folder(tmp_path), "--max-tokens", "6"]
    on_gpu, on_cpu = (
        subprocess.run(
            [*command, "--target", target], input=b"hi\n", capture_output=True, check=True
        )
        for target in (stand_in.TARGET, "cpu")
    )
    assert on_gpu.stdout == on_cpu.stdout != b"\n"

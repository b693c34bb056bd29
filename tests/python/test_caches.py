"""Key/value caches that are written in place: as state, or in one buffer for past and present."""

import platform
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import supple
import supple.ort
from onnx_text import parse
from single_node import floats

RELEASED = Path(__file__).parents[1] / "data" / "released"
ATTEND = "y = Attention(new, present, present)"
WRITES = {
    "concat": f"present = Concat<axis=2>(past, new)  {ATTEND}",
    "linear": f"present = TensorScatter(past, new, at)  {ATTEND}",
    "circular": f'present = TensorScatter<mode="circular">(past, new, at)  {ATTEND}',
    "grouped": """
      moved = Transpose<perm=[0, 2, 1, 3]>(new)  flat = Reshape(moved, merged)
      count = Shape<start=2, end=3>(new)  end = Add(at, count)  last = Sub(end, one)
      lengths = Cast<to=6>(last)  most = ReduceMax<keepdims=0>(end)  total = Cast<to=6>(most)
      y, present, values = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=2>
        (flat, flat, flat, past, other, lengths, total)""",
}


def cached(kind):
    """Its last node fails after the cache is written, unless `pick` is 0."""
    more = ("float[b, 2, p, 8] other,", ", float[] values") if kind == "grouped" else ("", "")
    return parse(
        f"""g (float[b, 2, p, 8] past, {more[0]} float[b, 2, n, 8] new, int64[b] at, int64[1] pick)
            => (float[] z, float[] present{more[1]}) {{
          {WRITES[kind]}
          z = Gather(y, pick) }}""",
        {"": 24, "com.microsoft": 1},
        merged=np.int64([0, 0, 16]),
        one=np.int64([1]),
    )


def state_of(kind):
    return {"past": "present"} | ({"other": "values"} if kind == "grouped" else {})


def step(at, count=1, pick=0):
    return {"new": floats(len(at), 2, count, 8), "at": np.int64(at), "pick": np.int64([pick])}


def pasts(kind, past):
    return {name: past.copy() for name in state_of(kind)}


def reference(kind):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(cached(kind).SerializeToString(), options)
    return lambda past, inputs: session.run(["z", "present"], inputs | pasts(kind, past))


@pytest.fixture(scope="module")
def compiled():
    return {kind: supple.compile(cached(kind)) for kind in WRITES}


@pytest.mark.parametrize("checked", [False, True])
@pytest.mark.parametrize(
    ("kind", "room"),
    [("concat", 0), ("grouped", 0), ("grouped", 90), ("linear", 90), ("circular", 7)],
)
def test_state_holds_what_the_presents_would(compiled, kind, room, checked):
    vm, run = supple.VM(compiled[kind], state=state_of(kind), checked=checked), reference(kind)
    past, at = floats(1, 2, room, 8), 0
    first = pasts(kind, past)
    for count in [3, *40 * [1], 5, 1, 0 if kind == "concat" else 2, 30 if room != 7 else 7]:
        inputs = step([at], count)
        got = vm.run(inputs | first)["z"]
        want, past = run(past, inputs) if count else (got, past)
        np.testing.assert_allclose(got, want, atol=1e-5)
        np.testing.assert_array_equal(vm.state("past"), past)
        at, first = at + count, {}


@pytest.mark.parametrize("kind", ["grouped", "linear", "circular"])
def test_each_sample_is_written_at_its_own_place_also_further_back(compiled, kind):
    vm, run = supple.VM(compiled[kind], state=state_of(kind)), reference(kind)
    past = floats(3, 2, 12, 8)
    first = pasts(kind, past)
    for at in ([9, 4, 1], [10, 5, 2], [2, 6, 3], [3, 1, 11]):
        inputs = step(at)
        got = vm.run(inputs | first)["z"]
        (want, past), first = run(past, inputs), {}
        np.testing.assert_allclose(got, want, atol=1e-5)
        np.testing.assert_array_equal(vm.state("past"), past)


@pytest.mark.parametrize("kind", WRITES)
def test_a_token_needs_no_second_copy_of_the_cache(compiled, kind):
    past = floats(1, 2, 70_000, 8)
    size = len(state_of(kind)) * past.nbytes
    vm = supple.VM(compiled[kind], 1, state=state_of(kind), memory_limit=int(1.4 * size))
    vm.run(step([69_000]) | pasts(kind, past))
    for at in range(69_001, 69_020):
        vm.run(step([at]))
    assert size <= vm.held_bytes() < 1.4 * size


@pytest.mark.parametrize("kind", WRITES)
def test_a_failed_run_leaves_the_state_as_it_was(compiled, kind):
    vm, twin = (supple.VM(compiled[kind], state=state_of(kind)) for _ in range(2))
    first = step([5], 3) | pasts(kind, floats(1, 2, 9, 8))
    vm.run(first), twin.run(first)
    for at, count in [(8, 1), (2, 4), (1, 1)]:
        with pytest.raises(supple.Error, match="index 7 is out of range"):
            vm.run(step([at], count, pick=7))
    np.testing.assert_array_equal(vm.state("past"), twin.state("past"))
    with pytest.raises(supple.Error, match="out of range"):
        vm.run(step([3], 2, pick=7))
    inputs = step([8])
    np.testing.assert_array_equal(vm.run(inputs)["z"], twin.run(inputs)["z"])
    np.testing.assert_array_equal(vm.state("past"), twin.state("past"))


@pytest.mark.parametrize("kind", ["concat", "grouped"])
@pytest.mark.parametrize("checked", [False, True])
def test_state_is_cut_back_to_a_prefix(compiled, kind, checked):
    vm, run = supple.VM(compiled[kind], state=state_of(kind), checked=checked), reference(kind)
    vm.run(step([0], 20) | pasts(kind, floats(1, 2, 0, 8)))
    for length in (20, 11, 3, 0):
        past = vm.state("past")[:, :, :length]
        vm.truncate_state(length)
        np.testing.assert_array_equal(vm.state("past"), past)
        inputs = step([length], 2)
        want, present = run(past, inputs)
        np.testing.assert_allclose(vm.run(inputs)["z"], want, atol=1e-5)
        np.testing.assert_array_equal(vm.state("past"), present)


def test_any_state_is_cut_along_any_axis_or_none_is(compiled):
    vm = supple.VM(compiled["grouped"], state=state_of("grouped"))
    with pytest.raises(supple.Error, match="input 'past' cannot be cut back: no run has left one"):
        vm.truncate_state(0)
    vm.run(step([0, 0, 0], 5) | pasts("grouped", floats(3, 2, 0, 8)))
    whole = vm.state("past")
    vm.truncate_state(3, inputs=["other"])
    for arguments, words in [
        ((4,), r"'other' .* float32\[3, 2, 3, 8\], which has no first 4 positions along axis -2"),
        ((1, 4), "along axis 4"),
        ((1, 2, ["new"]), "input 'new' is not bound"),
        ((1, 2, "past"), "a list of names"),
    ]:
        with pytest.raises(supple.Error, match=words):
            vm.truncate_state(*arguments)
    vm.truncate_state(2, axis=0)
    np.testing.assert_array_equal(vm.state("past"), whole[:2])
    with pytest.raises(supple.Error, match="without state"):
        supple.VM(compiled["concat"]).truncate_state(0)


def test_a_present_that_feeds_another_input_is_dense(compiled):
    vm = supple.VM(compiled["concat"], state={"past": "present", "new": "present"})
    inputs = step([0], 3) | {"past": floats(1, 2, 2, 8)}
    vm.run(inputs)
    vm.run({name: inputs[name] for name in ("at", "pick")})
    once = np.concatenate([inputs["past"], inputs["new"]], 2)
    np.testing.assert_array_equal(vm.state("new"), np.concatenate([once, once], 2))


@pytest.mark.parametrize("checked", [False, True])
@pytest.mark.parametrize("kind", ["grouped", "linear", "circular"])
def test_one_buffer_is_past_and_present(compiled, kind, checked):
    vm, run = supple.VM(compiled[kind], checked=checked), reference(kind)
    expected = floats(2, 2, 16, 8)
    given = pasts(kind, expected)
    buffers = {present: given[past] for past, present in state_of(kind).items()}
    for at in ([3, 8], [4, 9]):
        with pytest.raises(supple.Error, match="out of range"):
            vm.run(step(at, pick=7) | given, buffers=buffers)
        np.testing.assert_array_equal(given["past"], expected)
        inputs = step(at)
        want, _ = run(expected, inputs)
        np.testing.assert_allclose(vm.run(inputs | given, buffers=buffers)["z"], want, atol=1e-5)
        expected[[0, 1], :, at] = inputs["new"][:, :, 0]
        np.testing.assert_array_equal(given["past"], expected)


def test_a_past_that_starts_a_buffer_grows_there(compiled):
    vm, buffer = supple.VM(compiled["concat"]), np.empty(1000, np.float32)
    past = expected = buffer[:0].reshape(1, 2, 0, 8)
    for count in (2, 1, 4):
        inputs = step([0], count)
        with pytest.raises(supple.Error, match="out of range"):
            vm.run(step([0], pick=7) | {"past": past}, buffers={"present": buffer})
        past = vm.run(inputs | {"past": past}, buffers={"present": buffer})["present"]
        expected = np.concatenate([expected, inputs["new"]], 2)
        assert np.shares_memory(past, buffer)
        np.testing.assert_array_equal(past, expected)
    with pytest.raises(supple.Error, match="its buffer overlaps input 'past'"):
        vm.run(step([0]) | {"past": past}, buffers={"present": buffer[8:]})


def test_inputs_are_never_written_otherwise(compiled):
    past = floats(1, 2, 9, 8)
    given = past.copy()
    vm = supple.VM(compiled["linear"], state={"past": "present"})
    vm.run(step([2]) | {"past": given})
    vm.run(step([3]))
    np.testing.assert_array_equal(given, past)


def test_a_binding_of_one_value_to_both_keeps_what_follows_the_new_positions():
    session = supple.ort.InferenceSession(cached("grouped").SerializeToString())
    expected, inputs = floats(1, 2, 16, 8), step([4])
    binding, values = session.io_binding(), {}
    for name, value in inputs.items():
        binding.bind_cpu_input(name, value)
    for past, present in state_of("grouped").items():
        values[past] = supple.ort.OrtValue.ortvalue_from_numpy(expected.copy())
        binding.bind_ortvalue_input(past, values[past])
        binding.bind_ortvalue_output(present, values[past])
    session.run_with_iobinding(binding)
    expected[:, :, 4:5] = inputs["new"]
    np.testing.assert_array_equal(values["past"].numpy(), expected)


@pytest.mark.parametrize("at", [-1, 8])
def test_a_write_beyond_the_cache_is_refused(compiled, at):
    with pytest.raises(
        supple.Error, match="2 new positions at write_indices do not fit a cache of 9"
    ):
        supple.VM(compiled["linear"]).run(step([at], 2) | {"past": floats(1, 2, 9, 8)})


@pytest.mark.parametrize("write", ["Concat<axis=1>(past, new)", "TensorScatter(past, new)"])
def test_a_float16_cache_is_written_in_place_too(write):
    exe = supple.compile(
        parse(
            f"""g (float16[1, p, 8] past, float16[1, 1, 8] x) => (float16[] y, float16[] present) {{
              new = Tanh(x)  present = {write}  y = ReduceMax(present) }}""",
            {"": 24},
        )
    )
    assert "past to present" in str(supple.inspect(exe))
    x = floats(1, 1, 8).astype(np.float16)
    got = supple.VM(exe).run({"past": np.full((1, 3, 8), -2, np.float16), "x": x})
    np.testing.assert_allclose(got["y"], np.tanh(x).max(), atol=1e-3)


def test_hints_keep_a_cache_in_place():
    bounds = {"b": (1, 2), "p": (0, 50), "n": (1, 4)}
    exe = supple.compile(cached("concat"), bounds=bounds, preferred=[{"b": 1, "n": 1}])
    assert "past to present" in str(supple.inspect(exe))
    vm, past = supple.VM(exe, state={"past": "present"}, reserve=True), floats(1, 2, 3, 8)
    first = {"past": past}
    for count in (2, 1, 1, 3):
        inputs = step([0], count)
        vm.run(inputs | first)
        past, first = np.concatenate([past, inputs["new"]], 2), {}
    np.testing.assert_array_equal(vm.state("past"), past)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the file holds x86-64 code")
def test_a_released_executable_writes_its_cache_in_place():
    vm = supple.VM(supple.load(RELEASED / "caches.supple"))
    cache = np.zeros((1, 3, 2), np.float32)
    inputs = {"past": cache, "new": np.float32([[[1, 2]]]), "at": np.int64([1])}
    assert vm.run(inputs, buffers={"present": cache})["total"] == 3
    assert cache.tolist() == [[[0, 0], [1, 2], [0, 0]]]

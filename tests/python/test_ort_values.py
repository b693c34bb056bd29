"""`OrtValue` and `IOBinding` of `supple.ort`. Most tests here run on onnxruntime too."""

import ctypes
import gc

import ml_dtypes
import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto

import supple.ort
from onnx_text import parse

MODEL = parse("""g (float[n] x, int64[m] k) => (float[n] y, int64[m] j) {
    y = Neg(x)
    j = Abs(k)
}""").SerializeToString()


@pytest.fixture(params=[onnxruntime, supple.ort], ids=["onnxruntime", "supple"])
def ort(request):
    return request.param


def test_a_value_describes_and_shares_its_array(ort):
    array = np.int16([[1, 2, 3]])
    value = ort.OrtValue.ortvalue_from_numpy(array)
    assert (value.shape(), value.data_type()) == ([1, 3], "tensor(int16)")
    assert (value.element_type(), value.tensor_size_in_bytes()) == (TensorProto.INT16, 6)
    assert value.is_tensor() and value.has_value() and not value.is_tensor_sequence()
    assert value.data_ptr() == array.ctypes.data == np.asarray(value).ctypes.data
    assert np.asarray(value, np.float32).tolist() == [[1, 2, 3]]
    assert np.array(value).ctypes.data != array.ctypes.data
    value.update_inplace(np.int16([4, 5, 6]))
    assert array.tolist() == [[4, 5, 6]]
    value.update_inplace(ort.OrtValue.ortvalue_from_shape_and_type([1, 3], TensorProto.INT16))
    value.update_inplace(ort.OrtValue.ortvalue_from_numpy(np.int16([[7, 8, 9]])))
    assert array.tolist() == [[7, 8, 9]]


def test_the_address_of_a_value_has_its_elements_in_order(ort):
    value = ort.OrtValue.ortvalue_from_numpy(np.arange(6, dtype=np.uint8).reshape(2, 3).T)
    assert list(ctypes.string_at(value.data_ptr(), 6)) == [0, 3, 1, 4, 2, 5]


@pytest.mark.parametrize("as_capsule", [False, True])
def test_dlpack_shares_memory_both_ways_and_keeps_it_alive(ort, as_capsule):
    array = np.arange(100_000, dtype=np.float32)
    address = array.ctypes.data
    value = ort.OrtValue.from_dlpack(array.__dlpack__() if as_capsule else array)
    value.update_inplace(-array)
    assert array[7] == -7
    del array
    gc.collect()
    exported = np.from_dlpack(value)
    assert (value.data_ptr(), exported.ctypes.data, exported[-1]) == (address, address, -99_999)
    assert ort.OrtValue.from_dlpack(value._ortvalue.to_dlpack()).data_ptr() == address
    with pytest.raises(RuntimeError, match="contiguous"):
        ort.OrtValue.from_dlpack(np.ones((2, 3)).T)


def test_bits_can_be_given_a_type_that_numpy_lacks(ort):
    model = parse("g (bfloat16[n] x) => (float[n] y) { y = Cast<to = 1>(x) }")
    bits = np.array([1.5, -2], ml_dtypes.bfloat16).view(np.uint16)
    value = ort.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, TensorProto.BFLOAT16)
    session = ort.InferenceSession(model.SerializeToString())
    assert session.run(None, {"x": value})[0].tolist() == [1.5, -2]


def test_a_sequence_goes_from_one_run_to_the_next(ort):
    split = parse("g (float[n] x) => (seq(float[1]) s) { s = SplitToSequence(x) }")
    count = parse("g (seq(float[1]) s) => (int64 n) { n = SequenceLength(s) }")
    split, count = (ort.InferenceSession(each.SerializeToString()) for each in (split, count))
    x = ort.OrtValue.ortvalue_from_numpy(np.ones(3, np.float32))
    (pieces,) = split.run_with_ort_values(None, {"x": x})
    assert (pieces.is_tensor_sequence(), pieces.data_type()) == (True, "seq(tensor(float))")
    assert count.run_with_ort_values(None, {"s": pieces})[0].numpy() == 3


def test_values_are_bound(ort):
    session, y = ort.InferenceSession(MODEL), ort.OrtValue.ortvalue_from_shape_and_type([1], "f4")
    binding = session.io_binding()
    binding.bind_cpu_input("x", np.float32([1]))
    binding.bind_ortvalue_input("k", ort.OrtValue.ortvalue_from_numpy(np.int64([-4, 5])))
    binding.bind_output("j")
    binding.bind_ortvalue_output("y", y)
    assert [each.has_value() for each in binding.get_outputs()] == [False, True]
    session.run_with_iobinding(binding)
    assert [each.tolist() for each in binding.copy_outputs_to_cpu()] == [[4, 5], [-1]]
    assert y.numpy().tolist() == [-1]


def test_addresses_are_read_and_written_on_each_run(ort):
    session, x, room = ort.InferenceSession(MODEL), np.float32([1, 2]), np.zeros(4, np.float32)
    binding = ort.IOBinding(session)
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_input("k", "cpu", 0, TensorProto.INT64, [0], 0)
    binding.bind_output("y", "cpu", 0, np.float32, [2], room[1:].ctypes.data)
    binding.bind_output("j")
    for scale in (1, 10):
        x *= scale
        session.run_with_iobinding(binding)
        assert room.tolist() == [0, -scale, -2 * scale, 0]
    assert [each.shape() for each in binding.get_outputs()] == [[2], [0]]


def test_a_cache_whose_past_and_present_have_one_address_is_written_in_place():
    graph = """g (float[1, 4, 2] past, float[1, 1, 2] new, int64[1] at)
        => (float[1, 4, 2] present) { present = TensorScatter(past, new, at) }"""
    session = supple.ort.InferenceSession(parse(graph, {"": 24}).SerializeToString())
    binding, cache = session.io_binding(), np.zeros((1, 4, 2), np.float32)
    binding.bind_input("past", "cpu", 0, np.float32, cache.shape, cache.ctypes.data)
    binding.bind_output("present", "cpu", 0, np.float32, cache.shape, cache.ctypes.data)
    assert list(binding._shared_buffers(session._runner.caches)) == ["present"]
    for at in (0, 2):
        binding.bind_cpu_input("new", np.full((1, 1, 2), at + 1, np.float32))
        binding.bind_cpu_input("at", np.int64([at]))
        session.run_with_iobinding(binding)
    assert cache[0, :, 0].tolist() == [1, 0, 3, 0]


def test_an_output_is_not_bound_to_memory_that_is_read_only():
    value = supple.ort.OrtValue.ortvalue_from_numpy(np.frombuffer(bytes(4), np.float32))
    with pytest.raises(RuntimeError, match="output 'y'.*read-only"):
        supple.ort.InferenceSession(MODEL).io_binding().bind_ortvalue_output("y", value)

"""Padding is skipped on a GPU too, and its host finds the tokens that are kept."""

import numpy as np
import pytest
from onnxruntime.transformers.float16 import convert_float_to_float16

import stand_in
import supple
from gpu_kernels import Compiled
from test_padding import HEADS, MASKS, assert_same, batch, encoder, obstacle, rows

# A mask as transformers exports it: with a row for each query, although they are all the same.
REPEATED = """seen = Cast<to=9>(keys)  down = Unsqueeze(places, second)
  any = GreaterOrEqual(down, start)  both = And(any, seen)  bias = Where(both, zero, hidden)"""


@pytest.fixture(autouse=True)
def with_a_repeated_mask(monkeypatch):
    monkeypatch.setitem(MASKS, "repeated", (REPEATED, "masked# = Add(scores#, bias)"))


@pytest.mark.parametrize("mask", ["lowest", "ten thousand", "causal", "relative", "repeated"])
@pytest.mark.parametrize("head", ["first", "mean"])
def test_only_the_real_tokens_are_computed(mask, head):
    exe = assert_same(encoder(mask, head), target=stand_in.TARGET)
    assert not obstacle(exe)
    assert rows(exe, batch([3, 17, 40], 40))[0] == 60


@pytest.mark.parametrize("mask", ["lowest", "repeated"])
@pytest.mark.parametrize("head", sorted(set(HEADS) - {"all", "weights", "padding"}))
def test_it_takes_no_wait(mask, head):
    exe = supple.compile(encoder(mask, head), target=stand_in.TARGET, skip_padding=True)
    assert not obstacle(exe)
    vm = supple.VM(exe)
    with stand_in.counting() as counts:
        vm.run(batch([3, 17, 40], 40))
    assert counts["waits"] == 1


def test_the_padded_rows_of_float16_are_zeros():
    model, inputs = encoder(head="tokens"), batch([3, 70, 40], 70, "holes")
    options = {"skip_padding": True, "target": stand_in.TARGET, "precision": "float16"}
    got = supple.VM(supple.compile(model, **options), checked=True).run(inputs)["y"]
    want = supple.VM(supple.compile(model)).run(inputs)["y"] * inputs["mask"][..., None]
    np.testing.assert_allclose(got, want, atol=3e-2)
    assert not got[inputs["mask"] == 0].any()


def test_a_float16_model_keeps_its_tensor_cores():
    model = convert_float_to_float16(encoder("infinite", "mean"), keep_io_types=True)
    gpu, inputs = Compiled(model), batch([3, 70, 40], 70)
    entries = gpu.entries("attend(_few)?")
    assert entries and all("mma.sync" in entry for entry in entries)
    want = supple.VM(supple.compile(model)).run(inputs)["y"]
    np.testing.assert_allclose(gpu.vm.run(inputs)["y"], want, atol=5e-3 * abs(want).max())

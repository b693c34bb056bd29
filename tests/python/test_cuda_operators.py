"""The CPU's tests of cases, operators and control flow, compiled for the GPU instead."""

# ruff: noqa: F403
from functools import partial

import pytest

import onnx_suite
import stand_in
import supple
import test_conformance as conformance
from test_attention import *
from test_cases import *
from test_control_flow import *
from test_operators import *


@pytest.fixture(autouse=True)
def compile_for_the_gpu(monkeypatch):
    monkeypatch.setattr(supple, "compile", partial(supple.compile, target=stand_in.TARGET))


def test_these_tests_compile_for_the_gpu():
    exe = supple.compile("def @main(%x: f32[n]) -> (y: f32[n]) { (neg(%x),) }")
    assert "call_device_kernel" in exe.disassemble()


def test_a_sample_of_onnx_s_operator_tests():
    assert not conformance.surprises_among(onnx_suite.names()[::40], is_symbolic=True)

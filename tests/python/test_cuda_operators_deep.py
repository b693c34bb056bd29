"""As test_cuda_operators.py, for the tests that take minutes."""

# ruff: noqa: F401, F403
import pytest

import onnx_suite
import test_conformance as conformance
from test_cuda_operators import compile_for_the_gpu
from test_microsoft_operators import *

pytestmark = pytest.mark.deep


@pytest.mark.parametrize("is_symbolic", [False, True], ids=["as_written", "symbolic"])
def test_all_of_onnx_s_operator_tests(is_symbolic):
    assert not conformance.surprises_among(onnx_suite.names(), is_symbolic)

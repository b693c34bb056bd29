"""A quick run of the random graphs, and tests that they find and shrink a fault."""

import functools
import itertools
import os
import signal
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

from tests.fuzz.random_graphs import blame, engines, generate, judge, report, shrink
from tests.fuzz.random_graphs.export import export_case
from tests.fuzz.random_graphs.isolate import isolated

RUN = Path(__file__).parents[1] / "fuzz" / "run.py"
# Here ONNX Runtime, which stands in for Supple below, is less accurate than Supple must be.
INACCURATE = {"GRU", "InstanceNormalization", "LSTM", "Mish", "RNN", "Sigmoid"}


def test_random_graphs_agree_with_onnx_runtime():
    command = [sys.executable, RUN, "--count", "60", "--shrink-seconds", "10"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def operators(model):
    return [node.op_type for node in model.graph.node]


@functools.cache
def large_case():
    """One with a Sin that is neither at its start nor at its end."""
    engines.warm_up()
    for seed in itertools.count():
        case = generate(seed)
        names = operators(export_case(case).model)
        if len(names) > 20 and "Sin" in names[5:-5] and not INACCURATE & set(names):
            return case


def faulty(fault):
    """ONNX Runtime in Supple's place, with a fault in each Sin of the optimized build."""

    def engine(model, settings, optimize):
        model = onnx.ModelProto.FromString(model.SerializeToString())
        for node in model.graph.node:
            if optimize and node.op_type == "Sin":
                fault(node)
        return engines.onnx_runtime(model)

    return engine


def miscompile(node):
    node.op_type = "Cos"


def crash(node):
    os.kill(os.getpid(), signal.SIGKILL)


def refuse(node):
    raise RuntimeError(f"no kernel for '{node.output[0]}'")


@pytest.mark.parametrize(
    ("fault", "kind"),
    [
        (miscompile, "optimized against ONNX Runtime: wrong values"),
        (crash, "compiling optimized: SIGKILL"),
        (refuse, "compiling optimized: no kernel for"),
    ],
)
def test_a_fault_shrinks_to_its_node(fault, kind):
    check = functools.partial(judge, engine=faulty(fault))
    failure = check(large_case()).failure
    assert failure.kind == kind

    case, failure = shrink(large_case(), failure, check)
    assert operators(export_case(case).model) == ["Sin"]
    assert len(case.runs) == 1
    assert "Sin" in report.describe(case, failure)


def test_a_hang_is_a_failure():
    verdict = judge(large_case(), faulty(lambda node: signal.pause()), seconds=1)
    assert verdict.failure.kind.endswith("hang")


def test_a_crash_in_a_shared_process_is_blamed_on_the_engine_that_ran(monkeypatch):
    def divide_by_zero(*_):
        os.kill(os.getpid(), signal.SIGFPE)

    case = large_case()
    [death] = isolated(lambda: [judge(case, faulty(divide_by_zero))])
    assert blame(death).kind == "running optimized: SIGFPE"

    monkeypatch.setattr(engines, "onnx_runtime", divide_by_zero)
    [death] = isolated(lambda: [judge(case)])
    assert blame(death) is None

    monkeypatch.setattr(engines, "onnx_runtime", crash)
    [death] = isolated(lambda: [judge(case)])
    assert blame(death).kind == "running ONNX Runtime: SIGKILL"


def test_a_correct_engine_passes():
    verdict = judge(large_case(), faulty(lambda node: None))
    assert verdict.failure is None
    assert verdict.runs.total() == len(large_case().runs) + len(large_case().wild_runs)


def test_a_seed_fixes_the_graph():
    assert export_case(generate(1)).model == export_case(generate(1)).model

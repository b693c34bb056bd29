"""A plugin of pytest that runs one share of the tests, and tells of each as it starts and ends.

It stops at the first failure, since a kernel's fault spoils all later calls of CUDA.
"""

import faulthandler
import os
import sys
from collections.abc import Generator

import pytest

from .channel import send

HANG_SECONDS = 120
ERRORS = pytest.StashKey[int]()

reports: list[pytest.TestReport] = []


def pytest_addoption(parser: pytest.Parser) -> None:
    text = "takes every COUNTth test from the INDEXth on, but for the first DONE of them"
    parser.addoption("--shard", nargs=3, type=int, metavar=("INDEX", "COUNT", "DONE"), help=text)


def pytest_configure(config: pytest.Config) -> None:
    # During a test, pytest captures what goes to the standard error.
    config.stash[ERRORS] = os.dup(sys.stderr.fileno())


def reason(report: pytest.TestReport | pytest.CollectReport) -> str:
    """Prints the traceback, and gives the error in one line."""
    print(f"\n{report.nodeid}\n{report.longreprtext}", flush=True)
    crash = getattr(report.longrepr, "reprcrash", None)
    text = crash.message if crash else report.longreprtext.rpartition("\nE ")[2]
    return " ".join(text.split())


def pytest_collectreport(report: pytest.CollectReport) -> None:
    if report.failed:
        send(broken=report.nodeid, reason=reason(report))


def is_deep(item: pytest.Item) -> bool:
    return item.get_closest_marker("deep") is not None


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    index, count, done = config.getoption("shard")
    send(total=len(items))
    items[:] = sorted(items, key=is_deep)[index::count][done:]


def pytest_report_teststatus(report: pytest.TestReport) -> tuple[str, str, str]:
    """Keeps pytest from printing a dot for each test."""
    return report.outcome if report.when == "call" else "", "", ""


def pytest_runtest_logreport(report: pytest.TestReport) -> None:
    reports.append(report)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item: pytest.Item) -> Generator[None, object, object]:
    send(started=item.nodeid)
    reports.clear()
    if not is_deep(item):
        faulthandler.dump_traceback_later(HANG_SECONDS, file=item.config.stash[ERRORS], exit=True)
    result = yield
    faulthandler.cancel_dump_traceback_later()
    failed = [report for report in reports if report.failed]
    if not failed:
        send(outcome="skipped" if any(report.skipped for report in reports) else "passed")
    elif (error := reason(failed[0])).startswith("onnxruntime."):
        # The machine's release may be older than the one that the tests were written for.
        send(outcome="refused by ONNX Runtime")
    else:
        send(outcome="failed", reason=error)
        item.session.shouldstop = "the next test gets a new process"
    return result

"""ONNX Runtime's sessions with Supple's plugin, and what the plugin says of them."""

import re
from functools import cache

import onnxruntime
import pytest

from supple import _core, ep

needs_plugin = pytest.mark.skipif(
    not (_core.library_folder() / "libsupple_ep.so").exists(),
    reason="Supple was built without ONNX Runtime's headers",
)


@cache
def devices():
    onnxruntime.register_execution_provider_library("supple", ep.get_library_path())
    return [device for device in onnxruntime.get_ep_devices() if device.ep_name == ep.get_ep_name()]


def session_options(threads=2):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    return options


def alone(model):
    return onnxruntime.InferenceSession(model, session_options(), ["CPUExecutionProvider"])


def with_plugin(model, options=None, **provider_options):
    options = options or session_options()
    options.add_provider_for_devices(devices(), provider_options)
    return onnxruntime.InferenceSession(model, options, enable_fallback=False)


def claims(log):
    """For each graph of which it took nodes: how many it left, and how many groups it made."""
    found = re.findall(r"takes (\d+) of the (\d+) nodes of graph '(.*)', in (\d+) group", log)
    return {
        graph: (int(count) - int(taken), int(groups))
        for taken, count, graph, groups in found
        if int(taken)
    }

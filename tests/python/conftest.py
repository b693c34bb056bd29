import os
import signal

# ONNX Runtime reports its use over the network, unless this is set when it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def pytest_configure():
    # A shell starts a background job with Ctrl-C ignored, and the programs that tests interrupt
    # would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)

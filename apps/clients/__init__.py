"""Checks that libraries written for ONNX Runtime give its results after `supple.ort.install()`."""

import os

# These libraries report their use over the network by default.
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["ANONYMIZED_TELEMETRY"] = "False"

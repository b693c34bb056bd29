"""Programs that use Supple: the demo, the benchmarks and examples."""

import os

# ONNX Runtime reports its use over the network, unless this is set when it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

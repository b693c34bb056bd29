"""Programs of ONNX Runtime that know nothing of Supple, and gain its speed all the same."""

"""Checks published models, with their trained weights and on real input, against ONNX Runtime."""

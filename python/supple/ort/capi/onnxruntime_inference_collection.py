"""Where ONNX Runtime defines these classes, and so where editors import them from."""

from supple.ort._binding import IOBinding
from supple.ort._memory import OrtDevice
from supple.ort._session import InferenceSession
from supple.ort._value import OrtValue

Session = InferenceSession

__all__ = ["IOBinding", "InferenceSession", "OrtDevice", "OrtValue", "Session"]

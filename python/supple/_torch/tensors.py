"""Passes memory between PyTorch's tensors and NumPy's arrays."""

from typing import Any

import ml_dtypes
import numpy as np
import torch

# Types that NumPy lacks, and integers of their size that carry them across.
_NARROW = [
    (getattr(torch, name), np.dtype(getattr(ml_dtypes, name)), carrier)
    for name, carrier in {
        "bfloat16": "int16",
        "float8_e4m3fn": "int8",
        "float8_e4m3fnuz": "int8",
        "float8_e5m2": "int8",
        "float8_e5m2fnuz": "int8",
    }.items()
]
_TO_NUMPY = {own: (getattr(torch, carrier), other) for own, other, carrier in _NARROW}
_TO_TORCH = {other: (carrier, own) for own, other, carrier in _NARROW}


def to_array(tensor: Any) -> Any:
    """By DLPack, since `Tensor.numpy` would bar the user from ever resizing the tensor."""
    tensor = tensor.detach().resolve_neg()
    if tensor.dtype in _TO_NUMPY:
        carrier, dtype = _TO_NUMPY[tensor.dtype]
        return np.from_dlpack(tensor.view(carrier)).view(dtype)
    return np.from_dlpack(tensor)


def to_tensor(array: Any) -> Any:
    array = np.asarray(array)
    if array.dtype in _TO_TORCH:
        carrier, dtype = _TO_TORCH[array.dtype]
        return torch.from_numpy(array.view(carrier)).view(dtype).detach()
    return torch.from_numpy(array)

"""Tells whether a weight still holds the values that an executable was compiled with.

A tensor's version counter misses writes through `.data`, and inference tensors have none. So the
weight's storage is made copy-on-write, with no second owner: then PyTorch clears that state before
it lets anything write, and copies nothing. Some readers clear it too, so a checksum decides.
"""

import ctypes
import hashlib
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import torch


@dataclass(frozen=True, eq=False)
class Content:
    """Stands for a storage's values. It lives until they are seen to change, or are freed."""

    checksum: bytes


_contents: WeakKeyDictionary[Any, Content | None] = WeakKeyDictionary()
# The memory that storages have left, in case an array of the user's still points into it.
_mappings: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()
_lock = threading.Lock()


def contents_of(weights: list[Any]) -> list[Content | None]:
    """None for a weight that NumPy or another process may write unseen."""
    with _lock:
        return [_content_of(weight) for weight in weights]


def _content_of(weight: Any) -> Content | None:
    storage = weight.untyped_storage()
    known = _contents.get(storage)
    if known is not None and torch._C._is_cow_tensor(weight):
        return known
    if not storage.resizable() and storage not in _contents and _is_private_file(storage):
        # As safetensors loads them. Only memory of PyTorch's own can be copy-on-write.
        _move_to_heap(storage)
    if not storage.resizable() or storage.is_shared():
        _contents[storage] = None
        return None
    memory = (ctypes.c_char * storage.nbytes()).from_address(storage.data_ptr())
    checksum = hashlib.sha256(memory).digest()
    if storage.nbytes():
        torch._lazy_clone(weight.detach())
    if known is None or known.checksum != checksum:
        known = _contents[storage] = Content(checksum)
    return known


def _is_private_file(storage: Any) -> bool:
    address = storage.data_ptr()
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        span, permissions, _, _, inode, *_ = line.split()
        start, end = (int(text, 16) for text in span.split(b"-"))
        if start <= address < end:
            return permissions.endswith(b"p") and inode != b"0"
    return False


def _move_to_heap(storage: Any) -> None:
    """Every tensor that shares the storage moves with it."""
    other = storage.clone()
    storage._swap_data_ptr_(other)
    _mappings[storage] = other

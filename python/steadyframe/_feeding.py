"""Describes one of the user's arrays to the library."""

import ctypes
from typing import Any, Optional, Tuple

import numpy as np

from . import _library
from ._errors import Error


def describe(image: Any) -> Tuple[_library.FedFrame, object]:
    """Returns where the image is, and the object that must live while the library reads it."""
    interface = getattr(image, "__cuda_array_interface__", None)
    if interface is None:
        if isinstance(image, (bytes, bytearray)):
            image = np.frombuffer(image, np.uint8)
        array = np.ascontiguousarray(image)
        require_samples(array.dtype)
        return _library.FedFrame(address=array.ctypes.data, bytes=array.nbytes), array

    element = np.dtype(interface["typestr"])
    require_samples(element)
    size = element.itemsize
    strides = interface.get("strides")
    for axis, length in reversed(list(enumerate(interface["shape"]))):
        if strides is not None and length > 1 and strides[axis] != size:
            raise Error("an array on the GPU is read in place, so make it contiguous first")
        size *= length
    wait_for_writes(interface.get("stream"))
    return _library.FedFrame(address=interface["data"][0], bytes=size, is_on_gpu=True), image


def wait_for_writes(stream: Optional[int]) -> None:
    """The pipeline's streams do not wait for the one that may still be writing the array.

    These calls fail only on a thread that has never used CUDA, and so has queued nothing.
    """
    driver = ctypes.CDLL("libcuda.so.1")
    if stream:
        driver.cuStreamSynchronize(ctypes.c_void_p(stream))
    else:
        # PyTorch does not say which stream that is.
        driver.cuCtxSynchronize()


def require_samples(element: Any) -> None:
    if element not in (np.uint8, np.uint16):
        raise Error(f"a frame's samples are uint8 or uint16, not {element}: convert the array")

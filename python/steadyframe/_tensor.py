"""An array that lies in the pipeline's memory, for NumPy, PyTorch and CuPy to read in place."""

from typing import Any, Dict, Optional, Tuple

import numpy as np

from . import _library
from ._errors import Error
from ._spans import TimedFrame

# DLPack's numbers for the two kinds of device.
CPU = 1
CUDA = 2
# The streams on which an array will be read, as the library counts them.
NO_STREAM = 0
DEFAULT_STREAM = 1
ANY_STREAM = 2

# NumPy's annotations cannot be subscripted on Python 3.6.
Array = Any


def shape_of(frame: TimedFrame, name: bytes) -> _library.Shape:
    shape = _library.Shape()
    _library.check(_library.shape(frame._address, name, shape))
    return shape


def copy_of(frame: TimedFrame, name: bytes) -> Array:
    """Returns one of a frame's results as an array that owns its memory."""
    shape = shape_of(frame, name)
    array = np.empty(shape.lengths[: shape.rank], shape.element.decode())
    _library.check(_library.copy(frame._address, name, array.ctypes.data, array.nbytes))
    return array


class HostMemory:
    """The base of a NumPy array. Its capsule keeps the memory from being reused."""

    def __init__(self, capsule: object, interface: Dict[str, Any]) -> None:
        self.capsule = capsule
        self.__array_interface__ = interface


class Tensor:
    """A network's input, or the picture, where the pipeline wrote it. Never write to it.

    `from_dlpack` of NumPy or PyTorch takes it with no copy, and that of PyTorch or CuPy takes its
    `cuda()`. The array that you get stays valid for as long as you keep it, and counts towards
    `max_loans` until then.
    """

    __slots__ = ("_capsule", "_frame", "_is_on_gpu", "_name", "_shape")

    def __init__(self, frame: TimedFrame, name: bytes, is_on_gpu: bool = False) -> None:
        self._frame = frame
        self._name = name
        self._shape = shape_of(frame, name)
        self._is_on_gpu = is_on_gpu or not self._shape.host
        self._capsule: object = None

    @property
    def shape(self) -> Tuple[int, ...]:
        return tuple(self._shape.lengths[: self._shape.rank])

    @property
    def dtype(self) -> Any:
        return np.dtype(self._shape.element.decode())

    @property
    def device(self) -> str:
        """Where `from_dlpack` puts the array: "cpu" or "cuda"."""
        return "cuda" if self._is_on_gpu else "cpu"

    def cuda(self) -> "Tensor":
        """Returns the same memory as the GPU sees it. It can read a tensor in host memory too."""
        self._require_gpu()
        return Tensor(self._frame, self._name, is_on_gpu=True)

    @property
    def device_address(self) -> int:
        """The GPU's address of the elements, as TensorRT takes it. It is valid until the frame
        ends, so wait for your stream or end the frame with `finish_on`."""
        self._require_gpu()
        return int(shape_of(self._frame, self._name).device)

    def numpy(self) -> Array:
        """Returns a read-only array in place. It serves where NumPy has no `from_dlpack`."""
        if not self._shape.host:
            raise Error(
                "this is in the GPU's memory, which NumPy cannot read: use PyTorch or CuPy, or "
                "call copy()"
            )
        capsule = self._export(NO_STREAM, is_versioned=False)
        return np.asarray(HostMemory(capsule, self._interface(self._shape.host, is_read_only=True)))

    def copy(self) -> Array:
        """Returns a NumPy array of your own, from either kind of memory."""
        return copy_of(self._frame, self._name)

    def __array__(self, dtype: Any = None, copy: Optional[bool] = None) -> Array:
        array = self.copy() if copy else self.numpy()
        if dtype is None or array.dtype == dtype:
            return array
        if copy is False:
            raise ValueError(f"the tensor is {array.dtype}, so {dtype} needs a copy")
        return array.astype(dtype)

    def __dlpack_device__(self) -> Tuple[int, int]:
        return (CUDA if self._is_on_gpu else CPU, 0)

    def __dlpack__(
        self,
        stream: Optional[int] = None,
        max_version: Optional[Tuple[int, int]] = None,
        dl_device: Optional[Tuple[int, int]] = None,
        copy: Optional[bool] = None,
    ) -> Any:
        device = tuple(dl_device or self.__dlpack_device__())
        if device == (CPU, 0):
            if copy or (copy is None and not self._shape.host):
                return self.copy().__dlpack__(max_version=max_version)
            streams = NO_STREAM
        elif device == (CUDA, 0) and not copy:
            streams = DEFAULT_STREAM if stream in (None, 0, 1) else ANY_STREAM
        else:
            raise BufferError(
                "this is lent in place on the first GPU: take it so, and then copy it"
            )
        return self._export(streams, is_versioned=max_version is not None and max_version[0] >= 1)

    @property
    def __cuda_array_interface__(self) -> Dict[str, Any]:
        if not self._shape.device:
            raise AttributeError("the CPU backend has no memory that a GPU can read")
        # The consumer keeps this object, and does not say which stream it uses.
        self._capsule = self._export(ANY_STREAM, is_versioned=False)
        # PyTorch refuses memory that is marked as read-only.
        return self._interface(self._shape.device, is_read_only=False)

    def _interface(self, address: int, is_read_only: bool) -> Dict[str, Any]:
        element = self.dtype
        strides = self._shape.strides[: self._shape.rank]
        return {
            "version": 3,
            "data": (address, is_read_only),
            "typestr": element.str,
            "shape": self.shape,
            "strides": tuple(stride * element.itemsize for stride in strides),
        }

    def _export(self, streams: int, is_versioned: bool) -> object:
        address = self._frame._address
        return _library.capsule(_library.export, address, self._name, streams, is_versioned)

    def _require_gpu(self) -> None:
        if not self._shape.device:
            raise Error('the CPU backend has no memory that a GPU can read: give backend="cuda"')

    def __repr__(self) -> str:
        return f"<Tensor {self.shape} {self.dtype} on {self.device}>"

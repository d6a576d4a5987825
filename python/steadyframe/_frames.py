"""One frame's results, from a pipeline in this process or in another."""

from typing import Any, Dict, List, NamedTuple, Optional, Tuple, TypeVar

import numpy as np

from . import _library
from ._errors import Error
from ._spans import TimedFrame
from ._tensor import Array, Tensor, copy_of

PICTURE = b"unpack.rgb"
FIRST_TENSOR = b""

Self = TypeVar("Self")


class Stats(NamedTuple):
    """The result of the branch `stats`. docs/reference/results.md defines each figure."""

    histogram: Array
    mean_luma: float
    mean_rgb: Tuple[float, float, float]
    clipped_dark: float
    clipped_bright: float
    sharpness: float
    changes: Array


class Results(TimedFrame):
    """The numbers of a frame stay readable. Its results raise `Error` once it has ended."""

    __slots__ = ("_is_detached", "_is_returned")

    def __init__(self) -> None:
        """Makes an empty frame, for a session to fill."""
        facts = _library.Facts()
        super().__init__(_library.capsule(_library.empty_frame, facts), facts)
        self._is_returned = False
        self._is_detached = False

    @property
    def sequence(self) -> int:
        """The camera's own number for the frame, or the number that it was fed with."""
        return int(self._facts.sequence)

    @property
    def captured_at(self) -> float:
        """The source's stamp, in the seconds of `time.monotonic`."""
        return self.captured_at_monotonic_ns / 1e9

    @property
    def captured_at_monotonic_ns(self) -> int:
        return int(self._facts.captured_at_monotonic_ns)

    @property
    def captured_at_unix_ns(self) -> int:
        return int(self._facts.captured_at_unix_ns)

    @property
    def latency(self) -> float:
        """The seconds from the complete frame until its results were visible."""
        return int(self._facts.latency_ns) / 1e9

    @property
    def is_on_time(self) -> bool:
        """Whether the latency was within `deadline`."""
        return bool(self._facts.is_on_time)

    @property
    def size(self) -> Tuple[int, int]:
        """The picture's width and height, after any crop and rotation."""
        return (self._facts.width, self._facts.height)

    @property
    def corners(self) -> Array:
        """A copy of the corners, as rows of x, y and score."""
        return self._copy(b"corners")

    @property
    def stats(self) -> Stats:
        """A copy of the exposure statistics."""
        luma, red, green, blue, dark, bright, sharpness = self._copy(b"stats.figures").tolist()
        histogram = self._copy(b"stats.histogram")
        changes = self._copy(b"stats.changes")
        return Stats(histogram, luma, (red, green, blue), dark, bright, sharpness, changes)

    def result(self, name: str, dtype: Any = np.uint8) -> Array:
        """Returns a copy of the result of your own kernel, as elements of this type."""
        return self._copy(name.encode()).view(dtype)

    def rgb(self) -> Array:
        """Returns a copy of the picture to draw on, of shape (height, width, 3)."""
        return self._copy(PICTURE)

    def to_sensor(self, points: Any, tensor: Optional[str] = None) -> Array:
        """Maps points of the named tensor, or else of the picture, to the sensor's pixels.

        The last axis holds x and y, or several such pairs, as a box of x1, y1, x2, y2 does. Points
        count from the corner of the first pixel. The default tensor's name is "tensor".
        """
        mapped = np.array(points, np.float32, order="C")
        if mapped.ndim == 0 or mapped.shape[-1] % 2 != 0:
            raise ValueError(f"points of shape {mapped.shape} are no pairs: give rows of x and y")
        name = None if tensor is None else tensor.encode()
        address = self._results_address()
        _library.check(_library.to_sensor(address, name, mapped.ctypes.data, mapped.size // 2))
        return mapped

    def detach(self) -> None:
        """Keeps the frame from ending when the loop moves on. Use it to pass the frame to another
        thread, which then calls `finish`."""
        self._is_detached = True

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.finish()

    @property
    def _is_received(self) -> bool:
        return bool(self._facts.is_received)

    def _wait(self, session: Optional[int], timeout_ns: int) -> int:
        status: int = _library.wait(session, timeout_ns, self._address, self._facts)
        return status

    def _finish_unless_detached(self) -> None:
        if not self._is_detached:
            self.finish()

    def _results_address(self) -> int:
        if self._facts.is_overdue:
            raise Error("a frame that is overdue has no results yet: check its is_overdue")
        return self._address

    def _copy(self, name: bytes) -> Array:
        self._results_address()
        return copy_of(self, name)

    def _tensor_names(self) -> List[str]:
        return list(_library.parse(_library.tensors(self._results_address())))


class Frame(Results):
    """A loan of one frame's results, which ends when the loop moves on."""

    __slots__ = ("_source_names",)

    def __init__(self, source_names: List[str]) -> None:
        super().__init__()
        self._source_names = source_names

    @property
    def source(self) -> int:
        """The position of the frame's source, from 0."""
        return int(self._facts.source)

    @property
    def source_name(self) -> str:
        return self._source_names[self.source]

    @property
    def is_early(self) -> bool:
        """With `early`: the frame has only the results that are ready so far."""
        return bool(self._facts.is_early)

    @property
    def is_overdue(self) -> bool:
        """With `tell_overdue`: the frame had no results at its deadline, and has only its number
        and its source."""
        return bool(self._facts.is_overdue)

    @property
    def tensor(self) -> Tensor:
        """The network's input in place. With named tensors, it is the first."""
        return self._in_place(FIRST_TENSOR)

    @property
    def tensors(self) -> Dict[str, Tensor]:
        """Each tensor in place, by its name."""
        return {name: self._in_place(name.encode()) for name in self._tensor_names()}

    @property
    def picture(self) -> Tensor:
        """The picture in place, of shape (height, width, 3). It is on the GPU if there is one."""
        return self._in_place(PICTURE)

    def finish_on(self, stream: Any) -> None:
        """Ends the frame once the work that is now on your CUDA stream has ended, without waiting.

        `stream` is one of PyTorch, CuPy, PyCUDA or cuda-python, or its handle. All work that reads
        the frame must be on it, or joined to it.
        """
        for attribute in ("cuda_stream", "ptr", "handle"):
            stream = getattr(stream, attribute, stream)
        _library.check(_library.finish_on(self._results_address(), int(stream)))

    def _in_place(self, name: bytes) -> Tensor:
        self._results_address()
        return Tensor(self, name)


class PublishedFrame(Results):
    """One frame's results from another process. Each result is copied when you ask for it."""

    __slots__ = ()

    @property
    def tensor(self) -> Array:
        """The network's input, as a NumPy array. With named tensors, it is the first."""
        return self._copy(FIRST_TENSOR)

    @property
    def tensors(self) -> Dict[str, Array]:
        """Each tensor as a NumPy array, by its name."""
        return {name: self._copy(name.encode()) for name in self._tensor_names()}

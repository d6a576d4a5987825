"""The pipeline, in this process."""

import json
import os
from types import FrameType
from typing import Any, Dict, Iterable, Iterator, List, Optional, Union

import numpy as np

from . import _feeding, _library
from ._errors import Error, TooManyLoansError
from ._frame_set import FrameSet
from ._frames import Frame
from ._options import to_flags
from ._session import PIPELINE, AnyResults, ReportingSession


class Pipeline(ReportingSession):
    """Captures frames, makes your network's input from each, and lends it to your loop.

    Each option of `steadyframe run` is a keyword, with `_` for `-`. Frames flow as soon as this
    returns, so load and warm up your network first. Each frame is timed from when it was complete
    until the loop moves on, and held against `end_to_end_deadline`.
    """

    def __init__(self, **options: Any) -> None:
        self._open(PIPELINE, to_flags("Pipeline", options))

    def _open(self, kind: int, flags: List[str]) -> None:
        # Streams that share a hardware queue take turns. CUDA reads this only when it starts.
        os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "8")
        super().__init__(kind, flags)
        state = self._state()
        #: What the set-up arrived at, as text for people.
        self.plan: str = state["plan"]
        #: The name of each source, in order.
        self.sources: List[str] = state["sources"]
        #: Whether `sync_tolerance` is given, so that the frames come from `sets`.
        self.has_sets: bool = state["has_sets"]
        self._next_sequence: Dict[int, int] = {}

    def __enter__(self) -> "Pipeline":
        self._enter()
        return self

    def __iter__(self) -> "Pipeline":
        return self

    def __next__(self) -> Frame:
        frame = self.wait()
        if frame is None:
            raise StopIteration
        return frame

    @property
    def has_ended(self) -> bool:
        """Whether a wait has found that no more frames will come."""
        return self._has_ended

    def wait(self, timeout: Optional[float] = None) -> Optional[Frame]:
        """Ends the previous frame, and returns the newest results that you have not seen.

        Returns None after `timeout` seconds, or if the run `has_ended`.
        """
        return self._wait(Frame(self.sources), timeout)

    def sets(self) -> Iterator[FrameSet]:
        """Loops over the frame sets of a pipeline with `sync_tolerance`, as in
        `for left, right in run.sets()`."""
        return iter(self.wait_set, None)

    def wait_set(self, timeout: Optional[float] = None) -> Optional[FrameSet]:
        """Like `wait`, for the newest frame set."""
        return self._wait(FrameSet(self.sources), timeout)

    def _wait(self, empty: AnyResults, timeout: Optional[float]) -> Optional[AnyResults]:
        try:
            frame = self._receive(empty, timeout)
        except TooManyLoansError as error:
            raise TooManyLoansError(
                f"{error}. An array that is made from a tensor holds its frame while you keep it: "
                "keep tensor.copy() instead"
            ) from None
        # Outside a with block, nothing else would raise the run's error.
        if frame is None and self._has_ended and not self._is_in_block:
            self.stop()
        return frame

    def annotate(
        self,
        frame: Frame,
        boxes: Any,
        labels: Optional[Iterable[object]] = None,
        tensor: Optional[str] = None,
    ) -> None:
        """Shows boxes on the live page, over the picture of the frame's source.

        `boxes` has rows of left, top, right and bottom, in the pixels of the named tensor or else
        of the picture. They stay until the next call, or for two seconds. Without `preview`,
        nothing is shown.
        """
        edges = np.array(boxes, np.float32, order="C")
        if edges.size > 0 and (edges.ndim not in (1, 2) or edges.shape[-1] != 4):
            raise ValueError(
                f"boxes of shape {edges.shape} are no rows of left, top, right and bottom: "
                "give those four columns alone"
            )
        count = edges.size // 4
        if isinstance(labels, str):
            labels = [labels]
        texts = [] if labels is None else [str(label) for label in labels]
        if labels is not None and len(texts) != count:
            raise ValueError(f"there are {count} boxes and {len(texts)} labels: give one for each")
        encoded = json.dumps(texts, ensure_ascii=False).encode(errors="replace")
        name = None if tensor is None else tensor.encode()
        address = frame._results_address()
        status = _library.annotate(self._address, address, name, edges.ctypes.data, count, encoded)
        _library.check(status)

    def feed(
        self,
        image: Any,
        source: Union[int, str] = 0,
        sequence: Optional[int] = None,
        captured_at: Optional[float] = None,
    ) -> bool:
        """Gives a frame to the source "fed" or "fed-in-place", and waits for its results.

        Numbers that `sequence` leaves out count as lost frames. `captured_at` is in the seconds of
        `time.monotonic`, and is now by default. Returns False if the source has ended.
        """
        index = self._index_of(source)
        if sequence is None:
            sequence = self._next_sequence.get(index, 0)
        if not 0 <= sequence < 1 << 63:
            raise Error(f"{sequence} is no sequence number: count from 0")
        frame, _array = _feeding.describe(image)
        frame.sequence = sequence
        frame.complete_at_ns = 0 if captured_at is None else _library.to_nanoseconds(captured_at)
        status = _library.check(_library.feed(self._address, index, frame))
        self._next_sequence[index] = sequence + 1
        return status == _library.OK

    def end_feed(self, source: Union[int, str] = 0) -> None:
        """Ends a source that you feed. The loop ends once all its sources have."""
        _library.check(_library.feed(self._address, self._index_of(source), None))

    def _index_of(self, source: Union[int, str]) -> int:
        if source in self.sources:
            return self.sources.index(str(source))
        if source in range(len(self.sources)):
            return int(source)
        raise Error(f"there is no source {source!r}: give one of {self.sources}, or its position")

    def _on_sigterm(self, number: int, frame: Optional[FrameType]) -> None:
        self._has_ended = True

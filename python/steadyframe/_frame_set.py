"""One frame of each source, matched by their stamps."""

import contextlib
import ctypes
from typing import Any, Iterator, List, Optional, Union

from . import _library
from ._frames import Frame


class FrameSet:
    """The loans of one frame of each source, whose stamps are within `sync_tolerance`.

    It unpacks like a tuple, as in `left, right = frames`, and takes a source's name or position as
    its index. The frame of a source that is silent or has ended is None. The loans end when the
    loop moves on.
    """

    def __init__(self, source_names: List[str]) -> None:
        """Makes an empty set, for a session to fill."""
        self._source_names = source_names
        self._frames = [Frame(source_names) for _ in source_names]
        targets = [_library.Target(it._address, ctypes.pointer(it._facts)) for it in self._frames]
        self._targets = (_library.Target * len(targets))(*targets)
        self._is_returned = False

    @property
    def frames(self) -> List[Frame]:
        """The frames that the set has, without any None. There is at least one."""
        return [frame for frame in self._frames if frame._is_received]

    @property
    def is_complete(self) -> bool:
        """Whether the set has a frame of every source."""
        return len(self.frames) == len(self)

    @property
    def earliest(self) -> Frame:
        """The frame with the earliest stamp, which is the stamp of the set."""
        return min(self.frames, key=lambda frame: frame.captured_at_monotonic_ns)

    @property
    def skew(self) -> float:
        """The seconds from the earliest of the frames' stamps to the latest."""
        stamps = [frame.captured_at_monotonic_ns for frame in self.frames]
        return (max(stamps) - min(stamps)) / 1e9

    @contextlib.contextmanager
    def span(self, name: str) -> Iterator[None]:
        """Returns a context that times its body as a span of every frame."""
        with contextlib.ExitStack() as spans:
            for frame in self.frames:
                spans.enter_context(frame.span(name))
            yield

    def finish(self) -> None:
        """Ends all the frames now."""
        for frame in self.frames:
            frame.finish()

    def finish_on(self, stream: Any) -> None:
        """As `Frame.finish_on`, for all the frames."""
        for frame in self.frames:
            frame.finish_on(stream)

    def detach(self) -> None:
        """As `Frame.detach`, for all the frames."""
        for frame in self.frames:
            frame.detach()

    def __len__(self) -> int:
        return len(self._frames)

    def __getitem__(self, source: Union[int, str]) -> Optional[Frame]:
        if isinstance(source, str):
            if source not in self._source_names:
                raise KeyError(f"there is no source {source!r}: give one of {self._source_names}")
            source = self._source_names.index(source)
        frame = self._frames[source]
        return frame if frame._is_received else None

    def __contains__(self, source: object) -> bool:
        """Whether the set has the frame of this source, which is a name or a position."""
        return any(source in (frame, frame.source, frame.source_name) for frame in self.frames)

    def __iter__(self) -> Iterator[Optional[Frame]]:
        return (self[source] for source in range(len(self)))

    def __enter__(self) -> "FrameSet":
        return self

    def __exit__(self, *exception: object) -> None:
        self.finish()

    def __repr__(self) -> str:
        return f"<FrameSet {list(self)}>"

    @property
    def _is_received(self) -> bool:
        return bool(self.frames)

    def _wait(self, session: Optional[int], timeout_ns: int) -> int:
        return int(_library.wait_set(session, timeout_ns, self._targets, len(self)))

    def _finish_unless_detached(self) -> None:
        for frame in self._frames:
            frame._finish_unless_detached()

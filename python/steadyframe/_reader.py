"""Reads what a pipeline in another process publishes."""

from typing import Optional, Type

from ._frames import PublishedFrame
from ._session import READER, UNMEASURED_READER, Session


class Reader(Session):
    """Takes the newest results of the run that has `--publish NAME`, and waits for it if need be.

    Each frame's spans and its end are reported to that run, which counts them end to end. With
    `report=False` they are not, and its verdict says so. The loop ends when that run does, unless
    `follow` makes it wait for the next.
    """

    def __init__(self, name: str, *, report: bool = True, follow: bool = False) -> None:
        self._follows = follow
        super().__init__(READER if report else UNMEASURED_READER, [name])

    def __enter__(self) -> "Reader":
        return self

    def __exit__(self, kind: Optional[Type[BaseException]], *details: object) -> None:
        # After an error, the run counts its further frames as never taken. Ctrl-C is no error.
        self._stop(has_failed=kind is not None and issubclass(kind, Exception))

    def __iter__(self) -> "Reader":
        return self

    def __next__(self) -> PublishedFrame:
        while True:
            frame = self.wait()
            if frame is not None:
                return frame
            if self._has_ended:
                raise StopIteration

    @property
    def has_ended(self) -> bool:
        """Whether a wait has found that no more frames will come."""
        return self._has_ended

    def wait(self, timeout: Optional[float] = None) -> Optional[PublishedFrame]:
        """Ends the previous frame, and returns the newest results that you have not seen.

        Returns None after `timeout` seconds, or when the publishing run has ended.
        """
        frame = self._receive(PublishedFrame(), timeout)
        if frame is None and self._follows:
            self._has_ended = self._is_stopped
        return frame

    def close(self) -> None:
        """Leaves the run, whose further frames are then not expected of this reader."""
        self._stop()

"""The accounts and the diagnosis, for a loop that has no pipeline of ours."""

from typing import Any, Optional, Type

from . import _library
from ._options import to_flags
from ._session import MONITOR, ReportingSession
from ._spans import TimedFrame

# How a frame can end, as the library counts it.
FINISHED = 0
FAILED = 1
DISCARDED = 2
INTERRUPTED = 3


class MonitoredFrame(TimedFrame):
    """One frame of your loop. It ends with its `with` block, or with `finish` on any thread.

    An exception in the block makes the frame `failed`.
    """

    __slots__ = ()

    def set_captured_at(self, captured_at: float) -> None:
        """Counts the latency from this time of `time.monotonic`. Use it if the time is known only
        once the camera has been read."""
        _library.check(_library.captured_at(self._address, _library.to_nanoseconds(captured_at)))

    def fail(self) -> None:
        """Ends the frame as `failed`, which is a miss."""
        _library.end(self._address, FAILED)

    def discard(self) -> None:
        """Takes the frame back, as if it had never begun. Use it when the camera had none."""
        _library.end(self._address, DISCARDED)

    def __enter__(self) -> "MonitoredFrame":
        return self

    def __exit__(self, kind: Optional[Type[BaseException]], *details: object) -> None:
        if kind is None:
            how = FINISHED
        elif issubclass(kind, Exception):
            how = FAILED
        else:
            # Ctrl-C and sys.exit are no fault of the frame's.
            how = INTERRUPTED
        _library.end(self._address, how)


class Monitor(ReportingSession):
    """Holds each frame of your own loop against a deadline, and explains the late ones.

    The keywords are deadline, fps, name, hang_limit, culprits, max_missed, max_consecutive_missed,
    json, html, metrics, preview, preview_host, record, record_limit, record_budget, record_days,
    overwrite, service and config.
    """

    def __init__(self, **options: Any) -> None:
        super().__init__(MONITOR, to_flags("Monitor", options))

    def __enter__(self) -> "Monitor":
        self._enter()
        return self

    def frame(self, captured_at: Optional[float] = None) -> MonitoredFrame:
        """Begins a frame. Its latency counts from `captured_at`, in the seconds of
        `time.monotonic`, or else from now."""
        nanoseconds = 0 if captured_at is None else _library.to_nanoseconds(captured_at)
        facts = _library.Facts()
        owner = _library.capsule(_library.begin, self._address, nanoseconds, facts)
        return MonitoredFrame(owner, facts)

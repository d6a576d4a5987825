"""The Monitor around rclpy callbacks, counted from their messages' stamps."""

import contextlib
import functools
import inspect
import threading
import time
import types
from typing import (
    Any,
    Callable,
    ContextManager,
    Generator,
    Iterator,
    Optional,
    Sequence,
    TypeVar,
    cast,
)

from diagnostic_msgs.msg import DiagnosticStatus, KeyValue
from rclpy.node import Node

from .. import _library
from .._errors import Error
from .._monitor import Monitor, MonitoredFrame
from .._report import Report
from . import _clock
from ._diagnostics import Diagnostics
from ._health import WINDOW
from ._log import log_to_node

# The library takes a capture time that is up to a minute old.
OLDEST_SECONDS = 59.0
# Two machines' clocks can be this far apart although they are synchronized.
FURTHEST_AHEAD_SECONDS = 0.002

Callback = TypeVar("Callback", bound=Callable[..., Any])


class CallbackMonitor:
    """Holds a callback against a deadline, and explains its late calls in the log and on
    /diagnostics.

        monitor = CallbackMonitor(node, name="detector", deadline="60ms")
        node.create_subscription(Image, "image_raw", monitor.wrap(detect), qos_profile_sensor_data)

    The keywords are those of `Monitor`. A call's time counts from the stamp in its message's
    header, or with several messages from the oldest. A call with no header counts from its start.
    """

    def __init__(self, node: Node, **options: Any) -> None:
        log_to_node(node)
        self._node = node
        self._monitor = Monitor(**{"name": "callback", **options})
        self._current = threading.local()
        self._unusable_stamps = 0
        self._unusable_at: Optional[float] = None
        self._diagnostics = Diagnostics(node, self._monitor, self._add_unusable_stamps)
        self._diagnostics.start()

    def wrap(self, callback: Callback) -> Callback:
        """Returns a callback that times `callback`, which may be a coroutine function."""

        @functools.wraps(callback)
        def timed(*arguments: Any, **keywords: Any) -> Any:
            with self._begin(arguments) as frame, self._as_current(frame):
                return callback(*arguments, **keywords)

        @functools.wraps(callback)
        async def timed_coroutine(*arguments: Any, **keywords: Any) -> Any:
            with self._begin(arguments) as frame:
                return await self._run_in_steps(frame, callback(*arguments, **keywords))

        return cast(Callback, timed_coroutine if inspect.iscoroutinefunction(callback) else timed)

    def span(self, name: str) -> ContextManager[None]:
        """Returns a context that times a part of the call that is running."""
        frame: Optional[MonitoredFrame] = getattr(self._current, "frame", None)
        if frame is None:
            raise Error("no call is being timed on this thread: pass the callback through wrap()")
        return frame.span(name)

    def stop(self) -> Report:
        """As `Monitor.stop`. Call it once the node no longer spins, and before it is destroyed."""
        self._diagnostics.stop()
        return self._monitor.stop()

    def _begin(self, arguments: Sequence[Any]) -> MonitoredFrame:
        stamps = [getattr(getattr(it, "header", None), "stamp", None) for it in arguments]
        times = [_clock.to_nanoseconds(stamp) for stamp in stamps if stamp is not None]
        if not times:
            return self._monitor.frame()
        captured_at = _clock.to_monotonic(self._node, min(times))
        now = time.monotonic()
        age = now - captured_at
        if min(times) > 0 and captured_at > 0 and -FURTHEST_AHEAD_SECONDS <= age <= OLDEST_SECONDS:
            return self._monitor.frame(min(captured_at, now))
        self._note_unusable_stamp(age if min(times) > 0 else None)
        frame = self._monitor.frame()
        _library.check(_library.unusable_stamp(frame._address))
        return frame

    def _note_unusable_stamp(self, age: Optional[float]) -> None:
        self._unusable_stamps += 1
        self._unusable_at = time.monotonic()
        if self._unusable_stamps > 1:
            return
        if age is None:
            problem = "is zero"
        else:
            problem = f"is {abs(age):.3f} s {'old' if age > 0 else 'ahead'}"
        self._node.get_logger().warning(
            f"a message's stamp {problem}, so the time before the call is not measured: have its "
            "publisher stamp it, synchronize the machines' clocks, or for a bag set use_sim_time"
        )

    def _add_unusable_stamps(self, status: DiagnosticStatus) -> None:
        status.values.append(KeyValue(key="unusable_stamps", value=str(self._unusable_stamps)))
        if self._unusable_at is not None and time.monotonic() < self._unusable_at + WINDOW:
            sentence = "Stamps are unusable, so the time before the calls is not measured."
            is_ok = status.level == DiagnosticStatus.OK
            status.message = sentence if is_ok else f"{status.message} {sentence}"
            status.level = max(status.level, DiagnosticStatus.WARN)

    @contextlib.contextmanager
    def _as_current(self, frame: MonitoredFrame) -> Iterator[None]:
        outer = getattr(self._current, "frame", None)
        self._current.frame = frame
        try:
            yield
        finally:
            self._current.frame = outer

    @types.coroutine
    def _run_in_steps(self, frame: MonitoredFrame, coroutine: Any) -> Generator[Any, None, Any]:
        """Other calls run while a coroutine waits, so its frame is current only during its steps."""
        with contextlib.closing(coroutine):
            while True:
                try:
                    with self._as_current(frame):
                        awaited = coroutine.send(None)
                except StopIteration as end:
                    return end.value
                yield awaited

"""The life of a pipeline's run, a reader or a monitor: its start, its frames and its stop."""

import atexit
import contextlib
import ctypes
import os
import signal
import sys
import threading
import time
import weakref
from types import FrameType
from typing import Any, Dict, List, Optional, Type, TypeVar, Union, cast

from . import _library
from ._errors import Error, SettingsError
from ._frame_set import FrameSet
from ._frames import Results
from ._report import Report

# The kinds of session, as the library counts them.
PIPELINE = 0
MONITOR = 1
READER = 2
UNMEASURED_READER = 3
PREPARED_PIPELINE = 4

# Python handles a signal only between two calls, so a wait is cut into pieces of this length.
POLL_SECONDS = 0.05

Receivable = Union[Results, FrameSet]
AnyResults = TypeVar("AnyResults", bound=Receivable)

RUNNING: "weakref.WeakSet[Session]" = weakref.WeakSet()


@atexit.register
def stop_all() -> None:
    """Completes the reports and recordings of the sessions that were never stopped."""
    for session in list(RUNNING):
        with contextlib.suppress(Error):
            # Python sets this attribute when an exception ends the program.
            session._stop(has_failed=isinstance(getattr(sys, "last_value", None), Exception))


class Session:
    def __init__(self, kind: int, flags: List[str]) -> None:
        address = ctypes.c_void_p()
        # The library's session lives as long as this capsule.
        self._owner = _library.capsule(_library.session, address)
        self._address = address.value
        self._is_stopped = False
        self._has_ended = False
        # The frame that each thread took last or is waiting for, by the thread's id.
        self._current: Dict[int, Receivable] = {}
        _library.watch_collections()
        self._start(kind, flags)
        RUNNING.add(self)

    def _start(self, kind: int, flags: List[str]) -> None:
        """Starts on another thread, so that Ctrl-C ends a wait for a camera or a pipe."""
        if any("\0" in flag for flag in flags):
            raise SettingsError("an option has a zero byte in it: leave that out")
        array = (ctypes.c_char_p * (len(flags) + 1))(*map(os.fsencode, flags))
        errors = []

        def start() -> None:
            if _library.start(self._address, kind, array) < 0:
                errors.append(_library.last_error())

        thread = threading.Thread(target=start, name="sf-prepare", daemon=True)
        thread.start()
        while thread.is_alive():
            thread.join(POLL_SECONDS)
        if errors:
            raise errors.pop()

    def _receive(self, frame: AnyResults, timeout: Optional[float]) -> Optional[AnyResults]:
        """Ends this thread's previous frame, and fills the empty `frame` with the next. Returns
        None after the timeout, or with `_has_ended` set.

        Code is several times slower just after a sleep, as the CPU's caches are cold. All that can
        be done before the wait is therefore done there.
        """
        thread = threading.get_ident()
        previous = self._current.get(thread)
        # A signal's exception is raised as a wait returns, and must not lose that wait's frame.
        if previous is not None and not previous._is_returned and previous._is_received:
            previous._is_returned = True
            return cast(AnyResults, previous)

        self._finish_current()
        self._current[thread] = frame
        timeout_at = float("inf") if timeout is None else time.monotonic() + timeout
        while not self._has_ended:
            left = timeout_at - time.monotonic()
            piece_ns = int(max(0.0, min(POLL_SECONDS, left)) * 1e9)
            status = frame._wait(self._address, piece_ns)
            if status == _library.OK:
                frame._is_returned = True
                return frame
            if _library.check(status) == _library.END:
                self._has_ended = True
            elif left <= POLL_SECONDS:
                break
        return None

    def _finish_current(self) -> None:
        frame = self._current.pop(threading.get_ident(), None)
        if frame is not None:
            frame._finish_unless_detached()

    def _stop(self, has_failed: bool = False) -> None:
        self._has_ended = True
        self._is_stopped = True
        RUNNING.discard(self)
        try:
            self._finish_current()
        finally:
            _library.check(_library.stop(self._address, has_failed))

    def __reduce__(self) -> str:
        raise TypeError("this cannot be copied or pickled: start a new one in the other process")


class ReportingSession(Session):
    """A pipeline or a monitor."""

    def __init__(self, kind: int, flags: List[str]) -> None:
        self._report: Optional[Report] = None
        self._is_in_block = False
        self._handles_sigterm = False
        self._is_service = "NOTIFY_SOCKET" in os.environ and "--service=off" not in flags
        super().__init__(kind, flags)
        state = self._state()
        #: The host and port on which `metrics` listens, or None.
        self.metrics_address: Optional[str] = state["metrics"]
        #: The address of the live page of `preview`, with its token if it needs one, or None.
        self.preview_url: Optional[str] = state["preview"]

    def progress(self) -> Dict[str, int]:
        """Returns how many frames have had each fate so far, as the report's `frames` does."""
        return dict(self._state()["progress"])

    def stop(self) -> Report:
        """Ends the run, writes its files, and returns the report. Leaving `with` calls this.

        It raises the error that ended the run, if any, or `TooManyMissesError`. It may be called
        from any thread, and again.
        """
        try:
            self._stop()
        except Error as error:
            error.report = self._fetch_report()
            raise
        return self.report

    @property
    def report(self) -> Report:
        """The report, once the run has ended."""
        if self._has_ended and not self._is_stopped:
            return self.stop()
        report = self._fetch_report()
        if report is None:
            raise Error("there is no report before the end: leave the with block, or call stop()")
        return report

    def _fetch_report(self) -> Optional[Report]:
        if self._report is None:
            forms = _library.parse(_library.report(self._address))
            self._report = None if forms is None else Report(forms)
        return self._report

    def _state(self) -> Dict[str, Any]:
        return dict(_library.parse(_library.state(self._address)))

    def _enter(self) -> None:
        self._is_in_block = True
        # systemd ends a service with SIGTERM, which by default would leave no report.
        self._handles_sigterm = (
            self._is_service
            and threading.current_thread() is threading.main_thread()
            and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
        )
        if self._handles_sigterm:
            signal.signal(signal.SIGTERM, self._on_sigterm)

    def _on_sigterm(self, number: int, frame: Optional[FrameType]) -> None:
        raise SystemExit(0)

    def __exit__(self, kind: Optional[Type[BaseException]], *details: object) -> None:
        self._is_in_block = False
        try:
            self.stop()
        except Error:
            # An exception that is on its way is not replaced. The report has the run's own error.
            if kind is None:
                raise
        finally:
            if self._handles_sigterm and signal.getsignal(signal.SIGTERM) == self._on_sigterm:
                signal.signal(signal.SIGTERM, signal.SIG_DFL)

"""Loads the library, and declares its functions. capi/src/python defines them."""

import atexit
import ctypes
import gc
import json
import os
from ctypes import (
    POINTER,
    c_bool,
    c_char,
    c_char_p,
    c_int,
    c_int64,
    c_size_t,
    c_uint8,
    c_uint32,
    c_uint64,
    c_void_p,
    py_object,
)
from pathlib import Path
from typing import Any

from ._errors import Error, HangError, SettingsError, TooManyLoansError, TooManyMissesError

# The statuses that the package tells apart. Errors are below zero.
OK = 0
END = 1

ERRORS = {
    "Settings": SettingsError,
    "Hang": HangError,
    "TooManyLoans": TooManyLoansError,
    "TooManyMisses": TooManyMissesError,
}


class Facts(ctypes.Structure):
    _fields_ = (
        ("address", c_void_p),
        ("source", c_uint64),
        ("number", c_uint64),
        ("sequence", c_uint64),
        ("captured_at_monotonic_ns", c_uint64),
        ("captured_at_unix_ns", c_uint64),
        ("latency_ns", c_uint64),
        ("width", c_uint32),
        ("height", c_uint32),
        ("is_on_time", c_bool),
        ("is_early", c_bool),
        ("is_overdue", c_bool),
        ("is_received", c_bool),
    )


class Target(ctypes.Structure):
    _fields_ = (("frame", c_void_p), ("facts", POINTER(Facts)))


class Shape(ctypes.Structure):
    _fields_ = (
        ("host", c_uint64),
        ("device", c_uint64),
        ("lengths", c_int64 * 4),
        ("strides", c_int64 * 4),
        ("rank", c_uint32),
        ("element", c_char * 4),
    )


class FedFrame(ctypes.Structure):
    _fields_ = (
        ("address", c_uint64),
        ("bytes", c_size_t),
        ("sequence", c_uint64),
        ("complete_at_ns", c_uint64),
        ("is_on_gpu", c_bool),
    )


PATH = os.environ.get("STEADYFRAME_LIBRARY") or str(Path(__file__).parent / "libsteadyframe.so.1")
try:
    # A call through the first releases the GIL. A short call keeps it, because getting it back from
    # another thread can take 5 ms.
    BLOCKING = ctypes.CDLL(PATH)
    WITH_GIL = ctypes.PyDLL(PATH)
except OSError as error:
    raise ImportError(
        f"steadyframe cannot load its library: {error}. Install the wheel that is built for this "
        "machine, or set STEADYFRAME_LIBRARY to the path of a libsteadyframe_c.so"
    ) from None


def declare(library: ctypes.CDLL, name: str, result: Any, *arguments: Any) -> Any:
    try:
        function = library[f"steadyframe_{name}"]
    except AttributeError:
        raise ImportError(f"{PATH} is of another release than this package: reinstall it") from None
    function.restype = result
    function.argtypes = arguments
    return function


error_message = declare(WITH_GIL, "error", c_char_p)
error_kind = declare(WITH_GIL, "python_error_kind", c_char_p)
about = declare(WITH_GIL, "python_about", c_char_p)
log_to = declare(WITH_GIL, "python_log_to", None, c_int)
on_collection = declare(WITH_GIL, "python_on_collection", None, py_object, py_object)

session = declare(WITH_GIL, "python_session", py_object, POINTER(c_void_p))
start = declare(BLOCKING, "python_start", c_int, c_void_p, c_uint8, POINTER(c_char_p))
wait = declare(BLOCKING, "python_wait", c_int, c_void_p, c_uint64, c_void_p, POINTER(Facts))
wait_set = declare(
    BLOCKING, "python_wait_set", c_int, c_void_p, c_uint64, POINTER(Target), c_size_t
)
empty_frame = declare(WITH_GIL, "python_empty_frame", py_object, POINTER(Facts))
begin = declare(WITH_GIL, "python_begin", py_object, c_void_p, c_uint64, POINTER(Facts))
feed = declare(BLOCKING, "python_feed", c_int, c_void_p, c_size_t, POINTER(FedFrame))
state = declare(BLOCKING, "python_state", c_char_p, c_void_p)
stop = declare(BLOCKING, "python_stop", c_int, c_void_p, c_bool)
report = declare(BLOCKING, "python_report", c_char_p, c_void_p)

span = declare(WITH_GIL, "python_span", c_int, c_void_p, c_char_p)
captured_at = declare(WITH_GIL, "python_captured_at", c_int, c_void_p, c_uint64)
end = declare(WITH_GIL, "python_end", c_int, c_void_p, c_uint8)
finish_on = declare(BLOCKING, "python_finish_on", c_int, c_void_p, c_void_p)

tensors = declare(WITH_GIL, "python_tensors", c_char_p, c_void_p)
shape = declare(WITH_GIL, "python_shape", c_int, c_void_p, c_char_p, POINTER(Shape))
copy = declare(BLOCKING, "python_copy", c_int, c_void_p, c_char_p, c_void_p, c_size_t)
export = declare(WITH_GIL, "python_export", py_object, c_void_p, c_char_p, c_uint8, c_bool)
to_sensor = declare(WITH_GIL, "python_to_sensor", c_int, c_void_p, c_char_p, c_void_p, c_size_t)
annotate = declare(
    WITH_GIL, "python_annotate", c_int, c_void_p, c_void_p, c_char_p, c_void_p, c_size_t, c_char_p
)

begin_run = declare(BLOCKING, "python_begin_run", c_int, c_void_p)
health = declare(BLOCKING, "python_health", c_char_p, c_void_p)
camera = declare(BLOCKING, "python_camera", c_char_p, c_void_p, c_size_t, c_char_p)
want_pictures = declare(WITH_GIL, "python_want_pictures", c_int, c_void_p, c_bool)
unusable_stamp = declare(WITH_GIL, "python_unusable_stamp", c_int, c_void_p)
copy_picture = declare(
    BLOCKING, "python_copy_picture", c_int, c_void_p, c_bool, c_bool, c_void_p, c_size_t
)


def last_error() -> Error:
    """Returns the exception for this thread's last error in the library."""
    message = error_message().decode(errors="replace")
    return ERRORS.get(json.loads(error_kind()), Error)(message)


def check(status: int) -> int:
    if status < 0:
        raise last_error()
    return status


def parse(reply: bytes) -> Any:
    if reply is None:
        raise last_error()
    return json.loads(reply)


def capsule(function: Any, *arguments: Any) -> object:
    """Calls a function that returns a capsule."""
    result = function(*arguments)
    if result is False:
        raise last_error()
    return result


def to_nanoseconds(monotonic_seconds: float) -> int:
    """Converts a time of `time.monotonic`. The result is never 0, which stands for now."""
    if not 0 < monotonic_seconds < 1e10:
        raise Error(f"{monotonic_seconds!r} is no time of time.monotonic(): give its seconds")
    return max(1, int(monotonic_seconds * 1e9))


def watch_collections() -> None:
    """Has each garbage collection timed from now on."""
    if on_collection not in gc.callbacks:
        gc.callbacks.append(on_collection)


@atexit.register
def stop_watching_collections() -> None:
    if on_collection in gc.callbacks:
        gc.callbacks.remove(on_collection)


ABOUT = parse(about())
VERSION: str = ABOUT["version"]

"""Passes the library's warnings to `logging`."""

import logging
import os
import threading
from typing import List

from . import _library

# It is empty until the first call, and then has the logger in use.
LOGGER: List[logging.Logger] = []


def log_to(logger: logging.Logger) -> None:
    """Sends the warnings about late frames to `logger`, instead of standard error.

    They then need the GIL, so a hang in a call that holds it is told only afterwards.
    """
    if not LOGGER:
        from_library, to_python = os.pipe()
        LOGGER.append(logger)
        threading.Thread(
            target=forward, args=(from_library,), name="sf-logging", daemon=True
        ).start()
        _library.log_to(to_python)
    LOGGER[0] = logger


def forward(pipe: int) -> None:
    unfinished = b""
    while True:
        *messages, unfinished = (unfinished + os.read(pipe, 1 << 16)).split(b"\0")
        for message in messages:
            LOGGER[0].warning("%s", message.decode(errors="replace"))

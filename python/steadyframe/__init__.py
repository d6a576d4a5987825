"""A camera frame pipeline that holds your network to a deadline, and explains each late frame.

    with steadyframe.Pipeline(source="/dev/video0", end_to_end_deadline="60ms") as run:
        for frame in run:
            with frame.span("inference"):
                boxes = network(np.from_dlpack(frame.tensor))
    print(run.report)

`Monitor` gives the same report to a loop of your own, and `Reader` takes the frames that another
process publishes. docs/api/python.md is the manual.
"""

from ._errors import (
    Error,
    HangError,
    SettingsError,
    TooManyLoansError,
    TooManyMissesError,
)
from ._frame_set import FrameSet
from ._frames import Frame, PublishedFrame, Stats
from ._library import VERSION as __version__
from ._log import log_to
from ._monitor import Monitor, MonitoredFrame
from ._pipeline import Pipeline
from ._reader import Reader
from ._report import Report
from ._tensor import Tensor

__all__ = [
    "Error",
    "Frame",
    "FrameSet",
    "HangError",
    "Monitor",
    "MonitoredFrame",
    "Pipeline",
    "PublishedFrame",
    "Reader",
    "Report",
    "SettingsError",
    "Stats",
    "Tensor",
    "TooManyLoansError",
    "TooManyMissesError",
    "__version__",
    "log_to",
]

"""The pipeline as the node runs it, with the library's functions that only the node calls."""

import os
from pathlib import Path
from typing import Any, Dict, List, Optional

from .. import _library
from .._pipeline import Pipeline
from .._session import PREPARED_PIPELINE


class CameraPipeline(Pipeline):
    """A pipeline that writes a picture only while the node asks for one.

    Its frames flow only after `begin`, so that none is missed while the node makes its publishers.
    """

    def __init__(self, flags: List[str]) -> None:
        self._open(PREPARED_PIPELINE, [*flags, "--pictures-on-request", "--measure-every-loan"])
        # The node stops the pipeline itself, after its last diagnostics.
        self._is_in_block = True

    def begin(self) -> None:
        _library.check(_library.begin_run(self._address))

    def describe_camera(self, source: int, calibration: Optional[Path]) -> Dict[str, Any]:
        """Returns what `describe_camera` in src/run/for_ros.rs makes."""
        path = None if calibration is None else os.fsencode(calibration)
        return dict(_library.parse(_library.camera(self._address, source, path)))

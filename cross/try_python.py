"""Runs a few frames of a Pipeline and of a Monitor, to show that an installed package works.

    python3 try_python.py FOLDER

It fails unless the package and its library were loaded from somewhere inside FOLDER.
"""

import platform
import sys
from pathlib import Path

import numpy as np

import steadyframe

FRAMES = 5


def check_origin(folder: Path) -> None:
    mappings = Path("/proc/self/maps").read_text().splitlines()
    library = next(line.split(maxsplit=5)[5] for line in mappings if "libsteadyframe" in line)
    for path in (steadyframe.__file__, library):
        assert folder in Path(path).resolve().parents, f"{path} is outside {folder}"


def try_pipeline() -> None:
    with steadyframe.Pipeline(
        source="synthetic",
        backend="cpu",
        size=(320, 240),
        tensor_size=(64, 64),
        picture="rgb",
        deadline="1h",
        end_to_end_deadline="1h",
    ) as run:
        # The run has no frame limit, because an emulated loop may be too slow to see every frame.
        for _ in range(FRAMES):
            frame = next(run)
            with frame.span("inference"):
                assert np.asarray(frame.tensor).shape[-3:] == (3, 64, 64)
                assert np.asarray(frame.tensor).std() > 0
            assert frame.rgb().shape == (240, 320, 3)
    assert "inference" in run.report.to_json(), run.report


def try_monitor() -> None:
    with steadyframe.Monitor(deadline="1h") as monitor:
        for _ in range(FRAMES):
            with monitor.frame() as frame, frame.span("detect"):
                pass
        monitor.frame().fail()
    assert monitor.report.missed == 1, monitor.report
    assert "detect" in monitor.report.to_json(), monitor.report


if __name__ == "__main__":
    check_origin(Path(sys.argv[1]).resolve())
    try_pipeline()
    try_monitor()
    python = f"Python {platform.python_version()} on {platform.machine()}"
    print(f"steadyframe {steadyframe.__version__} works in {python}, with NumPy {np.__version__}")

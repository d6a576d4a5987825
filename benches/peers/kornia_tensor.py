#!/usr/bin/env python3
"""Times kornia-rs 0.2.0 from 1080p NV12 to a letterboxed 640x640 f16 tensor in device memory.

usage: kornia_tensor.py FRAMES.nv12 [--frames N] [--once]

In Python, kornia's Preprocessor takes NV12 only from host memory: it copies the frame to a pinned
buffer, uploads it, and launches one kernel. The time for a frame that is already on the GPU is
therefore that kernel's own, as PyTorch's profiler reports it, with no launch or wait in it.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import kornia_rs
import numpy as np

WIDTH = 1920
HEIGHT = 1080
FRAME_BYTES = WIDTH * HEIGHT * 3 // 2
SIDE = 640
PERIOD_SECONDS = 1 / 60
WARM_UP_FRAMES = 5
KERNEL = "resize_normalize_to_chw"


def paced(process: Callable[[int], None], frames: int) -> list[float]:
    """Returns each frame's time in microseconds. CUDA's calls are slower at a camera's pace."""
    times = []
    due = time.perf_counter()
    for number in range(frames):
        due += PERIOD_SECONDS
        time.sleep(max(0, due - time.perf_counter()))
        start = time.perf_counter()
        process(number)
        times.append(1e6 * (time.perf_counter() - start))
    return times


def device_times(process: Callable[[int], None], frames: int) -> dict[str, list[float]]:
    """Returns the microseconds of each kernel and copy, by its name."""
    # PyTorch is imported late, because it takes seconds, and only this step needs it.
    from torch import profiler

    with profiler.profile(activities=[profiler.ProfilerActivity.CUDA]) as recording:
        paced(process, frames)
    times: dict[str, list[float]] = {}
    for event in recording.events():
        times.setdefault(event.name, []).append(event.time_range.elapsed_us())
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("footage", type=Path, help="raw 1080p NV12 frames")
    parser.add_argument("--frames", type=int, default=120)
    parser.add_argument("--once", action="store_true", help="one untimed frame, for traffic.py")
    arguments = parser.parse_args()
    footage = np.fromfile(arguments.footage, np.uint8)
    if footage.size == 0 or footage.size % FRAME_BYTES:
        sys.exit(f"{arguments.footage} does not hold whole frames: give raw 1080p NV12")
    frames = footage.reshape(-1, FRAME_BYTES)

    stream = kornia_rs.cuda.Stream.default(0)
    preprocessor = kornia_rs.Preprocessor(mode="letterbox", format="nv12", f16=True, stream=stream)
    tensor = preprocessor.alloc_output(SIDE, SIDE)

    def process(number: int) -> None:
        preprocessor.run(frames[number % len(frames)], WIDTH, HEIGHT, SIDE, SIDE, out=tensor)
        stream.synchronize()

    if arguments.once:
        process(0)
        return

    paced(process, WARM_UP_FRAMES)
    whole = statistics.median(paced(process, arguments.frames))
    print(f"kornia-rs {kornia_rs.__version__}, {arguments.frames} frames at 60 Hz, p50 in µs")
    print(f"from host memory, until the tensor is ready: {whole:.1f}", flush=True)

    times = device_times(process, arguments.frames)
    if not any(KERNEL in name for name in times):
        sys.exit(f"the profiler saw no kernel named {KERNEL}, only these: {sorted(times)}")
    for name, durations in times.items():
        if KERNEL in name:
            print(f"already on the GPU, the kernel alone: {statistics.median(durations):.1f}")
        elif "Memcpy HtoD" in name:
            print(f"the upload alone: {statistics.median(durations):.1f}")


if __name__ == "__main__":
    main()

"""Sets a Python loop beside one in Rust: how soon each sees a frame, and what a span costs.

Usage: python_loop.py CONSUMER LIBRARY COMMAND

The arguments are release builds of benches/consumer.rs, libsteadyframe_c.so and the command. The
package must be installed.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any, Callable, Dict, Iterable, List

import numpy as np

import steadyframe

ROUNDS = 3
FRAMES = 600
SPANS = 2000
# A span of this length makes the timer read the thread's counters.
LONG_SPAN = 200e-6
MILLION = 1_000_000

Figures = Dict[str, float]


def span_cost_us(length: float, frame: Any) -> float:
    """Returns the median of what a span adds to work of this length."""
    costs = []
    for _ in range(SPANS):
        inside = 0.0
        start = time.perf_counter()
        with frame.span("a"):
            work_start = time.perf_counter()
            while inside < length:
                inside = time.perf_counter() - work_start
        costs.append(time.perf_counter() - start - inside)
    return median(costs) * 1e6


def delays_us(frames: Iterable[Any], suffix: str = "") -> Figures:
    """Returns the time from a frame's results until the loop has the frame, and its array."""
    seen, converted = [], []
    for frame in frames:
        seen_at = time.monotonic()
        np.from_dlpack(frame.tensor)
        converted_at = time.monotonic()
        results_at = frame.captured_at + frame.latency
        seen.append(seen_at - results_at)
        converted.append(converted_at - results_at)
    return {
        f"delay{suffix}": median(seen) * 1e6,
        f"delay until the array{suffix}": median(converted) * 1e6,
    }


def measure_python(command: str) -> Figures:
    with steadyframe.Pipeline(
        size=(1280, 720), fps=60, frames=FRAMES, end_to_end_deadline="1s"
    ) as run:
        figures = delays_us(run)
    with steadyframe.Pipeline(frames=1, deadline="60s") as run:
        loan = next(run)
        figures["empty span of a loan"] = span_cost_us(0, loan)
        figures["long span of a loan"] = span_cost_us(LONG_SPAN, loan)
    with steadyframe.Monitor(deadline="60s") as monitor, monitor.frame() as frame:
        figures["empty span of a monitor"] = span_cost_us(0, frame)
        figures["long span of a monitor"] = span_cost_us(LONG_SPAN, frame)

    name = f"steadyframe-bench-{os.getpid()}"
    flags = ["run", "--size=1280x720", "--fps=60", f"--frames={FRAMES}", "--publish", name]
    quiet = subprocess.DEVNULL
    with subprocess.Popen([command, *flags], stdout=quiet, stderr=quiet), steadyframe.Reader(
        name
    ) as reader:
        figures.update(delays_us(reader, ", in a reader"))
    return figures


def build_c(library: str, folder: str) -> List[str]:
    """Returns the command that runs the C program."""
    here = Path(__file__).parent
    Path(folder, "libsteadyframe.so.1").symlink_to(Path(library).resolve())
    program = f"{folder}/spans"
    sources = [str(here / "spans.c"), f"{folder}/libsteadyframe.so.1"]
    flags = ["-O2", f"-I{here.parent}/include", f"-Wl,-rpath,{folder}", "-o", program]
    subprocess.run(["cc", *sources, *flags], check=True)
    return [program]


def measure_program(command: List[str]) -> Figures:
    return dict(json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL)))


def resident_mb() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e6


def print_memory(name: str, run_frame: Callable[[], None]) -> None:
    sizes = []
    for number in range(1, MILLION + 1):
        run_frame()
        if number % (MILLION // 5) == 0:
            sizes.append(f"{resident_mb():.1f}")
    print(f"{name}: resident MB after each 200,000 frames: {', '.join(sizes)}")


def measure_memory() -> None:
    small: Dict[str, Any] = {"size": (64, 48), "tensor_size": (32, 32), "deadline": "1s"}
    with steadyframe.Pipeline(unpaced=True, keep_all=True, **small) as run:

        def take_frame() -> None:
            frame = next(run)
            with frame.span("inference"):
                np.from_dlpack(frame.tensor)

        print_memory("Pipeline", take_frame)
    with steadyframe.Monitor(deadline="1s") as monitor:

        def time_frame() -> None:
            with monitor.frame() as frame, frame.span("detect"):
                pass

        print_memory("Monitor", time_frame)


def main(consumer: str, library: str, command: str) -> None:
    rounds: Dict[str, List[Figures]] = {"Rust": [], "C": [], "Python": []}
    with tempfile.TemporaryDirectory() as folder:
        c_program = build_c(library, folder)
        # The three take turns, so that a change in the machine's load affects them alike.
        for _ in range(ROUNDS):
            rounds["Rust"].append(measure_program([consumer]))
            rounds["C"].append(measure_program(c_program))
            rounds["Python"].append(measure_python(command))

    print(f"{'p50 in us, of each round':40}" + "".join(f"{name:>24}" for name in rounds))
    for row in rounds["Python"][0]:
        cells = [" ".join(f"{it[row]:.2f}" for it in each if row in it) for each in rounds.values()]
        print(f"{row:40}" + "".join(f"{cell:>24}" for cell in cells))
    measure_memory()


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    main(*sys.argv[1:])

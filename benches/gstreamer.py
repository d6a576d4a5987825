"""Measures GStreamer's sources: how old a frame's results are, and whether memory grows.

Usage: gstreamer.py COMMAND RTSP_SERVER [latency] [rtsp] [frames] [reconnections]

COMMAND is a release build. `scripts/check_gstreamer.sh --build` builds the server.
"""

import contextlib
import json
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any, Dict, Iterator, List

COMMAND, RTSP_SERVER = sys.argv[1:3]
ROUNDS = 3
FRAMES = 150
FULL_HD = "video/x-raw,format=NV12,width=1920,height=1080,framerate=30/1"
# The ball is the moving picture that costs the source least to draw.
# Even so, some hosts cannot draw 60 of them a second at 1080p.
LIVE = "videotestsrc is-live=true pattern=ball"
H264 = "x264enc tune=zerolatency speed-preset=ultrafast key-int-max=15 ! rtph264pay name=pay0"
SMALL = ["--tensor-size=32x32", "--branches=stats"]

Report = Dict[str, Any]


def report_of(*flags: str) -> Report:
    command = [COMMAND, "run", "--json=-", *flags]
    ran = subprocess.run(command, check=False, capture_output=True, timeout=300)
    if ran.returncode != 0:
        raise RuntimeError(ran.stderr.decode())
    report: Report = json.loads(ran.stdout)
    return report


def describe(name: str, reports: List[Report], reference_us: float) -> None:
    """Prints the medians over the rounds, and the age as a ratio to `reference_us`."""
    age, tail = (median(report["age_us"][at] for report in reports) for at in ("p50", "p99"))
    source = reports[0]["sources"][0]
    decoder = (source["gstreamer"] or {}).get("decoder") or ""
    print(f"{name:24}{age:7.0f} us p50 {tail:7.0f} us p99 {age / reference_us:6.2f}x", end="  ")
    print(reports[0]["backend"], reports[0]["submit"], source["capture_route"], decoder)
    for span in reports[0]["spans"]:
        p50, most = (span["took_us"][at] or 0 for at in ("p50", "max"))
        print(f"    {span['name']:28}{p50:7.0f} us p50 {most:7.0f} us at most")


def latency() -> None:
    """A live test source pushes each buffer at its stamp or later, and a frame's age counts from
    that stamp."""
    sources = {
        "synthetic": ["--size=1920x1080", "--format=nv12", "--fps=30"],
        "system memory": [f"--source=gst:{LIVE} ! {FULL_HD}"],
        "cudaupload": [f"--source=gst:{LIVE} ! {FULL_HD} ! cudaupload"],
    }
    reports: Dict[str, List[Report]] = {name: [] for name in sources}
    for _ in range(ROUNDS):
        for name, flags in sources.items():
            if name != "cudaupload" or reports["synthetic"][0]["backend"] == "cuda":
                reports[name].append(report_of(*flags, f"--frames={FRAMES}"))
    reference_us = median(report["age_us"]["p50"] for report in reports["synthetic"])
    print("1080p NV12 at 30 fps, against the synthetic scene")
    for name, rounds in reports.items():
        if rounds:
            describe(name, rounds, reference_us)


@contextlib.contextmanager
def camera(port: int, size: str) -> Iterator[int]:
    """Serves H.264 at 30 fps on loopback, and yields its port. Port 0 takes a free one."""
    pipeline = f"{LIVE} ! video/x-raw,format=I420,{size},framerate=30/1 ! {H264}"
    with subprocess.Popen([RTSP_SERVER, str(port), pipeline], stdout=subprocess.PIPE) as server:
        assert server.stdout
        try:
            yield int(server.stdout.readline().split()[1])
        finally:
            server.kill()


def rtsp() -> None:
    print("RTSP on loopback at 30 fps, against one frame period")
    for size in ["width=640,height=480", "width=1920,height=1080"]:
        with camera(0, size) as port:
            source = f"--source=rtsp://127.0.0.1:{port}/camera"
            reports = [report_of(source, f"--frames={FRAMES}") for _ in range(ROUNDS)]
        describe(size, reports, 1e6 / 30)


def usage_of(pid: int) -> str:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    status = dict(line.split(":", 1) for line in lines)
    files = len(list(Path(f"/proc/{pid}/fd").iterdir()))
    return f"{status['VmRSS'].strip()}, {status['Threads'].strip()} threads, {files} files"


def frames() -> None:
    source = f"--source=gst:{LIVE} ! video/x-raw,format=NV12,width=64,height=48,framerate=2000/1"
    command = [COMMAND, "run", source, *SMALL, "--deadline=1s", "--duration=56s", "--json=-"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as run:
        for _ in range(5):
            time.sleep(11)
            print("after another 22,000 frames:", usage_of(run.pid))
        print(json.loads(run.communicate()[0])["frames"])


def reconnections() -> None:
    """Kills the camera and starts it again, as soon as the run has said that it is back."""
    size = "width=320,height=240"
    with tempfile.NamedTemporaryFile("w+") as log, contextlib.ExitStack() as running:
        port = running.enter_context(camera(0, size))
        source = f"--source=rtsp://127.0.0.1:{port}/camera"
        command = ["env", "STEADYFRAME_LOG=debug", COMMAND, "run", source, *SMALL]
        with subprocess.Popen(command, stdout=log, stderr=log) as run:

            def wait_for(words: str, count: int) -> None:
                give_up_at = time.monotonic() + 60
                while Path(log.name).read_text().count(words) < count:
                    if time.monotonic() > give_up_at:
                        run.kill()
                        raise RuntimeError(Path(log.name).read_text())
                    time.sleep(0.02)

            wait_for("set-up", 1)
            for outage in range(1, 121):
                running.close()
                running.enter_context(camera(port, size))
                wait_for("is back", outage)
                if outage % 20 == 0:
                    print(f"after {outage} reconnections:", usage_of(run.pid))
            run.send_signal(signal.SIGINT)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (latency, rtsp, frames, reconnections)}
    for part_name in sys.argv[3:] or parts:
        parts[part_name]()

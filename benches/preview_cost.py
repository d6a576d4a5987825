"""Measures what the live page costs a run at 1080p60, with no viewer and with three.

Usage: preview_cost.py COMMAND [ROUNDS [FLAG...]]

COMMAND is a release build. The variants take turns, and each one's frames of all rounds are pooled.
The frames are noise, which is the slowest picture to encode.
"""

import contextlib
import csv
import json
import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from pathlib import Path
from typing import Dict, List

SECONDS = 8
FRAME_BYTES = 1920 * 1080 * 2
BASELINE = "no page"
UNWATCHED = "no viewer"
WATCHED = "three viewers"
VARIANTS = {
    BASELINE: [],
    "no page, again": [],
    UNWATCHED: ["--preview=0"],
    WATCHED: ["--preview=0"],
}
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Totals:
    def __init__(self) -> None:
        self.latencies_us: List[float] = []
        self.p99_of_each_run: List[float] = []
        self.missed = 0
        self.pictures = 0
        self.cpu_seconds = 0.0


def percentile(values: List[float], share: float) -> float:
    return sorted(values)[int(share * len(values))]


def poll(url: str, interval: float, is_over: threading.Event, answers: List[str]) -> None:
    """Asks as the page's script does."""
    while not is_over.is_set():
        next_at = time.monotonic() + interval
        with contextlib.suppress(OSError), OPENER.open(url, timeout=5) as response:
            response.read()
            answers.append(url)
        time.sleep(max(0, next_at - time.monotonic()))


def stall(port: int, is_over: threading.Event) -> None:
    """Asks for a whole picture, which no buffer can hold, and never reads it."""
    while not is_over.is_set():
        with contextlib.suppress(OSError), socket.socket() as client:
            client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            client.connect(("127.0.0.1", port))
            client.sendall(b"GET /picture.png HTTP/1.1\r\nHost: localhost\r\n\r\n")
            is_over.wait(SECONDS / 2)


def start_viewers(url: str, is_over: threading.Event, pictures: List[str]) -> None:
    threading.Thread(target=stall, args=(int(url.split(":")[2].strip("/")), is_over)).start()
    for _ in range(2):
        threading.Thread(target=poll, args=(url + "view", 0.1, is_over, pictures)).start()
        threading.Thread(target=poll, args=(url + "state", 0.5, is_over, [])).start()
        time.sleep(0.05)


def measure(command: List[str], folder: Path, name: str, totals: Totals) -> None:
    recording, report, log = (folder / file for file in ("run.sfr", "run.json", "log"))
    flags = [f"--record={recording}", "--overwrite", f"--json={report}", *VARIANTS[name]]
    is_over = threading.Event()
    pictures: List[str] = []
    with log.open("w") as output:
        run = subprocess.Popen([*command, *flags], stdout=output, stderr=output)
    while name == WATCHED and "http://" not in log.read_text() and run.poll() is None:
        time.sleep(0.01)
    if name == WATCHED:
        start_viewers("http://" + log.read_text().split("http://")[1].split()[0], is_over, pictures)
    _, status, usage = os.wait4(run.pid, 0)
    is_over.set()
    if status != 0:
        sys.exit(log.read_text())

    frames = json.loads(report.read_text())["frames"]
    totals.missed += frames["total"] - frames["on_time"]
    totals.pictures += len(pictures)
    totals.cpu_seconds += usage.ru_utime + usage.ru_stime
    export = [command[0], "report", str(recording), "--csv=-"]
    rows = subprocess.check_output(export, stderr=subprocess.DEVNULL).decode().splitlines()
    latencies_us = [float(row["latency_us"] or "inf") for row in csv.DictReader(rows)]
    totals.latencies_us += latencies_us
    totals.p99_of_each_run.append(percentile(latencies_us, 0.99))


def print_table(totals: Dict[str, Totals], seconds: int) -> None:
    print(f"{'':16}  frames  missed  p50 us  ratio  p99 us  ratio    CPU  pictures/s each")
    for name, own in totals.items():
        print(f"{name:16}{len(own.latencies_us):8}{own.missed:8}", end="")
        for share in (0.5, 0.99):
            time_us = percentile(own.latencies_us, share)
            ratio = time_us / percentile(totals[BASELINE].latencies_us, share)
            print(f"{time_us:8.1f}{ratio:7.3f}", end="")
        print(f"{own.cpu_seconds / seconds:7.0%}{own.pictures / seconds / 2:12.1f}")
    print("The p99 of each run:")
    for name, own in totals.items():
        print(f"{name:16}", *(f"{time_us:5.0f}" for time_us in own.p99_of_each_run))


def main() -> None:
    rounds = int(sys.argv[2]) if sys.argv[2:] else 8
    totals = {name: Totals() for name in VARIANTS}
    with tempfile.TemporaryDirectory(dir="/dev/shm") as scratch:
        clip = Path(scratch) / "noise.yuyv"
        clip.write_bytes(os.urandom(8 * FRAME_BYTES))
        command = [sys.argv[1], "run", f"--source={clip}", "--loop", "--format=yuyv"]
        command += ["--size=1920x1080", "--fps=60", f"--duration={SECONDS}s", *sys.argv[3:]]
        for number in range(rounds):
            for name in sorted(VARIANTS, reverse=number % 2 == 1):
                measure(command, Path(scratch), name, totals[name])
    print_table(totals, rounds * SECONDS)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main()

#!/usr/bin/env python3
"""Counts the bytes that one frame's kernels move, and their instructions, with Nsight Compute.

usage: traffic.py [--skip N] [--first PREFIX | --last N] -- COMMAND...

The caches are flushed before each kernel, because a Jetson's cache holds less than a frame. Copies
that are not kernels, such as an upload, are not counted. For steadyframe, the command is like this:

    steadyframe run --submit streams --frames 2 --unpaced --hang-limit 60s ...
"""

import argparse
import csv
import itertools
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

DEVICE_BYTES_READ = "dram__bytes_read.sum"
HOST_SECTORS_READ = "lts__t_sectors_srcunit_tex_aperture_sysmem_op_read.sum"
SECTORS_WRITTEN = "lts__t_sectors_srcunit_tex_op_write.sum"
WARP_INSTRUCTIONS = "smsp__inst_executed.sum"
METRICS = (DEVICE_BYTES_READ, HOST_SECTORS_READ, SECTORS_WRITTEN, WARP_INSTRUCTIONS)
SECTOR_BYTES = 32


@dataclass
class Launch:
    kernel: str
    metrics: dict[str, float] = field(default_factory=dict)


def profile(command: list[str], skip: int) -> str:
    """Returns the profiler's log, which holds its messages and a table in CSV."""
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder) / "log.csv"
        profiler = ["ncu", "--csv", "--print-units", "base", "--log-file", str(log)]
        profiler += ["--cache-control", "all", "--clock-control", "none"]
        profiler += ["--metrics", ",".join(METRICS), "--launch-skip", str(skip)]
        status = subprocess.run(profiler + command, stdout=subprocess.DEVNULL, check=False)
        text = log.read_text() if log.exists() else ""
    if status.returncode != 0:
        sys.exit(f"{text[-1000:]}\nthe profiled command ended with status {status.returncode}")
    return text


def launches_in(log: str) -> list[Launch]:
    quoted = (line for line in log.splitlines() if line.startswith('"'))
    table = itertools.dropwhile(lambda line: not line.startswith('"ID"'), quoted)
    launches: dict[str, Launch] = {}
    for row in csv.DictReader(table):
        kernel = row["Kernel Name"].removeprefix("void ").split("(")[0]
        launch = launches.setdefault(row["ID"], Launch(kernel))
        try:
            launch.metrics[row["Metric Name"]] = float(row["Metric Value"].replace(",", ""))
        except ValueError:
            sys.exit(f"this GPU gives no {row['Metric Name']}: use one that does")
    return list(launches.values())


def last_frame(launches: list[Launch], first: str) -> list[Launch]:
    matches = [launch.kernel.startswith(first) for launch in launches]
    # `unpack` can have two passes, and the second does not start a frame.
    follows_match = [False, *matches]
    starts = [index for index, is_match in enumerate(matches) if is_match > follows_match[index]]
    if not starts:
        print(f"No kernel's name starts with {first}, so all count as one frame: see --last.")
        return launches
    return launches[starts[-1] :]


def print_row(name: str, launches: list[Launch]) -> None:
    def millions(metric: str) -> float:
        return sum(launch.metrics[metric] for launch in launches) / 1e6

    read = millions(DEVICE_BYTES_READ) + SECTOR_BYTES * millions(HOST_SECTORS_READ)
    written = SECTOR_BYTES * millions(SECTORS_WRITTEN)
    figures = f"{read:9.2f}{written:12.2f}{read + written:10.2f}{millions(WARP_INSTRUCTIONS):21.3f}"
    print(f"{name:32.32}{len(launches):9}{figures}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--skip", type=int, default=0, help="launches to skip, which saves time")
    parser.add_argument(
        "--first", default="unpack", help="how a frame's first kernel's name starts"
    )
    parser.add_argument("--last", type=int, help="the number of launches in a frame")
    parser.add_argument("command", nargs="+")
    arguments = parser.parse_args()
    if not shutil.which("ncu"):
        sys.exit("ncu is not on the PATH: install Nsight Compute")

    log = profile(arguments.command, arguments.skip)
    launches = launches_in(log)
    if not launches:
        sys.exit(f"{log}\nno kernel was profiled: check the command, or lower --skip")
    frame = launches[-arguments.last :] if arguments.last else last_frame(launches, arguments.first)
    by_kernel = defaultdict(list)
    for launch in frame:
        by_kernel[launch.kernel].append(launch)

    print(f"{'kernel':32} launches  MB read  MB written  MB moved  M warp instructions")
    for kernel, its_launches in by_kernel.items():
        print_row(kernel, its_launches)
    print_row("the frame", frame)


if __name__ == "__main__":
    main()

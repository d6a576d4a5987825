"""Sets the ROS node beside a bare rclpy publisher of the same image, and times an outage.

Usage: scripts/check_ros.sh benches/ros.py [ROUNDS]

A time runs from the moment at which the publisher has the image until a subscriber's callback has it,
in another process. For the node that moment is when the frame's results are visible. The bare
publisher's message is filled beforehand, so it only stamps and sends it. Another one also copies the
image into the message each time, as any publisher of new images must.
"""

import array
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, Callable, Dict, List

import numpy as np
import rclpy
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from rclpy.executors import SingleThreadedExecutor
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import Image

import steadyframe
from steadyframe.ros import CameraNode
from steadyframe.ros._clock import to_nanoseconds
from steadyframe.ros._middleware import room_for_images

FPS = 30
FRAMES = 300
OUTAGES = 10
SIZES = ("640x480", "1920x1080")
COPYING = "bare, with one copy"
UNTUNED = "bare, with Fast DDS's defaults"
PUBLISHERS = ("bare", COPYING, "node", UNTUNED)

# The time of `time.monotonic` for each stamp.
Times = Dict[int, float]


def wait_for_subscriber(node: Any) -> None:
    while node.count_subscribers("image_raw") == 0:
        time.sleep(0.01)
    time.sleep(0.5)


def publish_bare(size: str, kind: str) -> Times:
    with contextlib.nullcontext() if kind == UNTUNED else room_for_images():
        node = rclpy.create_node("bare")
    with steadyframe.Pipeline(size=size, backend="cpu", frames=1, deadline="1h") as run:
        picture = next(run).rgb()
    height, width, _ = picture.shape
    message = Image(width=width, height=height, step=3 * width, encoding="rgb8")
    message.data = array.array("B", picture.tobytes())
    pixels = np.frombuffer(message.data, np.uint8).reshape(picture.shape)
    publisher = node.create_publisher(Image, "image_raw", qos_profile_sensor_data)
    wait_for_subscriber(node)
    times = {}
    for _ in range(FRAMES):
        time.sleep(1 / FPS - time.monotonic() % (1 / FPS))
        started_at = time.monotonic()
        if kind == COPYING:
            np.copyto(pixels, picture)
        message.header.stamp = node.get_clock().now().to_msg()
        publisher.publish(message)
        times[to_nanoseconds(message.header.stamp)] = started_at
    return times


def publish_with_node(size: str) -> Times:
    times = {}

    class Timed(CameraNode):
        def on_frame(self, frame: steadyframe.Frame) -> None:
            super().on_frame(frame)
            times[to_nanoseconds(self.header(frame).stamp)] = frame.captured_at + frame.latency

    # The first second covers the discovery, and is left out.
    options = {"size": size, "fps": FPS, "frames": FRAMES + FPS, "branches": "corners,stats"}
    node = Timed(defaults=options)
    wait_for_subscriber(node)
    node.start()
    while not node.has_ended:
        time.sleep(0.1)
    node.stop()
    counted_from = max(times) - (FRAMES - 0.5) * 1e9 / FPS
    return {stamp: at for stamp, at in times.items() if stamp > counted_from}


def spin_until(executor: Any, is_done: Callable[[], object]) -> None:
    give_up_at = time.monotonic() + 60
    while not is_done():
        if time.monotonic() > give_up_at:
            sys.exit("error: the publisher has not done its part in a minute")
        executor.spin_once(0.1)


def measure(node: Any, executor: Any, publisher: str, size: str) -> List[float]:
    """Returns the milliseconds that each image took, for those that came."""
    received: Times = {}

    def on_image(image: Any) -> None:
        received[to_nanoseconds(image.header.stamp)] = time.monotonic()

    subscription = node.create_subscription(Image, "image_raw", on_image, qos_profile_sensor_data)
    with tempfile.NamedTemporaryFile("r") as results:
        command = [sys.executable, __file__, "--publish", publisher, size, results.name]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            spin_until(executor, lambda: process.poll() is not None)
        sent = json.load(results)
    node.destroy_subscription(subscription)
    return [(received[stamp] - at) * 1e3 for stamp, at in sent if stamp in received]


def outage_delays(node: Any, executor: Any) -> List[float]:
    """Returns the seconds from a pipe's last frame until /diagnostics has an ERROR."""
    levels: List[bytes] = []
    node.create_subscription(
        DiagnosticArray, "/diagnostics", lambda it: levels.append(it.status[0].level), 10
    )
    delays = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "camera")
        os.mkfifo(path)
        command = [sys.executable, "-m", "steadyframe.ros", "--ros-args"]
        for parameter in (f"source:={path}", "size:=64x48", "format:=grey", f"fps:={FPS}"):
            command += ["-p", parameter]
        quiet = subprocess.DEVNULL
        with subprocess.Popen(command, stdout=quiet, stderr=quiet), path.open("wb", 0) as pipe:
            for outage in range(OUTAGES):
                for _ in range(3 * FPS + outage):
                    executor.spin_once(0)
                    time.sleep(1 / FPS - time.monotonic() % (1 / FPS))
                    pipe.write(bytes(64 * 48))
                last_frame_at = time.monotonic()
                levels.clear()
                spin_until(executor, lambda: DiagnosticStatus.ERROR in levels)
                delays.append(time.monotonic() - last_frame_at)
    return delays


def compare(rounds: int) -> None:
    node = rclpy.create_node("subscriber")
    executor = SingleThreadedExecutor()
    executor.add_node(node)
    for size in SIZES:
        times: Dict[str, List[float]] = {publisher: [] for publisher in PUBLISHERS}
        for _ in range(rounds):
            for publisher in PUBLISHERS:
                times[publisher] += measure(node, executor, publisher, size)
        figures: Dict[str, float] = {}
        for publisher, took in times.items():
            p50, p99 = np.percentile(took or [np.nan], [50, 99])
            figures[publisher] = p50
            share = f"{len(took)} of {rounds * FRAMES} came"
            print(f"{size:10} {publisher:32} {share:18} p50 {p50:.2f} ms, p99 {p99:.2f} ms")
        for baseline in ("bare", COPYING):
            ours, theirs = figures["node"], figures[baseline]
            excess = f"{ours - theirs:.2f} ms, or {ours / theirs:.2f}x"
            print(f"{size:10} the node against {baseline}: {excess}", flush=True)
    delays = outage_delays(node, executor)
    print(f"{OUTAGES} outages showed after {min(delays):.2f} to {max(delays):.2f} s")


def main() -> None:
    rclpy.init(args=[])
    if sys.argv[1:2] != ["--publish"]:
        compare(int(sys.argv[1]) if sys.argv[1:] else 2)
        return
    publisher, size, results = sys.argv[2:]
    times = publish_with_node(size) if publisher == "node" else publish_bare(size, publisher)
    # The last image must have been read before its shared memory goes.
    time.sleep(0.3)
    Path(results).write_text(json.dumps(list(times.items())))
    rclpy.shutdown()


if __name__ == "__main__":
    main()

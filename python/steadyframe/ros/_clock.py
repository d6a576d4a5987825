"""Converts between the pipeline's stamps and the times on a node's clock."""

import time

from builtin_interfaces.msg import Time
from rclpy.node import Node
from std_msgs.msg import Header

from .._frames import Frame

SECOND = 1_000_000_000


def simulated_stamp_of(node: Node, frame: Frame) -> int:
    """Returns the frame's capture time in the nanoseconds of a simulated clock."""
    age = int((time.monotonic() - frame.captured_at) * SECOND)
    # Simulated time is zero until the first message on /clock.
    return max(0, int(node.get_clock().now().nanoseconds) - age)


def set_stamp(header: Header, nanoseconds: int) -> None:
    stamp = header.stamp
    stamp.sec, stamp.nanosec = divmod(nanoseconds, SECOND)


def to_nanoseconds(stamp: Time) -> int:
    return int(stamp.sec * SECOND + stamp.nanosec)


def to_monotonic(node: Node, nanoseconds: int) -> float:
    """Returns the time of `time.monotonic` that is as long ago as this time of the node's clock."""
    clock = node.get_clock()
    # Reading the node's clock takes long enough for this thread to lose the GIL in between.
    now = clock.now().nanoseconds if clock.ros_time_is_active else int(time.time() * SECOND)
    return float(time.monotonic() - (now - nanoseconds) / SECOND)

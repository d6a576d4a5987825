"""Runs a camera node as a program: its arguments, its signals, its report and its exit status."""

import contextlib
import os
import signal
import sys
import threading
import time
from types import FrameType
from typing import Callable, List, NoReturn, Optional

import rclpy
from rclpy.executors import SingleThreadedExecutor
from rclpy.signals import SignalHandlerOptions
from rclpy.utilities import remove_ros_args

from .._errors import Error, HangError, SettingsError, TooManyMissesError
from ._node import CameraNode

POLL_SECONDS = 0.05
USAGE = """\
usage: python -m steadyframe.ros --ros-args -p NAME:=VALUE ...

Each option of `steadyframe run` is a parameter, with _ for -, as in
    -p source:=/dev/video0 -p size:=1280x720 -p end_to_end_deadline:=50ms
The node also has frame_id, camera_info_url and allow_unknown_parameters."""


class Interruption:
    """Takes SIGINT and SIGTERM in place of rclpy, which would shut ROS down under the node's threads.

    `ros2 launch` passes on a Ctrl-C that the node has had already, so a second signal does nothing.
    """

    def __init__(self) -> None:
        self.has_come = False
        # A start can wait for a camera or a pipe for ever, so a signal must break into it.
        self.is_starting = True
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._on_signal)

    def _on_signal(self, number: int, frame: Optional[FrameType]) -> None:
        is_first = not self.has_come
        self.has_come = True
        if is_first and self.is_starting:
            raise KeyboardInterrupt


def main(
    make_node: Callable[[], CameraNode] = CameraNode, args: Optional[List[str]] = None
) -> NoReturn:
    """Runs the node until its sources end or a signal comes, prints its report, and exits.

    `make_node` is your subclass. The exit statuses are those of `steadyframe run`.
    """
    try:
        run(make_node, sys.argv if args is None else args)
    except KeyboardInterrupt:
        sys.exit("error: no frame was processed: the node was stopped before its source was ready")
    except Error as error:
        print(f"error: {error}", file=sys.stderr, flush=True)
        if isinstance(error, HangError):
            os._exit(1)
        statuses = {SettingsError: 2, TooManyMissesError: 3}
        sys.exit(statuses.get(type(error), 1))
    sys.exit(0)


def run(make_node: Callable[[], CameraNode], args: List[str]) -> None:
    interruption = Interruption()
    with contextlib.ExitStack() as cleanup:
        start_ros(args, allows_others=make_node is not CameraNode)
        cleanup.callback(rclpy.try_shutdown)
        node = make_node()
        cleanup.callback(node.destroy_node)
        node.start()
        interruption.is_starting = False
        try:
            spin(node, interruption)
        finally:
            stop(node)
    frames = node.pipeline.report.to_dict()["frames"]
    if frames["on_time"] + frames["late"] == 0:
        raise Error("no frame was processed: the source ended or was stopped before its first one")


def start_ros(args: List[str], allows_others: bool) -> None:
    """`allows_others` is for a subclass's program, which may have arguments of its own."""
    try:
        others = remove_ros_args(args)[1:]
        if allows_others or not others:
            rclpy.init(args=args, signal_handler_options=SignalHandlerOptions.NO)
            return
    except RuntimeError as error:
        # ROS's message ends with a place in its own source.
        cause = str(error).split(", at ")[0]
        raise SettingsError(f"ROS cannot start: {cause}\n\n{USAGE}") from None
    if others[0] in ("-h", "--help"):
        print(USAGE)
        sys.exit(0)
    raise SettingsError(f"{others[0]!r} is no ROS argument\n\n{USAGE}")


def spin(node: CameraNode, interruption: Interruption) -> None:
    """Runs the node's callbacks on another thread, because Python takes no signal inside a spin."""
    executor = SingleThreadedExecutor()
    executor.add_node(node)
    errors: List[BaseException] = []

    def run_callbacks() -> None:
        try:
            executor.spin()
        except BaseException as error:  # noqa: BLE001
            errors.append(error)

    thread = threading.Thread(target=run_callbacks, name="sf-executor", daemon=True)
    thread.start()
    while thread.is_alive() and not node.has_ended and not interruption.has_come:
        time.sleep(POLL_SECONDS)
    if errors and rclpy.ok():
        raise errors[0]
    executor.shutdown(timeout_sec=1)
    thread.join(1)


def stop(node: CameraNode) -> None:
    try:
        node.stop()
    finally:
        # A closed pipe must not replace the run's own outcome.
        with contextlib.suppress(Error, BrokenPipeError):
            print(node.pipeline.report, flush=True)

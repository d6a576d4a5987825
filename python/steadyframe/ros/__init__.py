"""A ROS 2 camera node that explains its late frames, and a monitor for any rclpy callback.

    python -m steadyframe.ros --ros-args -p source:=/dev/video0

It uses the ROS distribution that has been sourced. docs/guide/ros.md is the guide.
"""

try:
    import diagnostic_msgs.msg  # noqa: F401
    import rclpy.qos_overriding_options
    import rclpy.signals  # noqa: F401
    import sensor_msgs.msg  # noqa: F401
except ImportError as error:
    import sys

    PROBLEM = (
        f"steadyframe.ros needs ROS 2 Humble or later, and cannot import it: {error}. Run "
        "`source /opt/ros/$ROS_DISTRO/setup.bash`, and use the Python that ROS was built for"
    )
    # This is the first argument while `python -m` imports the package, before its `__main__`.
    if sys.argv[:1] == ["-m"]:
        sys.exit(f"error: {PROBLEM}")
    raise ImportError(PROBLEM) from None

from ._callback_monitor import CallbackMonitor
from ._main import main
from ._node import CameraNode

__all__ = ["CallbackMonitor", "CameraNode", "main"]

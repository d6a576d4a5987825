"""Starts the camera node.

    ros2 launch steadyframe camera.launch.py source:=/dev/video0 size:=1280x720 namespace:=front

Any other parameter goes into the file that `params_file` names.
"""

import sys
from typing import List

from launch import LaunchContext, LaunchDescription
from launch.actions import DeclareLaunchArgument, OpaqueFunction
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node

PARAMETERS = {
    "source": "A camera, a stream or a file, or a list such as [left=/dev/video0,right=/dev/video1]",
    "size": "The frames' size, as in 1280x720",
    "fps": "Frames a second",
    "undistort": "A calibration file, which adds the topic image_rect",
    "camera_info_url": "A calibration file for camera_info alone",
    "frame_id": "The headers' frame_id",
    "sync_tolerance": "Publishes the sources' frames in sets that are this close, as in 2ms",
    "end_to_end_deadline": "The longest time from a frame to its last message, as in 50ms",
    "config": "A TOML file of steadyframe's options",
}
OTHER_ARGUMENTS = {
    "params_file": "A YAML file with further parameters",
    "namespace": "The node's namespace",
}


def camera_node(context: LaunchContext) -> List[Node]:
    given = {
        name: LaunchConfiguration(name).perform(context) for name in [*PARAMETERS, *OTHER_ARGUMENTS]
    }
    ros_arguments = ["--params-file", given["params_file"]] if given["params_file"] else []
    for name in PARAMETERS:
        if given[name]:
            ros_arguments += ["-p", f"{name}:={given[name]}"]
    # Running the module works however the package was installed: by colcon, by pip or from a .deb.
    node = Node(
        executable=sys.executable,
        arguments=["-m", "steadyframe.ros"],
        ros_arguments=ros_arguments,
        namespace=given["namespace"] or None,
        exec_name="steadyframe",
        output="screen",
    )
    return [node]


def generate_launch_description() -> LaunchDescription:
    arguments = [
        DeclareLaunchArgument(name, default_value="", description=description)
        for name, description in {**PARAMETERS, **OTHER_ARGUMENTS}.items()
    ]
    return LaunchDescription([*arguments, OpaqueFunction(function=camera_node)])

"""Gives Fast DDS a shared memory segment that an image fits in.

Its default segment has 512 kB. A larger message overwrites its own first fragments there, and with
sensor-data QoS nothing sends them again, so nearly every image is lost without a word. The segment is
the publisher's, so subscribers need no change.
"""

import contextlib
import importlib.metadata
import os
import shutil
import tempfile
from typing import Iterator, Optional

from rclpy.utilities import get_rmw_implementation_identifier

DEFAULT_SEGMENT_BYTES = 512 << 10
SEGMENT_BYTES = 32 << 20
# The major version of rclpy in these distributions.
IRON = 4
KILTED = 9
# Fast DDS 3 reads the first of these variables, and Fast DDS 2 the second.
PROFILE_VARIABLES = ("FASTDDS_DEFAULT_PROFILES_FILE", "FASTRTPS_DEFAULT_PROFILES_FILE")
PROFILES_IN_FOLDER = ("DEFAULT_FASTDDS_PROFILES.xml", "DEFAULT_FASTRTPS_PROFILES.xml")

PROFILE = """\
<?xml version="1.0" encoding="UTF-8"?>
<profiles xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">
  <transport_descriptors>
    <transport_descriptor>
      <transport_id>steadyframe_shm</transport_id>
      <type>SHM</type>
      <segment_size>{segment_bytes}</segment_size>
    </transport_descriptor>
    <transport_descriptor>
      <transport_id>steadyframe_udp</transport_id>
      <type>UDPv4</type>
    </transport_descriptor>
  </transport_descriptors>
  <participant profile_name="steadyframe" is_default_profile="true">
    <rtps>
      <userTransports>{udp}<transport_id>steadyframe_shm</transport_id></userTransports>
      <useBuiltinTransports>false</useBuiltinTransports>
    </rtps>
  </participant>
</profiles>
"""
UDP = "<transport_id>steadyframe_udp</transport_id>"


def is_fast_dds() -> bool:
    return "fastrtps" in get_rmw_implementation_identifier()


def rclpy_major() -> int:
    return int(importlib.metadata.version("rclpy").partition(".")[0])


def profile_variable() -> str:
    """Kilted brought Fast DDS 3, and warns if the older variable is set."""
    return PROFILE_VARIABLES[0 if rclpy_major() >= KILTED else 1]


def is_configured_by_user() -> bool:
    has_variable = any(map(os.environ.get, (*PROFILE_VARIABLES, "FASTDDS_BUILTIN_TRANSPORTS")))
    return has_variable or any(map(os.path.exists, PROFILES_IN_FOLDER))


def is_kept_to_this_machine() -> bool:
    """ROS then adds a UDP transport with the limits for that, which ours would lack."""
    if rclpy_major() < KILTED and os.environ.get("ROS_LOCALHOST_ONLY") == "1":
        return True
    discovery_range = os.environ.get("ROS_AUTOMATIC_DISCOVERY_RANGE")
    return rclpy_major() >= IRON and discovery_range in ("LOCALHOST", "OFF")


@contextlib.contextmanager
def room_for_images() -> Iterator[Optional[int]]:
    """Applies to the participant that is made in its body, with a process's first node.

    It yields the segment's size, or None if the middleware is left as it is.
    """
    if not is_fast_dds() or is_configured_by_user() or not os.path.isdir("/dev/shm"):
        yield None
        return
    # A container has only 64 MB there by default, and other nodes need their segments too.
    segment_bytes = min(SEGMENT_BYTES, shutil.disk_usage("/dev/shm").free // 2)
    segment_bytes = max(segment_bytes, DEFAULT_SEGMENT_BYTES)
    udp = "" if is_kept_to_this_machine() else UDP
    with tempfile.NamedTemporaryFile("w", prefix="steadyframe-", suffix=".xml") as profile:
        profile.write(PROFILE.format(segment_bytes=segment_bytes, udp=udp))
        profile.flush()
        variable = profile_variable()
        os.environ[variable] = profile.name
        try:
            yield segment_bytes
        finally:
            del os.environ[variable]


def warning_for(picture_bytes: int, segment_bytes: Optional[int]) -> Optional[str]:
    """Returns a warning if one picture of each source may not fit in the segment."""
    if not is_fast_dds() or picture_bytes < (segment_bytes or DEFAULT_SEGMENT_BYTES):
        return None
    need = f"the images of one moment have {picture_bytes / 1e6:.1f} MB"
    if segment_bytes is None:
        return (
            f"{need}, and are lost unless your Fast DDS settings have a larger shared memory "
            "segment_size. The node leaves those settings alone"
        )
    return (
        f"{need}, and may be lost in Fast DDS's shared memory of {segment_bytes / 1e6:.1f} MB: "
        "enlarge /dev/shm, crop them, or give Fast DDS a profile with a larger segment_size"
    )

"""One source's topics. A message is made only while its topic has a subscriber."""

import array
from typing import Any, Callable, Dict, List, Optional

import numpy as np
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.exceptions import ParameterException
from rclpy.node import Node
from rclpy.qos import qos_profile_sensor_data
from rclpy.qos_overriding_options import QoSOverridingOptions
from sensor_msgs.msg import CameraInfo, Image, PointCloud2, PointField
from std_msgs.msg import Header

from .. import _library
from .._errors import SettingsError
from .._frames import Frame
from .._tensor import Array
from ._clock import set_stamp

# The small messages are reliable, which suits a subscriber of either kind.
RELIABLE_DEPTH = 5
CORNER_FIELDS = ("x", "y", "z", "score")


class Topic:
    def __init__(self, node: Node, kind: type, prefix: str, name: str, qos: Any) -> None:
        self.name = name
        overrides = QoSOverridingOptions.with_default_policies()
        try:
            self._publisher = node.create_publisher(
                kind, prefix + name, qos, qos_overriding_options=overrides
            )
        except (ParameterException, RuntimeError, ValueError) as error:
            raise SettingsError(
                f"{prefix + name} cannot be published: {error}. Check its qos_overrides"
            ) from None

    @property
    def is_wanted(self) -> bool:
        return bool(self._publisher.get_subscription_count() > 0)

    def publish(self, frame: Frame, header: Header, make: Callable[[Frame], Any]) -> None:
        """Makes and sends a message in a span of the frame. `make` returns None to send none."""
        with frame.span(f"publish {self.name}"):
            message = make(frame)
            if message is not None:
                message.header = header
                self._publisher.publish(message)


def channels_of(camera: Dict[str, Any]) -> int:
    return 1 if camera["is_grey"] else 3


class Picture:
    """Copies a frame's picture straight into one message, which is used again for every frame."""

    def __init__(self, camera: Dict[str, Any], is_distorted: bool) -> None:
        width, height = camera["size"]
        channels = channels_of(camera)
        self._is_distorted = is_distorted
        self._is_grey = camera["is_grey"]
        self._bytes = channels * width * height
        self._message = Image(
            width=width,
            height=height,
            step=channels * width,
            encoding="mono8" if camera["is_grey"] else "rgb8",
        )
        self._pixels: Optional[Array] = None

    def __call__(self, frame: Frame) -> Optional[Image]:
        if self._pixels is None:
            self._message.data = array.array("B", bytes(self._bytes))
            self._pixels = np.frombuffer(self._message.data, np.uint8)
        with frame.span("copy the picture"):
            address = self._pixels.ctypes.data
            status = _library.copy_picture(
                frame._address, self._is_distorted, self._is_grey, address, self._bytes
            )
        # The frame that first finds a subscriber was processed without a picture.
        return self._message if _library.check(status) == _library.OK else None


class SourceTopics:
    def __init__(self, node: Node, namespace: str, frame_id: str, camera: Dict[str, Any]) -> None:
        """`camera` is what `CameraPipeline.describe_camera` returns."""
        prefix = f"{namespace}/" if namespace else ""
        self.frame_id = frame_id
        # Making a message takes longer than changing one, and `publish` keeps no reference to it.
        self._header = Header(frame_id=frame_id)
        self._topics: Dict[Topic, Callable[[Frame], Any]] = {}
        self._pictures: List[Topic] = []

        def add(kind: type, name: str, make: Callable[[Frame], Any]) -> None:
            is_picture = isinstance(make, Picture)
            qos = qos_profile_sensor_data if is_picture else RELIABLE_DEPTH
            topic = Topic(node, kind, prefix, name, qos)
            self._topics[topic] = make
            self._pictures += [topic] if is_picture else []

        # The small messages go first, so that they do not wait for a picture.
        camera_info = camera_info_of(camera)
        add(CameraInfo, "camera_info", lambda _: camera_info)
        if "corners" in camera["branches"]:
            add(PointCloud2, "corners", corners_of)
        if "stats" in camera["branches"]:
            add(DiagnosticArray, "stats", figures_of)
            add(Image, "stats/histogram", histogram_of)
            add(Image, "stats/changes", changes_of)
        if camera["has_pictures"]:
            if camera["is_undistorted"]:
                add(Image, "image_rect", Picture(camera, is_distorted=False))
            add(Image, "image_raw", Picture(camera, is_distorted=camera["is_undistorted"]))
        #: The size of one frame's pictures together.
        self.picture_bytes: int = (
            len(self._pictures) * channels_of(camera) * camera_info.width * camera_info.height
        )

    def publish(self, frame: Frame, stamp_ns: int) -> None:
        wanted = [topic for topic in self._topics if topic.is_wanted]
        are_pictures_wanted = any(topic in wanted for topic in self._pictures)
        _library.check(_library.want_pictures(frame._address, are_pictures_wanted))
        set_stamp(self._header, stamp_ns)
        for topic in wanted:
            topic.publish(frame, self._header, self._topics[topic])


def camera_info_of(camera: Dict[str, Any]) -> CameraInfo:
    """A camera matrix of zeros is how ROS marks a camera as not calibrated."""
    width, height = camera["size"]
    message = CameraInfo(width=width, height=height)
    calibration = camera["calibration"]
    if calibration is not None:
        message.distortion_model = calibration["distortion_model"]
        for name in "dkrp":
            setattr(message, name, np.array(calibration[name], np.float64).ravel().tolist())
    return message


def corners_of(frame: Frame) -> PointCloud2:
    corners = frame.corners
    points = np.zeros((len(corners), len(CORNER_FIELDS)), "<f4")
    points[:, [0, 1, 3]] = corners
    step = points.itemsize * len(CORNER_FIELDS)
    return PointCloud2(
        height=1,
        width=len(points),
        fields=[
            PointField(
                name=name, offset=index * points.itemsize, datatype=PointField.FLOAT32, count=1
            )
            for index, name in enumerate(CORNER_FIELDS)
        ],
        point_step=step,
        row_step=step * len(points),
        data=array.array("B", points.tobytes()),
        is_dense=True,
    )


def figures_of(frame: Frame) -> DiagnosticArray:
    stats = frame.stats
    figures = {
        "mean_luma": stats.mean_luma,
        **dict(zip(("mean_red", "mean_green", "mean_blue"), stats.mean_rgb)),
        "clipped_dark": stats.clipped_dark,
        "clipped_bright": stats.clipped_bright,
        "sharpness": stats.sharpness,
    }
    values = [KeyValue(key=key, value=repr(value)) for key, value in figures.items()]
    status = DiagnosticStatus(name="stats", hardware_id=frame.source_name, values=values)
    return DiagnosticArray(status=[status])


def histogram_of(frame: Frame) -> Image:
    return image_of(frame.stats.histogram.astype("<i4").reshape(1, -1), "32SC1")


def changes_of(frame: Frame) -> Image:
    return image_of(frame.stats.changes.astype("<f4"), "32FC1")


def image_of(rows: Array, encoding: str) -> Image:
    height, width = rows.shape
    data = array.array("B", rows.tobytes())
    return Image(height=height, width=width, encoding=encoding, step=rows[0].nbytes, data=data)

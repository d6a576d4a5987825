"""The camera node."""

import contextlib
import threading
import weakref
from typing import Any, Dict, List, Mapping, MutableMapping, Optional

from rclpy.node import Node
from std_msgs.msg import Header

from .._errors import Error, HangError, SettingsError
from .._frame_set import FrameSet
from .._frames import Frame
from .._options import to_flags
from .._pipeline import Pipeline
from .._report import Report
from . import _clock, _middleware, _parameters
from ._diagnostics import Diagnostics
from ._log import log_to_node
from ._pipeline import CameraPipeline
from ._topics import SourceTopics

POLL_SECONDS = 0.1
# A stop waits this long for the work on the last frame. `ros2 launch` kills a node after 10 s.
STOP_SECONDS = 3.0


class CameraNode(Node):  # type: ignore[misc]
    """Runs a pipeline, and publishes its pictures, its results and its diagnostics.

    Each option of `Pipeline` is a parameter. `defaults` has the keywords to use where no parameter
    is given, and `arguments` go to rclpy's `Node`. No frame flows before `start`, so a subclass can
    load its network in its own `__init__`.
    """

    def __init__(
        self,
        node_name: str = "steadyframe",
        defaults: Optional[Mapping[str, Any]] = None,
        **arguments: Any,
    ) -> None:
        with _middleware.room_for_images() as segment_bytes:
            super().__init__(node_name, **arguments)
        self.__segment_bytes = segment_bytes
        self.__parameters: Dict[str, Any] = {**(defaults or {}), **_parameters.declare(self)}
        self.__pipeline: Optional[CameraPipeline] = None
        self.__diagnostics: Optional[Diagnostics] = None
        self.__topics: List[SourceTopics] = []
        self.__stamps: MutableMapping[Frame, int] = weakref.WeakKeyDictionary()
        self.__thread = threading.Thread(target=self.__run, name="sf-ros", daemon=True)
        self.__is_stopping = False
        self.__has_ended = False
        self.__error: Optional[BaseException] = None

    @property
    def pipeline(self) -> Pipeline:
        """The pipeline, once the node has started. Only the node may take its frames."""
        if self.__pipeline is None:
            raise Error("the node has no pipeline before its start: call start()")
        return self.__pipeline

    @property
    def has_ended(self) -> bool:
        """Whether the sources have ended, or an error has ended the work on their frames."""
        return self.__has_ended

    def on_frame(self, frame: Frame) -> None:
        """Publishes a frame. Override it to add your own work, which counts end to end too.

        It runs on a thread of the node's own, and the frame ends when it returns.
        """
        self.__topics[frame.source].publish(frame, self.__stamps[frame])

    def on_set(self, frames: FrameSet) -> None:
        """With `sync_tolerance`, gets each frame set. It calls `on_frame` for each of its frames."""
        for frame in frames.frames:
            self.on_frame(frame)

    def header(self, frame: Frame) -> Header:
        """Returns the header of the frame's messages. The frames of a set have the same stamp."""
        header = Header(frame_id=self.__topics[frame.source].frame_id)
        _clock.set_stamp(header, self.__stamps[frame])
        return header

    def start(self) -> None:
        """Opens the sources, and starts to publish. It raises `SettingsError` for a bad parameter."""
        if self.__pipeline is not None:
            raise Error("the node has been started already: make a new one")
        options = dict(self.__parameters)
        own = {name: options.pop(name, None) for name in _parameters.NODE_PARAMETERS}
        for message in _parameters.unknown(self):
            if own["allow_unknown_parameters"] is not True:
                raise SettingsError(message)
            self.get_logger().warning(message)
        if "source" not in options and "config" not in options:
            # ROS passes over a file's parameters in silence if they are for another name.
            self.get_logger().warning(
                "no source is given, so the images are of a synthetic scene. In a parameter file, "
                f"the section must be /** or {self.get_fully_qualified_name()}"
            )
        flags = to_flags("Pipeline", options)
        _parameters.refuse_fed_sources(flags)

        log_to_node(self)
        pipeline = CameraPipeline(flags)
        try:
            self.__advertise(pipeline, own["frame_id"], own["camera_info_url"])
            self.get_logger().info(pipeline.plan.rstrip())
            self.__diagnostics = Diagnostics(self, pipeline, describe_work=self.__describe_work)
            pipeline.begin()
        except BaseException:
            with contextlib.suppress(Error):
                pipeline.stop()
            raise
        self.__pipeline = pipeline
        self.__thread.start()
        self.__diagnostics.start()

    def stop(self) -> Report:
        """Ends the pipeline, and returns its report. It raises any exception of `on_frame`,
        `HangError` if that does not return, and otherwise as `Pipeline.stop` does. The report is
        then in `pipeline.report`."""
        pipeline = self.pipeline
        self.__is_stopping = True
        if self.__thread is not threading.current_thread():
            self.__thread.join(STOP_SECONDS)
            if self.__thread.is_alive():
                self.__error = HangError(
                    f"the work on a frame had not ended {STOP_SECONDS:g} s after the stop, and is "
                    f"not in the report: find what on_frame waits for. {self.__describe_work()}"
                )
        if self.__diagnostics is not None:
            self.__diagnostics.stop()
        try:
            return pipeline.stop()
        finally:
            error, self.__error = self.__error, None
            if error is not None:
                raise error

    def destroy_node(self) -> None:
        """Stops the pipeline first, whose threads use the node's publishers."""
        try:
            if self.__pipeline is not None and not self.__is_stopping:
                self.stop()
        finally:
            super().destroy_node()

    def __advertise(self, pipeline: CameraPipeline, frame_id: Any, camera_info_url: Any) -> None:
        sources = pipeline.sources
        namespaces = _parameters.namespaces_of(sources)
        frame_ids = _parameters.for_each_source("frame_id", frame_id, sources)
        if isinstance(camera_info_url, str) and len(sources) > 1:
            raise SettingsError("each source has a calibration of its own: give a list of them")
        urls = _parameters.for_each_source("camera_info_url", camera_info_url, sources)
        for index, (namespace, given_id, url) in enumerate(zip(namespaces, frame_ids, urls)):
            camera = pipeline.describe_camera(index, _parameters.path_of(url) if url else None)
            for warning in camera["warnings"]:
                self.get_logger().warning(warning)
            own_id = given_id or f"{namespace or 'camera'}_optical_frame"
            self.__topics.append(SourceTopics(self, namespace, own_id, camera))
        for name in _parameters.unused_qos_overrides(self):
            self.get_logger().warning(
                f"{name} is for none of the node's topics: give its full name"
            )
        picture_bytes = sum(topics.picture_bytes for topics in self.__topics)
        warning = _middleware.warning_for(picture_bytes, self.__segment_bytes)
        if warning is not None:
            self.get_logger().warning(warning)

    def __describe_work(self) -> str:
        """Other threads call this, because the library learns of a span only when its loan ends."""
        current = self.pipeline._current.get(self.__thread.ident or 0)
        if current is None or not current._is_received:
            return ""
        frames = current.frames if isinstance(current, FrameSet) else [current]
        names = [frame._span_name for frame in frames]
        spans = sorted({repr(name.decode()) for name in names if name is not None})
        return f"The work is in {' and '.join(spans) or 'none of its spans'}."

    def __run(self) -> None:
        pipeline = self.pipeline
        try:
            while not self.__is_stopping and not pipeline.has_ended:
                self.__handle_next(pipeline)
        except BaseException as error:  # noqa: BLE001
            # Publishing fails once rclpy's own signal handler has shut ROS down.
            self.__error = error if self.context.ok() else None
        finally:
            pipeline._finish_current()
            self.__has_ended = True

    def __stamp_of(self, frame: Frame, is_simulated: bool) -> int:
        return _clock.simulated_stamp_of(self, frame) if is_simulated else frame.captured_at_unix_ns

    def __handle_next(self, pipeline: Pipeline) -> None:
        # This is asked before the wait, after which the CPU's caches are cold.
        is_simulated = self.get_clock().ros_time_is_active
        if pipeline.has_sets:
            frames = pipeline.wait_set(POLL_SECONDS)
            if frames is not None:
                stamp = self.__stamp_of(frames.earliest, is_simulated)
                self.__stamps.update((frame, stamp) for frame in frames.frames)
                self.on_set(frames)
        else:
            frame = pipeline.wait(POLL_SECONDS)
            if frame is not None:
                self.__stamps[frame] = self.__stamp_of(frame, is_simulated)
                self.on_frame(frame)
        pipeline._finish_current()

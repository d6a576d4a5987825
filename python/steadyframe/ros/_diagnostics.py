"""Publishes a pipeline's or a monitor's state on /diagnostics.

It has a thread of its own. A timer would wait behind a slow callback, which is when the state
matters most, and would stand still with simulated time.
"""

import collections
import threading
import time
from typing import Callable, DefaultDict, List, Optional

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.node import Node

from .. import _library
from .._session import Session
from ._health import Assessment, values_of

POLL_SECONDS = 0.1
# A change of level is published at once.
PUBLISH_SECONDS = 1.0
LOG_SECONDS = 10.0
QUEUE_DEPTH = 10


class Diagnostics:
    def __init__(
        self,
        node: Node,
        session: Session,
        amend: Optional[Callable[[DiagnosticStatus], None]] = None,
        describe_work: Callable[[], str] = str,
    ) -> None:
        """`amend` may change each status before it is published. `describe_work` returns a sentence
        on where the work on a frame is now, for when that hangs."""
        self._node = node
        self._session = session
        self._amend = amend
        self._describe_work = describe_work
        self._publisher = node.create_publisher(DiagnosticArray, "/diagnostics", QUEUE_DEPTH)
        self._assessments: DefaultDict[str, Assessment] = collections.defaultdict(Assessment)
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="sf-diagnostics", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        """Publishes the last state. Call it before the session stops."""
        self._stopping.set()
        self._thread.join(2 * PUBLISH_SECONDS)

    def _run(self) -> None:
        published_levels: List[bytes] = []
        due_at = 0.0
        is_last = False
        while self._node.context.ok():
            statuses = self._statuses()
            levels = [status.level for status in statuses]
            if statuses and (is_last or levels != published_levels or time.monotonic() >= due_at):
                self._publish(statuses)
                published_levels = levels
                due_at = time.monotonic() + PUBLISH_SECONDS - POLL_SECONDS / 2
            if is_last:
                return
            is_last = self._stopping.wait(POLL_SECONDS)

    def _statuses(self) -> List[DiagnosticStatus]:
        """Returns none if the library does not answer. ROS's tools then show the source as stale."""
        node_name = self._node.get_fully_qualified_name().lstrip("/")
        statuses = []
        for health in _library.parse(_library.health(self._session._address)) or ():
            source = health["name"]
            level, message = self._assessments[source].judge(health, time.monotonic())
            if health["status"]["kind"] == "untaken":
                message = f"{message} {self._describe_work()}".rstrip()
                # The library logs a late loan only when it ends, which a hung one never does.
                logger = self._node.get_logger()
                logger.warning(f"{source}: {message}", throttle_duration_sec=LOG_SECONDS)
            status = DiagnosticStatus(
                level=level,
                name=f"{node_name}: {source}",
                message=message,
                hardware_id=source,
                values=[KeyValue(key=key, value=str(it)) for key, it in values_of(health).items()],
            )
            if self._amend is not None:
                self._amend(status)
            statuses.append(status)
        return statuses

    def _publish(self, statuses: List[DiagnosticStatus]) -> None:
        message = DiagnosticArray(status=statuses)
        message.header.stamp = self._node.get_clock().now().to_msg()
        try:
            self._publisher.publish(message)
        except Exception:
            # rclpy's own signal handler can shut ROS down at any moment.
            if self._node.context.ok():
                raise

"""Sends the library's warnings to a node's logger, and so to /rosout."""

import logging

from rclpy.node import Node

from .. import _log


class ToRos(logging.Handler):
    def __init__(self, node: Node) -> None:
        super().__init__()
        self._logger = node.get_logger()

    def emit(self, record: logging.LogRecord) -> None:
        self._logger.warning(record.getMessage())


def log_to_node(node: Node) -> None:
    """The library has one log for the process. It stays with the first node or logger that asks."""
    if not _log.LOGGER:
        logger = logging.getLogger("steadyframe.ros")
        logger.propagate = False
        logger.addHandler(ToRos(node))
        _log.log_to(logger)

"""What the tests of the ROS node share. scripts/check_ros.sh runs them in a network of their own."""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import textwrap
import time
import unittest
from pathlib import Path

import numpy as np
import rclpy
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from rclpy.executors import SingleThreadedExecutor
from rclpy.qos import QoSProfile, ReliabilityPolicy

LIMIT = 60
REPOSITORY = Path(__file__).parents[2]
OK, WARN, ERROR = DiagnosticStatus.OK, DiagnosticStatus.WARN, DiagnosticStatus.ERROR
# The backend is the GPU wherever there is one.
SMALL = {"size": "64x48", "tensor_size": "32x32", "deadline": "1h"}
BEST_EFFORT = QoSProfile(depth=50, reliability=ReliabilityPolicy.BEST_EFFORT)

assert [name for _, name in socket.if_nameindex() if name.startswith(("e", "w"))] == [], (
    "these tests would reach other ROS systems: run them through scripts/check_ros.sh"
)
rclpy.init(args=[])


def nanoseconds(message):
    return message.header.stamp.sec * 10**9 + message.header.stamp.nanosec


def pixels(image):
    return np.frombuffer(image.data, np.uint8).reshape(image.height, image.width, -1)


def values(status):
    return {value.key: value.value for value in status.values}


def same_moment(*topics):
    """Returns one message of each list, all with the same stamp, or None if there are none yet."""
    by_stamp = [{nanoseconds(message): message for message in topic} for topic in topics]
    shared = set.intersection(*map(set, by_stamp))
    return [messages[min(shared)] for messages in by_stamp] if shared else None


class Process:
    def __init__(self, test, command, environment):
        self.folder = Path(tempfile.mkdtemp(dir=test.folder))
        with (self.folder / "out").open("w") as out, (self.folder / "err").open("w") as err:
            self.popen = subprocess.Popen(
                [str(word) for word in command],
                stdout=out,
                stderr=err,
                cwd=self.folder,
                env={**os.environ, **environment},
            )
        test.addCleanup(self.close)

    @property
    def output(self):
        return (self.folder / "out").read_text()

    @property
    def errors(self):
        return (self.folder / "err").read_text()

    def exits(self, status):
        assert self.popen.wait(LIMIT) == status, f"{self.popen.returncode}\n{self.errors}"
        return self

    def stop(self, number=signal.SIGINT):
        """Ends the node, and returns its JSON report."""
        self.popen.send_signal(number)
        self.exits(0)
        assert "Traceback" not in self.errors, self.errors
        return json.loads((self.folder / "report.json").read_text())

    def close(self):
        # A node that is killed leaves its shared memory and its topics behind.
        self.popen.send_signal(signal.SIGCONT)
        self.popen.terminate()
        try:
            self.popen.wait(LIMIT)
        finally:
            self.popen.kill()


class TestCase(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        self.node = rclpy.create_node("listener")
        self.addCleanup(self.node.destroy_node)
        self.executor = SingleThreadedExecutor()
        self.executor.add_node(self.node)
        self.addCleanup(self.executor.shutdown)
        self.processes = []

    def run_command(self, *command, environment=None):
        self.processes.append(Process(self, command, environment or {}))
        return self.processes[-1]

    def start(self, *ros_arguments, program=("-m", "steadyframe.ros"), environment=None, **given):
        parameters = {**SMALL, "json": "report.json", **given}
        words = [sys.executable, *program, "--ros-args", *ros_arguments]
        for name, value in parameters.items():
            words += [] if value is None else ["-p", f"{name}:={value}"]
        return self.run_command(*words, environment=environment)

    def write(self, name, text):
        path = self.folder / name
        path.write_text(textwrap.dedent(text))
        return path

    def fifo(self, name):
        path = self.folder / name
        os.mkfifo(path)
        return path

    def listen(self, kind, topic, qos=BEST_EFFORT):
        messages = []
        self.node.create_subscription(kind, topic, messages.append, qos)
        return messages

    def until(self, find):
        """Spins until `find` returns something, and returns that."""
        give_up_at = time.monotonic() + LIMIT
        while not (found := find()):
            logs = "\n".join(process.errors for process in self.processes)
            self.assertLess(time.monotonic(), give_up_at, f"it never happened\n{logs}")
            self.executor.spin_once(0.02)
        return found

    def watch_diagnostics(self):
        """Returns a function that waits for the next status for which a condition holds."""
        arrays = self.listen(DiagnosticArray, "/diagnostics", 50)

        def next_status(name, condition):
            def find():
                while arrays:
                    for status in arrays.pop(0).status:
                        if status.name == name and condition(status):
                            return [status]
                return None

            return self.until(find)[0]

        return next_status

    def topics_of(self, name="steadyframe", namespace="/"):
        self.until(lambda: (name, namespace) in self.node.get_node_names_and_namespaces())
        topics = dict(self.node.get_publisher_names_and_types_by_node(name, namespace))
        return {name: kinds[0] for name, kinds in topics.items() if kinds[0][:4] != "rcl_"}

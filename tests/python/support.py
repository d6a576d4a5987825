"""What the tests of the installed package share. No test depends on the machine's speed."""

import os
import subprocess
import sys
import tempfile
import textwrap
import time
import unittest
from pathlib import Path

import numpy as np

import steadyframe

LIMIT = 120
COMMAND = os.environ["STEADYFRAME"]
SMALL = {"backend": "cpu", "size": (64, 48), "tensor_size": (32, 32), "deadline": "1h"}
FED = {**SMALL, "source": "fed", "format": "grey", "triggered": True, "tensor_type": "u8"}


def small(**options):
    return steadyframe.Pipeline(**{**SMALL, **options})


def fed(**options):
    return steadyframe.Pipeline(**{**FED, **options})


def grey(level):
    return np.full((48, 64), level, np.uint8)


def next_with(run, level):
    run.feed(grey(level))
    return next(run)


def in_place(tensor):
    return np.from_dlpack(tensor) if hasattr(np, "from_dlpack") else np.asarray(tensor)


def eventually(condition):
    give_up_at = time.monotonic() + LIMIT
    while not condition():
        assert time.monotonic() < give_up_at, "it never happened"
        time.sleep(0.01)


def misses(report):
    return [it for it in report.to_dict()["incidents"] if it["frames_missed"] > 0]


class TestCase(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def start(self, *command, **options):
        """Starts a process, which ends with the test."""
        pipes = {name: subprocess.PIPE for name in ("stdin", "stdout", "stderr")}
        process = subprocess.Popen(
            [str(word) for word in command], universal_newlines=True, **pipes, **options
        )
        self.addCleanup(process.__exit__, None, None, None)
        self.addCleanup(process.kill)
        return process

    def start_script(self, text, **options):
        here = str(Path(__file__).parent)
        head = f"import sys; sys.path.append({here!r})\nfrom support import *\n"
        return self.start(sys.executable, "-u", "-c", head + textwrap.dedent(text), **options)

    def assert_exits(self, process, status):
        process.wait(LIMIT)
        output, errors = process.stdout.read(), process.stderr.read()
        self.assertEqual(process.returncode, status, errors)
        return output, errors

"""Checks the live page's pictures on a real GPU. CI cannot run it.

usage: python preview_on_gpu.py [OPTIONS FOR unittest]

The package must be importable. It needs PyTorch and OpenCV.
"""

import contextlib
import json
import tempfile
import threading
import time
import unittest
import urllib.request

import cv2
import numpy as np
import torch

import steadyframe

OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def get(run, path):
    with OPENER.open(run.preview_url + path, timeout=10) as response:
        return response.read()


def decode(file):
    return cv2.imdecode(np.frombuffer(file, np.uint8), cv2.IMREAD_UNCHANGED)


def view(run):
    line, _, jpeg = get(run, "view").partition(b"\n")
    return json.loads(line), decode(jpeg)


@contextlib.contextmanager
def watched(run):
    """Asks for pictures all the while, and collects the numbers of their frames."""
    numbers = set()
    is_done = threading.Event()

    def watch():
        while not is_done.wait(0.02):
            numbers.add(view(run)[0]["frame"])

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        yield numbers
    finally:
        is_done.set()
        thread.join()


class Preview(unittest.TestCase):
    def test_the_download_is_the_frames_picture_in_each_submit_mode(self):
        random = np.random.default_rng(1)
        options = {"source": "fed", "format": "yuyv", "size": (1918, 1080), "triggered": True}
        for submit in ("streams", "graph", "armed"):
            with steadyframe.Pipeline(**options, backend="cuda", submit=submit, preview=0) as run:
                run.feed(random.integers(256, size=(1080, 1918, 2), dtype=np.uint8))
                frame = next(run)
                downloaded = decode(get(run, "picture.png"))[..., ::-1]
                np.testing.assert_array_equal(downloaded, frame.rgb())
                results, _ = view(run)
                self.assertEqual(results["corners"], frame.corners[:, :2].tolist())
                self.assertEqual(results["stats"]["sharpness"], frame.stats.sharpness)

    def test_rgb_that_is_written_only_on_request_is_that_of_a_kept_picture(self):
        image = np.random.default_rng(3).integers(256, size=(1620, 1920), dtype=np.uint8)
        path = self.enterContext(tempfile.NamedTemporaryFile())
        image.tofile(path.name)
        options = {"source": path.name, "loop": True, "format": "nv12", "size": (1920, 1080)}
        for more in ({}, {"rotate": 90}, {"branches": "tensor"}, {"submit": "armed"}):
            with steadyframe.Pipeline(**options, **more, backend="cuda") as run:
                expected = next(run).rgb()
            options_of_page = {**options, **more, "omit_picture": True, "preview": 0}
            with steadyframe.Pipeline(**options_of_page, backend="cuda") as run:
                next(run).finish()
                downloaded = decode(get(run, "picture.png"))
            self.assertEqual(run.report.to_dict()["work"]["picture"], ["luma"])
            np.testing.assert_array_equal(downloaded[..., ::-1], expected)

    def test_without_rgb_it_is_the_frames_luma(self):
        image = np.random.default_rng(2).integers(256, size=(720, 1280, 2), dtype=np.uint8)
        options = {"source": "fed", "format": "yuyv", "size": (1280, 720), "triggered": True}
        with steadyframe.Pipeline(**options, backend="cuda", picture="none", preview=0) as run:
            run.feed(image)
            np.testing.assert_array_equal(decode(get(run, "picture.png")), image[..., 0])

    def test_no_picture_mixes_two_frames(self):
        options = {"source": "fed", "format": "grey", "size": (1920, 1080), "triggered": True}
        images = [np.full((1080, 1920), level, np.uint8) for level in range(0, 250, 25)]
        with steadyframe.Pipeline(**options, backend="cuda", preview=0) as run:
            is_done = threading.Event()

            def feed():
                while not is_done.is_set():
                    for image in images:
                        run.feed(image)

            run.feed(images[0])
            thread = threading.Thread(target=feed)
            thread.start()
            try:
                for _ in range(40):
                    time.sleep(0.07)
                    results, picture = view(run)
                    level = results["stats"]["histogram"].index(1920 * 1080)
                    self.assertLessEqual(np.abs(picture.astype(int) - level).max(), 2)
            finally:
                is_done.set()
                thread.join()
        self.assertEqual(run.report.to_dict()["frames"]["skipped"], 0)

    def test_pictures_come_while_the_default_stream_is_busy_and_spoil_no_capture(self):
        values = torch.zeros(8, device="cuda")
        torch.cuda._sleep(1)
        with steadyframe.Pipeline(backend="cuda", size=(1280, 720), preview=0) as run:
            next(run).finish()
            with watched(run) as numbers:
                # This spins for about two seconds.
                torch.cuda._sleep(4_000_000_000)
                before = len(numbers)
                torch.cuda.current_stream().synchronize()
                self.assertGreater(len(numbers) - before, 5)

                graph = torch.cuda.CUDAGraph()
                with torch.cuda.graph(graph):
                    before = len(numbers)
                    values += 1
                    time.sleep(1)
                    self.assertGreater(len(numbers) - before, 3)
                graph.replay()
                self.assertEqual(values.sum().item(), 8)


if __name__ == "__main__":
    unittest.main(verbosity=2)

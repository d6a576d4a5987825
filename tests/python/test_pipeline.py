"""A pipeline's loop, and the results of its frames."""

import gc
import json
import os
import re
import signal
import threading
import time
from pathlib import Path
from unittest import mock

import numpy as np
from support import (
    COMMAND,
    SMALL,
    TestCase,
    eventually,
    fed,
    grey,
    in_place,
    misses,
    next_with,
    small,
)

import steadyframe

README = Path(__file__).parent.parent.parent / "README.md"


class Loop(TestCase):
    def test_the_readmes_program_runs_as_it_is_written(self):
        program = re.search(r"```python\n(.*?)```", README.read_text("utf-8"), re.DOTALL).group(1)
        if not hasattr(np, "from_dlpack"):
            program = program.replace("np.from_dlpack", "np.asarray")
        shapes = set()
        names = {
            "network": lambda tensor: shapes.add(tensor.shape),
            "draw": lambda picture, boxes, number: shapes.add(picture.shape),
            "print": str,
        }
        exec(program.replace("frames=300", "frames=5"), names)  # noqa: S102
        self.assertEqual(shapes, {(1, 3, 640, 640), (720, 1280, 3)})
        report = names["run"].report.to_dict()
        self.assertEqual(report["frames"]["total"], 5)
        self.assertIn("inference", [span["name"] for span in report["loans"]["spans"]])

    def test_every_result_equals_the_commands(self):
        tensors = ["a,size=16x8,type=f32", "b,size=8x8,type=u8,layout=nhwc"]
        flags = ["--size=96x64", "--frames=1", "--backend=cpu", "--dump", self.folder]
        command = self.start(COMMAND, "run", *flags, *[f"--tensor={it}" for it in tensors])
        self.assert_exits(command, 0)

        def dumped(name):
            return str(self.folder / f"000000.{name}")

        with small(size=(96, 64), frames=1, tensor=tensors) as run:
            frame = next(run)
            for name, tensor in frame.tensors.items():
                expected = np.load(dumped(f"{name}.npy"))
                self.assertEqual((tensor.shape, tensor.dtype), (expected.shape, expected.dtype))
                for array in (in_place(tensor), tensor.numpy(), tensor.copy(), np.array(tensor)):
                    np.testing.assert_array_equal(array, expected)
            self.assertEqual(list(frame.tensors), ["a", "b"])
            corners = np.loadtxt(dumped("corners.csv"), delimiter=",", skiprows=1, ndmin=2)
            np.testing.assert_array_equal(frame.corners, corners)
            stats = json.loads(Path(dumped("stats.json")).read_text())
            for name, value in frame.stats._asdict().items():
                np.testing.assert_array_equal(value, stats[name])
            self.assertEqual((frame.number, frame.size, frame.is_on_time), (0, (96, 64), True))
            self.assertLess(frame.captured_at + frame.latency, time.monotonic())
            self.assertAlmostEqual(frame.captured_at_unix_ns / 1e9, time.time(), delta=120)

    def test_a_fed_picture_comes_back_and_maps_to_the_sensor(self):
        image = np.random.RandomState(1).randint(0, 256, (48, 64, 3), np.uint8)
        with fed(format="bgr24", rotate=90, tensor_size=(24, 32)) as run:
            captured_at = time.monotonic() - 2
            # The array is not contiguous.
            run.feed(image[:, :, ::-1], sequence=7, captured_at=captured_at)
            frame = next(run)
            np.testing.assert_array_equal(frame.rgb(), np.rot90(image, -1))
            np.testing.assert_array_equal(in_place(frame.picture), frame.rgb())
            self.assertTrue(frame.rgb().flags.writeable)
            self.assertEqual(frame.sequence, 7)
            self.assertAlmostEqual(frame.captured_at, captured_at, places=5)
            self.assertEqual(frame.to_sensor([[1, 5]]).tolist(), [[5, 47]])
            self.assertEqual(frame.to_sensor([1, 5, 0, 0], "tensor").tolist(), [10, 46, 0, 48])
            self.assertEqual(frame.to_sensor(np.empty((0, 4))).shape, (0, 4))
            run.end_feed()
            self.assertEqual(list(run), [])
            self.assertEqual(run.report.to_dict()["frames"]["on_time"], 1)

    def test_several_sources_are_told_apart(self):
        sources = {"left": "synthetic", "right": {"path": "synthetic", "size": (32, 16)}}
        with small(source=sources, frames=2, keep_all=True) as run:
            seen = sorted((frame.source, frame.source_name, frame.size) for frame in run)
        self.assertEqual(seen, [(0, "left", (64, 48))] * 2 + [(1, "right", (32, 16))] * 2)

    def test_a_slow_network_is_blamed_and_the_frames_that_it_passed_over_are_misses(self):
        with fed(end_to_end_deadline="1s") as run:
            with next_with(run, 0).span("inference"):
                time.sleep(1.5)
                for _ in range(3):
                    run.feed(grey(0))
            next(run)
        self.assertEqual(misses(run.report)[0]["span"], "inference")
        self.assertEqual(run.report.to_dict()["loans"]["not_taken"], 2)
        self.assertGreaterEqual(run.report.missed, 3)

    def test_a_loop_with_no_span_and_no_deadline_of_its_own_is_still_measured(self):
        with small(frames=3, keep_all=True) as run:
            list(run)
        self.assertEqual(run.report.to_dict()["end_to_end_us"]["count"], 3)

    def test_a_garbage_collection_is_named(self):
        class Slow:
            def __del__(self):
                time.sleep(2)

        with fed(end_to_end_deadline="1s") as run, next_with(run, 0).span("inference"):
            garbage = Slow()
            garbage.cycle = garbage
            del garbage
            gc.collect()
        (miss,) = misses(run.report)
        self.assertEqual((miss["cause"], miss["span"]), ("garbage_collection", "inference"))

    def test_the_report_can_be_printed_where_only_ascii_is_allowed(self):
        environment = {**os.environ, "PYTHONIOENCODING": "ascii"}
        process = self.start_script("print(small(deadline='1us').stop())", env=environment)
        self.assertIn("1.0 us", self.assert_exits(process, 0)[0])

    def test_a_frame_that_is_overdue_has_no_results(self):
        with small(size=(640, 480), deadline="1ns", tell_overdue=True) as run:
            frame = next(frame for frame in run if frame.is_overdue)
            self.assertRaisesRegex(steadyframe.Error, "overdue", frame.rgb)


class Waiting(TestCase):
    def test_other_threads_run_during_a_wait_and_can_feed_and_stop(self):
        with fed(keep_all=True) as run:
            self.assertIsNone(run.wait(0.01))
            self.assertFalse(run.has_ended)
            taken = threading.Event()

            def feed_and_stop():
                run.feed(grey(9))
                taken.wait()
                run.stop()

            thread = threading.Thread(target=feed_and_stop)
            thread.start()
            self.assertEqual(next(run).stats.mean_luma, 9)
            taken.set()
            self.assertEqual(list(run), [])
            thread.join()
            self.assertFalse(run.feed(grey(0)))

    def test_threads_that_share_the_loop_get_each_frame_once(self):
        numbers = []
        with small(frames=500, unpaced=True, keep_all=True, max_loans=4) as run:

            def loop():
                numbers.extend([frame.number for frame in run])

            threads = [threading.Thread(target=loop) for _ in range(3)]
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join()
        self.assertEqual(sorted(numbers), list(range(500)))

    def test_a_stop_from_another_thread_leaves_the_loop_its_frame_and_its_report(self):
        with small() as run:
            for frame in run:
                stopper = threading.Thread(target=run.stop)
                stopper.start()
                eventually(lambda: run.has_ended)
                self.assertEqual(frame.rgb().shape, (48, 64, 3))
        self.assertIn("kept", run.report.verdict)
        stopper.join()

    def test_ctrl_c_ends_a_wait_and_leaves_a_report(self):
        process = self.start_script("""
            try:
                with fed() as run:
                    next_with(run, 0)
                    print("waiting")
                    next(run)
            except KeyboardInterrupt:
                print(run.report.verdict)
        """)
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        self.assertIn("The one frame kept", self.assert_exits(process, 0)[0])

    def test_a_signals_exception_loses_no_frame_of_the_wait_that_it_ends(self):
        wait = steadyframe._library.wait

        def interrupted_wait(*arguments):
            wait(*arguments)
            raise KeyboardInterrupt

        with fed() as run:
            run.feed(grey(7))
            with mock.patch.object(steadyframe._library, "wait", interrupted_wait):
                self.assertRaises(KeyboardInterrupt, run.wait)
            self.assertEqual(run.wait(0).tensor.copy().min(), 7)
            self.assertIsNone(run.wait(0))

    def test_ctrl_c_ends_a_start_that_waits_for_a_pipe(self):
        process = self.start_script("""
            import _thread, threading
            threading.Timer(0.3, _thread.interrupt_main).start()
            try:
                small(source="-", format="grey")
            except KeyboardInterrupt:
                sys.exit(7)
        """)
        self.assert_exits(process, 7)


class Mistakes(TestCase):
    def test_a_wrong_frame_to_feed_is_refused(self):
        with fed() as run:
            for words, arguments in [
                ("has 10 bytes", [np.zeros(10, np.uint8)]),
                ("not float32", [np.zeros((48, 16), np.float32)]),
                ("not object", [None]),
                ("no source 3", [grey(0), 3]),
                ("no sequence number", [grey(0), 0, -1]),
                ("CLOCK_MONOTONIC", [grey(0), 0, 0, time.time()]),
            ]:
                self.assertRaisesRegex(steadyframe.Error, words, run.feed, *arguments)
        with small() as run:
            self.assertRaisesRegex(steadyframe.Error, "is not fed", run.feed, grey(0))

    def test_a_result_that_is_off_says_how_to_get_it(self):
        with small(branches=["corners"], picture="none") as run:
            frame = next(run)
            for words, get in [
                ("add it to the branches", lambda: frame.tensor),
                ("add stats", lambda: frame.stats),
                ('picture="rgb"', frame.rgb),
                ("no tensor called", lambda: frame.to_sensor([0, 0], "absent")),
                ("no report before the end", lambda: run.report),
            ]:
                self.assertRaisesRegex(steadyframe.Error, words, get)

    def test_the_error_that_ended_a_run_is_raised_with_its_report(self):
        clip = self.folder / "clip.y4m"
        frame = b"FRAME\n" + bytes(64 * 48)
        clip.write_bytes(b"YUV4MPEG2 W64 H48 F30:1 Cmono\n" + frame + b"GARBAGE" + frame)
        with self.assertRaises(steadyframe.Error) as raised:
            list(steadyframe.Pipeline(**{**SMALL, "source": clip, "size": None}))
        self.assertIn("did not end well", raised.exception.report.verdict)

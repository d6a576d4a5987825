"""A reader in another process than the pipeline's."""

import json
import os
import signal
import time

import numpy as np
from support import COMMAND, LIMIT, TestCase, eventually, fed, grey, misses

import steadyframe

NAME = f"steadyframe-test-{os.getpid()}"


class Readers(TestCase):
    def start_run(self, *flags):
        flags = ["--size=64x48", "--tensor-size=32x32", "--backend=cpu", "--deadline=1h", *flags]
        report = self.folder / "run.json"
        return self.start(COMMAND, "run", "--publish", NAME, "--json", report, *flags)

    def stop_run(self, run, status=0):
        run.terminate()
        run.communicate(timeout=LIMIT)
        self.assertEqual(run.returncode, status)
        return json.loads((self.folder / "run.json").read_text("utf-8"))

    def test_a_slow_reader_fails_the_commands_verdict(self):
        run = self.start_run("--end-to-end-deadline=1s", "--max-missed=0")
        with steadyframe.Reader(NAME) as reader:
            with next(reader).span("inference"):
                time.sleep(1.5)
            frame = next(reader)
            self.assertRaisesRegex(steadyframe.Error, "--picture rgb", frame.rgb)
            frame.finish()
            report = self.stop_run(run, status=3)
            list(reader)
        self.assertIn("End to end, 1 of 2 frames missed 1.00 s", report["verdict"])
        self.assertGreater(report["loans"]["not_taken"], 0)
        self.assertIn("inference", [it["span"] for it in report["incidents"]])

    def test_a_reader_that_does_not_report_is_not_measured(self):
        run = self.start_run("--end-to-end-deadline=1ns")
        with steadyframe.Reader(NAME, report=False) as reader:
            next(reader)
            next(reader)
        report = self.stop_run(run)
        self.assertIn("Readers in other processes were not measured", report["verdict"])
        self.assertIsNone(report["loans"])

    def test_a_reader_gets_what_the_pipelines_own_loop_does(self):
        lens = self.folder / "lens.json"
        calibration = {"width": 64, "height": 48, "K": [[50, 0, 32], [0, 50, 24], [0, 0, 1]]}
        image = np.random.RandomState(1).randint(0, 256, (48, 64), np.uint8)
        for model, count in [("equidistant", 4), ("plumb_bob", 5)]:
            coefficients = [0.2, -0.1, 0.01, 0.02, 0.03][:count]
            lens.write_text(
                json.dumps({**calibration, "distortion_model": model, "D": coefficients})
            )
            options = {"undistort": lens, "rotate": 90, "tensor": ["a,size=8x8", "b,type=f16"]}
            with fed(publish=NAME, picture="rgb", **options) as run:
                reader = steadyframe.Reader(NAME)
                self.assertIsNone(reader.wait(0))
                run.feed(image, sequence=5)
                own, published = next(run), next(reader)
                for get in [
                    lambda frame: frame.rgb(),
                    lambda frame: frame.tensor,
                    lambda frame: frame.tensors["b"],
                    lambda frame: frame.corners,
                    lambda frame: frame.stats.changes,
                    lambda frame: frame.stats.sharpness,
                    lambda frame: frame.to_sensor([3, 4]),
                    lambda frame: (frame.sequence, frame.size[0], frame.captured_at_monotonic_ns),
                ]:
                    np.testing.assert_array_equal(get(published), np.asarray(get(own)))
                points = [frame.to_sensor([3, 4], "a") for frame in (own, published)]
                np.testing.assert_allclose(*points, atol=1e-3)
                kept = published.tensor
                reader.close()
            self.assertEqual(kept.shape, (1, 3, 8, 8))

    def test_the_frames_after_a_reader_was_killed_are_misses(self):
        with fed(publish=NAME, end_to_end_deadline="1s", keep_all=True) as run:
            reader = self.start_script(f"""
                with steadyframe.Reader({NAME!r}) as reader:
                    reader.wait(0)
                    print("connected")
                    next(reader).finish()
                    print("finished")
                    sys.stdin.read()
            """)
            reader.stdout.readline()
            run.feed(grey(0))
            next(run).finish()
            reader.stdout.readline()
            reader.send_signal(signal.SIGKILL)
            reader.wait()
            for _ in range(4):
                run.feed(grey(0))
                next(run).finish()
        self.assertEqual(run.report.to_dict()["readers"]["left_behind"], 4)
        self.assertIn("reader_gone", [it["evidence"]["kind"] for it in misses(run.report)])

    def test_a_reader_that_hangs_in_its_first_frame_fails_the_verdict(self):
        run = self.start_run("--end-to-end-deadline=1ms", "--max-missed=0")
        with steadyframe.Reader(NAME) as hung, steadyframe.Reader(NAME, report=False) as viewer:
            next(hung)
            for _ in range(10):
                next(viewer)
            report = self.stop_run(run, status=3)
        self.assertGreater(report["readers"]["left_behind"], 0)
        self.assertIn("1 other reader did not report", report["verdict"])

    def test_a_reader_ends_with_a_run_that_dies_or_follows_to_the_next(self):
        with steadyframe.Reader(NAME) as once, steadyframe.Reader(NAME, follow=True) as following:
            run = self.start_run()
            next(once)
            next(following)
            run.kill()
            run.wait()
            eventually(lambda: once.wait(0.1) is None and once.has_ended)
            self.start_run("--tensor=other,size=8x8", "--frames=3000")
            eventually(lambda: "other" in next(following).tensors)

    def test_the_command_refuses_an_end_to_end_deadline_that_nobody_could_miss(self):
        _, errors = self.assert_exits(self.start(COMMAND, "run", "--end-to-end-deadline=1s"), 2)
        self.assertIn("add --publish", errors)

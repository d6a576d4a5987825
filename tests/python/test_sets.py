"""Frame sets."""

import subprocess
import sys
import time

from support import TestCase, fed, grey, in_place, small

import steadyframe


def stereo(**options):
    sources = {"left": "fed", "right": "fed"}
    return fed(**{"source": sources, "sync_tolerance": "2ms", "sync_timeout": "60s", **options})


class Sets(TestCase):
    def setUp(self):
        super().setUp()
        self.origin = time.monotonic() - 1

    def feed(self, run, source, moment, late_by=0.0):
        captured_at = self.origin + moment / 100 + late_by
        run.feed(grey(10 * moment), source, sequence=moment, captured_at=captured_at)

    def test_a_set_unpacks_into_frames_of_one_moment_and_ends_when_the_loop_moves_on(self):
        with stereo() as run:
            for moment in range(3):
                self.feed(run, "left", moment)
            self.assertIsNone(run.wait_set(0))
            self.feed(run, "right", 0, late_by=0.001)
            first = run.wait_set()
            self.assertAlmostEqual(first.skew, 0.001, places=6)
            self.assertIs(first.earliest, first["left"])
            self.assertEqual([it in first for it in ("left", 1, "middle", 2)], [1, 1, 0, 0])
            with first.span("depth"):
                kept = in_place(first[1].tensor)

            self.feed(run, "right", 2)
            for source in run.sources:
                run.end_feed(source)
            levels = [[in_place(it.tensor)[0, 0, 16, 16] for it in pair] for pair in run.sets()]
            self.assertEqual(levels, [[20, 20]])
            self.assertEqual(kept[0, 0, 16, 16], 0)
            with self.assertRaisesRegex(steadyframe.Error, "has ended"):
                first[0].rgb()
        report = run.report.to_dict()
        self.assertEqual((report["sets"]["complete"], report["sets"]["unmatched"]), (2, 1))
        for source in report["sources"]:
            self.assertIn("depth", [span["name"] for span in source["loans"]["spans"]])

    def test_a_silent_source_is_none(self):
        with stereo(sync_timeout="1ms") as run:
            self.feed(run, "right", 0)
            frames = run.wait_set()
            left, right = frames
            self.assertEqual((left, right.source_name, frames.frames), (None, "right", [right]))
            self.assertFalse(frames.is_complete)
            with self.assertRaisesRegex(KeyError, "'left', 'right'"):
                frames["middle"]

    def test_a_detached_frame_outlives_its_set(self):
        with stereo() as run:
            for source in run.sources:
                self.feed(run, source, 1)
            left, right = run.wait_set()
            left.detach()
            self.assertIsNone(run.wait_set(0))
            self.assertEqual(left.rgb()[0, 0, 0], 10)
            with self.assertRaisesRegex(steadyframe.Error, "has ended"):
                right.rgb()

    def test_the_wrong_kind_of_loop_is_told_the_right_one(self):
        with stereo() as run, self.assertRaisesRegex(steadyframe.SettingsError, r"sets\(\)"):
            next(run)
        with small() as run, self.assertRaisesRegex(steadyframe.SettingsError, "sync-tolerance"):
            run.wait_set()


class WithoutRos(TestCase):
    def test_the_node_says_what_it_needs(self):
        command = [sys.executable, "-m", "steadyframe.ros"]
        node = subprocess.run(command, stderr=subprocess.PIPE, timeout=120, check=False)
        self.assertEqual(node.returncode, 1)
        self.assertRegex(node.stderr.decode(), r"^error: .*source /opt/ros/")

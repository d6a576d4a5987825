"""The Monitor, with real sleeps, work and page faults."""

import gc
import json
import mmap
import os
import queue
import signal
import sys
import threading
import time

from support import COMMAND, TestCase, eventually, misses

import steadyframe


def compute(seconds):
    until = time.process_time() + seconds
    while time.process_time() < until:
        sum(range(10000))


def touch_new_pages():
    for _ in range(8):
        with mmap.mmap(-1, 32 << 20) as pages:
            pages[:: mmap.PAGESIZE] = b"x" * (len(pages) // mmap.PAGESIZE)


def late_frame(work):
    """Returns the incident of a frame that does `work` in its span."""
    monitor = steadyframe.Monitor(deadline="20ms", hang_limit="1h")
    with monitor, monitor.frame() as frame:
        with frame.span("outer"), frame.span("detect"):
            work()
        with frame.span("draw"):
            pass
    return misses(monitor.report)[0]


class Evidence(TestCase):
    def assert_evidence(self, work, cause, kind):
        """A busy machine really preempts the span, which then has another cause or several."""
        for _ in range(5):
            found = late_frame(work)
            if found["cause"] == cause or found["cause"] not in ("preempted", "unknown"):
                break
        else:
            if os.getloadavg()[0] > 1:
                self.skipTest("needs a CPU that no other program is using")
        self.assertEqual((found["span"], found["cause"]), ("detect", cause), found)
        self.assertEqual(found["evidence"]["kind"], kind)

    def test_a_span_that_slept(self):
        self.assert_evidence(lambda: time.sleep(0.1), "blocked", "slept")

    def test_a_span_that_computed(self):
        self.assert_evidence(lambda: compute(0.03), "slow_code", "computed")

    def test_a_span_that_had_page_faults(self):
        self.assert_evidence(touch_new_pages, "page_fault", "page_faults")

    def test_a_span_that_collected_garbage(self):
        kept = [[] for _ in range(1000000)]
        self.assert_evidence(lambda: [gc.collect() for _ in range(4)], *["garbage_collection"] * 2)
        del kept

    def test_a_span_that_was_preempted(self):
        if not os.path.exists("/proc/self/schedstat"):
            self.skipTest("needs a kernel that counts the time in the run queue")
        allowed = os.sched_getaffinity(0)
        self.addCleanup(os.sched_setaffinity, 0, allowed)
        os.sched_setaffinity(0, {min(allowed)})
        for _ in range(5):
            self.start(sys.executable, "-uc", "print()\nwhile True: pass").stdout.readline()
        self.assert_evidence(lambda: compute(0.1), "preempted", "run_queue")


class Frames(TestCase):
    def test_a_frame_crosses_threads(self):
        frames = queue.Queue()

        def detect():
            for frame in iter(frames.get, None):
                with frame, frame.span("detect"):
                    pass

        with steadyframe.Monitor(deadline="1h") as monitor:
            thread = threading.Thread(target=detect)
            thread.start()
            for _ in range(50):
                frames.put(monitor.frame())
            frames.put(None)
            thread.join()
        self.assertIn("All 50 frames kept", monitor.report.verdict)
        self.assertRaisesRegex(steadyframe.Error, "stopped", monitor.frame)

    def test_latency_and_gaps_follow_the_capture_times(self):
        start = time.monotonic() - 0.5
        with steadyframe.Monitor(deadline="1h", fps=100) as monitor:
            frames = [monitor.frame(captured_at=start + it / 100) for it in (0, 1, 2, 6, 7)]
            self.assertEqual([frame.number for frame in frames], [0, 1, 2, 6, 7])
            frames[0].set_captured_at(start - 30)
            self.assertRaisesRegex(steadyframe.Error, "MONOTONIC", monitor.frame, time.time())
            for frame in frames:
                frame.finish()
        self.assertGreater(monitor.report.to_dict()["latency_us"]["max"], 30e6)
        self.assertGreaterEqual(monitor.report.to_dict()["frames"]["skipped"], 3)

    def test_an_error_fails_its_frame_and_ctrl_c_does_not(self):
        with steadyframe.Monitor(deadline="1h") as monitor:
            for error in (ValueError, KeyboardInterrupt):
                with self.assertRaises(error), monitor.frame():
                    raise error
            with monitor.frame() as frame:
                frame.discard()
            self.assertEqual(monitor.progress()["total"], 1)
        self.assertEqual(monitor.report.to_dict()["frames"]["failed"], 1)

    def test_a_span_that_hangs_with_the_gil_is_told_and_is_in_the_recording_after_a_kill(self):
        recording = self.folder / "loop.sfr"
        process = self.start_script(f"""
            import ctypes
            with steadyframe.Monitor(deadline="10ms", hang_limit="1h", record={str(recording)!r}) as monitor:
                with monitor.frame() as frame, frame.span("detect"):
                    ctypes.PyDLL(None).sleep(600)
        """)
        self.assertIn("frame 0 has been stuck in detect", process.stderr.readline())

        def recorded():
            command = self.start(COMMAND, "report", recording, "--json=-", encoding="utf-8")
            return json.loads(self.assert_exits(command, 0)[0])["recording"]

        eventually(lambda: recorded()["call_in_progress"])
        process.send_signal(signal.SIGKILL)
        self.assertEqual(recorded()["call_in_progress"], "detect")

    def test_the_options_of_a_run_that_apply_to_a_loop(self):
        config = self.folder / "loop.toml"
        config.write_text('deadline = "1ns"\nname = "arm"\nmax_missed = 0\n')
        monitor = steadyframe.Monitor(config=config, html=self.folder / "loop.html")
        monitor.frame().finish()
        self.assertRaises(steadyframe.TooManyMissesError, monitor.stop)
        self.assertIn("steadyframe: arm", (self.folder / "loop.html").read_text("utf-8"))
        without_frames = steadyframe.Monitor(fps=30, max_missed=0)
        self.assertRaisesRegex(steadyframe.TooManyMissesError, "no frame came", without_frames.stop)
        for words, options in [
            ("needs a --deadline", {}),
            ("outside the limits", {"fps": 0}),
            ("no option 'size'", {"size": (64, 48)}),
        ]:
            self.assertRaisesRegex(steadyframe.SettingsError, words, steadyframe.Monitor, **options)

"""Keywords, the config file, the outputs, and a program that is a systemd service."""

import ctypes.util
import datetime
import json
import os
import re
import signal
import socket
import unittest
import urllib.request

import numpy as np
from support import COMMAND, LIMIT, TestCase, eventually, fed, next_with, small

import steadyframe


class Keywords(TestCase):
    def test_each_option_of_the_command_is_a_keyword(self):
        usage, _ = self.assert_exits(self.start(COMMAND, "run", "--help"), 0)
        names = re.findall(r"^      --([a-z-]+)", usage, re.MULTILINE)
        self.assertGreater(len(names), 50)
        unset = {name.replace("-", "_"): None for name in names}
        steadyframe.Pipeline(**{**unset, "size": "64x48", "backend": "cpu"}).stop()

    def test_values_may_be_pythons_own(self):
        detector = {"size": (16, 8), "mean": (0.1, 0.2, 0.3), "type": "f32"}
        with small(
            source={"path": "synthetic", "name": "front", "flip": True, "loop": False},
            deadline=datetime.timedelta(seconds=1.5),
            tensor={"detector": detector},
            tensor_deviation=[1, 0.5, 0.25],
            branches=("stats",),
            fps=29.97,
            frames=2,
            dump=self.folder,
            dump_frames=range(1, 2),
        ) as run:
            list(run)
        source = run.report.to_dict()["sources"][0]
        self.assertEqual((source["name"], source["fps"]), ("front", 29.97))
        self.assertEqual(source["deadline_us"], 1.5e6)
        self.assertEqual(source["work"]["branches"], ["detector", "stats"])
        (tensor,) = source["work"]["tensors"]
        self.assertEqual((tensor["mean"], tensor["deviation"]), ([0.1, 0.2, 0.3], [1, 0.5, 0.25]))
        self.assertEqual([path.name for path in self.folder.glob("*.npy")], ["000001.detector.npy"])

    @unittest.skipUnless(ctypes.util.find_library("gstapp-1.0"), "needs GStreamer")
    def test_a_gstreamer_pipeline_keeps_its_commas_and_has_settings(self):
        path = (
            "gst:videotestsrc num-buffers=3 pattern=red ! video/x-raw,format=RGB,width=32,height=16"
        )
        source = {"path": path, "name": "left", "rotate": 90}
        with small(source=source, size=None, keep_all=True, unpaced=True) as run:
            found = [(frame.size, frame.rgb()[0, 0].tolist()) for frame in run]
        self.assertEqual(found, [((16, 32), [255, 0, 0])] * 3)
        self.assertEqual(run.report.to_dict()["sources"][0]["name"], "left")

    def test_a_wrong_option_gets_a_message(self):
        for words, options in [
            ("nearest is 'deadline'", {"dedline": "1s"}),
            ("nearest is", {"pictures_on_request": True}),
            ("nearest is", {"measure_every_loan": True}),
            ("with its unit", {"deadline": 0.06}),
            ("True or False", {"unpaced": "no"}),
            ("takes a value", {"record": True}),
            ("left and top edge", {"crop": (0, 0, 16, 16)}),
            ("width and a height", {"size": (1, 2, 3)}),
            ("has no path", {"source": {"left": {"fps": 30}}}),
            ("by its name", {"tensor": {"size": (8, 8)}}),
            ("list of sources is empty", {"source": []}),
            ("zero byte", {"source": "a\0b"}),
        ]:
            self.assertRaisesRegex(steadyframe.SettingsError, words, small, **options)
        self.assertRaisesRegex(steadyframe.Error, "absent.y4m", small, source="absent.y4m")

    def test_a_keyword_wins_over_the_config_file(self):
        config = self.folder / "robot.toml"
        config.write_text('source = "synthetic"\nframes = 2\nsize = "16x16"\nkeep_all = true\n')
        with small(config=config) as run:
            self.assertEqual([frame.size for frame in run], [(64, 48)] * 2)
        config.write_text("\nfremes = 2")
        self.assertRaisesRegex(steadyframe.SettingsError, "line 2: unknown", small, config=config)


class Outputs(TestCase):
    def test_the_files_agree_with_the_report(self):
        names = {"json": "a.json", "html": "a.html", "record": "a.sfr", "save": "a.frames"}
        paths = {option: self.folder / name for option, name in names.items()}
        with small(frames=3, keep_all=True, unpaced=True, **paths) as run:
            pictures = [frame.rgb().tobytes() for frame in run]
        self.assertEqual(json.loads(paths["json"].read_text("utf-8")), run.report.to_dict())
        self.assertEqual(paths["html"].read_text("utf-8"), run.report.to_html())
        replayed = self.start(COMMAND, "report", paths["record"], "--json=-", encoding="utf-8")
        loans = json.loads(self.assert_exits(replayed, 0)[0])["loans"]
        self.assertEqual(loans, run.report.to_dict()["loans"])
        with small(source=paths["save"], size=None, keep_all=True, unpaced=True) as again:
            self.assertEqual([frame.rgb().tobytes() for frame in again], pictures)

    def test_metrics_are_served_until_the_stop_which_frees_the_port(self):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with fed(metrics=0) as run:
            next_with(run, 0).finish()
            url = f"http://{run.metrics_address}/metrics"
            eventually(lambda: b'end_seconds_count{source="fed"} 1' in opener.open(url).read())
            self.assertEqual(run.progress()["on_time"], 1)
        fed(metrics=run.metrics_address).stop()

    def test_the_live_page_says_when_the_program_takes_no_results(self):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

        def source():
            with opener.open(run.preview_url + "state") as response:
                return json.load(response)["sources"][0]

        with small(preview=0, frames=None, end_to_end_deadline="100ms") as run:
            eventually(lambda: source()["status"]["kind"] == "untaken")
            self.assertGreater(source()["loans"]["not_taken"], 0)
            eventually(lambda: next(iter(run)).finish() or source()["status"]["kind"] == "live")

    def test_boxes_reach_the_live_page_in_the_pictures_pixels(self):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

        def shown():
            with opener.open(run.preview_url + "view") as response:
                return json.loads(response.readline())["boxes"]

        with fed(preview=0) as run:
            frame = next_with(run, 0)
            boxes = [[0, 4, 16, 28], [float("nan"), 0, 1, 1]]
            run.annotate(frame, boxes, ["a\0\ud800" + "x" * 500, 7], tensor="tensor")
            self.assertEqual(shown(), [{"edges": [0, 0, 32, 48], "label": "a\0?" + "x" * 97}])
            run.annotate(frame, np.zeros((3000, 4)))
            eventually(lambda: run.annotate(frame, np.zeros((3000, 4))) or len(shown()) == 1000)
            run.annotate(frame, [])
            eventually(lambda: shown() == [])

            self.assertRaisesRegex(ValueError, "four columns", run.annotate, frame, [[0] * 6])
            self.assertRaisesRegex(ValueError, "one for each", run.annotate, frame, boxes, "cat")
            with self.assertRaisesRegex(steadyframe.Error, "no tensor called"):
                run.annotate(frame, boxes, tensor="other")
        with fed() as run:
            self.assertIsNone(run.preview_url)
            run.annotate(next_with(run, 0), boxes)

    def test_the_limit_on_misses_counts_the_loop(self):
        for limit in ({"max_missed": 2}, {"max_consecutive_missed": 2}):
            run = fed(end_to_end_deadline="1ns", **limit)
            for _ in range(3):
                next_with(run, 0)
            self.assertRaisesRegex(steadyframe.TooManyMissesError, "^3 .* allows 2", run.stop)
            self.assertEqual(run.report.missed, 3)

    def test_the_log_can_go_to_a_logger(self):
        process = self.start_script("""
            import logging, logging.handlers
            handler = logging.handlers.BufferingHandler(100)
            logging.getLogger("robot").addHandler(handler)
            steadyframe.log_to(logging.getLogger("robot"))
            with fed(deadline="1ns") as run:
                next_with(run, 0)
            eventually(lambda: handler.buffer)
            print(ascii(handler.buffer[0].getMessage()))
        """)
        output, errors = self.assert_exits(process, 0)
        self.assertIn("frame 0 late", output)
        self.assertEqual(errors, "")


class Service(TestCase):
    """A socket of the test's own stands in for systemd."""

    def start_service(self, program):
        self.systemd = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.addCleanup(self.systemd.close)
        self.systemd.bind(str(self.folder / "notify"))
        environment = {**os.environ, "NOTIFY_SOCKET": str(self.folder / "notify")}
        environment["WATCHDOG_USEC"] = "40000"
        return self.start_script(program, env=environment)

    def receive(self, timeout=LIMIT):
        self.systemd.settimeout(timeout)
        try:
            return self.systemd.recv(256).decode()
        except socket.timeout:
            return None

    def check_service(self, process):
        self.assertEqual(self.receive(), "READY=1\n")
        self.assertIn("WATCHDOG=1", self.receive())
        process.send_signal(signal.SIGTERM)
        while self.receive() != "STOPPING=1\n":
            self.assertIsNone(process.poll())
        self.assertIn("kept", self.assert_exits(process, 0)[0])

    def test_a_pipeline_is_a_service(self):
        program = """
            with small() as run:
                for frame in run:
                    pass
            print(run.report.verdict)
        """
        self.check_service(self.start_service(program))

    def test_a_monitor_is_a_service(self):
        program = """
            try:
                with steadyframe.Monitor(deadline="1h") as monitor:
                    while True:
                        with monitor.frame():
                            time.sleep(0.01)
            finally:
                print(monitor.report.verdict)
        """
        self.check_service(self.start_service(program))

    def test_a_network_that_hangs_starves_the_watchdog_although_frames_go_on(self):
        process = self.start_service("""
            with small() as run:
                next(run)
                print("hanging")
                sys.stdin.read()
        """)
        process.stdout.readline()
        while self.receive(0.01):
            pass
        self.assertIsNone(self.receive(0.3))

    def test_a_program_can_keep_systemd_to_itself(self):
        process = self.start_service("small(service=False).stop()")
        self.assert_exits(process, 0)
        self.assertIsNone(self.receive(0.01))

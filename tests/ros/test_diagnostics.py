"""/diagnostics, stereo pairs, and what the node blames a late frame on."""

import contextlib
import signal
import threading
import time

import numpy as np
from rcl_interfaces.msg import Log
from sensor_msgs.msg import CameraInfo, Image
from support import ERROR, OK, WARN, TestCase, nanoseconds, pixels, same_moment, values

FRAME = bytes(64 * 48)


class Camera(threading.Thread):
    """Writes 30 frames a second into a named pipe, while it is on."""

    def __init__(self, test, name):
        super().__init__(daemon=True)
        self.path = test.fifo(name)
        self.is_on = True
        self.start()

    def run(self):
        with contextlib.suppress(BrokenPipeError), self.path.open("wb", buffering=0) as pipe:
            while True:
                if self.is_on:
                    pipe.write(FRAME)
                time.sleep(1 / 30 - time.monotonic() % (1 / 30))


class Diagnostics(TestCase):
    def start_with_slow_topic(self, topic, seconds, **parameters):
        program = f"""
            import time
            from rclpy.publisher import Publisher
            from steadyframe.ros import main

            publish = Publisher.publish
            def publish_slowly(self, message):
                time.sleep({seconds} * self.topic_name.endswith({topic!r}))
                publish(self, message)
            Publisher.publish = publish_slowly
            main()
        """
        return self.start(program=[self.write("slow.py", program)], **parameters)

    def test_a_stall_shows_with_its_cause_and_its_culprit_and_then_passes(self):
        next_status = self.watch_diagnostics()
        log = self.listen(Log, "/rosout")
        node = self.start(fps=5, deadline="150ms")
        name = "steadyframe: synthetic"
        calm = next_status(name, lambda it: it.level == OK and int(values(it)["frames"]) > 10)
        self.assertAlmostEqual(float(values(calm)["rate_hz"]), 5, delta=2)
        self.assertGreater(float(values(calm)["latency_p50_ms"]), 0)
        self.assertEqual(values(calm)["deadline_ms"], "150.000")

        node.popen.send_signal(signal.SIGSTOP)
        time.sleep(0.7)
        node.popen.send_signal(signal.SIGCONT)
        stalled = next_status(name, lambda it: "SIGSTOP" in it.message)
        self.assertEqual(stalled.level, WARN)
        self.assertEqual(values(stalled)["cause"], "preempted")
        self.assertIn("SIGSTOP", values(stalled)["culprit"])
        self.assertGreaterEqual(int(values(stalled)["missed"]), 2)
        self.until(lambda: any("cause: preempted" in entry.msg for entry in log))

        recovered = next_status(name, lambda it: it.level == OK)
        self.assertEqual(values(recovered)["cause"], "preempted")
        self.assertEqual(set(values(recovered)), set(values(calm)))

    def test_an_outage_is_an_error_until_frames_come_again(self):
        next_status = self.watch_diagnostics()
        camera = Camera(self, "camera")
        self.start(source=f"front={camera.path}", format="grey", fps=30)
        name = "steadyframe: front"
        next_status(name, lambda it: it.level != ERROR and int(values(it)["frames"]) > 10)
        camera.is_on = False
        out = next_status(name, lambda it: it.level == ERROR and "no frame" in it.message)
        self.assertEqual(values(out)["rate_hz"], "0.0")
        self.assertEqual(values(out)["latency_p50_ms"], "not measured")
        camera.is_on = True
        next_status(name, lambda it: values(it)["cause"] == "camera" and it.level != ERROR)

    def test_a_slow_middleware_is_blamed_by_its_topic(self):
        next_status = self.watch_diagnostics()
        self.listen(Image, "image_raw")
        node = self.start_with_slow_topic("image_raw", 0.3, end_to_end_deadline="200ms")
        status = next_status(
            "steadyframe: synthetic",
            lambda it: it.level == ERROR and "publish image_raw took" in it.message,
        )
        self.assertEqual(values(status)["cause"], "slow_consumer")
        self.assertEqual(node.stop()["causes"][0]["worst"]["span"], "publish image_raw")

    def test_a_middleware_that_blocks_is_blamed_by_its_topic_while_it_does(self):
        next_status = self.watch_diagnostics()
        self.listen(Image, "right/image_raw")
        self.start_with_slow_topic(
            "right/image_raw",
            3600,
            source="[left=synthetic,right=synthetic]",
            sync_tolerance="2ms",
            deadline=None,
        )
        status = next_status(
            "steadyframe: left",
            lambda it: it.message.endswith("The work is in 'publish image_raw'."),
        )
        self.assertEqual(status.level, ERROR)


class Stereo(TestCase):
    def test_the_frames_of_a_pair_are_of_one_moment_and_share_a_stamp(self):
        # The right camera stamps its frames 1 ms later, and loses every fifth.
        sources = []
        for name, late_ns, lost in (("left", 0, None), ("right-eye", 1_000_000, 4)):
            header = '{"source":"x","width":64,"height":48,"format":"grey","matrix":"bt601",'
            header += '"range":"full","fps":20,"frame_bytes":3072,"planes":[[0,64]],'
            header += '"unix_offset_ns":0}'
            saved = f"steadyframe frames 1\n{header}\n".encode()
            for moment in (it for it in range(1500) if it % 5 != lost):
                saved += f'{{"frame":{moment},"at_ns":{moment * 50_000_000 + late_ns}}}\n'.encode()
                saved += bytes([moment % 250]) * len(FRAME)
            (self.folder / name).write_bytes(saved)
            sources.append(f"{name}={self.folder / name}")
        left, right = (self.listen(Image, f"{name}/image_raw") for name in ("left", "right_eye"))
        infos = self.listen(CameraInfo, "right_eye/camera_info")
        next_status = self.watch_diagnostics()
        node = self.start(source=f"[{','.join(sources)}]", sync_tolerance="2ms", sync_timeout="30s")

        self.until(lambda: len(left) > 30 and same_moment(left, right, infos))
        by_stamp = {nanoseconds(image): image for image in right}
        pairs = [(it, by_stamp[nanoseconds(it)]) for it in left if nanoseconds(it) in by_stamp]
        self.assertGreater(len(pairs), 20)
        for first, second in pairs:
            np.testing.assert_array_equal(pixels(first), pixels(second))
        self.assertNotIn(4, [pixels(image)[0, 0, 0] % 5 for image in left])
        frame_ids = [images[0].header.frame_id for images in (left, right)]
        self.assertEqual(frame_ids, ["left_optical_frame", "right_eye_optical_frame"])

        status = next_status("steadyframe: left", lambda it: "No partner" in it.message)
        self.assertEqual(values(status)["unmatched_reason"], "partner_missed")
        self.assertEqual(values(status)["skew_p50_ms"], "1.000")
        self.assertEqual(node.stop()["sets"]["skew_us"]["max"], 1000)

    def test_a_dead_camera_does_not_stop_the_other(self):
        cameras = [Camera(self, name) for name in ("left", "right")]
        left, right = (self.listen(Image, f"camera{index}/image_raw") for index in (0, 1))
        next_status = self.watch_diagnostics()
        self.start(
            source=f"[{cameras[0].path},{cameras[1].path}]",
            format="grey",
            fps=30,
            sync_tolerance="16ms",
            frame_id="rig",
        )
        self.until(lambda: same_moment(left, right))
        self.assertEqual({left[0].header.frame_id, right[0].header.frame_id}, {"rig"})

        cameras[1].is_on = False
        next_status(f"steadyframe: {cameras[1].path}", lambda it: it.level == ERROR)
        alone = next_status(
            f"steadyframe: {cameras[0].path}", lambda it: "(source_silent)" in it.message
        )
        self.assertEqual(alone.level, WARN)
        left.clear()
        right.clear()
        self.until(lambda: len(left) > 10)
        cameras[1].is_on = True
        self.until(lambda: same_moment(left, right))

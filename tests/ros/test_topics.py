"""The node's topics: their types, their contents, their stamps and their calibration."""

import time

import numpy as np
from diagnostic_msgs.msg import DiagnosticArray
from rclpy.qos import ReliabilityPolicy
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import CameraInfo, Image, PointCloud2
from support import SMALL, TestCase, nanoseconds, pixels, same_moment, values

import steadyframe

CALIBRATION = """
    image_width: 128
    image_height: 96
    distortion_model: plumb_bob
    camera_matrix: {rows: 3, cols: 3, data: [100, 0, 64.5, 0, 102, 46.5, 0, 0, 1]}
    distortion_coefficients: {rows: 1, cols: 5, data: [-0.3, 0.1, 0.01, -0.02, 0]}
    rectification_matrix: {rows: 3, cols: 3, data: [0.9998, -0.02, 0, 0.02, 0.9998, 0, 0, 0, 1]}
    projection_matrix: {rows: 3, cols: 4, data: [90, 0, 63.5, -10.8, 0, 90, 47.5, 0, 0, 0, 1, 0]}
"""
NOISE = np.random.default_rng(1).integers(0, 256, (48, 64, 3), np.uint8)


class Topics(TestCase):
    def still(self, picture=NOISE, format="rgb24"):
        path = self.folder / "still.raw"
        path.write_bytes(picture.tobytes() * 30)
        return {"source": path, "format": format, "loop": True}

    def results_of(self, **options):
        with steadyframe.Pipeline(**{**SMALL, **options}) as run:
            frame = next(run)
            return frame.rgb(), frame.corners, frame.stats

    def test_each_topic_has_a_standard_type_and_the_frames_own_results(self):
        source = self.still()
        rgb, corners, stats = self.results_of(**source)
        kinds = {
            "/image_raw": Image,
            "/camera_info": CameraInfo,
            "/corners": PointCloud2,
            "/stats": DiagnosticArray,
            "/stats/histogram": Image,
            "/stats/changes": Image,
        }
        heard = [self.listen(kind, topic) for topic, kind in kinds.items()]
        node = self.start(frame_id="eye", **source)
        image, info, cloud, figures, histogram, changes = self.until(lambda: same_moment(*heard))

        self.until(lambda: set(self.topics_of()) == {*kinds, "/diagnostics"})
        (offer,) = self.node.get_publishers_info_by_topic("/image_raw")
        self.assertEqual(offer.qos_profile.reliability, ReliabilityPolicy.BEST_EFFORT)
        self.assertEqual({it[0].header.frame_id for it in heard}, {"eye"})
        self.assertEqual((image.encoding, image.step), ("rgb8", 192))
        np.testing.assert_array_equal(pixels(image), NOISE)
        np.testing.assert_array_equal(rgb, NOISE)
        self.assertEqual((info.width, info.height, info.k[0]), (64, 48, 0))

        self.assertEqual([field.name for field in cloud.fields], ["x", "y", "z", "score"])
        points = np.frombuffer(cloud.data, "<f4").reshape(cloud.width, 4)
        self.assertGreater(len(points), 0)
        np.testing.assert_array_equal(points[:, [0, 1, 3]], corners)
        self.assertEqual(float(values(figures.status[0])["sharpness"]), stats.sharpness)
        np.testing.assert_array_equal(np.frombuffer(histogram.data, "<i4"), stats.histogram)
        self.assertEqual((changes.encoding, changes.width, changes.height), ("32FC1", 2, 2))

        spans = {span["name"] for span in node.stop()["loans"]["spans"]}
        self.assertLessEqual({"publish image_raw", "publish corners", "copy the picture"}, spans)

    def test_nothing_is_copied_or_written_for_an_image_without_a_subscriber(self):
        infos = self.listen(CameraInfo, "camera_info")
        node = self.start()
        self.until(lambda: len(infos) > 5)
        report = node.stop()
        spans = [span["name"] for span in report["loans"]["spans"]]
        self.assertEqual(
            [name for name in spans if name.startswith(("copy", "publish"))],
            ["publish camera_info"],
        )
        self.assertEqual(report["work"]["picture"], ["luma"])

    def test_only_the_results_that_are_made_have_topics(self):
        heard = self.listen(DiagnosticArray, "/diagnostics")
        self.start(picture="none", branches="tensor")
        self.until(lambda: heard and set(self.topics_of()) == {"/camera_info", "/diagnostics"})

    def test_a_grey_source_is_mono8(self):
        images = self.listen(Image, "image_raw")
        self.start(**self.still(NOISE[..., :1], "grey"))
        self.until(lambda: images)
        self.assertEqual((images[0].encoding, images[0].step), ("mono8", 64))
        np.testing.assert_array_equal(pixels(images[0]), NOISE[..., :1])

    def test_stamps_are_the_capture_times_and_not_those_of_publishing(self):
        infos = self.listen(CameraInfo, "camera_info")
        started_at = time.time_ns()
        self.start(fps=10)
        self.until(lambda: len(infos) > 8)
        stamps = np.array([nanoseconds(info) for info in infos])
        self.assertTrue(started_at < stamps[0] and stamps[-1] < time.time_ns())
        periods = np.diff(stamps) / 1e8
        # Only the schedule is this even. One stamp may have met a slew of the system clock.
        self.assertLess(np.median(abs(periods - periods.round())), 1e-4)

    def test_with_simulated_time_the_stamps_are_on_that_clock(self):
        infos = self.listen(CameraInfo, "camera_info")
        clock = self.node.create_publisher(Clock, "/clock", 1)
        now = Clock()
        now.clock.sec = 1000
        self.start(use_sim_time="true")
        self.until(lambda: clock.publish(now) or (infos and nanoseconds(infos[-1]) > 0))
        self.assertTrue(940e9 < nanoseconds(infos[-1]) < 1000e9)

    def test_an_undistorted_source_has_both_pictures_and_their_calibration(self):
        options = {**self.still(), "undistort": self.write("left.yaml", CALIBRATION)}
        heard = [self.listen(Image, "image_raw"), self.listen(Image, "image_rect")]
        heard.append(self.listen(CameraInfo, "camera_info"))
        self.start(**options)
        raw, rect, info = self.until(lambda: same_moment(*heard))

        np.testing.assert_array_equal(pixels(raw), NOISE)
        np.testing.assert_array_equal(pixels(rect), self.results_of(**options)[0])
        self.assertFalse(np.array_equal(pixels(rect), NOISE))
        # The calibration is for twice the size.
        self.assertEqual(info.distortion_model, "plumb_bob")
        np.testing.assert_allclose(info.d, [-0.3, 0.1, 0.01, -0.02, 0])
        np.testing.assert_allclose(info.k, [50, 0, 32, 0, 51, 23, 0, 0, 1])
        np.testing.assert_allclose(info.r, [0.9998, -0.02, 0, 0.02, 0.9998, 0, 0, 0, 1])
        np.testing.assert_allclose(info.p, [45, 0, 31.5, -5.4, 0, 45, 23.5, 0, 0, 0, 1, 0])

    def test_the_calibration_of_undistort_follows_the_crop_and_the_rotation(self):
        heard = [self.listen(Image, "image_raw"), self.listen(CameraInfo, "camera_info")]
        file = self.write("left.yaml", CALIBRATION)
        self.start(undistort=file, crop="40x32+8+4", rotate=90, **self.still())
        raw, info = self.until(lambda: same_moment(*heard))
        np.testing.assert_array_equal(pixels(raw), np.rot90(NOISE[4:36, 8:48], -1))
        self.assertEqual((info.width, info.height), (32, 40))
        np.testing.assert_allclose(info.k, [51, 0, 31 - 19, 0, 50, 24, 0, 0, 1])

    def test_a_camera_info_url_describes_the_picture_as_it_is_published(self):
        url = self.write("my camera.yaml", CALIBRATION).as_uri()
        infos = self.listen(CameraInfo, "camera_info")
        self.start(camera_info_url=url, size="256x192", crop="128x96+8+4", rotate=180)
        info = self.until(lambda: infos)[0]
        np.testing.assert_allclose(info.k, [100, 0, 64.5, 0, 102, 46.5, 0, 0, 1])
        np.testing.assert_allclose(info.d, [-0.3, 0.1, 0.01, -0.02, 0])
        self.assertAlmostEqual(info.p[3], -10.8)
        self.assertNotIn("/image_rect", self.topics_of())

        node = self.start(camera_info_url=url, size="128x96", crop="64x48+8+4")
        self.assertIn("is for 128x96, but the cropped picture has 64x48", node.exits(2).errors)

    def test_an_image_larger_than_fast_dds_default_segment_arrives(self):
        for environment in (
            {},
            {"ROS_LOCALHOST_ONLY": "1"},
            {"ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST"},
        ):
            with self.subTest(environment):
                prefix = f"/run{len(self.processes)}"
                images = self.listen(Image, f"{prefix}/image_raw")
                node = self.start(
                    "-r", f"__ns:={prefix}", size="1280x720", fps=10, environment=environment
                )
                self.until(lambda images=images: len(images) >= 5)
                node.stop()
                self.assertNotIn("segment", node.errors)

    def test_a_users_own_fast_dds_settings_are_kept_with_a_warning(self):
        environment = {"FASTDDS_BUILTIN_TRANSPORTS": "UDPv4"}
        node = self.start(size="640x480", frames=1, environment=environment).exits(0)
        self.assertIn("The node leaves those settings alone", node.errors)

    def test_the_images_qos_can_be_overridden(self):
        images = self.listen(Image, "image_raw", 10)
        overrides = """
            /**:
              ros__parameters:
                qos_overrides: {/image_raw: {publisher: {reliability: reliable}}}
        """
        file = self.write("qos.yaml", overrides)
        node = self.start("--params-file", file)
        self.until(lambda: images)
        self.assertNotIn("qos_overrides", node.errors)
        node = self.start("--params-file", file, "-r", "__ns:=/front", frames=1)
        self.assertIn("is for none of the node's topics", node.exits(0).errors)

"""The Monitor around rclpy's callbacks."""

import time

from rclpy.duration import Duration
from rclpy.task import Future
from sensor_msgs.msg import Imu
from support import ERROR, WARN, TestCase, values

import steadyframe
from steadyframe.ros import CallbackMonitor


class Callbacks(TestCase):
    def monitor(self, **options):
        monitor = CallbackMonitor(self.node, name="filter", **options)
        self.addCleanup(monitor.stop)
        return monitor

    def message(self, age):
        message = Imu()
        message.header.stamp = (self.node.get_clock().now() - Duration(seconds=age)).to_msg()
        return message

    def subscribe(self, callback):
        self.node.create_subscription(Imu, "imu", callback, 10)
        publisher = self.node.create_publisher(Imu, "imu", 10)
        self.until(publisher.get_subscription_count)
        return publisher

    def test_a_slow_span_of_a_subscription_is_explained_on_diagnostics(self):
        monitor = self.monitor(deadline="500ms")
        calls = []

        def on_imu(message, info):
            with monitor.span("solve"):
                time.sleep(0.8 if len(calls) == 20 else 0.001)
            calls.append(info)

        publisher = self.subscribe(monitor.wrap(on_imu))
        next_status = self.watch_diagnostics()
        for count in range(1, 22):
            publisher.publish(self.message(0))
            self.until(lambda count=count: len(calls) == count)
        status = next_status("listener: filter", lambda it: "solve took" in it.message)
        self.assertEqual((status.level, values(status)["cause"]), (WARN, "blocked"))
        self.assertEqual(monitor.stop().to_dict()["frames"]["total"], 21)

    def test_the_time_counts_from_the_oldest_stamp(self):
        monitor = self.monitor(deadline="1s", hang_limit="1h")
        self.assertEqual(monitor.wrap(lambda *_: 7)(self.message(0), self.message(3)), 7)
        report = monitor.stop().to_dict()
        self.assertGreaterEqual(report["latency_us"]["max"], 2.99e6)
        self.assertEqual(report["incidents"][0]["evidence"]["kind"], "stale")
        self.assertEqual(report["warnings"], [])

    def test_a_stamp_of_another_clock_is_said_to_be_unusable(self):
        monitor = self.monitor(deadline="1h")
        next_status = self.watch_diagnostics()
        callback = monitor.wrap(lambda *_: None)
        for arguments in ([Imu()], [self.message(-30)], [self.message(3600)], [], ["no header"]):
            callback(*arguments)
        status = next_status("listener: filter", lambda it: values(it)["unusable_stamps"] == "3")
        self.assertEqual(status.level, WARN)
        report = monitor.stop().to_dict()
        self.assertEqual(report["frames"]["on_time"], 5)
        self.assertIn("is not measured", report["warnings"][0])

    def test_a_callback_that_fails_or_falls_silent_is_reported(self):
        monitor = self.monitor(deadline="1h", fps=30)
        next_status = self.watch_diagnostics()
        with self.assertRaises(ZeroDivisionError):
            monitor.wrap(lambda: 1 / 0)()
        with self.assertRaisesRegex(steadyframe.Error, "wrap"):
            monitor.span("outside")
        status = next_status("listener: filter", lambda it: it.level == ERROR)
        self.assertEqual(values(status)["failed"], "1")

    def test_coroutines_that_take_turns_keep_their_own_spans(self):
        monitor = self.monitor(deadline="1h")
        futures, finished = [], []

        async def on_imu(message):
            name = f"call {len(futures)}"
            futures.append(Future(executor=self.executor))
            await futures[-1]
            with monitor.span(name):
                finished.append(name)

        for _ in range(2):
            self.executor.create_task(monitor.wrap(on_imu), self.message(0))
        self.until(lambda: len(futures) == 2)
        for future in futures:
            future.set_result(None)
        self.until(lambda: len(finished) == 2)
        spans = {
            span["name"]: span["took_us"]["count"] for span in monitor.stop().to_dict()["spans"]
        }
        self.assertEqual((spans["call 0"], spans["call 1"]), (1, 1))

"""The node as a program: its parameters, its signals, its package and its subclasses."""

import importlib.util
import os
import signal
import sys
import types
from pathlib import Path
from unittest import mock
from xml.etree import ElementTree

import numpy as np
import onnx
from ament_index_python.packages import get_package_prefix, get_package_share_directory
from diagnostic_msgs.msg import DiagnosticArray
from rcl_interfaces.srv import ListParameters
from sensor_msgs.msg import CameraInfo
from support import REPOSITORY, TestCase, same_moment, values

import steadyframe


class Parameters(TestCase):
    def test_each_option_of_run_is_a_parameter(self):
        self.start()
        client = self.node.create_client(ListParameters, "/steadyframe/list_parameters")
        replies = []

        def ask():
            # A request that is sent before the node has discovered the client gets no reply.
            if client.service_is_ready() and len(replies) < 1000:
                replies.append(client.call_async(ListParameters.Request()))
            return [reply.result() for reply in replies if reply.done()]

        flags = (REPOSITORY / "tests/released/command-flags.txt").read_text().splitlines()
        of_run = {flag.split()[2][2:] for flag in flags if flag.startswith("steadyframe run --")}
        expected = {name.replace("-", "_") for name in of_run - {"help"}} | {"sync_tolerance"}
        self.assertGreater(len(expected), 40)
        self.assertEqual(expected - set(self.until(ask)[0].result.names), set())

    def test_yaml_values_of_every_type_reach_the_pipeline(self):
        parameters = """
            steadyframe:
              ros__parameters:
                source:
                  near: {path: synthetic, fps: 20.0, flip: true}
                  far: synthetic
                size: [96, 64]
                tensor:
                  small: {size: 16x16, type: f32, mean: [0.5, 0.25, 0.125]}
                branches: [corners, stats]
                culprits: off
                record: ""
                frames: 2
        """
        node = self.start("--params-file", self.write("robot.yaml", parameters), size=None)
        near, far = node.exits(0).stop()["sources"]
        self.assertEqual((near["name"], near["fps"], near["width"]), ("near", 20, 96))
        self.assertEqual((near["view"]["flip"], far["view"]), ("horizontal", None))
        self.assertEqual(far["work"]["tensors"][0]["mean"], [0.5, 0.25, 0.125])

    def test_a_bad_parameter_gets_a_message_and_no_traceback(self):
        pair = "[a=synthetic,b=synthetic]"
        cases = [
            ({"dedline": "8ms"}, 2, "The nearest is 'deadline'"),
            ({"deadline": 8}, 2, "give a time with its unit"),
            ({"size": "640"}, 2, "--size"),
            ({"loop": 3}, 2, "True or False"),
            ({"source": "fed"}, 2, "nothing would feed"),
            ({"early": "corners"}, 2, "only whole frames"),
            ({"frame_id": 7}, 2, "put it in quotes"),
            ({"source": pair, "frame_id": "[a]"}, 2, "give one for each"),
            ({"source": pair, "camera_info_url": "a.yaml"}, 2, "a calibration of its own"),
            ({"source": "[a-b=synthetic,a_b=synthetic]"}, 2, "rename one"),
            ({"camera_info_url": "package://absent/a.yaml"}, 2, "'absent', which is not found"),
            ({"camera_info_url": "absent.yaml"}, 1, "absent.yaml: cannot be read"),
            ({"source": "absent.y4m"}, 1, "absent.y4m"),
            ({"qos_overrides./image_raw.publisher.reliability": "reliabl"}, 2, "qos_overrides"),
            ({"qos_overrides./image_raw.publisher.depth": "many"}, 2, "qos_overrides"),
            ({"qos_overrides./image_raw.publisher.depth": -1}, 2, "qos_overrides"),
            ({"fps": "[1, a"}, 2, "ROS cannot start"),
            ({"frames": 3, "deadline": "1ns", "max_missed": 0}, 3, "--max-missed allows 0"),
        ]
        for parameters, status, words in cases:
            with self.subTest(parameters):
                errors = self.start(**parameters).exits(status).errors
                self.assertIn(words, errors[errors.rindex("error: ") :])
                self.assertNotIn("Traceback", errors)

    def test_a_parameter_that_is_meant_for_other_nodes_can_be_allowed(self):
        node = self.start(robot_name="r2", allow_unknown_parameters="true", frames=1).exits(0)
        self.assertIn("no parameter 'robot_name'", node.errors)

    def test_a_parameter_file_for_another_node_does_not_pass_for_a_camera(self):
        file = self.write("robot.yaml", "camera: {ros__parameters: {source: /dev/video0}}")
        node = self.start("--params-file", file, frames=1).exits(0)
        self.assertIn("the section must be /** or /steadyframe", node.errors)
        self.assertNotIn("no source", self.start(source="synthetic", frames=1).exits(0).errors)

    def test_a_flag_of_the_command_is_refused_with_the_usage(self):
        node = self.run_command(sys.executable, "-m", "steadyframe.ros", "--source", "synthetic")
        self.assertIn("-p source:=", node.exits(2).errors)


class Signals(TestCase):
    def test_each_signal_ends_the_node_with_its_report_even_if_it_comes_twice(self):
        for number in (signal.SIGINT, signal.SIGTERM):
            with self.subTest(number):
                infos = self.listen(CameraInfo, f"/{number.name}/camera_info")
                node = self.start("-r", f"__ns:=/{number.name}")
                self.until(lambda infos=infos: infos)
                node.popen.send_signal(number)
                self.assertGreater(node.stop(number)["frames"]["on_time"], 0)
                self.assertIn("verdict", node.output)

    def test_a_signal_ends_the_wait_for_a_source_that_never_starts(self):
        node = self.start(source=self.fifo("silent"), format="grey")
        self.topics_of()
        node.popen.send_signal(signal.SIGTERM)
        self.assertIn("stopped before its source was ready", node.exits(1).errors)


class Subclasses(TestCase):
    def test_the_example_classifies_the_lent_tensor(self):
        # This network's class is the picture's strongest colour.
        image = onnx.helper.make_tensor_value_info(
            "image", onnx.TensorProto.FLOAT, [1, 3, 224, 224]
        )
        scores = onnx.helper.make_tensor_value_info("scores", onnx.TensorProto.FLOAT, [1, 3, 1, 1])
        pool = onnx.helper.make_node("GlobalAveragePool", ["image"], ["scores"])
        graph = onnx.helper.make_graph([pool], "colour", [image], [scores])
        model = onnx.helper.make_model(
            graph, opset_imports=[onnx.helper.make_opsetid("", 13)], ir_version=8
        )
        onnx.save(model, self.folder / "colour.onnx")
        (self.folder / "blue").write_bytes(
            np.full((30, 48, 64, 3), (0, 0, 200), np.uint8).tobytes()
        )

        heard = [self.listen(DiagnosticArray, "label"), self.listen(CameraInfo, "camera_info")]
        node = self.start(
            program=[REPOSITORY / "examples/ros_classifier.py"],
            source=self.folder / "blue",
            format="rgb24",
            loop="true",
            model=self.folder / "colour.onnx",
            labels=self.write("labels.txt", "red\ngreen\nblue\n"),
        )
        label, _ = self.until(lambda: same_moment(*heard))
        self.assertEqual(label.status[0].message, "blue")
        spans = {span["name"] for span in node.stop()["loans"]["spans"]}
        self.assertLessEqual({"inference", "publish label"}, spans)
        self.assertNotIn("copy the picture", spans)

    def test_an_exception_in_the_users_work_ends_the_node_with_its_report(self):
        program = """
            from steadyframe.ros import CameraNode, main

            class Failing(CameraNode):
                def on_set(self, frames):
                    left, right = frames
                    raise ValueError(f"pair {left.number == right.number}")
            main(Failing)
        """
        node = self.start(
            program=[self.write("failing.py", program)],
            source="[synthetic,synthetic]",
            sync_tolerance="1ms",
            sync_timeout="60s",
        )
        self.assertIn("ValueError: pair True", node.exits(1).errors)
        self.assertIn("verdict", node.output)

    def test_work_that_hangs_on_its_first_frame_is_logged_and_fails_the_node(self):
        program = """
            import time
            from steadyframe.ros import CameraNode, main

            class Hanging(CameraNode):
                def on_frame(self, frame):
                    with frame.span("inference"):
                        time.sleep(3600)
            main(Hanging)
        """
        node = self.start(program=[self.write("hanging.py", program)], deadline=None)
        self.until(lambda: "The work is in 'inference'." in node.errors)
        self.assertIn("has not finished with a frame", node.errors)
        node.popen.send_signal(signal.SIGTERM)
        self.assertIn("on_frame waits for. The work is in 'inference'.", node.exits(1).errors)
        self.assertIn("verdict", node.output)

    def test_a_node_in_the_users_own_spin_survives_rclpys_signal_handler(self):
        program = """
            import rclpy
            from rclpy.executors import ExternalShutdownException
            from steadyframe.ros import CameraNode

            rclpy.init()
            node = CameraNode()
            node.start()
            try:
                rclpy.spin(node)
            except (KeyboardInterrupt, ExternalShutdownException):
                print(node.stop().verdict)
            node.destroy_node()
        """
        next_status = self.watch_diagnostics()
        infos = self.listen(CameraInfo, "camera_info")
        node = self.start(program=[self.write("own.py", program)])
        next_status("steadyframe: synthetic", lambda it: infos and int(values(it)["frames"]) > 10)
        node.stop()
        self.assertIn("frames", node.output)


class Package(TestCase):
    def test_colcon_has_installed_the_package_and_its_executable(self):
        prefix = Path(get_package_prefix("steadyframe"))
        self.assertIn(prefix.parents[1], Path(steadyframe.__file__).parents)
        manifest = ElementTree.parse(prefix / "share/steadyframe/package.xml")
        self.assertEqual(manifest.findtext("version"), steadyframe.__version__)
        # `ros2 run` takes any executable in this folder.
        executable = prefix / "lib/steadyframe/camera"
        self.assertTrue(os.access(executable, os.X_OK))
        self.assertIn("usage:", self.run_command(executable, "--help").exits(0).output)

    def test_the_launch_file_gives_a_command_that_runs(self):
        """PyPI has no `launch`, so this stands in for it. launch_ros's `Node` puts its command
        together in this order."""

        def node_action(executable, arguments, ros_arguments, namespace, exec_name, output):
            remap = ["--ros-args", "-r", f"__ns:=/{namespace}"] if namespace else []
            return [executable, *arguments, "--ros-args", *ros_arguments, *remap]

        launch = types.SimpleNamespace(
            LaunchContext=dict,
            LaunchDescription=list,
            DeclareLaunchArgument=lambda name, default_value, description: (name, default_value),
            OpaqueFunction=lambda function: function,
            LaunchConfiguration=lambda name: types.SimpleNamespace(perform=lambda it: it[name]),
            Node=type("Node", (), {"__new__": lambda _, **keywords: node_action(**keywords)}),
        )
        path = Path(get_package_share_directory("steadyframe"), "launch/camera.launch.py")
        spec = importlib.util.spec_from_file_location("camera_launch", path)
        module = importlib.util.module_from_spec(spec)
        names = ["launch", "launch.actions", "launch.substitutions", "launch_ros.actions"]
        with mock.patch.dict(sys.modules, dict.fromkeys(names, launch)):
            spec.loader.exec_module(module)
        *declared, make_actions = module.generate_launch_description()

        file = self.write("robot.yaml", "/**: {ros__parameters: {size: 32x32, frame_id: eye}}")
        given = {"size": "64x48", "namespace": "front", "params_file": str(file)}
        (command,) = make_actions({**dict(declared), **given})
        infos = self.listen(CameraInfo, "/front/camera_info")
        self.run_command(*command)
        self.until(lambda: infos)
        self.assertEqual((infos[0].width, infos[0].header.frame_id), (64, "eye"))

"""Runs the examples that need no GPU as a user would, on footage that is made of photographs.

usage: python examples.py STEADYFRAME_COMMAND [OPTIONS FOR unittest]

The package must be importable, and requirements.txt has the rest. The weights and the names of the
classes come from Hugging Face.
"""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import unittest
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import onnx
import onnxruntime
import safetensors.numpy
import skimage.data
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
WIDTH, HEIGHT = 448, 336
FRAMES_PER_SCENE = 3
# Each photograph, and what any ImageNet classifier should call it.
SCENES = {
    "chelsea.png": "cat|tabby",
    "coffee.png": "espresso",
    "motorcycle_left.png": "moped|scooter",
}
FRAMES = FRAMES_PER_SCENE * len(SCENES)
# No machine misses the first deadline or keeps the second, so no test depends on speed.
GENEROUS = "60s"
IMPOSSIBLE = "10us"
TIMEOUT_SECONDS = 120

# The main block sets this.
command = ""


class ResNet18:
    """Builds the graph that export_onnx.py writes, without the gigabytes of PyTorch."""

    def __init__(self, weights: dict[str, NDArray[Any]]) -> None:
        self.weights = weights
        self.nodes: list[onnx.NodeProto] = []

    def add(self, operator: str, *inputs: str, **attributes: Any) -> str:
        output = f"value{len(self.nodes)}"
        self.nodes.append(onnx.helper.make_node(operator, inputs, [output], **attributes))
        return output

    def convolve(self, value: str, convolution: str, norm: str, stride: int) -> str:
        kernel = f"{convolution}.weight"
        pad = self.weights[kernel].shape[-1] // 2
        value = self.add("Conv", value, kernel, strides=[stride] * 2, pads=[pad] * 4)
        parts = ("weight", "bias", "running_mean", "running_var")
        return self.add("BatchNormalization", value, *(f"{norm}.{part}" for part in parts))

    def block(self, value: str, name: str) -> str:
        shortcut, stride = value, 1
        if f"{name}.downsample.0.weight" in self.weights:
            stride = 2
            shortcut = self.convolve(value, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        value = self.add("Relu", self.convolve(value, f"{name}.conv1", f"{name}.bn1", stride))
        value = self.convolve(value, f"{name}.conv2", f"{name}.bn2", 1)
        return self.add("Relu", self.add("Add", value, shortcut))

    def build(self) -> onnx.ModelProto:
        value = self.add("Relu", self.convolve("image", "conv1", "bn1", 2))
        value = self.add("MaxPool", value, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
        for layer in range(1, 5):
            for block in range(2):
                value = self.block(value, f"layer{layer}.{block}")
        value = self.add("Flatten", self.add("GlobalAveragePool", value))
        value = self.add("Gemm", value, "fc.weight", "fc.bias", transB=1)

        used = sorted({name for node in self.nodes for name in node.input} & set(self.weights))
        graph = onnx.helper.make_graph(
            self.nodes,
            "resnet18",
            [onnx.helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, [1, 3, 224, 224])],
            [onnx.helper.make_tensor_value_info(value, onnx.TensorProto.FLOAT, [1, 1000])],
            [onnx.numpy_helper.from_array(self.weights[name], name) for name in used],
        )
        operators = [onnx.helper.make_opsetid("", 13)]
        return onnx.helper.make_model(graph, opset_imports=operators, ir_version=7)


def write_classifier(folder: Path) -> None:
    weights = hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    onnx.save(ResNet18(safetensors.numpy.load_file(weights)).build(), folder / "classifier.onnx")
    # timm keeps the names in its package. This model's configuration has the same ones.
    config = Path(hf_hub_download("microsoft/resnet-50", "config.json"))
    names = json.loads(config.read_text())["id2label"]
    (folder / "labels.txt").write_text("".join(f"{names[str(index)]}\n" for index in range(1000)))


def footage() -> bytes:
    """Returns a Y4M clip that holds each scene still for a few frames."""
    clip = f"YUV4MPEG2 W{WIDTH} H{HEIGHT} F30:1 Ip C420jpeg\n".encode()
    for name in SCENES:
        bgr = cv2.imread(str(Path(skimage.data.data_dir) / name))
        assert bgr is not None, f"scikit-image has no {name}"
        bgr = cv2.resize(bgr, (WIDTH, HEIGHT), interpolation=cv2.INTER_AREA)
        clip += (
            b"FRAME\n" + cv2.cvtColor(bgr, cv2.COLOR_BGR2YUV_I420).tobytes()
        ) * FRAMES_PER_SCENE
    return clip


def lines_by_frame(output: str) -> dict[int, str]:
    return {int(number): text for number, text in re.findall(r"(?m)^frame (\d+): (.*)$", output)}


class ExampleTest(unittest.TestCase):
    script: str
    folder: Path

    @classmethod
    def setUpClass(cls) -> None:
        cls.folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        (cls.folder / "clip.y4m").write_bytes(footage())

    def setUp(self) -> None:
        (self.folder / "report.json").unlink(missing_ok=True)

    def command_line(self, *arguments: str) -> list[str]:
        return [sys.executable, "-u", str(EXAMPLES / self.script), "--json=report.json", *arguments]

    def attempt(self, *arguments: str, piped: bytes = b"") -> subprocess.CompletedProcess[bytes]:
        return subprocess.run(
            self.command_line(*arguments),
            input=piped,
            cwd=self.folder,
            capture_output=True,
            timeout=TIMEOUT_SECONDS,
            check=False,
        )

    def output_of(self, *arguments: str, piped: bytes = b"") -> str:
        result = self.attempt(*arguments, piped=piped)
        self.assertEqual(result.returncode, 0, result.stderr.decode())
        return result.stdout.decode()

    def report(self) -> Any:
        return json.loads((self.folder / "report.json").read_text())


class ClassifyOnnx(ExampleTest):
    script = "classify_onnx.py"

    @classmethod
    def setUpClass(cls) -> None:
        super().setUpClass()
        write_classifier(cls.folder)

    def assert_labels(self, output: str) -> None:
        labels = lines_by_frame(output)
        self.assertEqual(list(labels), list(range(FRAMES)), output)
        for number, label in labels.items():
            self.assertRegex(label, list(SCENES.values())[number // FRAMES_PER_SCENE])

    def test_a_file_gets_its_labels_and_a_report_of_the_inference(self) -> None:
        output = self.output_of("clip.y4m", "--every-frame", f"--deadline={GENEROUS}")
        self.assert_labels(output)
        self.assertRegex(output, r"(?m)^verdict ")
        loans = self.report()["loans"]
        self.assertEqual((loans["on_time"], loans["late"], loans["unfinished"]), (FRAMES, 0, 0))
        counts = {span["name"]: span["took_us"]["count"] for span in loans["spans"]}
        self.assertEqual(counts["inference"], FRAMES)

    def test_a_pipe_gets_its_labels_and_misses_an_impossible_deadline(self) -> None:
        output = self.output_of("-", "--every-frame", f"--deadline={IMPOSSIBLE}", piped=footage())
        self.assert_labels(output)
        self.assertIn(f"End to end, {FRAMES} of {FRAMES} frames missed", output)
        self.assertEqual(self.report()["sources"][0]["kind"], "pipe")

    def test_ctrl_c_still_gives_the_report(self) -> None:
        # A job in the background inherits an ignored SIGINT, and would pass that on.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with subprocess.Popen(
            self.command_line("synthetic"),
            cwd=self.folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        ) as example:
            # The synthetic scene is endless, so only this timer ends an example that hangs.
            watchdog = threading.Timer(TIMEOUT_SECONDS, example.kill)
            watchdog.start()
            self.addCleanup(watchdog.cancel)
            assert example.stdout is not None
            has_label = any(lines_by_frame(line) for line in example.stdout)
            example.send_signal(signal.SIGINT)
            output = example.stdout.read()
        self.assertTrue(has_label)
        self.assertEqual(example.returncode, 0, output)
        self.assertRegex(output, r"(?m)^verdict ")

    def test_the_command_makes_a_tensor_with_the_same_labels(self) -> None:
        tensor = (
            "image,size=224x224,type=f32,fit=crop,filter=antialias,"
            "mean=0.485:0.456:0.406,deviation=0.229:0.224:0.225"
        )
        dump = ["--dump=dump", f"--dump-frames=0..{FRAMES - 1}"]
        subprocess.run(
            [command, "run", "--source=clip.y4m", "--unpaced", f"--tensor={tensor}", *dump],
            cwd=self.folder,
            capture_output=True,
            timeout=TIMEOUT_SECONDS,
            check=True,
        )
        network = onnxruntime.InferenceSession(self.folder / "classifier.onnx")
        names = (self.folder / "labels.txt").read_text().splitlines()
        dumped = {
            int(path.name[:6]): names[network.run(None, {"image": np.load(path)})[0].argmax()]
            for path in (self.folder / "dump").glob("*.image.npy")
        }
        self.assertEqual(dumped, lines_by_frame(self.output_of("clip.y4m", "--every-frame")))


class MonitorOpenCv(ExampleTest):
    script = "monitor_opencv.py"
    # The example reads one frame before its monitor starts.
    MONITORED = FRAMES - 1

    def test_each_cut_is_motion_and_each_frame_is_counted(self) -> None:
        output = self.output_of("clip.y4m", f"--deadline={GENEROUS}")
        cuts = range(FRAMES_PER_SCENE - 1, self.MONITORED, FRAMES_PER_SCENE)
        self.assertEqual(list(lines_by_frame(output)), list(cuts), output)
        self.assertRegex(output, r"(?m)^verdict ")
        report = self.report()
        self.assertEqual(report["frames"]["total"], self.MONITORED)
        self.assertEqual(report["frames"]["on_time"], self.MONITORED)
        counts = {span["name"]: span["took_us"]["count"] for span in report["spans"]}
        self.assertEqual((counts["capture"], counts["detect"]), (self.MONITORED, self.MONITORED))

    def test_each_frame_misses_an_impossible_deadline(self) -> None:
        output = self.output_of("clip.y4m", f"--deadline={IMPOSSIBLE}")
        self.assertIn(f"{self.MONITORED} of {self.MONITORED} frames missed", output)
        self.assertEqual(self.report()["frames"]["late"], self.MONITORED)

    def test_a_missing_file_is_named(self) -> None:
        result = self.attempt("missing.mp4")
        self.assertEqual(result.returncode, 1)
        self.assertIn("OpenCV cannot read missing.mp4", result.stderr.decode())


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    # The command runs in another folder, where a relative path would not find it.
    command = os.path.abspath(shutil.which(sys.argv[1]) or sys.argv[1])
    unittest.main(argv=[sys.argv[0], *sys.argv[2:]], verbosity=2)

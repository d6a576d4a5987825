"""A ROS 2 node that classifies each frame in place, and publishes only the answer.

    python3 export_onnx.py
    python3 ros_classifier.py --ros-args -p source:=/dev/video0
    ros2 topic echo /label

No image crosses ROS unless something subscribes to one. The network and the publishing are spans
inside the end-to-end deadline, so /diagnostics names the one that made an answer late.
"""

from pathlib import Path

import numpy as np
import onnxruntime
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus

import steadyframe
from steadyframe.ros import CameraNode, main

# Parameters override these.
DEFAULTS = {
    "end_to_end_deadline": "100ms",
    "tensor": {
        "classifier": {
            "size": (224, 224),
            "type": "f32",
            "fit": "crop",
            "filter": "antialias",
            "mean": (0.485, 0.456, 0.406),
            "deviation": (0.229, 0.224, 0.225),
        }
    },
}


class Classifier(CameraNode):
    def __init__(self) -> None:
        super().__init__("classifier", DEFAULTS)
        model = self.declare_parameter("model", "classifier.onnx").value
        labels = self.declare_parameter("labels", "labels.txt").value
        self.labels = Path(labels).read_text().splitlines()
        self.network = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
        # A network's first call is slow, and no frame flows yet.
        self.network.run(None, {"image": np.zeros((1, 3, 224, 224), np.float32)})
        # vision_msgs has a better type for this, but not every installation has that package.
        self.answers = self.create_publisher(DiagnosticArray, "label", 10)

    def on_frame(self, frame: steadyframe.Frame) -> None:
        with frame.span("inference"):
            # numpy() copies nothing: the network reads the pipeline's own memory.
            (scores,) = self.network.run(None, {"image": frame.tensor.numpy()})
        with frame.span("publish label"):
            answer = DiagnosticStatus(name="label", message=self.labels[scores.argmax()])
            self.answers.publish(DiagnosticArray(header=self.header(frame), status=[answer]))
        # This publishes the camera's own topics, after the answer.
        super().on_frame(frame)


if __name__ == "__main__":
    main(Classifier)

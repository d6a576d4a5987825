"""Classifies each frame with ONNX Runtime on the CPU, and holds the network to a deadline.

    pip install onnxruntime
    python3 export_onnx.py                  # writes classifier.onnx and labels.txt
    python3 classify_onnx.py /dev/video0    # Ctrl-C ends it
    python3 classify_onnx.py clip.y4m
    python3 classify_onnx.py clip.mp4

It prints each frame's label, and then the report.
With --every-frame, results queue for the network, and their end-to-end time includes that wait.
"""

import argparse
import contextlib
from pathlib import Path

import numpy as np
import onnxruntime

import steadyframe

# The input that ImageNet classifiers are trained on. docs/guide/tensors.md has each setting.
TENSOR = {
    "name": "image",
    "size": (224, 224),
    "type": "f32",
    "fit": "crop",
    "filter": "antialias",
    "mean": (0.485, 0.456, 0.406),
    "deviation": (0.229, 0.224, 0.225),
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Classifies frames with ONNX Runtime.")
    parser.add_argument("source", help="a camera, a Y4M file, or - for Y4M on standard input")
    parser.add_argument("--model", default="classifier.onnx")
    parser.add_argument("--labels", default="labels.txt", help="the name of each class, one a line")
    parser.add_argument("--deadline", default="100ms", help="from a frame's arrival to its label")
    parser.add_argument(
        "--every-frame", action="store_true", help="make a file or a pipe wait for the network"
    )
    parser.add_argument("--json", help="a file for the report")
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    labels = Path(args.labels).read_text().splitlines()
    network = onnxruntime.InferenceSession(args.model, providers=["CPUExecutionProvider"])
    # A network's first call is slow, and frames flow as soon as the pipeline exists.
    network.run(None, {"image": np.zeros((1, 3, 224, 224), np.float32)})

    run = steadyframe.Pipeline(
        source=args.source,
        tensor=TENSOR,
        branches="none",
        end_to_end_deadline=args.deadline,
        unpaced=args.every_frame,
        keep_all=args.every_frame,
        json=args.json,
    )
    with contextlib.suppress(KeyboardInterrupt), run:
        for frame in run:
            with frame.span("inference"):
                # numpy() copies nothing: the network reads the pipeline's own memory.
                (logits,) = network.run(None, {"image": frame.tensor.numpy()})
            print(f"frame {frame.number}: {labels[logits.argmax()]}")
    print(run.report)


if __name__ == "__main__":
    main()

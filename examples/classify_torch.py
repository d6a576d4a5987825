"""Classifies each frame with PyTorch on the GPU, and holds the network to a deadline.

    pip install timm
    python3 classify_torch.py /dev/video0    # Ctrl-C ends it
    python3 classify_torch.py clip.y4m
    python3 classify_torch.py clip.mp4

It prints each frame's label, and then the report. The weights come from Hugging Face.
With --every-frame, results queue for the network, and their end-to-end time includes that wait.
"""

import argparse
import contextlib

import timm
import torch

import steadyframe

MODEL = "resnet18.a1_in1k"
# The input that ImageNet classifiers are trained on. docs/guide/tensors.md has each setting.
TENSOR = {
    "name": "image",
    "size": (224, 224),
    "type": "f16",
    "fit": "crop",
    "filter": "antialias",
    "mean": (0.485, 0.456, 0.406),
    "deviation": (0.229, 0.224, 0.225),
    "memory": "device",
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Classifies frames with PyTorch on the GPU.")
    parser.add_argument("source", help="a camera, a Y4M file, or - for Y4M on standard input")
    parser.add_argument("--weights", help="a file of the model's weights, instead of the hub's")
    parser.add_argument("--deadline", default="60ms", help="from a frame's arrival to its label")
    parser.add_argument(
        "--every-frame", action="store_true", help="make a file or a pipe wait for the network"
    )
    parser.add_argument("--json", help="a file for the report")
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    imagenet = timm.data.ImageNetInfo()
    network = timm.create_model(MODEL, pretrained=not args.weights, checkpoint_path=args.weights)
    network = network.eval().requires_grad_(False).half().cuda()

    def classify(image: torch.Tensor) -> int:
        # int() waits for the GPU, so the span covers the network's work and not just its launch.
        return int(network(image).argmax())

    # A network's first call is slow, and frames flow as soon as the pipeline exists.
    classify(torch.zeros(1, 3, 224, 224, dtype=torch.float16, device="cuda"))

    run = steadyframe.Pipeline(
        source=args.source,
        backend="cuda",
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
                # from_dlpack copies nothing: the network reads the pipeline's own memory.
                best = classify(torch.from_dlpack(frame.tensor))
            print(f"frame {frame.number}: {imagenet.index_to_description(best)}")
    print(run.report)


if __name__ == "__main__":
    main()

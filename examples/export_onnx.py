"""Writes a pretrained ResNet-18 as classifier.onnx, and the names of its classes as labels.txt.

    pip install timm onnx
    python3 export_onnx.py

The weights come from Hugging Face. Run this on any machine, and copy the two files to the board.
classify_onnx.py and classify_tensorrt.py read them.
"""

import argparse
from pathlib import Path

import timm
import torch

MODEL = "resnet18.a1_in1k"


def main() -> None:
    parser = argparse.ArgumentParser(description="Exports a pretrained ResNet-18 to ONNX.")
    parser.add_argument("--weights", help="a file of the model's weights, instead of the hub's")
    args = parser.parse_args()

    network = timm.create_model(MODEL, pretrained=not args.weights, checkpoint_path=args.weights)
    torch.onnx.export(
        network.eval(),
        (torch.zeros(1, 3, 224, 224),),
        "classifier.onnx",
        input_names=["image"],
        output_names=["logits"],
        # The older exporter can write an operator set that JetPack 4's and 5's runtimes know.
        dynamo=False,
        opset_version=13,
    )

    imagenet = timm.data.ImageNetInfo()
    labels = [imagenet.index_to_description(index) for index in range(imagenet.num_classes())]
    Path("labels.txt").write_text("\n".join(labels) + "\n")


if __name__ == "__main__":
    main()

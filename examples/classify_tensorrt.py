"""Classifies each frame with TensorRT, and holds the network to a deadline.

THIS HAS NEVER BEEN RUN WITH TENSORRT. Its calls were only checked against TensorRT's source.

It is written for TensorRT 8.5 to 10, which JetPack 5.1 and later have. JetPack 4's TensorRT 8.2
has no execute_async_v3: pass the two addresses to execute_async_v2 there.

    python3 export_onnx.py    # writes classifier.onnx and labels.txt
    /usr/src/tensorrt/bin/trtexec --onnx=classifier.onnx --saveEngine=classifier.engine --fp16
    python3 classify_tensorrt.py /dev/video0    # Ctrl-C ends it

Build the engine on the board that will run it. PyTorch only supplies a stream and the output's
memory, which CuPy can do as well.
"""

import argparse
import contextlib
import sys
from pathlib import Path

import tensorrt
import torch

import steadyframe

# The input that ImageNet classifiers are trained on. docs/guide/tensors.md has each setting.
TENSOR = {
    "name": "image",
    "size": (224, 224),
    # An engine's input and output keep the ONNX file's type, even with --fp16.
    "type": "f32",
    "fit": "crop",
    "filter": "antialias",
    "mean": (0.485, 0.456, 0.406),
    "deviation": (0.229, 0.224, 0.225),
    "memory": "device",
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Classifies frames with TensorRT.")
    parser.add_argument("source", help="a camera, a Y4M file, or - for Y4M on standard input")
    parser.add_argument("--engine", default="classifier.engine")
    parser.add_argument("--labels", default="labels.txt", help="the name of each class, one a line")
    parser.add_argument("--deadline", default="60ms", help="from a frame's arrival to its logits")
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    labels = Path(args.labels).read_text().splitlines()
    logger = tensorrt.Logger(tensorrt.Logger.WARNING)
    runtime = tensorrt.Runtime(logger)
    engine = runtime.deserialize_cuda_engine(Path(args.engine).read_bytes())
    if engine is None:
        sys.exit(f"TensorRT cannot load {args.engine}: build it again on this machine")
    # TensorRT takes a bare address, so it would read past the end of a tensor that is too small.
    input_type = engine.get_tensor_dtype("image")
    if (
        tuple(engine.get_tensor_shape("image")) != (1, 3, 224, 224)
        or input_type != tensorrt.float32
    ):
        sys.exit("the engine has no input 'image' of 1x3x224x224 floats: change TENSOR to match")

    context = engine.create_execution_context()
    stream = torch.cuda.Stream()
    logits = torch.empty(tuple(engine.get_tensor_shape("logits")), device="cuda")
    context.set_tensor_address("logits", logits.data_ptr())

    def enqueue(image_address: int) -> None:
        context.set_tensor_address("image", image_address)
        if not context.execute_async_v3(stream.cuda_stream):
            sys.exit("TensorRT could not enqueue the network: its log says why")

    def wait_for_label() -> str:
        stream.synchronize()
        return labels[int(logits.cpu().argmax())]

    # A network's first call is slow, and frames flow as soon as the pipeline exists.
    blank = torch.zeros(1, 3, 224, 224, device="cuda")
    enqueue(blank.data_ptr())
    wait_for_label()

    run = steadyframe.Pipeline(
        source=args.source,
        backend="cuda",
        tensor=TENSOR,
        branches="none",
        end_to_end_deadline=args.deadline,
    )
    with contextlib.suppress(KeyboardInterrupt), run:
        for frame in run:
            with frame.span("enqueue"):
                enqueue(frame.tensor.device_address)
            # finish_on keeps the tensor unchanged until the network has read it, and does not wait.
            # The report has the network's time as "work on the stream".
            frame.finish_on(stream)
            print(f"frame {frame.number}: {wait_for_label()}")
    print(run.report)


if __name__ == "__main__":
    main()

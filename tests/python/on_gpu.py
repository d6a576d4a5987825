"""Checks the Python package against PyTorch and CuPy, on a real GPU. CI cannot run it.

usage: python on_gpu.py STEADYFRAME_COMMAND [OPTIONS FOR unittest]

The package must be importable, as must PyTorch, torchvision, timm, CuPy, OpenCV and scikit-image.
STEADYFRAME_WEIGHTS names a file with the weights of timm's resnet18.a1_in1k. Without it, they come
from Hugging Face.
"""

import contextlib
import ctypes
import functools
import gc
import json
import os
import re
import subprocess
import sys
import tempfile
import unittest
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import cupy
import cv2
import numpy as np
import skimage.data
import timm
import torch
from PIL import Image
from torchvision import transforms

import steadyframe

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
WEIGHTS = os.environ.get("STEADYFRAME_WEIGHTS")
MEAN = (0.485, 0.456, 0.406)
DEVIATION = (0.229, 0.224, 0.225)
CLASSIFIER_INPUT = {
    "name": "image",
    "size": (224, 224),
    "type": "f32",
    "fit": "crop",
    "filter": "antialias",
    "mean": MEAN,
    "deviation": DEVIATION,
    "memory": "device",
}
# Each frame is different noise, so any array shows which frame it is of. The width is no multiple
# of 16, so that padded rows are covered.
WIDTH, HEIGHT = 170, 96
NOISE = np.random.default_rng(1).integers(0, 256, (16, HEIGHT, WIDTH, 3), np.uint8)
TIMEOUT_SECONDS = 120

# The main block sets this.
command = ""


@functools.cache
def network() -> Any:
    """Returns the pretrained classifier, warmed up."""
    model = timm.create_model("resnet18.a1_in1k", pretrained=not WEIGHTS, checkpoint_path=WEIGHTS)
    model = model.eval().requires_grad_(False).cuda()
    int(model(torch.zeros(1, 3, 224, 224, device="cuda")).argmax())
    return model


@functools.cache
def cycles_per_second() -> float:
    cycles = 100_000_000
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    # The first spin loads the kernel, and brings the GPU's clock up.
    torch.cuda._sleep(cycles)
    start.record()
    torch.cuda._sleep(cycles)
    end.record()
    end.synchronize()
    return float(cycles / (start.elapsed_time(end) / 1000))


def spin(seconds: float) -> None:
    """Queues a kernel of this length on PyTorch's current stream, and does not wait for it."""
    torch.cuda._sleep(int(seconds * cycles_per_second()))


def photograph(name: str) -> Any:
    """Returns one of scikit-image's photographs as RGB, cut to the even size that NV12 needs."""
    rgb = np.asarray(Image.open(Path(skimage.data.data_dir) / name).convert("RGB"))
    return np.ascontiguousarray(rgb[: rgb.shape[0] // 2 * 2, : rgb.shape[1] // 2 * 2])


def as_nv12(rgb: Any) -> Any:
    planes = cv2.cvtColor(rgb, cv2.COLOR_RGB2YUV_I420).ravel()
    luma, chroma = np.split(planes, [rgb.shape[0] * rgb.shape[1]])
    return np.concatenate([luma, chroma.reshape(2, -1).T.ravel()])


def as_yuyv(rgb: Any) -> Any:
    return cv2.cvtColor(rgb, cv2.COLOR_RGB2YUV_YUY2)


def noise_options(memory: str = "host") -> dict[str, Any]:
    """Returns the options with which a frame's tensor has exactly the frame's own bytes."""
    size = (WIDTH, HEIGHT)
    return {
        "backend": "cuda",
        "size": size,
        "format": "rgb24",
        "branches": "none",
        "tensor": {"name": "copy", "size": size, "type": "u8", "layout": "nhwc", "memory": memory},
        "deadline": "10s",
    }


def end_to_end_incidents(report: dict[str, Any]) -> list[Any]:
    return [incident for incident in report["incidents"] if incident["against"] == "end_to_end"]


def loan_span(report: dict[str, Any], name: str) -> Any:
    return {span["name"]: span["took_us"] for span in report["loans"]["spans"]}[name]


class GpuTest(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.noise_file = self.folder / "noise.rgb24"
        NOISE.tofile(self.noise_file)
        cycles_per_second()

    def noise_run(self, memory: str = "host", **options: Any) -> steadyframe.Pipeline:
        """Lends every frame, and writes the next one into a slot as soon as that is free."""
        return steadyframe.Pipeline(
            source=self.noise_file, unpaced=True, keep_all=True, **noise_options(memory), **options
        )


class Labels(GpuTest):
    # The network mislabels the astronaut and the rocket, but must do so alike from both inputs.
    PHOTOGRAPHS = (
        "chelsea.png",
        "coffee.png",
        "motorcycle_left.png",
        "motorcycle_right.png",
        "astronaut.png",
        "camera.png",
        "rocket.jpg",
    )
    # The logits differ a little, as torchvision crops after it resizes and the pipeline before.
    LOGIT_TOLERANCE = 1.0

    def torchvision_logits(self, rgb: Any) -> Any:
        prepare = transforms.Compose(
            [
                transforms.Resize(256),
                transforms.CenterCrop(224),
                transforms.ToTensor(),
                transforms.Normalize(MEAN, DEVIATION),
            ]
        )
        return network()(prepare(Image.fromarray(rgb))[None].cuda())

    def pipeline_logits(self, rgb: Any, pixel_format: str, **settings: Any) -> Any:
        height, width = rgb.shape[:2]
        side = round(min(width, height) * 224 / 256)
        region = f"{side}x{side}+{(width - side) // 2}+{(height - side) // 2}"
        encode = {"rgb24": np.asarray, "nv12": as_nv12, "yuyv": as_yuyv}[pixel_format]
        with steadyframe.Pipeline(
            source="fed",
            backend="cuda",
            size=(width, height),
            format=pixel_format,
            branches="none",
            tensor={**CLASSIFIER_INPUT, "region": region, **settings},
            deadline="10s",
        ) as run:
            run.feed(encode(rgb))
            return network()(torch.from_dlpack(next(run).tensor))

    def test_labels_equal_those_from_torchvisions_preprocessing(self) -> None:
        names = timm.data.ImageNetInfo()
        photographs = [photograph(name) for name in self.PHOTOGRAPHS]
        expected = torch.cat([self.torchvision_logits(rgb) for rgb in photographs])
        labels = expected.argmax(1).tolist()
        print("\nlabels:", [names.index_to_description(label).split(",")[0] for label in labels])
        for pixel_format in ("rgb24", "nv12", "yuyv"):
            with self.subTest(pixel_format):
                found = torch.cat([self.pipeline_logits(rgb, pixel_format) for rgb in photographs])
                equal = int((found.argmax(1) == expected.argmax(1)).sum())
                difference = float((found - expected).abs().max())
                print(
                    f"{pixel_format}: {equal} of {len(labels)} labels are equal, "
                    f"and the largest logit difference is {difference:.3f}"
                )
                self.assertEqual(found.argmax(1).tolist(), labels)
                self.assertLess(difference, self.LOGIT_TOLERANCE)

    def test_the_tolerance_would_show_a_wrong_tensor(self) -> None:
        rgb = photograph("coffee.png")
        for settings in ({"order": "bgr"}, {"mean": 0, "deviation": 1}):
            with self.subTest(**settings):
                found = self.pipeline_logits(rgb, "rgb24", **settings)
                difference = float((found - self.torchvision_logits(rgb)).abs().max())
                self.assertGreater(difference, self.LOGIT_TOLERANCE)


class Deadline(GpuTest):
    FRAMES = 60

    def report_of(self, slowed: tuple[int, ...]) -> dict[str, Any]:
        model = network()
        # A full collection takes long with PyTorch loaded, and must not fall into the run.
        gc.collect()
        with steadyframe.Pipeline(
            source="synthetic",
            backend="cuda",
            size=(640, 360),
            fps=20,
            frames=self.FRAMES,
            tensor=CLASSIFIER_INPUT,
            end_to_end_deadline="100ms",
        ) as run:
            for frame in run:
                with frame.span("inference"):
                    if frame.number in slowed:
                        spin(0.2)
                    int(model(torch.from_dlpack(frame.tensor)).argmax())
                with frame.span("drawing"):
                    frame.rgb()
        print(f"\n{run.report.verdict}")
        return run.report.to_dict()

    def test_a_slowed_network_is_a_miss_that_is_blamed_on_inference(self) -> None:
        report = self.report_of(slowed=(20, 40))
        incidents = end_to_end_incidents(report)
        self.assertEqual({incident["span"] for incident in incidents}, {"inference"}, incidents)
        self.assertLessEqual({20, 40}, {incident["frame"] for incident in incidents})
        self.assertGreaterEqual(report["loans"]["late"], 2)
        # The network's delay must not reach the pipeline's own kernels.
        self.assertEqual(report["frames"]["on_time"], self.FRAMES)

    def test_an_undisturbed_network_is_no_miss(self) -> None:
        report = self.report_of(slowed=())
        print(f"inference p50: {loan_span(report, 'inference')['p50']:.0f} us")
        self.assertEqual(end_to_end_incidents(report), [])
        self.assertEqual(report["loans"]["on_time"], self.FRAMES)


class NoCopy(GpuTest):
    def assert_in_place_on_gpu(self, tensor: steadyframe.Tensor, *, has_dlpack: bool) -> None:
        arrays = {"torch.as_tensor": torch.as_tensor(tensor, device="cuda")}
        arrays["cupy.asarray"] = cupy.asarray(tensor)
        if has_dlpack:
            arrays["torch.from_dlpack"] = torch.from_dlpack(tensor)
            arrays["cupy.from_dlpack"] = cupy.from_dlpack(tensor)
        for name, array in arrays.items():
            if isinstance(array, torch.Tensor):
                self.assertTrue(array.is_cuda, name)
                # The clone makes the GPU read the memory.
                address, values = array.data_ptr(), array.clone().cpu().numpy()
            else:
                address, values = array.data.ptr, array.copy().get()
            self.assertEqual(address, tensor.device_address, name)
            np.testing.assert_array_equal(values, tensor.copy(), name, strict=True)

    def frames(self, memory: str) -> Iterator[steadyframe.Frame]:
        run = self.enterContext(self.noise_run(memory, picture="rgb"))
        count = 0
        for frame in run:
            np.testing.assert_array_equal(frame.tensor.copy()[0], NOISE[frame.number])
            yield frame
            count += 1
        self.assertEqual(count, len(NOISE))

    def test_a_host_tensor_on_the_cpu(self) -> None:
        for frame in self.frames("host"):
            from_numpy, from_torch = np.from_dlpack(frame.tensor), torch.from_dlpack(frame.tensor)
            # Under unified addressing, the GPU's address of mapped memory is the host's.
            self.assertEqual(from_numpy.ctypes.data, frame.tensor.device_address)
            self.assertEqual(from_torch.data_ptr(), frame.tensor.device_address)
            self.assertFalse(from_numpy.flags.writeable)
            np.testing.assert_array_equal(from_numpy, frame.tensor.copy(), strict=True)
            np.testing.assert_array_equal(from_torch.numpy(), frame.tensor.copy(), strict=True)

    def test_a_host_tensor_on_the_gpu(self) -> None:
        for frame in self.frames("host"):
            # CuPy's from_dlpack refuses whatever says that it is on the CPU.
            self.assert_in_place_on_gpu(frame.tensor, has_dlpack=False)
            self.assert_in_place_on_gpu(frame.tensor.cuda(), has_dlpack=True)

    def test_a_device_tensor(self) -> None:
        for frame in self.frames("device"):
            self.assert_in_place_on_gpu(frame.tensor, has_dlpack=True)
            with self.assertRaisesRegex(steadyframe.Error, "NumPy cannot read"):
                np.asarray(frame.tensor)

    def test_the_default_tensor_in_each_type_and_memory(self) -> None:
        for memory in ("host", "device"):
            for element in ("f16", "f32"):
                options = {"tensor_memory": memory, "tensor_type": element}
                run = steadyframe.Pipeline(backend="cuda", frames=1, **options)
                with self.subTest(**options), run:
                    tensor = next(run).tensor
                    self.assertEqual(tensor.device, "cuda" if memory == "device" else "cpu")
                    # TensorRT needs this alignment.
                    self.assertEqual(tensor.device_address % 256, 0)
                    self.assert_in_place_on_gpu(tensor.cuda(), has_dlpack=True)

    def test_the_picture(self) -> None:
        for frame in self.frames("host"):
            self.assert_in_place_on_gpu(frame.picture, has_dlpack=True)
            np.testing.assert_array_equal(frame.picture.copy(), NOISE[frame.number])
            np.testing.assert_array_equal(frame.rgb(), NOISE[frame.number], strict=True)


# A read queues a long kernel, and behind it a copy of the frame's tensor into a CUDA tensor.
Read = Callable[[steadyframe.Frame, Any], None]


class Lifetimes(GpuTest):
    """No read synchronizes, so the loop has moved on long before the GPU reads the frame."""

    SPIN_SECONDS = 0.03

    def setUp(self) -> None:
        super().setUp()
        self.side_stream = torch.cuda.Stream()
        # CUDA may wait for all work when it loads a kernel, which would hide an early reuse.
        self.queue(torch.from_numpy(NOISE[0]).cuda(), torch.from_numpy(NOISE[0]).cuda())
        self.queue_in_cupy(cupy.asarray(NOISE[:1]), torch.from_numpy(NOISE[:1]).cuda())
        torch.cuda.synchronize()

    def queue(self, image: Any, out: Any) -> None:
        spin(self.SPIN_SECONDS)
        torch.add(image, 0, out=out)

    def queue_in_cupy(self, image: Any, out: Any) -> None:
        handle = cupy.cuda.get_current_stream().ptr
        stream = torch.cuda.ExternalStream(handle) if handle else torch.cuda.default_stream()
        with torch.cuda.stream(stream):
            spin(self.SPIN_SECONDS)
        memory = cupy.cuda.UnownedMemory(out.data_ptr(), out.numel(), out)
        target = cupy.ndarray(image.shape, np.uint8, cupy.cuda.MemoryPointer(memory, 0))
        cupy.bitwise_or(image, image, out=target)

    def bare(self, frame: steadyframe.Frame) -> Any:
        """Returns the tensor by its address alone, so that the package does not know of it."""
        memory = cupy.cuda.UnownedMemory(frame.tensor.device_address, NOISE[0].size, None, 0)
        array = cupy.ndarray(frame.tensor.shape, np.uint8, cupy.cuda.MemoryPointer(memory, 0))
        return torch.as_tensor(array, device="cuda")

    def wrong_frames(self, read: Read, memory: str) -> tuple[list[int], dict[str, Any]]:
        """Returns the frames whose read saw other bytes, and the report."""
        seen = torch.zeros((len(NOISE), 1, HEIGHT, WIDTH, 3), dtype=torch.uint8, device="cuda")
        torch.cuda.synchronize()
        with self.noise_run(memory, end_to_end_deadline="10s") as run:
            for frame in run:
                read(frame, seen[frame.number])
            # The memory of a bare address is gone after the stop.
            torch.cuda.synchronize()
        is_right = (seen[:, 0].cpu().numpy() == NOISE).all(axis=(1, 2, 3))
        return np.flatnonzero(~is_right).tolist(), run.report.to_dict()

    def assert_safe(self, read: Read, memories: tuple[str, ...] = ("host", "device")) -> None:
        for memory in memories:
            with self.subTest(memory):
                self.assertEqual(self.wrong_frames(read, memory)[0], [])

    def assert_safe_and_timed(self, read: Read) -> None:
        for memory in ("host", "device"):
            with self.subTest(memory):
                wrong, report = self.wrong_frames(read, memory)
                self.assertEqual(wrong, [])
                self.assertEqual(report["loans"]["on_time"], len(NOISE))
                least_us = self.SPIN_SECONDS * 1e6 / 2
                self.assertGreater(loan_span(report, "work on the stream")["p50"], least_us)
                self.assertGreater(report["end_to_end_us"]["p50"], least_us)

    def assert_unsafe(self, read: Read, memories: tuple[str, ...] = ("host", "device")) -> None:
        for memory in memories:
            with self.subTest(memory):
                wrong = self.wrong_frames(read, memory)[0]
                print(f"\n{memory}: {len(wrong)} of {len(NOISE)} unguarded reads saw other bytes")
                self.assertNotEqual(wrong, [])

    def test_a_bare_address_does_see_other_frames_on_the_default_stream(self) -> None:
        self.assert_unsafe(lambda frame, out: self.queue(self.bare(frame), out))

    def test_a_bare_address_does_see_other_frames_on_a_side_stream(self) -> None:
        with torch.cuda.stream(self.side_stream):
            self.assert_unsafe(lambda frame, out: self.queue(self.bare(frame), out))

    def test_a_bare_address_does_see_other_frames_in_a_non_blocking_copy(self) -> None:
        def read(frame: steadyframe.Frame, out: Any) -> None:
            memory = (ctypes.c_uint8 * NOISE[0].size).from_address(frame.tensor.device_address)
            image = torch.frombuffer(memory, dtype=torch.uint8).view(out.shape)
            spin(self.SPIN_SECONDS)
            out.copy_(image.cuda(non_blocking=True))

        self.assert_unsafe(read, ("host",))

    def test_the_default_stream(self) -> None:
        self.assert_safe_and_timed(
            lambda frame, out: self.queue(torch.from_dlpack(frame.tensor.cuda()), out)
        )

    def test_cupys_default_stream(self) -> None:
        self.assert_safe_and_timed(
            lambda frame, out: self.queue_in_cupy(cupy.from_dlpack(frame.tensor.cuda()), out)
        )

    def test_a_side_stream_without_finish_on(self) -> None:
        def read(frame: steadyframe.Frame, out: Any) -> None:
            with torch.cuda.stream(self.side_stream):
                self.queue(torch.from_dlpack(frame.tensor.cuda()), out)

        self.assert_safe_and_timed(read)

    def test_a_side_stream_through_the_cuda_array_interface(self) -> None:
        def read(frame: steadyframe.Frame, out: Any) -> None:
            with torch.cuda.stream(self.side_stream):
                self.queue(torch.as_tensor(frame.tensor, device="cuda"), out)

        self.assert_safe_and_timed(read)

    def test_finish_on_a_stream_of_pytorch(self) -> None:
        def read(frame: steadyframe.Frame, out: Any) -> None:
            # The bare address leaves finish_on as the only guard.
            with torch.cuda.stream(self.side_stream):
                self.queue(self.bare(frame), out)
            frame.finish_on(self.side_stream)

        self.assert_safe_and_timed(read)

    def test_finish_on_a_stream_of_cupy(self) -> None:
        stream = cupy.cuda.Stream(non_blocking=True)

        def read(frame: steadyframe.Frame, out: Any) -> None:
            with stream:
                self.queue_in_cupy(cupy.from_dlpack(frame.tensor.cuda()), out)
            frame.finish_on(stream)

        self.assert_safe_and_timed(read)

    def test_a_stream_of_cupy_that_is_destroyed_in_the_iteration(self) -> None:
        def read(frame: steadyframe.Frame, out: Any, uses_finish_on: bool) -> None:
            stream = cupy.cuda.Stream(non_blocking=True)
            with stream:
                self.queue_in_cupy(cupy.from_dlpack(frame.tensor.cuda()), out)
            if uses_finish_on:
                frame.finish_on(stream)
            reference = weakref.ref(stream)
            del stream
            self.assertIsNone(reference())

        for uses_finish_on in (False, True):
            with self.subTest(uses_finish_on=uses_finish_on):
                self.assert_safe_and_timed(functools.partial(read, uses_finish_on=uses_finish_on))

    def test_a_non_blocking_copy_of_the_host_tensor(self) -> None:
        def read(frame: steadyframe.Frame, out: Any) -> None:
            spin(self.SPIN_SECONDS)
            out.copy_(torch.from_dlpack(frame.tensor).cuda(non_blocking=True))

        for stream in (torch.cuda.default_stream(), self.side_stream):
            with self.subTest(stream=stream), torch.cuda.stream(stream):
                self.assert_safe(read, ("host",))

    def test_an_array_that_is_made_on_one_stream_and_read_on_another(self) -> None:
        def read(frame: steadyframe.Frame, out: Any) -> None:
            tensor = torch.from_dlpack(frame.tensor.cuda())
            with torch.cuda.stream(self.side_stream):
                self.queue(tensor, out)

        self.assert_safe(read)

    def test_an_array_that_is_kept_and_then_dropped_with_work_still_queued(self) -> None:
        kept: list[tuple[Any, Any]] = []

        def read(frame: steadyframe.Frame, out: Any) -> None:
            # The previous frame has ended, so only its array still guards its memory.
            if kept:
                self.queue(*kept.pop())
            kept.append((torch.from_dlpack(frame.tensor.cuda()), out))
            if frame.number == len(NOISE) - 1:
                self.queue(*kept.pop())

        for stream in (torch.cuda.default_stream(), self.side_stream):
            with self.subTest(stream=stream), torch.cuda.stream(stream):
                self.assert_safe(read)

    def test_arrays_that_are_kept_after_the_stop_stay_right(self) -> None:
        for memory in ("host", "device"):
            with self.subTest(memory):
                with self.noise_run(memory, picture="rgb") as run:
                    for frame in run:
                        if frame.number == 3:
                            from_torch = torch.from_dlpack(frame.tensor)
                            from_cupy = cupy.asarray(frame.tensor)
                            picture = torch.from_dlpack(frame.picture)
                del run, frame
                gc.collect()
                # A second run would be given the first one's memory, if that had been freed.
                with self.noise_run(memory, picture="rgb") as run:
                    self.assertEqual(sum(1 for _ in run), len(NOISE))
                np.testing.assert_array_equal(from_torch.cpu().numpy()[0], NOISE[3])
                np.testing.assert_array_equal(from_cupy.get()[0], NOISE[3])
                np.testing.assert_array_equal(picture.cpu().numpy(), NOISE[3])


class Exits(GpuTest):
    START = """
import cupy, numpy, steadyframe, sys, torch
torch.zeros(1, device="cuda").sum()
run = steadyframe.Pipeline(backend="cuda", size=(640, 360), picture="rgb", max_loans=4)
frame = next(run)
stream = torch.cuda.Stream()
arrays = [
    numpy.from_dlpack(frame.tensor),
    torch.from_dlpack(frame.tensor.cuda()),
    cupy.asarray(frame.picture),
]
def queue():
    with torch.cuda.stream(stream):
        torch.cuda._sleep(1_000_000_000)
        torch.from_dlpack(frame.tensor.cuda()).sum()
"""

    def test_no_way_of_exiting_crashes_or_hangs(self) -> None:
        # Each ending, its exit status, and what it must leave on standard error.
        endings = {
            "pass": (0, ""),
            "run.stop()": (0, ""),
            "queue()": (0, ""),
            "queue(); frame.finish_on(stream)": (0, ""),
            "queue(); del arrays, frame, run": (0, ""),
            "run.stop(); del run, frame; arrays.append(arrays)": (0, ""),
            "queue(); next(run); sys.exit(7)": (7, ""),
            "queue(); 1 / 0": (1, "ZeroDivisionError"),
            "with run: queue(); 1 / 0": (1, "ZeroDivisionError"),
            # The arrays die while the exception is being raised.
            "frame.finish(); [arrays.pop(), arrays.pop(), arrays.pop(), 1 / 0]": (
                1,
                "ZeroDivision",
            ),
        }

        def attempt(ending: str) -> subprocess.CompletedProcess[str]:
            return subprocess.run(
                [sys.executable, "-X", "faulthandler", "-c", self.START + ending],
                capture_output=True,
                text=True,
                timeout=TIMEOUT_SECONDS,
                check=False,
            )

        with ThreadPoolExecutor(5) as pool:
            results = dict(zip(endings, pool.map(attempt, endings), strict=True))
        for ending, (status, message) in endings.items():
            with self.subTest(ending):
                result = results[ending]
                self.assertEqual(result.returncode, status, result.stderr)
                self.assertIn(message, result.stderr)
                self.assertNotRegex(result.stderr, "panicked|Exception ignored|SystemError")


class Feeding(GpuTest):
    def fed_run(self, source: str = "fed-in-place", **options: Any) -> steadyframe.Pipeline:
        return steadyframe.Pipeline(source=source, **{**noise_options(), **options})

    def assert_fed(self, to_gpu: Callable[[Any], Any]) -> None:
        with self.fed_run() as run:
            for image in NOISE:
                self.assertTrue(run.feed(to_gpu(image)))
                np.testing.assert_array_equal(next(run).tensor.copy()[0], image)
        self.assertEqual(run.report.to_dict()["copied_bytes_per_frame"], 0)

    def test_arrays_of_pytorch_and_cupy_are_read_in_place(self) -> None:
        self.assert_fed(lambda image: torch.from_numpy(image).cuda())
        self.assert_fed(cupy.asarray)

    def test_feed_waits_for_the_current_stream_of_pytorch(self) -> None:
        def still_being_written(image: Any) -> Any:
            ready = torch.from_numpy(image).cuda()
            out = torch.zeros_like(ready)
            spin(0.02)
            return out.copy_(ready)

        for stream in (torch.cuda.default_stream(), torch.cuda.Stream()):
            with self.subTest(stream=stream), torch.cuda.stream(stream):
                self.assert_fed(still_being_written)

    def test_feed_waits_for_the_current_stream_of_cupy(self) -> None:
        def still_being_written(image: Any) -> Any:
            ready = cupy.asarray(image)
            out = cupy.zeros_like(ready)
            with torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
                spin(0.02)
            return cupy.bitwise_or(ready, ready, out=out)

        with cupy.cuda.Stream(non_blocking=True) as stream:
            self.assert_fed(still_being_written)

    def test_the_wrong_kind_of_array_is_refused_and_the_run_goes_on(self) -> None:
        on_gpu = torch.from_numpy(NOISE[0]).cuda()
        refusals = [
            (NOISE[0], "the GPU cannot read this array in place"),
            (on_gpu.cpu(), "the GPU cannot read this array in place"),
            (on_gpu.permute(2, 0, 1), "make it contiguous"),
            (on_gpu.float(), "uint8 or uint16"),
            (on_gpu[1:], "this source's frames have"),
        ]
        with self.fed_run() as run:
            for array, message in refusals:
                with self.subTest(message), self.assertRaisesRegex(steadyframe.Error, message):
                    run.feed(array)
            run.feed(on_gpu)
            np.testing.assert_array_equal(next(run).tensor.copy()[0], NOISE[0])

    def test_a_source_that_reads_on_the_host_refuses_an_array_on_the_gpu(self) -> None:
        for source, backend in (("fed", "cuda"), ("fed-in-place", "cpu")):
            with self.subTest(source), self.fed_run(source, backend=backend) as run:
                for array in (torch.from_numpy(NOISE[0]).cuda(), cupy.asarray(NOISE[0])):
                    with self.assertRaisesRegex(steadyframe.Error, "an array on the GPU needs"):
                        run.feed(array)


class OtherProcesses(GpuTest):
    @contextlib.contextmanager
    def publisher(self, name: str) -> Iterator[None]:
        options = (
            f"--backend cuda --size {WIDTH}x{HEIGHT} --format rgb24 --loop --fps 20 --frames 80 "
            f"--tensor-size 224x224 --tensor-type f32 --publish {name} --picture rgb "
            "--end-to-end-deadline 100ms"
        )
        files = ["--source", str(self.noise_file), "--json", str(self.folder / "report.json")]
        with subprocess.Popen(
            [command, "run", *options.split(), *files], stdout=subprocess.DEVNULL
        ) as process:
            try:
                yield
                self.assertEqual(process.wait(TIMEOUT_SECONDS), 0)
            finally:
                process.kill()

    def test_a_reader_counts_end_to_end_and_has_the_right_picture(self) -> None:
        model = network()
        gc.collect()
        name = f"on-gpu-{os.getpid()}"
        taken: list[int] = []
        slowed_position = 20
        with self.publisher(name), steadyframe.Reader(name) as reader:
            # Without a timeout, the reader would wait for ever for a publisher that failed.
            for frame in iter(lambda: reader.wait(timeout=30), None):
                with frame.span("inference"):
                    if len(taken) == slowed_position:
                        spin(0.2)
                    int(model(torch.from_numpy(frame.tensor).cuda()).argmax())
                np.testing.assert_array_equal(frame.rgb(), NOISE[frame.number % len(NOISE)])
                taken.append(frame.number)

        report = json.loads((self.folder / "report.json").read_text())
        print(f"\nthe reader took {len(taken)} frames. {report['verdict']}")
        self.assertEqual(report["loans"]["on_time"] + report["loans"]["late"], len(taken))
        self.assertEqual(loan_span(report, "inference")["count"], len(taken))
        blamed = {incident["frame"]: incident["span"] for incident in end_to_end_incidents(report)}
        self.assertEqual(blamed.get(taken[slowed_position]), "inference", blamed)

    def test_the_pytorch_example_labels_each_frame(self) -> None:
        scenes = {"chelsea.png": "cat|tabby", "coffee.png": "espresso"}
        clip = b"YUV4MPEG2 W448 H336 F30:1 Ip C420jpeg\n"
        for name in scenes:
            rgb = cv2.resize(photograph(name), (448, 336), interpolation=cv2.INTER_AREA)
            clip += b"FRAME\n" + cv2.cvtColor(rgb, cv2.COLOR_RGB2YUV_I420).tobytes()
        (self.folder / "clip.y4m").write_bytes(clip)

        arguments = [str(self.folder / "clip.y4m"), "--every-frame", "--deadline=10s"]
        arguments += [f"--weights={WEIGHTS}"] if WEIGHTS else []
        output = subprocess.check_output(
            [sys.executable, str(EXAMPLES / "classify_torch.py"), *arguments],
            text=True,
            timeout=TIMEOUT_SECONDS,
        )
        labels = re.findall(r"(?m)^frame \d+: (.*)$", output)
        for label, expected in zip(labels, scenes.values(), strict=True):
            self.assertRegex(label, expected)
        self.assertRegex(output, r"(?m)^verdict ")
        self.assertRegex(output, r"(?m)^ +inference ")


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    command = sys.argv[1]
    unittest.main(argv=[sys.argv[0], *sys.argv[2:]], verbosity=2)

#!/usr/bin/env python3
"""Holds steadyframe's tensors, rotations and undistortion to OpenCV and Pillow, on photographs.

usage: compare_geometry.py STEADYFRAME [--photographs DIR] [OPTIONS FOR run]
"""

import argparse
import importlib.metadata
import itertools
import json
import math
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import cv2
import numpy as np
import PIL.Image
from compare_with_opencv import Case, Image, best_corners, cases, unpacked
from geometry_reference import ELEMENTS, Geometry, Lens, Rectangle, Size, Tensor

LEVEL_TOLERANCE = 3
POINT_TOLERANCE_PIXELS = 0.01
MOST_TENSORS = 7
LIMITED_BLACK = 16

EVEN = (448, 300)
ODD = (451, 299)
# Only the formats that store each pixel's luma apart from its neighbour's can have an odd width.
FRAMES = [("yuyv", EVEN), ("nv12", ODD), ("rgb24", ODD), ("nv21", EVEN), ("bgrx", ODD)]

DISTORTIONS = {
    "plumb_bob": [-0.28, 0.09, 0.0012, -0.0008, -0.011],
    "rational_polynomial": [0.52, -0.13, 0.0009, -0.0014, 0.021, 0.83, -0.05, 0.034],
    "equidistant": [-0.031, 0.047, -0.028, 0.0052],
}


@dataclass
class Trial:
    """One run of steadyframe."""

    title: str
    format: str
    size: Size
    tensors: list[Tensor]
    geometry: Geometry = field(default_factory=Geometry)
    checks_luma: bool = False


def every_tensor() -> Iterator[Tensor]:
    """Yields each combination of five settings, while the others cycle with coprime periods."""
    sizes = [(160, 160), (97, 61), (64, 128), (225, 223), (33, 7), (320, 96), (130, 75)]
    regions = [None, Rectangle(201, 155, 37, 21), None, Rectangle(48, 61, 400, 238), None]
    combinations = itertools.product(
        ("letterbox", "stretch", "crop"),
        ("bilinear", "antialias"),
        ELEMENTS,
        ("nchw", "nhwc"),
        ("rgb", "bgr", "grey"),
    )
    for index, settings in enumerate(combinations):
        tensor = Tensor(sizes[index % len(sizes)], *settings)
        tensor.region = regions[index % len(regions)]
        tensor.pad = (114, 0, 255, 37)[index % 4]
        tensor.memory = "device" if index % 11 < 4 else "host"
        is_normalized = tensor.type != "u8" and index % 13 < 8
        if is_normalized:
            is_grey = tensor.order == "grey"
            tensor.mean = (0.45, 0.45, 0.45) if is_grey else (0.485, 0.456, 0.406)
            tensor.deviation = (0.25, 0.25, 0.25) if is_grey else (0.229, 0.324, 0.125)
        yield tensor


def tensor_trials() -> Iterator[Trial]:
    tensors = list(every_tensor())
    starts = range(0, len(tensors), MOST_TENSORS)
    for start, frame in zip(starts, itertools.cycle(FRAMES)):
        batch = tensors[start : start + MOST_TENSORS]
        yield Trial(f"tensors {start + 1} to {start + len(batch)}", *frame, batch)

    for kind in ("bilinear", "antialias"):
        extremes = [
            Tensor((1, 1), "stretch", kind),
            Tensor(ODD, "stretch", kind, "u8", "nhwc"),
            Tensor((40, 30), "stretch", kind, region=Rectangle(1, 1, 450, 298)),
            Tensor((300, 5), "stretch", kind, region=Rectangle(9, 299, 3, 0)),
            # In these three a side comes to 50.5 or 51.5 pixels, which must round to even.
            Tensor((100, 100), "letterbox", kind, region=Rectangle(200, 101, 5, 7)),
            Tensor((100, 101), "letterbox", kind, region=Rectangle(200, 103, 5, 7)),
            Tensor((64, 32), "crop", kind, region=Rectangle(101, 200, 150, 50)),
        ]
        yield Trial(f"{kind} extremes", "rgba", ODD, extremes)

    networks = [Tensor((640, 640)), Tensor((224, 224), "crop", "antialias", "f32")]
    yield Trial("networks' sizes", "nv12", (1920, 1080), networks)


def few_tensors() -> list[Tensor]:
    """Returns tensors that fit in any trial's picture, and leave room for corners and stats."""
    return [
        Tensor((160, 160)),
        Tensor((75, 101), "crop", "antialias", "u8", "nhwc", "bgr"),
        Tensor((96, 64), "stretch", type="f32", region=Rectangle(121, 90, 17, 33)),
    ]


def rotation_trials() -> Iterator[Trial]:
    orientations = itertools.product((0, 90, 180, 270), (None, "horizontal", "vertical"))
    for index, (degrees, flip) in enumerate(orientations):
        crop = Rectangle(301, 211, 53, 27) if index % 2 else None
        geometry = Geometry(None, crop, degrees, flip)
        frame = FRAMES[index % len(FRAMES)]
        yield Trial("rotation", *frame, few_tensors(), geometry, checks_luma=True)


def drawn_lens(model: str, size: Size, zoom: float | None = None) -> Lens:
    """A `zoom` below 1 widens the view, which brings the black border into it."""
    width, height = size
    row_x = [0.7313 * width, 0, 0.5117 * width]
    row_y = [0, 0.7351 * width, 0.4871 * height]
    camera = np.array([row_x, row_y, [0, 0, 1]])
    lens = Lens(model, size, camera, np.array(DISTORTIONS[model]))
    if zoom:
        lens.projection = lens.new_camera() * [zoom, zoom, 1, 1]
    return lens


def stereo_pair(size: Size) -> tuple[Lens, Lens]:
    left = drawn_lens("plumb_bob", size)
    right = replace(left, camera=left.camera * [1.02, 1.01, 1], distortion=0.9 * left.distortion)
    rotation, _ = cv2.Rodrigues(np.array([0.021, -0.034, 0.013]))
    translation = np.array([[-0.12], [0.003], [0.002]])
    cameras = (left.camera, left.distortion, right.camera, right.distortion)
    matrices = cv2.stereoRectify(*cameras, size, rotation, translation, alpha=0.5)
    return (
        replace(left, rectification=matrices[0], projection=matrices[2]),
        replace(right, rectification=matrices[1], projection=matrices[3]),
    )


def lens_trials() -> Iterator[Trial]:
    def trial(title: str, frame: tuple[str, Size], geometry: Geometry) -> Trial:
        return Trial(title, *frame, few_tensors(), geometry, checks_luma=True)

    for model, frame in zip(DISTORTIONS, FRAMES):
        yield trial(model, frame, Geometry(drawn_lens(model, frame[1], zoom=0.71)))

    files = {"yaml": "plumb_bob", "xml": "rational_polynomial", "json": "plumb_bob"}
    for extension, model in files.items():
        lens = replace(drawn_lens(model, EVEN), file_name=f"opencv.{extension}")
        yield trial(model, ("nv16", EVEN), Geometry(lens))

    left, right = stereo_pair(ODD)
    yield trial("stereo, left", ("grey", ODD), Geometry(left))
    yield trial("stereo, right", ("nv24", ODD), Geometry(right))

    larger = drawn_lens("plumb_bob", (1120, 750), zoom=0.83)
    yield trial("scaled down", ("yvyu", EVEN), Geometry(larger))
    smaller = drawn_lens("equidistant", (224, 150), zoom=0.83)
    yield trial("scaled up", ("yuv420", EVEN), Geometry(smaller))

    crop = Rectangle(333, 251, 5, 11)
    yield trial("together", ("nv12", ODD), Geometry(right, crop, 90, "horizontal"))
    yield trial("together", ("yuyv", EVEN), Geometry(smaller, crop, 270, "vertical"))


def frame_of(photograph: Image, pixel_format: str, size: Size) -> Case:
    """Cuts or mirrors the photograph to the size, since scaling it would blur its detail."""
    width, height = size
    # OpenCV converts only whole groups of pixels, so the frame is cut from a larger one.
    larger = Rectangle(4 * math.ceil(width / 4), 2 * math.ceil(height / 2))
    margins = ((0, larger.height), (0, larger.width), (0, 0))
    rgb = np.ascontiguousarray(larger.of(np.pad(photograph, margins, "reflect")))
    case = next(case for case in cases(rgb) if case.options.split()[0] == pixel_format)

    def cut(plane: Image) -> Image:
        rows = math.ceil(height * plane.shape[0] / larger.height)
        columns = math.ceil(width * plane.shape[1] / larger.width)
        return np.ascontiguousarray(plane[:rows, :columns])

    return Case(case.options, [cut(plane) for plane in case.planes], cut(case.luma), cut(case.rgb))


def luma_faults(trial: Trial, frame: Case, folder: Path) -> Iterator[str]:
    is_full_range = "full" in frame.options or trial.format in ("grey", "rgb24", "bgrx", "rgba")
    luma = trial.geometry.picture_of(frame.luma, 0 if is_full_range else LIMITED_BLACK)

    corners = (folder / "000000.corners.csv").read_text().splitlines()
    expected = best_corners(luma)
    if corners != expected or len(expected) == 1:
        unmatched = set(corners) ^ set(expected)
        yield f"corners: {len(unmatched)} unmatched, where OpenCV finds {len(expected) - 1}"

    histogram = json.loads((folder / "000000.stats.json").read_text())["histogram"]
    difference = np.abs(np.bincount(luma.ravel(), minlength=256) - histogram).sum()
    if difference:
        yield f"histogram: the counts differ by {difference} in all"


def to_sensor_faults(trial: Trial, picture: Image, folder: Path) -> Iterator[str]:
    report = json.loads((folder / "report.json").read_text())
    reported = {entry["name"]: entry["affine"] for entry in report["work"]["tensors"]}
    picture_to_sensor = trial.geometry.to_sensor(trial.size)
    for index, tensor in enumerate(trial.tensors):
        matrix = reported[f"t{index}"]
        expected = picture_to_sensor @ tensor.to_picture(picture)
        width, height = tensor.size
        corners = np.array([[0, width, 0, width], [0, 0, height, height], [1, 1, 1, 1]])
        distance = np.abs((np.array(matrix) - expected) @ corners).max()
        if not distance <= POINT_TOLERANCE_PIXELS:
            yield f"{tensor}: affine is {matrix}, not {expected.tolist()}"


def compare(trial: Trial, frame: Case, command: list[str], folder: Path) -> tuple[float, list[str]]:
    """Returns the worst error in levels, and a line for each thing that is wrong."""
    options = trial.geometry.options()
    for index, tensor in enumerate(trial.tensors):
        options += ["--tensor", f"t{index},{tensor}"]
    if not trial.checks_luma:
        options += ["--branches", "tensor"]
    if trial.geometry.lens:
        trial.geometry.lens.write(folder)

    picture = trial.geometry.picture_of(frame.rgb)
    differences = {"picture": unpacked(frame, command + options, folder) - picture}
    for index, tensor in enumerate(trial.tensors):
        levels = tensor.levels_of(np.load(folder / f"000000.t{index}.npy"))
        differences[str(tensor)] = levels - tensor.expected_levels(picture)

    worst = 0.0
    faults = list(to_sensor_faults(trial, picture, folder))
    for name, difference in differences.items():
        errors = np.nan_to_num(np.abs(difference), nan=math.inf)
        worst = max(worst, float(errors.max()))
        if errors.max() > LEVEL_TOLERANCE:
            y, x, _ = np.unravel_index(errors.argmax(), errors.shape)
            share = np.mean(errors > LEVEL_TOLERANCE)
            faults.append(f"{name}: {errors.max():.2f} levels off at {x},{y}; {share:.2%} are off")
    if trial.checks_luma:
        faults += luma_faults(trial, frame, folder)
    return worst, faults


def read_photographs(folder: Path | None) -> list[Image]:
    if folder is None:
        try:
            imageio = importlib.metadata.distribution("imageio")
        except importlib.metadata.PackageNotFoundError:
            sys.exit("there are no photographs: install imageio 2.9.0, or give --photographs")
        folder = Path(str(imageio.locate_file("imageio/resources/images")))
    paths = sorted([*folder.glob("*.png"), *folder.glob("*.jpg")])
    if not paths:
        sys.exit(f"{folder} has no PNG or JPEG files: give --photographs a folder that has some")
    return [np.asarray(PIL.Image.open(path).convert("RGB")) for path in paths]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("steadyframe", type=Path)
    parser.add_argument("--photographs", type=Path, help="a folder to use in place of imageio's")
    arguments, run_options = parser.parse_known_args()
    photographs = read_photographs(arguments.photographs)
    command = [str(arguments.steadyframe.resolve()), "run", *run_options]

    trials = [*tensor_trials(), *rotation_trials(), *lens_trials()]
    worst = 0.0
    failures = 0
    for trial, photograph in zip(trials, itertools.cycle(photographs)):
        frame = frame_of(photograph, trial.format, trial.size)
        size = f"{trial.size[0]}x{trial.size[1]}"
        title = " ".join([f"{trial.title}:", trial.format, size, *trial.geometry.options()])
        try:
            with tempfile.TemporaryDirectory() as folder:
                error, faults = compare(trial, frame, command, Path(folder))
            print(f"{title} within {error:.2f}", flush=True)
            worst = max(worst, error)
        except (subprocess.CalledProcessError, OSError, KeyError, ValueError) as failure:
            print(f"{title} could not be compared", flush=True)
            faults = [f"{type(failure).__name__}: {failure}"]
        for fault in faults:
            print(f"  FAILED {fault}", flush=True)
        failures += bool(faults)

    tensors = sum(len(trial.tensors) for trial in trials)
    print(f"{len(trials)} cases, {tensors} tensors: {failures} failed, worst error {worst:.2f}")
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Runs a picture through steadyframe in every pixel format, and holds --dump to OpenCV.

usage: compare_with_opencv.py STEADYFRAME [--video FILE] [OPTIONS FOR run]
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

Image = NDArray[Any]

RGB_TOLERANCE = 2
TENSOR_TOLERANCE = 3
TENSOR_SIDE = 640
CELL = 32
THRESHOLD = 20
# OpenCV names an order by the second row's second and third samples, and V4L2 by the first two.
BAYER = {
    "rggb": cv2.COLOR_BayerBG2RGB,
    "bggr": cv2.COLOR_BayerRG2RGB,
    "grbg": cv2.COLOR_BayerGB2RGB,
    "gbrg": cv2.COLOR_BayerGR2RGB,
}


@dataclass
class Case:
    """A raw frame, and what OpenCV makes of it."""

    options: str
    planes: list[Image]
    luma: Image
    rgb: Image


def to_levels(values: Image) -> Image:
    return np.asarray(values.round().clip(0, 255), np.uint8)


def drawn_picture() -> Image:
    """Blobs of colour with a little noise, at a size that is no multiple of a cell."""
    random = np.random.default_rng(1)
    blobs = cv2.resize(random.integers(0, 256, (45, 80, 3), np.uint8), (644, 362))
    return to_levels(blobs + random.normal(0, 9, blobs.shape))


def first_frame(video: Path) -> Image:
    found, bgr = cv2.VideoCapture(str(video)).read()
    if not found:
        sys.exit(f"OpenCV cannot read {video}")
    return cv2.cvtColor(cv2.resize(bgr, (1920, 1080)), cv2.COLOR_BGR2RGB)


def bt709_to_rgb(y: Image, u: Image, v: Image, limited: bool) -> Image:
    """OpenCV has no BT.709."""
    luma = np.maximum(y - 16.0, 0) * 255 / 219 if limited else y
    blue, red = ((plane - 128.0) * (255 / 224 if limited else 1) for plane in (u, v))
    colour = np.dstack([1.5748 * red, -0.1873 * blue - 0.4681 * red, 1.8556 * blue])
    return to_levels(luma[..., None] + colour)


def cases(rgb: Image) -> Iterator[Case]:
    width = rgb.shape[1]
    y, v, u = cv2.split(cv2.cvtColor(rgb, cv2.COLOR_RGB2YCrCb))

    def pairs(every: int) -> Image:
        """U and V in turn, each pair sampled from one of `every` pixels."""
        chroma = np.dstack([u[:, ::every], v[:, ::every]])
        return chroma.repeat(every // 2, axis=1).reshape(-1, width)

    def as_yuyv(every: int) -> Image:
        return cv2.cvtColor(np.dstack([y, pairs(every)]), cv2.COLOR_YUV2RGB_YUY2)

    uyvy, nv12 = np.dstack([pairs(2), y]), np.vstack([y, pairs(2)[::2]])
    uv = np.dstack([u, v])
    vu = np.dstack([v, u])
    yvyu = np.dstack([y, vu[:, ::2].reshape(-1, width)])
    nv21 = np.vstack([y, vu[::2, ::2].reshape(-1, width)])
    quarters = [y, u[::2, ::2], v[::2, ::2]]
    i420 = np.concatenate([plane.ravel() for plane in quarters]).reshape(-1, width)
    full = cv2.cvtColor(np.dstack([y, v, u]), cv2.COLOR_YCrCb2RGB)
    grey = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    yield Case("yuyv", [np.dstack([y, pairs(2)])], y, as_yuyv(2))
    yield Case("uyvy", [uyvy], y, cv2.cvtColor(uyvy, cv2.COLOR_YUV2RGB_UYVY))
    yield Case("yvyu", [yvyu], y, cv2.cvtColor(yvyu, cv2.COLOR_YUV2RGB_YVYU))
    yield Case("nv12", [y, uv[::2, ::2]], y, cv2.cvtColor(nv12, cv2.COLOR_YUV2RGB_NV12))
    yield Case("nv21", [y, vu[::2, ::2]], y, cv2.cvtColor(nv21, cv2.COLOR_YUV2RGB_NV21))
    yield Case("nv16", [y, uv[:, ::2]], y, as_yuyv(2))
    yield Case("nv24 --range full", [y, uv], y, full)
    yield Case("yuv420", quarters, y, cv2.cvtColor(i420, cv2.COLOR_YUV2RGB_I420))
    yield Case("yuv411", [y, u[:, ::4], v[:, ::4]], y, as_yuyv(4))
    yield Case("yuv422", [y, u[:, ::2], v[:, ::2]], y, as_yuyv(2))
    yield Case("yuv444 --range full", [y, u, v], y, full)
    for span in ("limited", "full"):
        expected = bt709_to_rgb(y, u, v, limited=span == "limited")
        yield Case(f"yuv444 --matrix bt709 --range {span}", [y, u, v], y, expected)
    yield Case("grey", [grey], grey, cv2.cvtColor(grey, cv2.COLOR_GRAY2RGB))
    yield Case("rgb24", [rgb], grey, rgb)
    yield Case("bgr24 --tensor-type f32", [rgb[..., ::-1]], grey, rgb)
    # The fourth byte varies, to show that it is ignored.
    yield Case("bgrx", [np.dstack([rgb[..., ::-1], 255 - grey])], grey, rgb)
    yield Case("rgba", [np.dstack([rgb, 255 - grey])], grey, rgb)


def raw_cases(rgb: Image) -> Iterator[Case]:
    for order, conversion in BAYER.items():
        for bits in (8, 10, 12, 14, 16):
            most = 2**bits - 1
            mosaic = np.empty(rgb.shape[:2], np.uint8 if bits == 8 else np.uint16)
            for place, letter in enumerate(order):
                sites = np.s_[place // 2 :: 2, place % 2 :: 2]
                mosaic[sites] = (rgb[sites][..., "rgb".index(letter)] * (most / 255)).round()
            expected = to_levels(cv2.cvtColor(mosaic, conversion) * (255 / most))
            yield Case(
                f"{order}{bits}", [mosaic], cv2.cvtColor(expected, cv2.COLOR_RGB2GRAY), expected
            )


def letterbox(rgb: Image) -> Image:
    scale = TENSOR_SIDE / max(rgb.shape[:2])
    height, width = (round(side * scale) for side in rgb.shape[:2])
    top, left = (TENSOR_SIDE - height) // 2, (TENSOR_SIDE - width) // 2
    boxed = np.full((TENSOR_SIDE, TENSOR_SIDE, 3), 114.0)
    boxed[top : top + height, left : left + width] = cv2.resize(rgb, (width, height))
    return boxed.transpose(2, 0, 1)[None]


def best_corners(luma: Image) -> list[str]:
    """Without suppression OpenCV gives no scores, so the threshold rises until none is left."""
    scores = np.zeros(luma.shape, int)
    for threshold in range(THRESHOLD, 255):
        points = cv2.FastFeatureDetector.create(threshold, nonmaxSuppression=False).detect(luma)
        if not points:
            break
        xs, ys = np.array(cv2.KeyPoint.convert(points), int).T
        scores[ys, xs] = threshold
    lines = ["x,y,score"]
    for top in range(0, luma.shape[0], CELL):
        for left in range(0, luma.shape[1], CELL):
            cell = scores[top : top + CELL, left : left + CELL]
            row, column = divmod(int(cell.argmax()), cell.shape[1])
            if cell.any():
                lines.append(f"{left + column},{top + row},{cell.max()}")
    return lines


def unpacked(case: Case, command: list[str], folder: Path) -> Image:
    """Runs the frame, leaves the dump and the report in `folder`, and returns the picture."""
    (folder / "frame").write_bytes(b"".join(plane.tobytes() for plane in case.planes))
    size = f"{case.luma.shape[1]}x{case.luma.shape[0]}"
    options = f"--source frame --size {size} --format {case.options} --dump . --json report.json"
    subprocess.run(command + options.split(), cwd=folder, stdout=subprocess.DEVNULL, check=True)

    return np.asarray(cv2.imread(str(folder / "000000.rgb.png")), int)[..., ::-1]


def demosaic_agrees(case: Case, command: list[str], folder: Path) -> bool:
    """At the border OpenCV repeats pixels, where we mirror the samples."""
    error = np.abs(unpacked(case, command, folder) - case.rgb)[1:-1, 1:-1].max()
    print(f"{case.options:7} rgb within {error}")
    return bool(error <= RGB_TOLERANCE)


def agrees(case: Case, command: list[str], folder: Path) -> bool:
    rgb = unpacked(case, command, folder)
    rgb_error = np.abs(rgb - case.rgb).max()
    tensor = np.load(folder / "000000.tensor.npy").astype(float)
    tensor_error = np.abs(255 * tensor - letterbox(case.rgb)).max()
    corners = (folder / "000000.corners.csv").read_text().splitlines()
    same_corners = corners == best_corners(case.luma) and len(corners) > 1
    histogram = json.loads((folder / "000000.stats.json").read_text())["histogram"]
    same_histogram = histogram == np.bincount(case.luma.ravel(), minlength=256).tolist()

    backend = json.loads((folder / "report.json").read_text())["backend"]
    print(
        f"{backend} {case.options:38} rgb within {rgb_error}, tensor within {tensor_error:.2f}, "
        f"{len(corners) - 1} corners equal: {same_corners}, histogram equal: {same_histogram}"
    )
    is_near = bool(rgb_error <= RGB_TOLERANCE and tensor_error <= TENSOR_TOLERANCE)
    return is_near and same_corners and same_histogram


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("steadyframe", type=Path)
    parser.add_argument("--video", type=Path, help="use its first frame, scaled to 1080p")
    arguments, run_options = parser.parse_known_args()
    picture = first_frame(arguments.video) if arguments.video else drawn_picture()
    command = [str(arguments.steadyframe.resolve()), "run", *run_options]
    with tempfile.TemporaryDirectory() as folder:
        verdicts = [agrees(case, command, Path(folder)) for case in cases(picture)]
        verdicts += [demosaic_agrees(case, command, Path(folder)) for case in raw_cases(picture)]
    if not all(verdicts):
        sys.exit("steadyframe and OpenCV disagree")


if __name__ == "__main__":
    main()

"""The settings of tensors, lenses and rotations, and what OpenCV and Pillow make of them."""

from dataclasses import dataclass, field, replace
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import PIL.Image
from compare_with_opencv import Image

Size = tuple[int, int]
Triple = tuple[float, float, float]

ELEMENTS = {"f16": np.float16, "f32": np.float32, "u8": np.uint8}
BT601_WEIGHTS = (0.299, 0.587, 0.114)


class Rectangle(NamedTuple):
    width: int
    height: int
    x: int = 0
    y: int = 0

    def __str__(self) -> str:
        return f"{self.width}x{self.height}+{self.x}+{self.y}"

    def of(self, image: Image) -> Image:
        """Returns a view of this part of `image`."""
        return image[self.y : self.y + self.height, self.x : self.x + self.width]

    def largest_centred(self, shape: "Rectangle") -> "Rectangle":
        """Returns the largest centred part of this rectangle that has the shape of `shape`."""
        scale = min(Fraction(self.width, shape.width), Fraction(self.height, shape.height))
        width = max(1, round(shape.width * scale))
        height = max(1, round(shape.height * scale))
        x = self.x + (self.width - width) // 2
        y = self.y + (self.height - height) // 2
        return Rectangle(width, height, x, y)


@dataclass
class Tensor:
    """The settings of one `--tensor`."""

    size: Size
    fit: str = "letterbox"
    filter: str = "bilinear"
    type: str = "f16"
    layout: str = "nchw"
    order: str = "rgb"
    memory: str = "host"
    pad: int = 114
    region: Rectangle | None = None
    mean: Triple | None = None
    deviation: Triple | None = None

    def __str__(self) -> str:
        """Leaves out the settings that have their default, so that the defaults are checked too."""
        defaults = Tensor(self.size)
        settings = [f"size={self.size[0]}x{self.size[1]}"]
        for key, value in vars(self).items():
            if value == getattr(defaults, key):
                continue
            text = ":".join(map(str, value)) if key in ("mean", "deviation") else value
            settings.append(f"{key}={text}")
        return ",".join(settings)

    def placement(self, picture: Image) -> tuple[Rectangle, Rectangle]:
        """Returns the part of the picture that is read, and the tensor's part that it fills."""
        source = self.region or Rectangle(picture.shape[1], picture.shape[0])
        whole = Rectangle(*self.size)
        if self.fit == "letterbox":
            return source, whole.largest_centred(source)
        if self.fit == "crop":
            return source.largest_centred(whole), whole
        return source, whole

    def expected_levels(self, picture: Image) -> Image:
        """Returns rows of pixels, in RGB or grey."""
        source, target = self.placement(picture)
        part = np.ascontiguousarray(source.of(picture))
        size = (target.width, target.height)
        levels = np.full((self.size[1], self.size[0], 3), float(self.pad))
        if self.filter == "antialias":
            resized = PIL.Image.fromarray(part).resize(size, PIL.Image.Resampling.BILINEAR)
            target.of(levels)[:] = np.asarray(resized)
        else:
            target.of(levels)[:] = cv2.resize(part, size, interpolation=cv2.INTER_LINEAR)
        if self.order == "grey":
            return np.asarray(levels @ BT601_WEIGHTS)[..., None]
        return levels

    def levels_of(self, dumped: Image) -> Image:
        """Brings a dumped tensor to the form of `expected_levels`."""
        width, height = self.size
        channels = 1 if self.order == "grey" else 3
        is_planar = self.layout == "nchw"
        shape = (1, channels, height, width) if is_planar else (1, height, width, channels)
        if dumped.shape != shape or dumped.dtype != ELEMENTS[self.type]:
            raise ValueError(f"{self} came as {dumped.dtype} of shape {dumped.shape}")

        values = np.asarray(dumped[0], float)
        if is_planar:
            values = values.transpose(1, 2, 0)
        if self.order == "bgr":
            values = values[..., ::-1]
        if self.type == "u8":
            return values
        mean = (self.mean or (0, 0, 0))[:channels]
        deviation = (self.deviation or (1, 1, 1))[:channels]
        return np.asarray(255 * (values * deviation + mean))

    def to_picture(self, picture: Image) -> Image:
        """Returns the 3x3 matrix from the tensor's points to the picture's."""
        source, target = self.placement(picture)
        scale_x = source.width / target.width
        scale_y = source.height / target.height
        row_x = [scale_x, 0, source.x - scale_x * target.x]
        row_y = [0, scale_y, source.y - scale_y * target.y]
        return np.array([row_x, row_y, [0, 0, 1]])


@dataclass
class Lens:
    """A calibration. The name of its file says how it is written: `ros.yaml`, or by OpenCV."""

    model: str
    size: Size
    camera: Image
    distortion: Image
    rectification: Image = field(default_factory=lambda: np.eye(3))
    projection: Image | None = None
    file_name: str = "ros.yaml"

    def new_camera(self) -> Image:
        """Returns the projection matrix, which is the camera's own if none was given."""
        if self.projection is None:
            return np.hstack([self.camera, np.zeros((3, 1))])
        return self.projection

    def write(self, folder: Path) -> None:
        path = folder / self.file_name
        if self.file_name == "ros.yaml":
            path.write_text(self.as_camera_info())
            return
        storage = cv2.FileStorage(str(path), cv2.FILE_STORAGE_WRITE)
        storage.write("image_width", self.size[0])
        storage.write("image_height", self.size[1])
        storage.write("camera_matrix", self.camera)
        storage.write("distortion_coefficients", self.distortion[:, None])
        storage.release()

    def as_camera_info(self) -> str:
        lines = [
            f"image_width: {self.size[0]}",
            f"image_height: {self.size[1]}",
            "camera_name: camera",
            f"distortion_model: {self.model}",
        ]
        matrices = {
            "camera_matrix": self.camera,
            "distortion_coefficients": self.distortion[None],
            "rectification_matrix": self.rectification,
            "projection_matrix": self.new_camera(),
        }
        for name, matrix in matrices.items():
            lines.append(f"{name}:")
            lines.append(f"  rows: {matrix.shape[0]}")
            lines.append(f"  cols: {matrix.shape[1]}")
            lines.append(f"  data: {matrix.ravel().tolist()}")
        return "\n".join(lines) + "\n"

    def scaled_to(self, size: Size) -> "Lens":
        scale_x = size[0] / self.size[0]
        scale_y = size[1] / self.size[1]
        # A calibration counts from the centre of the first pixel, and scaling from its corner.
        row_x = [scale_x, 0, (scale_x - 1) / 2]
        row_y = [0, scale_y, (scale_y - 1) / 2]
        scaling = np.array([row_x, row_y, [0, 0, 1]])
        camera = scaling @ self.camera
        return replace(self, size=size, camera=camera, projection=scaling @ self.new_camera())

    def undistort(self, image: Image, black: int) -> Image:
        size = (image.shape[1], image.shape[0])
        lens = self.scaled_to(size)
        matrices = (lens.camera, lens.distortion, lens.rectification, lens.new_camera()[:, :3])
        if self.model == "equidistant":
            whole, fraction = cv2.fisheye.initUndistortRectifyMap(*matrices, size, cv2.CV_16SC2)
        else:
            whole, fraction = cv2.initUndistortRectifyMap(*matrices, size, cv2.CV_16SC2)
        return cv2.remap(image, whole, fraction, cv2.INTER_LINEAR, borderValue=(black,) * 3)


@dataclass
class Geometry:
    """The steps from a frame to its picture, in the order in which they are taken."""

    lens: Lens | None = None
    crop: Rectangle | None = None
    degrees: int = 0
    flip: str | None = None

    def options(self) -> list[str]:
        options = []
        if self.lens:
            options += ["--undistort", self.lens.file_name]
        if self.crop:
            options += ["--crop", str(self.crop)]
        if self.degrees:
            options += ["--rotate", str(self.degrees)]
        if self.flip:
            options += ["--flip", "vertical"] if self.flip == "vertical" else ["--flip"]
        return options

    def picture_of(self, frame: Image, black: int = 0) -> Image:
        corrected = self.lens.undistort(frame, black) if self.lens else frame
        return self.rearranged(corrected)

    def rearranged(self, image: Image) -> Image:
        """Takes the steps that only move whole pixels."""
        if self.crop:
            image = self.crop.of(image)
        image = np.rot90(image, -self.degrees // 90)
        if self.flip:
            image = np.flipud(image) if self.flip == "vertical" else np.fliplr(image)
        return np.ascontiguousarray(image)

    def to_sensor(self, size: Size) -> Image:
        """Returns the 2x3 matrix from the picture's points to those of a frame of this size.

        It is read off a frame whose pixels hold their own centres, so it follows `rearranged`.
        """
        centres = np.dstack(np.meshgrid(np.arange(size[0]), np.arange(size[1]))) + 0.5
        moved = self.rearranged(centres)
        right = moved[0, 1] - moved[0, 0]
        down = moved[1, 0] - moved[0, 0]
        corner = moved[0, 0] - (right + down) / 2
        return np.column_stack([right, down, corner])

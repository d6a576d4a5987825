"""Reads what `steadyframe run --publish NAME` offers, as NumPy arrays.

pip install numpy iceoryx2==0.10.0
python3 reader.py NAME

It needs Python 3.9 and NumPy 1.21, or later ones. On a Jetson pip has to compile iceoryx2: see
docs/api/publishing.md.
"""

import ctypes
import struct
import sys
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

# iceoryx2 installs on Python 3.8, but importing it there raises a TypeError.
if sys.hexversion < 0x030900F0:
    raise ImportError("iceoryx2's binding needs Python 3.9 or later: use a newer interpreter")

from importlib import metadata

import iceoryx2 as iox2
import numpy as np
from numpy.typing import ArrayLike, NDArray

# The release that steadyframe uses. Any other would report the service as corrupted.
ICEORYX2_RELEASE = "0.10.0"
HEADER = struct.Struct("<4s7I5Q")
ENTRY = struct.Struct("<32s8sQ6I")


class Frame(NamedTuple):
    number: int
    sequence: int
    captured_at_monotonic_ns: int
    captured_at_unix_ns: int
    latency_ns: int
    is_on_time: bool
    arrays: dict[str, NDArray[Any]]


def parse(sample: bytearray) -> Frame:
    magic, version, start, step, count, is_on_time, _, _, *facts = HEADER.unpack_from(sample)
    if (magic, version) != (b"SFRM", 1):
        raise ValueError(f"{magic!r} version {version} is not known: take that release's reader")
    arrays = {}
    for at in range(start, start + count * step, step):
        name, element, offset, rank, *shape = ENTRY.unpack_from(sample, at)
        name, element = (text.rstrip(b"\0").decode() for text in (name, element))
        arrays[name] = np.ndarray(shape[:rank], element, sample, offset)
    number, sequence, monotonic, unix, latency = facts
    return Frame(number, sequence, monotonic, unix, latency, bool(is_on_time), arrays)


def to_sensor(frame: Frame, name: str, points: ArrayLike) -> NDArray[Any]:
    """Maps rows of (x, y) from the tensor `name` to the sensor. For the picture, give "unpack".

    Points count from the corner of the first pixel.
    """
    arrays = frame.arrays
    affine = arrays[f"{name}.affine"]
    in_frame: NDArray[Any] = np.asarray(points, float) @ affine[:, :2].T + affine[:, 2]
    if "unpack.camera" not in arrays:
        return in_frame
    # The lens's matrices count from the centre of the first pixel.
    to_ray, camera = arrays["unpack.to_ray"], arrays["unpack.camera"]
    right, down, forward = ((in_frame - 0.5) @ to_ray[:, :2].T + to_ray[:, 2]).T
    forward = np.where(forward > 0, forward, np.nan)
    x, y = distort(arrays, right / forward, down / forward)
    on_sensor = [camera[0, 0] * x + camera[0, 2], camera[1, 1] * y + camera[1, 2]]
    return np.asarray(np.stack(on_sensor, axis=-1) + 0.5)


def distort(
    arrays: dict[str, NDArray[Any]], x: NDArray[Any], y: NDArray[Any]
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Applies the lens's model to points on the plane z = 1."""
    r2 = x * x + y * y
    if "unpack.equidistant" in arrays:
        k1, k2, k3, k4 = arrays["unpack.equidistant"]
        radius = np.maximum(np.sqrt(r2), 1e-12)
        angle = np.arctan(radius)
        scale = angle * np.polyval([k4, k3, k2, k1, 1], angle**2) / radius
        return x * scale, y * scale
    k1, k2, p1, p2, k3, k4, k5, k6 = arrays["unpack.rational_polynomial"]
    scale = np.polyval([k3, k2, k1, 1], r2) / np.polyval([k6, k5, k4, 1], r2)
    return (
        x * scale + 2 * p1 * x * y + p2 * (r2 + 2 * x * x),
        y * scale + 2 * p2 * x * y + p1 * (r2 + 2 * y * y),
    )


def check_binding() -> None:
    try:
        installed = metadata.version("iceoryx2")
    except metadata.PackageNotFoundError:
        # A build that is only on PYTHONPATH has no metadata to give its release.
        return
    if installed != ICEORYX2_RELEASE:
        raise ImportError(
            f"iceoryx2 {installed} is installed, but it cannot read what {ICEORYX2_RELEASE} "
            f"publishes: run `pip install iceoryx2=={ICEORYX2_RELEASE}`"
        )


def frames(name: str) -> Iterator[Frame]:
    """Waits for the service, and yields the newest frame whenever it is asked for one."""
    check_binding()
    iox2.set_log_level(iox2.LogLevel.Error)
    builder = iox2.NodeBuilder.new().signal_handling_mode(iox2.SignalHandlingMode.Disabled)
    node = builder.create(iox2.ServiceType.Ipc)
    while True:
        service = node.service_builder(iox2.ServiceName.new(name))
        try:
            opened = service.publish_subscribe(iox2.Slice[ctypes.c_uint8]).open()
            break
        except iox2.PublishSubscribeOpenError as error:
            if not any(word in str(error) for word in ("DoesNotExist", "Destruction", "Creation")):
                raise
            time.sleep(0.05)
    subscriber = opened.subscriber_builder().create()
    while True:
        sample = subscriber.receive()
        if sample is None:
            time.sleep(0.001)
            continue
        # Copying lets the caller keep the arrays, which otherwise last only as long as the sample.
        copy = bytearray(sample.payload().as_memory_view())
        sample.delete()
        yield parse(copy)


if __name__ == "__main__":
    for frame in frames(sys.argv[1]):
        shapes = ", ".join(f"{name} {array.shape}" for name, array in frame.arrays.items())
        print(f"frame {frame.number}: {shapes}", flush=True)

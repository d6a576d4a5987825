"""`run --publish` against the example reader. Usage: publish.py STEADYFRAME [FLAG...]"""

import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import numpy as np

READER = Path(__file__).parent.parent / "examples/reader.py"
sys.path.insert(0, str(READER.parent))
from reader import ICEORYX2_RELEASE, frames, to_sensor

NAME = f"steadyframe-test-{os.getpid()}"
RUN = [sys.argv[1], "run", "--size=320x240", "--deadline=1h", "--publish", NAME, *sys.argv[2:]]


@contextmanager
def started(*command: str) -> Iterator[subprocess.Popen[bytes]]:
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def published_bytes_equal_the_dumps() -> None:
    with tempfile.TemporaryDirectory() as folder:
        with started(*RUN, "--dump", folder, "--dump-frames=0..9999", "--json=-") as run:
            taken = list(islice(frames(NAME), 5))
            run.terminate()
            report = json.load(run.stdout)
        assert report["sources"][0]["published"]["copied_bytes_per_frame"] > 3 * 640 * 640 * 2
        for frame in taken[:4]:
            dumped, arrays = f"{folder}/{frame.number:06}", frame.arrays
            tensor, stats = (
                np.load(f"{dumped}.tensor.npy"),
                json.loads(Path(f"{dumped}.stats.json").read_text()),
            )
            corners = np.loadtxt(f"{dumped}.corners.csv", delimiter=",", skiprows=1)
            assert (
                arrays["tensor"].tobytes() == tensor.tobytes()
                and arrays["tensor"].shape == tensor.shape
            )
            assert len(corners) > 0 and (arrays["corners"] == corners).all()
            assert arrays["stats.histogram"].tolist() == stats["histogram"]
            assert arrays["stats.changes"].tolist() == stats["changes"]
            assert arrays["stats.figures"][6] == stats["sharpness"]
            assert arrays["tensor.to_sensor"].tolist() == [[0.5, 0.5], [0, -40]]
            for own in Path(folder).glob(f"{frame.number:06}.*.bin"):
                assert arrays[own.suffixes[0][1:]].tobytes() == own.read_bytes()
            if report["backend"] == "cuda":
                import torch

                on_gpu = torch.from_numpy(arrays["tensor"]).cuda()
                assert on_gpu.cpu().numpy().tobytes() == tensor.tobytes()
                assert torch.nn.Conv2d(3, 8, 3).half().cuda()(on_gpu).isfinite().all()


def a_spot_in_each_named_tensor_maps_back_to_the_sensor() -> None:
    image = np.zeros((240, 320), np.uint8)
    image[50, 250] = 255
    tensors = ["--tensor=a,type=u8,layout=nhwc,order=grey", "--tensor=b,fit=crop,order=grey"]
    for model, coefficients in [
        ("rational_polynomial", [-0.3, 0.1, 0.01, -0.02, 0.02, 0.1, 0.05, 0.01]),
        ("equidistant", [0.3, -0.1, 0.05, 0.02]),
    ]:
        with tempfile.TemporaryDirectory() as folder:
            image.tofile(f"{folder}/spot.grey")
            calibration = {
                "width": 320,
                "height": 240,
                "distortion_model": model,
                "D": coefficients,
            }
            calibration["K"] = [[250, 0, 160], [0, 250, 120], [0, 0, 1]]
            Path(folder, "lens.json").write_text(json.dumps(calibration))
            source = f"--source={folder}/spot.grey,loop,rotate=270,undistort={folder}/lens.json"
            with started(*RUN, source, *tensors):
                frame = next(frames(NAME))
        assert frame.arrays["a"].shape == (1, 640, 640, 1) and frame.arrays["a"].dtype == np.uint8
        for name in "ab":
            row, column = divmod(int(frame.arrays[name].argmax()), 640)
            point = to_sensor(frame, name, [[column + 0.5, row + 0.5]])
            assert np.abs(point - [250.5, 50.5]).max() < 1, (model, name, point)
            assert f"{name}.to_sensor" not in frame.arrays


def readers_that_stop_or_die_hold_nothing_up() -> None:
    with started(*RUN, "--unpaced") as run:
        # More than there are places for readers.
        for _ in range(10):
            with started(sys.executable, str(READER), NAME) as reader:
                assert reader.stdout.readline().startswith(b"frame")
        with started(sys.executable, str(READER), NAME) as stopped:
            stopped.stdout.readline()
            stopped.send_signal(signal.SIGSTOP)
            numbers = [frame.number for frame in islice(frames(NAME), 50)]
        assert numbers == sorted(set(numbers)) and run.poll() is None


def a_crash_needs_no_cleaning_up_and_other_users_see_nothing() -> None:
    reader, before = frames(NAME), set(Path("/dev/shm").glob("iox2*"))
    for width in (64, 32):
        with started(*RUN, f"--tensor-size={width}x{width}"):
            next(frame for frame in reader if frame.arrays["tensor"].shape[3] == width)
            second = subprocess.run(RUN, check=False, capture_output=True, text=True, timeout=60)
            assert second.returncode == 2 and "published already" in second.stderr
            memory = [
                path
                for path in set(Path("/dev/shm").glob("iox2*")) - before
                if path.suffix == ".data"
            ]
            assert memory and not any(path.stat().st_mode & 0o077 for path in memory)
            # Room for 25 samples, each of less than 32 kB.
            assert max(path.stat().st_size for path in memory) < 1_000_000
    reader.close()
    subprocess.run([*RUN, "--frames=1"], check=True, capture_output=True)


def another_release_of_the_binding_is_refused_by_name() -> None:
    manifest = (READER.parent.parent / "Cargo.toml").read_text()
    assert f'iceoryx2 = {{ version = "={ICEORYX2_RELEASE}"' in manifest
    with tempfile.TemporaryDirectory() as folder:
        package = Path(folder, "iceoryx2-0.9.3.dist-info")
        package.mkdir()
        (package / "METADATA").write_text("Name: iceoryx2\nVersion: 0.9.3\n")
        reader = subprocess.run(
            [sys.executable, READER, NAME],
            env={**os.environ, "PYTHONPATH": os.pathsep.join([folder, *sys.path])},
            check=False,
            capture_output=True,
            text=True,
            timeout=60,
        )
    assert "iceoryx2 0.9.3 is installed" in reader.stderr, reader.stderr
    assert f"pip install iceoryx2=={ICEORYX2_RELEASE}" in reader.stderr


signal.signal(signal.SIGALRM, lambda *_: sys.exit("it took too long"))
signal.alarm(300)
another_release_of_the_binding_is_refused_by_name()
published_bytes_equal_the_dumps()
a_spot_in_each_named_tensor_maps_back_to_the_sensor()
readers_that_stop_or_die_hold_nothing_up()
a_crash_needs_no_cleaning_up_and_other_users_see_nothing()
print(f"Publishing works with Python {sys.version.split()[0]} and NumPy {np.__version__}")

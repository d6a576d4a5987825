"""Tests GStreamer's frames in the GPU's memory. Needs a GPU, GStreamer 1.22 or later with its
nvcodec plug-in, and a C compiler.

Usage: on_gpu.py STEADYFRAME HELPERS [TEST...]

HELPERS is the folder that `scripts/check_gstreamer.sh --build` fills.
"""

import json
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
STEADYFRAME, HELPERS = (Path(argument).resolve() for argument in sys.argv[1:3])
FRAMES = 12
IN_CUDA = "cudaupload"
IN_NVMM = "nvvidconv ! video/x-raw(memory:NVMM)"


def moving(caps, properties=""):
    return f"gst:videotestsrc horizontal-speed=5 {properties} ! video/x-raw,{caps}"


def run(*arguments, environment=None):
    command = [STEADYFRAME, "run", "--deadline=1h", "--json=-", *arguments]
    ran = subprocess.run(
        command, check=False, capture_output=True, text=True, timeout=120, env=environment
    )
    assert ran.returncode == 0, ran.stderr
    return json.loads(ran.stdout)


def results(source, *flags, environment=None):
    """Returns the report of a source's first frames, and all of their results."""
    with tempfile.TemporaryDirectory() as folder:
        dump = [f"--dump={folder}", f"--dump-frames=0..{FRAMES - 1}", f"--frames={FRAMES}"]
        flags = [f"--source={source}", "--unpaced", "--matrix=bt601", *dump, *flags]
        report = run(*flags, environment=environment)
        return report, {path.name: path.read_bytes() for path in Path(folder).iterdir()}


class OnGpu(unittest.TestCase):
    def assert_read_in_place(self, route, source, reference, *flags, environment=None):
        """Checks a source's results against those of `reference` on the CPU backend."""
        report, found = results(source, "--strict-zero-copy", *flags, environment=environment)
        self.assertEqual(report["sources"][0]["capture_route"], route)
        self.assertEqual(report["copied_bytes_per_frame"], 0)
        _, expected = results(reference, "--backend=cpu", *flags)
        self.assertGreaterEqual(len(expected), 2 * FRAMES)
        self.assertEqual([name for name in expected if found.get(name) != expected[name]], [])
        return report["sources"][0]


class CudaMemory(OnGpu):
    def test_each_format_is_read_at_its_own_pitch(self):
        for name, width in [
            ("NV12", 1278),
            ("I420", 426),
            ("YV12", 426),
            ("Y444", 333),
            ("BGRx", 333),
        ]:
            with self.subTest(name):
                source = moving(f"format={name},width={width},height=242")
                found = self.assert_read_in_place("cuda_memory", f"{source} ! {IN_CUDA}", source)
                self.assertEqual(found["stride"] % 512, 0)

    def test_it_is_copied_if_asked_or_saved(self):
        source = moving("format=NV12,width=1278,height=242")
        _, expected = results(source, "--backend=cpu")
        with tempfile.TemporaryDirectory() as folder:
            for flag in ["--gpu-import=off", f"--save={folder}/all.frames"]:
                report, found = results(f"{source} ! {IN_CUDA}", flag)
                self.assertEqual(report["sources"][0]["capture_route"], "gstreamer_copy")
                self.assertTrue(found == expected, flag)

    def test_a_live_pipeline_is_restarted_in_our_context(self):
        source = moving("format=NV12,framerate=200/1", "is-live=true ! identity error-after=60")
        report = run(f"--source={source} ! {IN_CUDA}", "--duration=3s", "--strict-zero-copy")
        self.assertEqual(report["submit"], "graph")
        self.assertIn("outages of", str(report["warnings"]))
        self.assertGreater(report["frames"]["on_time"], 120)

    def test_the_hardware_decoders_frames_are_read_in_place(self):
        encoded = moving("format=I420,width=322,height=242") + " ! x264enc ! h264parse ! nvh264dec"
        in_place = f"{encoded} ! video/x-raw(memory:CUDAMemory)"
        self.assert_read_in_place("cuda_memory", in_place, f"{encoded} ! video/x-raw")


class MockNvmm(OnGpu):
    """The real kernels read the mock's surfaces. Its library stands in front of the real driver, and
    replaces only the three EGL calls."""

    @classmethod
    def setUpClass(cls):
        cls.folder = tempfile.TemporaryDirectory()
        cls.addClassCleanup(cls.folder.cleanup)
        folder = Path(cls.folder.name)
        (folder / "empty.c").touch()
        libraries = [f"-L{HELPERS}", "-l:libnvbufsurface.so.1.0.0", "-l:libcuda.so.1"]
        paths = [f"-L{path}" for path in os.environ.get("LD_LIBRARY_PATH", "").split(":") if path]
        link = ["cc", "-shared", "-o", "libcuda.so", "empty.c", "-Wl,--no-as-needed"]
        subprocess.run([*link, *libraries, *paths], check=True, cwd=folder)

        def extended(name, *first):
            return {name: ":".join([*map(str, first), os.environ.get(name, "")])}

        cls.environment = {
            **os.environ,
            **extended("LD_LIBRARY_PATH", folder, HELPERS),
            **extended("GST_PLUGIN_PATH", HELPERS / "plugins"),
            **extended("PATH", STEADYFRAME.parent),
            "GST_REGISTRY": str(folder / "registry.bin"),
        }

    def test_each_jetpacks_surfaces_are_imported(self):
        source = moving("format=NV12,width=1278,height=718")
        for jetpack, how in [("6", "cached"), ("6", "per-frame"), ("4", "cached")]:
            with self.subTest((jetpack, how)):
                environment = {**self.environment, "MOCK_JETPACK": jetpack}
                in_nvmm = f"{source} ! {IN_NVMM}"
                flag = f"--gpu-import={how}"
                self.assert_read_in_place("nvmm", in_nvmm, source, flag, environment=environment)

    def test_the_acceptance_script_compares_the_routes(self):
        script = REPOSITORY / "jetson/steadyframe-accept"
        flags = ["--quick", f"--output={self.folder.name}", "--source=csi://0", "--size=640x480"]
        ran = subprocess.run(
            [script, *flags], check=False, capture_output=True, text=True, env=self.environment
        )
        print(ran.stdout)
        self.assertRegex(ran.stdout, "nvmm +24 pictures that were read in place equal")
        self.assertRegex(ran.stdout, "stale data +not settled: frames that are saved are copied")
        self.assertRegex(ran.stdout, "route +nvmm from GStreamer")


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1] + sys.argv[3:], verbosity=2)

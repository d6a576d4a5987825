"""Builds the Python package: the modules in python/steadyframe, and the C library that they load.

Two environment variables change where the library comes from:

STEADYFRAME_PREBUILT_LIBRARY  A libsteadyframe_c.so to pack as it is, for any machine.
STEADYFRAME_CARGO_FLAGS       What to give `cargo build` in place of `--release`.

This file must run on Python 3.6, which is JetPack 4's.
"""

import contextlib
import json
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NoReturn

from setuptools import setup
from setuptools.command.build_py import build_py
from setuptools.command.develop import develop

ROOT = Path(__file__).resolve().parent
PREBUILT_LIBRARY = os.environ.get("STEADYFRAME_PREBUILT_LIBRARY")

# The machines that steadyframe runs on, by their number in an ELF header.
MACHINES = {62: "x86_64", 183: "aarch64"}

INSTALL_RUST = "Install Rust from https://rustup.rs, and put ~/.cargo/bin on the PATH"
UPDATE_RUST = "this Rust is too old. Run `rustup update`, or install Rust from https://rustup.rs"

# What to tell the user, by the words that a failed build has printed.
REMEDIES = {
    b"Unable to find libclang": "libclang is missing. Run `sudo apt install libclang-dev`",
    b"linker `cc` not found": "the linker is missing. Run `sudo apt install build-essential`",
    b"requires rustc": UPDATE_RUST,
    b"feature `edition2024` is required": UPDATE_RUST,
    b"older than the `2024` edition": UPDATE_RUST,
}


def fail(problem: str) -> NoReturn:
    sys.exit(f"error: steadyframe cannot be built: {problem}.")


def crate_field(name: str) -> str:
    """Returns a string from the [package] table, which is the first in Cargo.toml."""
    manifest = (ROOT / "Cargo.toml").read_text(encoding="utf-8")
    return str(re.findall(f'^{name} = "(.*)"$', manifest, re.MULTILINE)[0])


def machine_of(library: Path) -> str:
    """Returns the machine that a library's ELF header names."""
    try:
        with library.open("rb") as file:
            header = file.read(20)
    except OSError as error:
        fail(f"{library} cannot be read: {error.strerror}")
    is_little_endian_elf64 = header.startswith(b"\x7fELF\x02\x01")
    number = int.from_bytes(header[18:20], "little")
    if not is_little_endian_elf64 or number not in MACHINES:
        fail(f"{library} is no library for x86-64 or aarch64. Give cargo's libsteadyframe_c.so")
    return MACHINES[number]


def wheel_machine() -> str:
    """Returns the machine that the wheel is for."""
    if PREBUILT_LIBRARY:
        return machine_of(Path(PREBUILT_LIBRARY))
    if sys.platform != "linux" or platform.machine() not in MACHINES.values():
        fail("it runs only on Linux, on x86-64 or aarch64")
    return platform.machine()


def compile_library() -> Path:
    """Builds the library with cargo, and returns its path.

    Cargo itself strips the debugging information from a release build.
    """
    command = ["cargo", "build", "--locked", "--package", "steadyframe-c"]
    command += shlex.split(os.environ.get("STEADYFRAME_CARGO_FLAGS", "--release"))
    # Only cargo knows where the library is, because a user's settings can move the target folder.
    command.append("--message-format=json-render-diagnostics")

    printed = b""
    with tempfile.TemporaryFile() as messages:
        with subprocess.Popen(command, cwd=ROOT, stdout=messages, stderr=subprocess.PIPE) as cargo:
            for line in cargo.stderr or ():
                # The build takes minutes, so `pip --verbose` should show its progress.
                os.write(sys.stderr.fileno(), line)
                printed += line
        if cargo.returncode != 0:
            remedies = (remedy for words, remedy in REMEDIES.items() if words in printed)
            fail(next(remedies, "cargo failed, for the reason above"))
        messages.seek(0)
        built = [Path(name) for line in messages for name in json.loads(line).get("filenames", ())]
    return next(path for path in built if path.name == "libsteadyframe_c.so")


def library_to_pack() -> Path:
    # A prebuilt library needs cargo too, which lists the crates for the notices.
    if shutil.which("cargo") is None:
        fail(f"cargo is missing. {INSTALL_RUST}")
    library = Path(PREBUILT_LIBRARY) if PREBUILT_LIBRARY else compile_library()
    if machine_of(library) != wheel_machine():
        fail(f"cargo built for another machine. Set STEADYFRAME_PREBUILT_LIBRARY={library}")
    return library


def copy_into_checkout(library: Path) -> None:
    """After an editable installation, Python imports the modules from the checkout."""
    copy = ROOT / "python/steadyframe/libsteadyframe.so.1"
    # Writing into the old file would crash a program that has it loaded.
    with contextlib.suppress(FileNotFoundError):
        copy.unlink()
    shutil.copyfile(library, copy)


class DevelopWithLibrary(develop):
    """`colcon build --symlink-install` runs this command in place of `build_py`."""

    def run(self) -> None:
        if not getattr(self, "uninstall", False):
            copy_into_checkout(library_to_pack())
        super().run()


class BuildWithLibrary(build_py):
    """Puts the library beside the modules, with the notices of the crates that it is built from."""

    def run(self) -> None:
        machine = wheel_machine()
        library = library_to_pack()
        super().run()
        if getattr(self, "editable_mode", False):
            copy_into_checkout(library)
            return
        package = Path(self.build_lib, "steadyframe")
        shutil.copyfile(library, package / "libsteadyframe.so.1")
        with (package / "NOTICES").open("wb") as notices:
            command = ["bash", str(ROOT / "cross/notices.sh"), f"{machine}-unknown-linux-gnu"]
            subprocess.run(command, stdout=notices, check=True)


# A build folder that is kept would bring a deleted module into every later wheel.
with tempfile.TemporaryDirectory() as build_folder:
    setup(
        name="steadyframe",
        version=crate_field("version"),
        description=crate_field("description"),
        long_description=(ROOT / "README.md").read_text(encoding="utf-8"),
        long_description_content_type="text/markdown",
        license=crate_field("license"),
        # With --symlink-install, colcon runs this file in a folder that lacks the licences.
        license_files=sorted(str(path) for path in Path().glob("LICENSE-*")),
        python_requires=">=3.6",
        install_requires=["numpy"],
        packages=["steadyframe", "steadyframe.ros"],
        package_dir={"": "python"},
        package_data={"steadyframe": ["py.typed"]},
        # These make it a ROS 2 package. docs/guide/ros.md has the rest.
        data_files=[
            ("share/ament_index/resource_index/packages", ["ros/steadyframe"]),
            ("share/steadyframe", ["package.xml"]),
            ("share/steadyframe/launch", ["ros/launch/camera.launch.py"]),
            ("lib/steadyframe", ["ros/camera"]),
        ],
        # The loader cannot open a library inside an archive.
        zip_safe=False,
        cmdclass={"build_py": BuildWithLibrary, "develop": DevelopWithLibrary},
        options={
            "build": {"build_base": build_folder},
            # The tag is not manylinux_2_27, because pip 18.1 refuses that.
            "bdist_wheel": {"plat_name": f"linux_{wheel_machine()}"},
        },
    )

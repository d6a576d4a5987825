"""Compiles each kernels/*.cu to PTX with the NVRTC library named on the command line.

Usage: compile.py LIBNVRTC OUTPUT_DIRECTORY. Run it through `make ptx`.
"""

import ctypes
import sys
from pathlib import Path

KERNELS = Path(__file__).parent
# NVRTC 10.2 refuses the Tegra targets by name; code for compute_50 runs on all of them.
INCLUDES = [f"-I{folder}".encode() for folder in (KERNELS, KERNELS.parent / "include")]
OPTIONS = [b"--gpu-architecture=compute_50", b"--std=c++14", *INCLUDES]


def fetch_text(nvrtc: ctypes.CDLL, program: ctypes.c_void_p, what: str) -> str:
    size = ctypes.c_size_t()
    getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
    text = ctypes.create_string_buffer(size.value)
    getattr(nvrtc, f"nvrtcGet{what}")(program, text)
    return text.value.decode()


def compile_to_ptx(nvrtc: ctypes.CDLL, source: Path) -> str:
    program = ctypes.c_void_p()
    status = nvrtc.nvrtcCreateProgram(
        ctypes.byref(program), source.read_bytes(), source.name.encode(), 0, None, None
    )
    options = (ctypes.c_char_p * len(OPTIONS))(*OPTIONS)
    status = status or nvrtc.nvrtcCompileProgram(program, len(OPTIONS), options)
    log = fetch_text(nvrtc, program, "ProgramLog").strip()
    if status or log:
        sys.exit(f"{source} does not compile cleanly (NVRTC status {status}):\n{log}")
    return fetch_text(nvrtc, program, "PTX")


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    nvrtc = ctypes.CDLL(sys.argv[1])
    for source in sorted(KERNELS.glob("*.cu")):
        Path(sys.argv[2], f"{source.stem}.ptx").write_text(compile_to_ptx(nvrtc, source))


if __name__ == "__main__":
    main()

#!/usr/bin/env bash
# Builds the C interface, and a program against it through pkg-config, and runs that.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/tools.sh

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
need_packages pkgconf
cargo build --locked --workspace --all-targets
capi/install.sh "${CARGO_TARGET_DIR:-target}/debug/libsteadyframe_c.so" "$scratch"
read -ra flags < <(PKG_CONFIG_PATH=$scratch/lib/pkgconfig pkg-config --cflags --libs steadyframe)
cc -std=c99 -Wall -Wextra -Werror capi/tests/without_gpu.c -o "$scratch/test" "${flags[@]}"
LD_LIBRARY_PATH=$scratch/lib limited 5m "$scratch/test"

# The C++ example is only built: it needs a GPU to run.
need_nvcc
"$TOOLS/nvcc/bin/nvcc" -Werror all-warnings examples/brightest.cu -o "$scratch/brightest" "${flags[@]}"

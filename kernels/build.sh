#!/usr/bin/env bash
# Rewrites kernels/ptx/ from the CUDA C++, then assembles it for every Jetson.
# With --check it changes nothing, and fails if the committed PTX is stale.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/tools.sh

need_oldest_nvrtc
need_ptxas

fresh=$(mktemp -d)
trap 'rm -rf "$fresh"' EXIT
LD_LIBRARY_PATH=$TOOLS/nvrtc/lib python3 kernels/compile.py libnvrtc.so.10.2 "$fresh"

if [[ ${1:-} == --check ]]; then
    diff -rq "$fresh" kernels/ptx || die "the PTX is stale: run 'make ptx' and commit the result"
else
    rm -f kernels/ptx/*.ptx
    cp "$fresh"/*.ptx kernels/ptx/
fi

for ptx in kernels/ptx/*.ptx; do
    grep -qx '.version 6.5' "$ptx" || die "$ptx is not PTX ISA 6.5"
done

# assemble PTXAS TARGET...: assembles each PTX file for each target, on all cores.
assemble() {
    local ptxas=$1 target ptx
    for target in "${@:2}"; do
        for ptx in kernels/ptx/*.ptx; do
            printf '%s\0' "--gpu-name=$target" "--output-file=$fresh/${ptx##*/}.$target.cubin" "$ptx"
        done
    done | xargs --null --max-args=3 --max-procs="$(nproc)" \
        "$ptxas" --warn-on-spills --warn-on-local-memory-usage --warning-as-error
    echo "The PTX assembles for ${*:2}, with no spills"
}
assemble "$TOOLS"/ptxas/lib/python*/site-packages/nvidia/cuda_nvcc/bin/ptxas sm_53 sm_62 sm_72 sm_87
assemble "$TOOLS"/ptxas/lib/python*/site-packages/nvidia/cu13/bin/ptxas sm_87 sm_90 sm_110

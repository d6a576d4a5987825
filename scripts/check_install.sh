#!/usr/bin/env bash
# Installs the command from `cargo package`'s archive and from a git URL, and runs each elsewhere.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/tools.sh

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
# The dependencies that the tests have built will do.
CARGO_TARGET_DIR=$(realpath -m "${CARGO_TARGET_DIR:-target}")
export CARGO_TARGET_DIR

mkdir "$scratch/crate"
snapshot_repository "$scratch/repository"
cd "$scratch/repository"
cargo package --quiet --locked --no-verify --target-dir "$scratch"
tar -xzf "$scratch"/package/steadyframe-*.crate --strip-components=1 -C "$scratch/crate"

cd "$scratch"
# Optimising would take longer than the frames below.
install=(cargo install --quiet --locked --debug --config profile.dev.package.steadyframe.opt-level=0)
"${install[@]}" --root from-crate --path crate
"${install[@]}" --root from-git --git "file://$scratch/repository"

rm -rf repository crate
for root in from-crate from-git; do
    limited 5m "$root/bin/steadyframe" run --frames 10 --size 320x240 --tensor-size 64x64 \
        --unpaced --deadline 1h --dump "$root/dump" |
        grep 'All 10 frames kept'
    test -s "$root/dump/000000.tensor.npy"
done

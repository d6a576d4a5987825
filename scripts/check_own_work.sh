#!/usr/bin/env bash
# Checks what users write for themselves, as far as it runs without a GPU: a kernel through NVRTC, a
# Python reader, a Rust consumer, and the manual's Rust examples in a crate outside this one.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/tools.sh

CARGO_TARGET_DIR=$(realpath -m "${CARGO_TARGET_DIR:-target}")
export CARGO_TARGET_DIR
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

need_oldest_nvrtc
need_newest_nvrtc
# Laid out as in /usr/local on a board that has a newer toolkit beside its driver's.
export STEADYFRAME_TEST_TOOLKITS=$scratch/toolkits
old=$STEADYFRAME_TEST_TOOLKITS/cuda-10.2
new=$STEADYFRAME_TEST_TOOLKITS/cuda-13.0
mkdir -p "$old/lib64" "$new"
ln -s "$TOOLS"/nvrtc/lib/libnvrtc* "$old/lib64"
ln -s "$TOOLS"/nvrtc-13/lib/python*/site-packages/nvidia/cu13/lib "$new/lib64"
ln -s "$TOOLS"/nvrtc-13/lib/python*/site-packages/nvidia/cu13/include "$new/include"
ln -s "$new" "$STEADYFRAME_TEST_TOOLKITS/cuda"
ignored_tests=(scripts/test.sh --workspace --lib -- --ignored)
LD_LIBRARY_PATH=$old/lib64 "${ignored_tests[@]}" nvrtc --skip toolkits_off_the_path
LD_LIBRARY_PATH='' "${ignored_tests[@]}" toolkits_off_the_path

need_python
need_oldest_python
cargo build --locked --workspace --all-targets
for python in python oldest-python; do
    limited 5m "$TOOLS/$python/bin/python" tests/publish.py \
        "$CARGO_TARGET_DIR/debug/steadyframe" --backend=cpu
done
limited 5m "$CARGO_TARGET_DIR/debug/examples/consume" |
    grep 'corners, mean luma .*, 737280 elements$' | tail -1

# The manual's dependency line and its programs, word for word.
crate=$scratch/outside
cargo new --quiet --vcs none "$crate"
ln -s "$PWD" "$scratch/steadyframe"
grep '^steadyframe = ' docs/api/rust.md >>"$crate/Cargo.toml"
printf '[profile.dev]\nopt-level = 1\ndebug = "line-tables-only"\n' >>"$crate/Cargo.toml"
cp Cargo.lock "$crate"
mapfile -t pages < <(find README.md docs -name '*.md')
awk 'BEGIN { print "#![allow(unused)]\nfn main() {}" }
    /^```$/ && inside { print "Ok(()) }"; inside = 0 }
    inside { print }
    /^```rust$/ { print "fn example_" ++count "() -> Result<(), Box<dyn std::error::Error>> {"; inside = 1 }' \
    "${pages[@]}" >"$crate/src/main.rs"
# An example whose fence is indented or has attributes would be passed over above.
written=$(cat "${pages[@]}" | grep -c '^ *```rust') || die "the manual has no Rust example"
extracted=$(grep -c '^fn example_' "$crate/src/main.rs" || true)
((extracted == written)) || die "only $extracted of the manual's $written Rust examples were found"
echo "Compiling the manual's $written Rust examples"
cd "$crate"
dependencies=$(cargo tree --quiet --prefix none)
if grep -E '^(clap|anyhow|toml|iceoryx2) ' <<<"$dependencies"; then
    die "the library brings the command's dependencies along"
fi
cargo build --quiet --features steadyframe/run --config profile.dev.package.steadyframe.opt-level=0
limited 1m "$CARGO_TARGET_DIR/debug/outside"

#!/usr/bin/env bash
# Builds dist/steadyframe-aarch64 for every JetPack from 4 on, checks that it suits the oldest, and
# packs it as a .deb and a tarball. It also writes the Python package's aarch64 wheel.
#
# With --test it also runs the tests, on an emulated Cortex-A57: the Nano's CPU. Those that need
# a camera driver run in a guest. With --compile-tests it only compiles what --test needs.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/tools.sh

TARGET=aarch64-unknown-linux-gnu
NEWEST_GLIBC=2.27
BINARY=dist/steadyframe-aarch64
LIBRARY=dist/libsteadyframe-aarch64.so
[[ $# == 0 || $* == --test || $* == --compile-tests ]] ||
    die "usage: cross/build.sh [--test | --compile-tests]"

# Cargo chooses the dependencies' features by the packages and targets that are selected. The build
# and the tests share one selection, so that the tests run the very binary that is packed, and the
# library is not compiled again for them. The tests that are left out do not depend on the CPU.
# A build without tests differs only in a few features that the dev-dependencies switch on.
CARGO_ARGS=(--release --locked --target "$TARGET.$NEWEST_GLIBC" --workspace --lib --bins)
(($# == 0)) || CARGO_ARGS+=(--test command --test vivid)

add_rustup_target() {
    rustup target list --installed 2>/dev/null | grep -qx $TARGET ||
        RUSTUP_MAX_RETRIES=0 timeout 120 rustup target add $TARGET >/dev/null 2>&1
}

need_rust() {
    # Of two rustups that add the target at once, one fails, and its script would then compile
    # everything again with the other Rust.
    if exclusively rustup add_rustup_target; then
        return
    fi
    echo "rustup cannot add $TARGET: using conda-forge's Rust" >&2
    need_conda rust rust=1.94.0 rust-std-$TARGET=1.94.0
    PATH=$TOOLS/rust/bin:$PATH
    export RUSTC=$TOOLS/rust/bin/rustc RUSTDOC=$TOOLS/rust/bin/rustdoc
}

# Zig links against any glibc that is named, where Debian's cross compiler insists on its own.
need_linker() {
    need_pypi zig cargo-zigbuild==0.24.1 ziglang==0.15.2
    PATH=$TOOLS/zig/bin:$PATH
}

# The disassembler is told of a Cortex-A57, so a newer instruction shows as unknown. Two kinds are
# never reached there: the compiler's atomics ask the CPU first, and the unwinder clears memory
# tags only for code that was built to use them.
check_instructions() {
    local code newer
    code=$(llvm-objdump --disassemble --no-show-raw-insn --mcpu=cortex-a57 "$1")
    # Only `fence::with_gpu` emits this barrier, and it is inlined, so one instance shows that all
    # its callers have it. The loom models check that it is called where it is needed.
    grep -Eq '\bdmb\s+osh$' <<<"$code" || die "$1 lacks the fence for mapped memory"
    newer=$(awk '/^[0-9a-f]+ </ { name = $2 } /<unknown>/ { print name }' <<<"$code" | sort -u)
    [[ $newer == *__aarch64_cas* ]] || die "this llvm-objdump does not tell ARMv8.1 from ARMv8.0"
    ! grep -v -e '^<__aarch64_' -e 'libunwind.*stepWithDwarf' <<<"$newer" ||
        die "the functions above have instructions beyond ARMv8.0"
    echo "$1: ARMv8.0"
}

check_linking() {
    local glibc
    glibc=$(readelf --version-info "$1" | grep -o 'GLIBC_[0-9.]*' | cut -d_ -f2 | sort -V | tail -1)
    printf '%s\n' "$glibc" $NEWEST_GLIBC | sort -VC || die "$1 needs glibc $glibc"
    [[ $(readelf --dynamic "$1") != *PATH* ]] || die "$1 has an RPATH"
    echo "$1: glibc $glibc, no RPATH"
}

run_tests() {
    local vivid guest
    need_emulator
    export STEADYFRAME_RUNNER=${EMULATOR[*]}
    export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER="${TIME_LIMIT[*]} 15m ${EMULATOR[*]}"
    vivid=$(cargo-zigbuild test "${CARGO_ARGS[@]}" --no-run --color never 2>&1 |
        sed -n 's/.*Executable tests.vivid.*(\(.*\))$/\1/p')

    # The guest leaves a core idle, so the other tests run beside it.
    cross/guest.sh "$CARGO_TARGET_DIR/$TARGET/release/steadyframe" "$vivid" \
        jetson/steadyframe-accept -- \
        "$(basename "$vivid")" --ignored --test-threads 1 &
    guest=$!
    cargo-zigbuild test "${CARGO_ARGS[@]}" || { wait $guest; exit 1; }
    wait $guest
}

need_packages build-essential libclang-dev
need_rust
need_linker
# The folder is separate from that of the native build, which may use another compiler.
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-target}/cross
# Zig would take the symbols away with the debugging information, and backtraces need them.
export CARGO_PROFILE_RELEASE_STRIP=none
# Optimising at link time would compile everything again for each test binary.
export CARGO_PROFILE_RELEASE_LTO=false

cargo-zigbuild zigbuild "${CARGO_ARGS[@]}"
(($# == 0)) || cargo-zigbuild test "${CARGO_ARGS[@]}" --no-run
[[ $* != --compile-tests ]] || exit 0

need_packages llvm
mkdir -p dist
llvm-strip --strip-debug -o "$BINARY" "$CARGO_TARGET_DIR/$TARGET/release/steadyframe"
llvm-strip --strip-debug -o "$LIBRARY" "$CARGO_TARGET_DIR/$TARGET/release/libsteadyframe_c.so"
for built in "$BINARY" "$LIBRARY"; do
    check_instructions "$built"
    check_linking "$built"
done
for injected in "$CARGO_TARGET_DIR/$TARGET"/release/build/steadyframe-*/out/libinjected.so; do
    check_linking "$injected"
done
cross/package.sh

if [[ $* == --test ]]; then
    cross/check_packages.sh
    run_tests
fi

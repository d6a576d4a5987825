#!/usr/bin/env bash
# Fails if the library's Rust API has a breaking change since release 1.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/tools.sh

RELEASE=99fd43a1edd67b1ab0a3a8d4336cda5202f78434

CARGO_TARGET_DIR=$(realpath -m "${CARGO_TARGET_DIR:-target}")
export CARGO_TARGET_DIR
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

has_release() { git cat-file -e "$RELEASE^{commit}" 2>/dev/null; }

unpack_release() {
    if ! has_release && [[ $(git rev-parse --is-shallow-repository) == true ]]; then
        git fetch --quiet --depth=1 origin $RELEASE || true
    fi
    has_release || die "release 1 (commit $RELEASE) is not in this checkout: use a full clone"
    mkdir "$scratch/release"
    git archive $RELEASE | tar -x -C "$scratch/release"
    # The two versions share a target folder, so that their dependencies are compiled once. With
    # the same version number, Cargo would mistake the files of one for those of the other.
    sed -i '0,/^version = "\(.*\)"/s//version = "\1+released"/' "$scratch/release/Cargo.toml"
}

# Rustdoc's JSON is unstable, and needs RUSTC_BOOTSTRAP. Only rustdoc gets that variable, because
# Cargo would compile most dependencies again if it saw it.
write_rustdoc_wrapper() {
    cat >"$scratch/rustdoc" <<'END'
#!/bin/sh
RUSTC_BOOTSTRAP=1 exec rustdoc "$@"
END
    chmod +x "$scratch/rustdoc"
}

# describe_api FOLDER JSON CARGO_ARG...
describe_api() {
    local written=$CARGO_TARGET_DIR/doc/steadyframe.json
    # Cargo would not run rustdoc if it found the HTML pages.
    rm -rf "$written" "$CARGO_TARGET_DIR/doc/steadyframe"
    RUSTDOC=$scratch/rustdoc cargo rustdoc --quiet --manifest-path "$1/Cargo.toml" --lib "${@:3}" -- \
        -Zunstable-options --output-format=json --document-private-items --document-hidden-items \
        --cap-lints=allow
    mv "$written" "$2"
}

# compare CARGO_ARG...
compare() {
    echo "The API with ${*:-the default features}:"
    describe_api "$scratch/release" "$scratch/released.json" "$@"
    describe_api . "$scratch/current.json" --locked "$@"
    # A minor release may add but not break. Left to the version numbers, 0.2 could break anything.
    "$TOOLS/semver-checks/bin/cargo-semver-checks" semver-checks --release-type minor \
        --baseline-rustdoc "$scratch/released.json" --current-rustdoc "$scratch/current.json"
}

unpack_release
need_packages build-essential libclang-dev
need_semver_checks
write_rustdoc_wrapper
compare
compare --no-default-features

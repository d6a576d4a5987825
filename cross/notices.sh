#!/usr/bin/env bash
# Prints the licence notices of the crates that steadyframe is built from, for Rust's TARGET.
# Most licences ask that their notice goes with a binary, so the packages and the wheels carry this.
set -euo pipefail
(($# == 1)) || { echo "usage: cross/notices.sh TARGET" >&2 && exit 2; }
cd "$(dirname "$0")/.."

echo "steadyframe is under LICENSE-MIT or LICENSE-APACHE, as you choose. It is built from these."
echo "This software is based in part on the work of the Independent JPEG Group."
cargo tree --locked --workspace --target "$1" --edges normal,no-proc-macro \
    --prefix none --format '{p} {l}' | grep -v -e '^steadyframe[ -]' -e '(\*)$' -e '^$' | sort -u |
    while read -r name version licence; do
        printf '\n== %s %s: %s\n\n' "$name" "$version" "$licence"
        for notice in "${CARGO_HOME:-$HOME/.cargo}"/registry/src/*/"$name-${version#v}"/{LICEN[CS]E,COPYING,NOTICE}*; do
            # The Apache licence's text is there already.
            [[ ! -f $notice || $notice == *APACHE* ]] || cat "$notice"
        done
    done

#!/usr/bin/env bash
# Runs tests as `cargo test ARG...` would, but ends a test that hangs.
#
# With cargo-nextest each test has its own limit, which .config/nextest.toml sets. Without it, the
# limit is on each test binary, and the binary names a test that has run for over a minute.
set -euo pipefail
cd "$(dirname "$0")/.."

if cargo nextest --version &>/dev/null; then
    exec cargo nextest run --locked "$@"
fi
runner='["timeout", "--foreground", "--verbose", "--kill-after=10", "30m"]'
exec cargo test --locked --config "target.'cfg(all())'.runner = $runner" "$@"

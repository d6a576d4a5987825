#!/usr/bin/env bash
# Opens the report's page and the live page in Chromium.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/tools.sh

need_browser
cargo build --locked --workspace --all-targets
scripts/test.sh --workspace --test command -- --ignored page::

built=$(realpath "${CARGO_TARGET_DIR:-target}/debug")
STEADYFRAME=$built/steadyframe STEADYFRAME_LIBRARY=$built/libsteadyframe_c.so PYTHONPATH=python \
    limited 15m "$TOOLS/browser/bin/python" tests/browser/test_live_page.py "$@"

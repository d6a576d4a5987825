#!/usr/bin/env bash
# Lints the shell scripts, the Python programs and the live page, and checks their format and types.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/tools.sh

need_packages shellcheck
need_python
need_biome
PATH=$TOOLS/python/bin:$PATH

shellcheck --external-sources .ci/run benches/culprits/programs/*.sh capi/*.sh cross/*.sh \
    cross/package/* kernels/*.sh scripts/*.sh jetson/steadyframe-{tune,accept}
"$TOOLS/biome/bin/biome" check --error-on-warnings
ruff check
ruff format --check
mypy --strict benches cross examples kernels python ros scripts setup.py

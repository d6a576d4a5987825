#!/usr/bin/env bash
# Installs the Python package as a user would, outside the checkout, and tests what was installed.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/tools.sh

repository=$PWD
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
CARGO_TARGET_DIR=$(realpath -m "${CARGO_TARGET_DIR:-target}")
export CARGO_TARGET_DIR
export STEADYFRAME=$CARGO_TARGET_DIR/debug/steadyframe
# Any of these could have the tests pass on something other than what pip built and installed.
unset PYTHONPATH STEADYFRAME_LIBRARY STEADYFRAME_PREBUILT_LIBRARY

# install_fresh NAME PYTHON NUMPY PACKAGE: makes the environment $scratch/NAME from $TOOLS/PYTHON.
# NumPy's release is only a constraint, so NumPy is missing unless the package asks for it.
install_fresh() {
    "$TOOLS/$2/bin/python" -m venv "$scratch/$1"
    echo "numpy==$3" >"$scratch/$1/constraints.txt"
    pip_install "$scratch/$1" --constraint "$scratch/$1/constraints.txt" "$4"
}

# check_wheel PYTHON NUMPY
check_wheel() {
    echo "Testing the wheel on $1, with NumPy $2"
    install_fresh "$1" "$1" "$2" "$wheel"
    # The fault handler prints where a test was, if the library crashes the interpreter.
    limited 10m "$scratch/$1/bin/python" -X faulthandler \
        -m unittest discover -s "$repository/tests/python" -p 'test_*.py'
}

# The examples' libraries are too large to install each time, so a fresh environment borrows them.
check_examples() {
    local environment=$scratch/examples packages
    echo "Testing the examples"
    need_examples_python
    "$TOOLS/examples-python/bin/python" -m venv --without-pip "$environment"
    packages=$(echo "$environment"/lib/python*/site-packages)
    echo "$TOOLS"/examples-python/lib/python*/site-packages >"$packages/borrowed.pth"
    pip_install "$environment" "$wheel"
    limited 10m "$environment/bin/python" "$repository/tests/python/examples.py" "$STEADYFRAME"
}

# The oldest Python has the oldest pip and setuptools, which are the likeliest to refuse setup.py.
check_install_from_git() {
    echo "Installing from git"
    snapshot_repository "$scratch/repository"
    # Most dependencies that the tests have built will do, and optimising would take minutes.
    STEADYFRAME_CARGO_FLAGS='--config profile.dev.package.steadyframe.opt-level=0' \
        install_fresh from-git python-3.6 1.19.5 "git+file://$scratch/repository"
    rm -rf "$scratch/repository"
    limited 5m "$scratch/from-git/bin/python" "$repository/cross/try_python.py" "$scratch/from-git"
}

need_supported_pythons
cargo build --locked --workspace --all-targets
STEADYFRAME_PREBUILT_LIBRARY=$CARGO_TARGET_DIR/debug/libsteadyframe_c.so build_wheel "$scratch"
wheel=$(echo "$scratch"/steadyframe-*-py3-none-linux_"$(uname -m)".whl)

cd "$scratch"
check_wheel python-3.6 1.19.5
check_wheel python-3.15 2.6.0
check_examples
# This comes last, because it leaves an unoptimised library in the target folder until the next build.
check_install_from_git

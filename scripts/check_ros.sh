#!/usr/bin/env bash
# Tests the ROS 2 node against real rclpy and Fast DDS, on each distribution that PyPI has. With
# arguments, it runs that Python command line in the newest one instead, as for benches/ros.py.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/tools.sh

# isolated COMMAND...: DDS then has only a loopback interface and shared memory of its own, so that it
# neither finds nor disturbs any other ROS system.
isolated() {
    local as_user=()
    ((EUID == 0)) || as_user=(--map-root-user)
    unshare "${as_user[@]}" --net --mount --ipc \
        bash -ec 'ip link set lo up; mount -t tmpfs tmpfs /dev/shm; exec "$@"' - "$@"
}

need_ros
repository=$PWD
target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
unset PYTHONPATH STEADYFRAME_LIBRARY "${!ROS_@}" "${!RMW_@}" "${!FASTDDS_@}" "${!FASTRTPS_@}"
export ROS_HOME=$scratch/ros

if (($# > 0)); then
    cargo build --locked --release --workspace
    PYTHONPATH=$repository/python STEADYFRAME_LIBRARY=$target/release/libsteadyframe_c.so \
        isolated "$TOOLS/ros-kilted/bin/python" "$@"
    exit
fi

cargo build --locked --workspace --all-targets
mkdir -p "$scratch/workspace/src"
snapshot_repository "$scratch/workspace/src/steadyframe"
cd "$scratch/workspace"

# test_on DISTRIBUTION COLCON_FLAG...
test_on() {
    echo "Testing the node on ROS 2 $*"
    local environment=$TOOLS/ros-$1
    rm -rf build install
    # The tests use what colcon has installed, and not the checkout.
    PATH=$environment/bin:$PATH STEADYFRAME_PREBUILT_LIBRARY=$target/debug/libsteadyframe_c.so \
        limited 5m colcon build "${@:2}" >/dev/null
    (
        set +u
        # shellcheck source=/dev/null
        source install/local_setup.sh
        PATH=$environment/bin:$PATH isolated "${TIME_LIMIT[@]}" 10m \
            python -X faulthandler -m unittest discover -s "$repository/tests/ros"
    )
}

test_on jazzy
test_on kilted --symlink-install

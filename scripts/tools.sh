# shellcheck shell=bash
# Functions that install what the other scripts need. Source this file.
# Everything but Debian's packages goes into $TOOLS, which can be deleted at any time.

TOOLS=${STEADYFRAME_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/steadyframe}
REPOSITORY=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")

die() {
    echo "error: $*" >&2
    exit 1
}

as_root() {
    if ((EUID == 0)); then
        "$@"
    else
        command -v sudo >/dev/null || die "as root, run: $*"
        sudo "$@"
    fi
}

# Followed by a duration and a program, this ends the program if it hangs. Ctrl-C still reaches it.
TIME_LIMIT=(timeout --foreground --verbose --kill-after=10)

# limited DURATION PROGRAM ARG...
limited() { "${TIME_LIMIT[@]}" "$@"; }

# exclusively LOCK COMMAND...: waits until no other script holds LOCK. CI fetches tools in the
# background, so two scripts may want the same one at once.
exclusively() {
    mkdir -p "$TOOLS/.locks"
    (
        flock 9
        "${@:2}" 9>&-
    ) 9>"$TOOLS/.locks/$1"
}

# Updating takes several seconds, so lists that are less than an hour old will do.
update_package_lists() {
    local stamp=$TOOLS/.package-lists-updated
    # The stamp can outlive the lists, when a fresh container is given an earlier tools folder.
    if [[ -n $(find "$stamp" -mmin -60 2>/dev/null) ]] &&
        compgen -G '/var/lib/apt/lists/*Packages*' >/dev/null; then
        return 0
    fi
    as_root apt-get update -qq
    touch "$stamp"
}

install_packages() {
    echo "Installing $*" >&2
    update_package_lists
    as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq -y --no-install-recommends "$@" >/dev/null
}

# need_packages NAME...: Debian or Ubuntu packages.
need_packages() {
    if ! command -v dpkg-query >/dev/null; then
        echo "This is not Debian or Ubuntu: assuming that you have installed: $*" >&2
        return
    fi
    local name missing=()
    for name in "$@"; do
        [[ $(dpkg-query -W -f='${db:Status-Status}' "$name" 2>/dev/null) == installed ]] ||
            missing+=("$name")
    done
    ((${#missing[@]})) || return 0
    exclusively apt install_packages "${missing[@]}"
}

# install_once NAME COMMAND...: runs COMMAND to fill $TOOLS/NAME, unless that same command has.
install_once() { exclusively "$1" install_unless_installed "$@"; }

install_unless_installed() {
    local directory=$TOOLS/$1
    shift
    [[ $(cat "$directory/.installed" 2>/dev/null) == "$*" ]] && return
    rm -rf "$directory"
    "$@" >&2
    echo "$*" >"$directory/.installed"
}

# pip_install ENVIRONMENT ARG...
pip_install() {
    "$1/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile "${@:2}"
}

create_venv() {
    need_packages python3 python3-venv
    python3 -m venv "$TOOLS/$1"
    pip_install "$TOOLS/$1" "${@:2}"
}

create_conda_environment() {
    local conda
    conda=$(command -v micromamba || command -v mamba || command -v conda) ||
        die "$1 comes from conda-forge: put micromamba, mamba or conda on your PATH"
    exclusively conda \
        "$conda" create --quiet --yes --prefix "$TOOLS/$1" --override-channels -c conda-forge "${@:2}"
}

# need_pypi NAME PACKAGE...: a virtual environment in $TOOLS/NAME.
need_pypi() { install_once "$1" create_venv "$@"; }

# need_conda NAME PACKAGE...: a conda-forge environment in $TOOLS/NAME.
need_conda() { install_once "$1" create_conda_environment "$@"; }

# Without G_SLICE, QEMU 7.2 can deadlock in GLib's allocator when a program with threads forks.
EMULATOR=(env G_SLICE=always-malloc qemu-aarch64 -cpu cortex-a57 -L /usr/aarch64-linux-gnu)

need_emulator() { need_packages qemu-user libc6-arm64-cross; }

# as_aarch64 PROGRAM ARG...: runs it, on an emulated Cortex-A57 unless this machine can.
as_aarch64() {
    if [[ $(uname -m) == aarch64 ]]; then
        limited 5m "$@"
    else
        need_emulator
        limited 5m "${EMULATOR[@]}" "$@"
    fi
}

unpack_package() {
    local scratch
    scratch=$(mktemp -d)
    exclusively apt update_package_lists
    (cd "$scratch" && apt-get download -qq -o APT::Sandbox::User="$(id -un)" "$1")
    dpkg-deb --extract "$scratch"/*.deb "$TOOLS/$1"
    rm -rf "$scratch"
}

# need_unpacked NAME: a Debian package in $TOOLS/NAME. Installing a server would start it.
need_unpacked() { install_once "$1" unpack_package "$1"; }

# private_apt STATE ARCHITECTURE PROGRAM ARG...: runs apt-get or apt-cache with the machine's
# sources, but as if nothing were installed. The lists and the downloads go into the folder STATE.
private_apt() {
    local state=$1/apt-$2
    mkdir -p "$state"/{lists,archives}/partial
    touch "$state/status"
    "$3" -qq -o APT::Architecture="$2" -o APT::Architectures="$2" -o Dir::Cache="$state" \
        -o Dir::State="$state" -o Dir::State::status="$state/status" \
        -o APT::Sandbox::User="$(id -un)" "${@:4}"
}

# unpack_with_dependencies STATE ARCHITECTURE DIRECTORY PACKAGE...
unpack_with_dependencies() {
    local package
    private_apt "$1" "$2" apt-get update
    private_apt "$1" "$2" apt-get install --download-only --no-install-recommends "${@:4}"
    mkdir -p "$3"
    for package in "$1/apt-$2"/archives/*.deb; do
        dpkg-deb --extract "$package" "$3"
        rm "$package"
    done
}

create_aarch64_python() {
    local state
    state=$(mktemp -d)
    unpack_with_dependencies "$state" arm64 "$TOOLS/aarch64-python" "$@"
    rm -rf "$state"
}

# Debian's arm64 Python and NumPy, with the libraries that they need.
need_aarch64_python() { install_once aarch64-python create_aarch64_python python3 python3-numpy; }

# The linters, and what our Python needs. This old imageio is here for the photographs in its wheel.
need_python() {
    need_pypi python ruff==0.17.8 mypy==2.5.0 numpy==2.4.6 opencv-python-headless==5.1.0.95 \
        pillow==13.0.0 imageio==2.9.0 iceoryx2==0.10.0 types-setuptools==84.2.0.20261229
}

# Playwright drives Debian's Chromium, and so downloads no browser of its own.
need_browser() {
    need_packages chromium
    need_pypi browser playwright==1.66.1 numpy==2.4.6 pillow==13.0.0
}

# The linter and formatter of JavaScript and CSS.
need_biome() { need_conda biome biome=2.4.10; }

create_oldest_python() {
    create_conda_environment "$1" python=3.9 pip
    pip_install "$TOOLS/$1" "${@:2}"
}

# The oldest Python that iceoryx2 imports on, with the NumPy of JetPack 6's Ubuntu.
need_oldest_python() {
    install_once oldest-python create_oldest_python oldest-python numpy==1.21.5 iceoryx2==0.10.0
}

# The oldest and the newest Python that our package supports. The oldest is JetPack 4's.
need_supported_pythons() {
    need_conda python-3.6 python=3.6
    need_conda python-3.15 python=3.15
}

# create_examples_python REQUIREMENTS CHECKSUM: only install_once looks at the checksum.
create_examples_python() { create_venv examples-python --requirement "$REPOSITORY/$1"; }

# What the Python examples import. A change in the list has it installed again.
need_examples_python() {
    local list=tests/python/requirements.txt
    install_once examples-python create_examples_python $list "$(sha256sum <"$REPOSITORY/$list")"
}

create_ros() {
    create_conda_environment "$1" python=3.12 pip
    pip_install "$TOOLS/$1" "${@:2}"
}

# rclpy and Fast DDS of two distributions, with colcon. These wheels name no author, so they are pinned
# and serve only the tests. The NumPy of the first is that of JetPack 7's Ubuntu.
need_ros() {
    local others=(colcon-core==0.21.3 colcon-ros==0.5.0 setuptools==79.0.1 onnxruntime==1.32.0 onnx==1.24.0)
    need_packages iproute2 util-linux
    install_once ros-jazzy create_ros ros-jazzy ros-rclpy==7.1.6 ros-rmw-fastrtps-cpp==8.4.3 \
        ros-{sensor,diagnostic}-msgs==5.3.6 numpy==1.26.4 "${others[@]}"
    install_once ros-kilted create_ros ros-kilted ros-rclpy==9.1.2 ros-rmw-fastrtps-cpp==9.3.3 \
        ros-{sensor,diagnostic}-msgs==5.5.1 numpy==2.6.0 "${others[@]}"
}

# An older pip would copy the whole checkout before it builds a wheel, with cargo's target folder.
need_pip() { need_pypi pip 'pip>=21.3'; }

# build_wheel FOLDER: writes the Python package's wheel there. setup.py says what it reads.
build_wheel() {
    need_pip
    "$TOOLS/pip/bin/python" -m pip wheel --disable-pip-version-check --no-deps --wheel-dir "$1" \
        "$REPOSITORY"
}

# snapshot_repository FOLDER: makes a git repository of the checkout, with its uncommitted changes.
snapshot_repository() {
    mkdir "$1"
    git -C "$REPOSITORY" ls-files -z --cached --others --exclude-standard |
        tar -C "$REPOSITORY" --null --files-from=- --ignore-failed-read -c | tar -x -C "$1"
    git -C "$1" init --quiet
    git -C "$1" add --all
    git -C "$1" -c user.name=test -c user.email=test@localhost commit --quiet --message Snapshot
}

# GStreamer with its usual plug-ins, the headers for the tests' server and mocks, and ffmpeg.
need_gstreamer() {
    need_packages gstreamer1.0-plugins-{base,good,bad,ugly} gstreamer1.0-libav ffmpeg pkgconf \
        libgstreamer-plugins-base1.0-dev libgstrtspserver-1.0-dev
}

# JetPack 4's series of GStreamer.
need_oldest_gstreamer() { need_conda gstreamer-1.14 {gstreamer,gst-plugins-{base,good}}=1.14; }

# JetPack 4's own compiler: later ones write PTX that its driver refuses.
need_oldest_nvrtc() { need_conda nvrtc --no-deps cudatoolkit=10.2; }

need_newest_nvrtc() {
    need_pypi nvrtc-13 nvidia-cuda-{nvrtc==13.0.88,runtime==13.0.96,cccl==13.0.85}
}

# It takes two assemblers to cover every Jetson.
need_ptxas() { need_pypi ptxas nvidia-cuda-nvcc-cu11==11.8.89 nvidia-cuda-nvcc==13.0.88; }

need_nvcc() { need_conda nvcc cuda-nvcc-impl=12.6 cuda-cudart-dev=12.6; }

# Puts cargo-nextest on the PATH, unless it is there.
need_nextest() {
    ! cargo nextest --version &>/dev/null || return 0
    need_conda nextest cargo-nextest=0.9.132
    PATH=$PATH:$TOOLS/nextest/bin
}

# compile_crate NAME CRATE: installs a program from crates.io into $TOOLS/NAME. It is not optimised,
# because that would take far longer than it saves in a few runs.
compile_crate() {
    CARGO_PROFILE_RELEASE_OPT_LEVEL=0 CARGO_PROFILE_RELEASE_LTO=off \
        env -u CARGO_TARGET_DIR cargo install --quiet --locked --root "$TOOLS/$1" "$2"
}

# Each release of cargo-semver-checks reads the rustdoc JSON of a few Rust releases only, and says
# so if it meets another.
need_semver_checks() {
    install_once semver-checks compile_crate semver-checks cargo-semver-checks@0.51.0
}

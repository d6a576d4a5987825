# shellcheck shell=bash
# Functions that install what the other scripts need. Source this file.
# Everything but Debian's packages goes into $TOOLS, which can be deleted at any time.

TOOLS=${STEADYFRAME_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/steadyframe}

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

create_venv() {
    need_packages python3 python3-venv
    python3 -m venv "$TOOLS/$1"
    "$TOOLS/$1/bin/pip" install --quiet --disable-pip-version-check --no-compile "${@:2}"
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

# The linters, and what our Python needs. This old imageio is here for the photographs in its wheel.
need_python() {
    need_pypi python ruff==0.17.8 mypy==2.5.0 numpy==2.4.6 opencv-python-headless==5.1.0.95 \
        pillow==13.0.0 imageio==2.9.0 iceoryx2==0.10.0
}

create_oldest_python() {
    create_conda_environment "$1" python=3.9 pip
    "$TOOLS/$1/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile "${@:2}"
}

# The oldest Python that iceoryx2 imports on, with the NumPy of JetPack 6's Ubuntu.
need_oldest_python() {
    install_once oldest-python create_oldest_python oldest-python numpy==1.21.5 iceoryx2==0.10.0
}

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

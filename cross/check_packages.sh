#!/usr/bin/env bash
# Unpacks the packages in dist/, and tries what is in them. cross/build.sh --test calls it.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/tools.sh

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

compile() { "$TOOLS/zig/bin/python" -m ziglang cc -target aarch64-linux-gnu.2.27 "$@"; }

# check ROOT PREFIX UNITS
check() {
    local root=$1 prefix=$1$2 file flags complaints
    for file in man/man1/steadyframe{,-run,-doctor}.1.gz bash-completion/completions/steadyframe \
        steadyframe/prometheus/rules.yml; do
        [[ -s $prefix/share/$file ]] || die "$prefix/share/$file is missing"
    done
    diff --recursive --brief docs "$prefix/share/doc/steadyframe/docs"
    grep -q '^Permission is hereby granted' "$prefix/share/doc/steadyframe/copyright"
    bash -n "$prefix/share/bash-completion/completions/steadyframe"
    shellcheck "$prefix"/bin/steadyframe-*

    # The service's own job, but for its camera, its GPU and its port.
    as_aarch64 "$prefix/bin/steadyframe" run --config "$root/etc/steadyframe/steadyframe.toml" \
        --source synthetic --backend cpu --metrics 0 --size 320x240 --frames 10 --unpaced \
        --deadline 1h --json "$scratch/run.json" --record "$scratch/recordings" | grep 'All 10 frames kept'

    read -ra flags < <(pkg-config --with-path="$prefix/lib/pkgconfig" --define-variable=prefix="$prefix" \
        --cflags --libs steadyframe)
    compile capi/tests/without_gpu.c -o "$scratch/c" "${flags[@]}"
    LD_LIBRARY_PATH=$prefix/lib as_aarch64 "$scratch/c"

    compile -shared tests/watch/scripted_cupti.c -o "$scratch/libcupti.so"
    compile -rdynamic tests/watch/scripted_{program,clock}.c "$scratch/libcupti.so" -o "$scratch/program"
    as_aarch64 "$prefix/bin/steadyframe" watch --cupti "$scratch/libcupti.so" --hang-limit 1h -- \
        bash -c 'source scripts/tools.sh && as_aarch64 "$@"' - "$scratch/program" frames 2>&1 |
        grep 'cause: .*it waited'

    # It needs the system's own units beside ours, and only warns of a wrong key.
    mkdir -p "$root/usr/lib/systemd"
    cp -R /lib/systemd/system "$root/usr/lib/systemd"
    complaints=$(systemd-analyze verify --man=no --root="$root" "$root$3"/steadyframe*.service 2>&1)
    [[ -z $complaints ]] || die "$complaints"
}

# check_python PACKAGES ROOT: imports steadyframe from the folder PACKAGES in an aarch64 Python.
# The module and its library must both come from inside ROOT.
check_python() {
    local system=$TOOLS/aarch64-python libraries loader
    # BLAS and LAPACK are named, because only an installation would link them into the usual folder.
    libraries=$(printf '%s:' "$system"/{lib/aarch64-linux-gnu,usr/lib/aarch64-linux-gnu{,/blas,/lapack}})
    # This Python's own loader matches its C library, which the emulator's need not.
    loader=$(find "$system" -type f -name ld-linux-aarch64.so.1)
    PYTHONHOME=$system/usr PYTHONPATH=$1 PYTHONDONTWRITEBYTECODE='' STEADYFRAME_LIBRARY='' \
        as_aarch64 "$loader" --library-path "${libraries%:}" \
        "$system/usr/bin/python3" cross/try_python.py "$2"
}

check_python_in_deb() {
    local packages=$scratch/deb/usr/lib/python3/dist-packages
    check_python "$packages" "$scratch/deb"
    [[ -d $packages/steadyframe/__pycache__ ]] || die "Python wrote no cache for the removal to find"
    DPKG_ROOT=$scratch/deb "$scratch/deb/DEBIAN/prerm" remove
    [[ ! -e $packages/steadyframe/__pycache__ ]] || die "a removal would leave Python's cache behind"
}

# check_wheel WHEEL
check_wheel() {
    local packages=$scratch/wheel
    pip_install "$TOOLS/pip" --no-deps --platform linux_aarch64 --python-version 3.6 \
        --target "$packages" "$1"
    grep -q '^Permission is hereby granted' "$packages/steadyframe/NOTICES"
    check_python "$packages" "$packages"
}

need_aarch64_python
need_pip
need_packages systemd shellcheck binutils pkgconf
[[ $(ar t dist/*.deb | xargs) == "debian-binary control.tar.xz data.tar.xz" ]] ||
    die "Ubuntu 18.04 might not open the .deb"
dpkg-deb --raw-extract dist/*.deb "$scratch/deb"
check "$scratch/deb" /usr /lib/systemd/system
check_python_in_deb

tar -xzf dist/*.tar.gz --strip-components=1 -C "$scratch"
cmp dist/*_aarch64.whl "$scratch"/*.whl
check_wheel "$scratch"/*.whl
DESTDIR=$scratch/tar "$scratch/install.sh"
check "$scratch/tar" /usr/local /usr/local/lib/systemd/system
echo '# mine' >>"$scratch/tar/etc/steadyframe/steadyframe.toml"
DESTDIR=$scratch/tar "$scratch/install.sh"
grep -q mine "$scratch/tar/etc/steadyframe/steadyframe.toml" || die "an upgrade lost the config file"

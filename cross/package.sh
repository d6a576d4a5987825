#!/usr/bin/env bash
# Packs dist/steadyframe-aarch64, with all that goes on a board, as a .deb and a tarball.
# It also packs the Python package as a wheel. cross/build.sh calls it.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/tools.sh

BINARY=dist/steadyframe-aarch64
LIBRARY=dist/libsteadyframe-aarch64.so
VERSION=$(sed -n '0,/^version = "\(.*\)"/s//\1/p' Cargo.toml)
WHEEL=dist/steadyframe-$VERSION-py3-none-linux_aarch64.whl
MAINTAINER=${DEBEMAIL:-steadyframe developers <root@localhost>}

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
umask 022

# lay_out PREFIX ROOT INSTALLED: what is under /usr goes into PREFIX, which on the board will be
# INSTALLED, and the rest into ROOT.
lay_out() {
    local doc=$1/share/doc/steadyframe
    install -D "$BINARY" "$1/bin/steadyframe"
    capi/install.sh "$LIBRARY" "$3" "$1"
    install -D -m 644 -t "$doc/examples" examples/*.*
    install -t "$1/bin" jetson/steadyframe-{tune,accept}
    install -D -m 644 -t "$2/lib/systemd/system" jetson/*.service
    install -D -m 644 -t "$2/etc/steadyframe" jetson/steadyframe.toml
    install -D -m 644 -t "$1/share/steadyframe/prometheus" jetson/prometheus/rules.yml
    install -D -m 644 -t "$doc" README.md LICENSE-*
    find docs -type f -exec install -D -m 644 {} "$doc"/{} \;
    cross/notices.sh aarch64-unknown-linux-gnu >"$doc/copyright"
    as_aarch64 "$BINARY" write-manual "$1/share"
    gzip -9n "$1"/share/man/man1/*.1
}

# lay_out_python PREFIX: every Python 3 of Debian's and Ubuntu's looks in this one folder.
lay_out_python() {
    local package=$1/lib/python3/dist-packages/steadyframe
    install -D -m 644 -t "$package" python/steadyframe/{*.py,py.typed}
    install -D -m 644 -t "$package/ros" python/steadyframe/ros/*.py
    install -D -m 644 -t "$1/share/steadyframe/launch" ros/launch/*.py
    ln -s --relative "$1/lib/libsteadyframe.so.1" "$package"
}

write_deb() {
    local root=$scratch/deb
    lay_out "$root/usr" "$root" /usr
    lay_out_python "$root/usr"
    install -D -t "$root/DEBIAN" cross/package/{postinst,prerm}
    echo /etc/steadyframe/steadyframe.toml >"$root/DEBIAN/conffiles"
    cat >"$root/DEBIAN/control" <<END
Package: steadyframe
Version: $VERSION
Architecture: arm64
Maintainer: $MAINTAINER
Installed-Size: $(du -sk "$root" | cut -f1)
Depends: libc6 (>= 2.27), passwd
Recommends: python3-numpy
Suggests: gstreamer1.0-plugins-base, gstreamer1.0-plugins-good, gstreamer1.0-plugins-bad, gstreamer1.0-libav
Section: video
Priority: optional
Description: zero-copy camera frame pipeline for NVIDIA Jetson
 It holds every frame against a deadline, and explains a late one down to the
 API call and its cause. It needs the CUDA driver, but no toolkit.
END
    # Ubuntu 18.04's dpkg cannot be relied on for zstd, which later ones default to.
    dpkg-deb -Zxz --root-owner-group --build "$root" "dist/steadyframe_${VERSION}_arm64.deb"
}

write_tarball() {
    local name=steadyframe-$VERSION-aarch64
    local root=$scratch/$name
    lay_out "$root" "$root" /usr/local
    sed -i 's|/usr/bin/|/usr/local/bin/|' "$root"/lib/systemd/system/*.service
    mv "$root"/share/zsh/{vendor-completions,site-functions}
    install -t "$root" cross/package/{install.sh,postinst}
    install -m 644 -t "$root" "$WHEEL"
    tar --owner=0 --group=0 --sort=name -czf "dist/$name.tar.gz" -C "$scratch" "$name"
}

need_packages xz-utils
rm -f dist/steadyframe_*_arm64.deb dist/steadyframe-*-aarch64.tar.gz dist/steadyframe-*_aarch64.whl
STEADYFRAME_PREBUILT_LIBRARY=$PWD/$LIBRARY build_wheel dist >/dev/null
write_deb >/dev/null
write_tarball
ls dist/*.deb dist/*.tar.gz "$WHEEL"

#!/usr/bin/env bash
# Packs dist/steadyframe-aarch64, with all that goes on a board, as a .deb and a tarball.
# cross/build.sh calls it.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/tools.sh

BINARY=dist/steadyframe-aarch64
VERSION=$(sed -n '0,/^version = "\(.*\)"/s//\1/p' Cargo.toml)
MAINTAINER=${DEBEMAIL:-steadyframe developers <root@localhost>}

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
umask 022

# Most licences ask that their notice goes with a binary.
write_copyright() {
    local name version licence notice
    echo "steadyframe is under LICENSE-MIT or LICENSE-APACHE, as you choose. It is built from these."
    cargo tree --locked --target aarch64-unknown-linux-gnu --edges normal,no-proc-macro \
        --prefix none --format '{p} {l}' | grep -v -e '^steadyframe ' -e '(\*)$' | sort -u |
        while read -r name version licence; do
            printf '\n== %s %s: %s\n\n' "$name" "$version" "$licence"
            for notice in "${CARGO_HOME:-$HOME/.cargo}"/registry/src/*/"$name-${version#v}"/{LICEN[CS]E,COPYING,NOTICE}*; do
                # The Apache licence's text is there already.
                [[ ! -f $notice || $notice == *APACHE* ]] || cat "$notice"
            done
        done
}

# lay_out PREFIX ROOT INSTALLED: what is under /usr goes into PREFIX, which on the board will be
# INSTALLED, and the rest into ROOT.
lay_out() {
    local doc=$1/share/doc/steadyframe
    install -D "$BINARY" "$1/bin/steadyframe"
    capi/install.sh dist/libsteadyframe-aarch64.so "$3" "$1"
    install -D -m 644 -t "$doc/examples" examples/*.*
    install -t "$1/bin" jetson/steadyframe-{tune,accept}
    install -D -m 644 -t "$2/lib/systemd/system" jetson/*.service
    install -D -m 644 -t "$2/etc/steadyframe" jetson/steadyframe.toml
    install -D -m 644 -t "$1/share/steadyframe/prometheus" jetson/prometheus/rules.yml
    install -D -m 644 -t "$doc" README.md LICENSE-*
    find docs -type f -exec install -D -m 644 {} "$doc"/{} \;
    write_copyright >"$doc/copyright"
    as_aarch64 "$BINARY" write-manual "$1/share"
    gzip -9n "$1"/share/man/man1/*.1
}

write_deb() {
    local root=$scratch/deb
    lay_out "$root/usr" "$root" /usr
    install -D -t "$root/DEBIAN" cross/package/{postinst,prerm}
    echo /etc/steadyframe/steadyframe.toml >"$root/DEBIAN/conffiles"
    cat >"$root/DEBIAN/control" <<END
Package: steadyframe
Version: $VERSION
Architecture: arm64
Maintainer: $MAINTAINER
Installed-Size: $(du -sk "$root" | cut -f1)
Depends: libc6 (>= 2.27), passwd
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
    tar --owner=0 --group=0 --sort=name -czf "dist/$name.tar.gz" -C "$scratch" "$name"
}

need_packages xz-utils
rm -f dist/steadyframe_*_arm64.deb dist/steadyframe-*-aarch64.tar.gz
write_deb >/dev/null
write_tarball
ls dist/*.deb dist/*.tar.gz

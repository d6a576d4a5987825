#!/bin/sh
# Installs this folder into /usr/local, and keeps an existing config file. With DESTDIR it only copies.
set -eu
cd "$(dirname "$0")"
to=${DESTDIR:-}
[ -n "$to" ] || [ "$(id -u)" = 0 ] || { echo "error: run this with sudo" >&2 && exit 1; }

umask 022
mkdir -p "$to/usr/local/bin" "$to/etc/steadyframe"
# With modes of their own, since the service's user must read them whatever the unpacking left.
install -t "$to/usr/local/bin" bin/*
find lib share include -type f -exec install -D -m 644 {} "$to/usr/local/{}" \;
find lib -type l -exec cp -Pf {} "$to/usr/local/{}" \;
[ -e "$to/etc/steadyframe/steadyframe.toml" ] ||
    install -m 644 -t "$to/etc/steadyframe" etc/steadyframe/steadyframe.toml
[ -n "$to" ] || ./postinst configure
echo "Installed. Try: steadyframe doctor"
echo "For Python, run: python3 -m pip install" "$PWD"/steadyframe-*.whl

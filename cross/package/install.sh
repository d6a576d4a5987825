#!/bin/sh
# Installs this folder into /usr/local, and keeps an existing config file. With DESTDIR it only copies.
set -eu
cd "$(dirname "$0")"
to=${DESTDIR:-}
[ -n "$to" ] || [ "$(id -u)" = 0 ] || { echo "error: run this with sudo" >&2 && exit 1; }

umask 022
mkdir -p "$to/usr/local" "$to/etc/steadyframe"
# Each file is replaced, since a running program cannot be written to.
cp -Rf bin lib share "$to/usr/local"
[ -e "$to/etc/steadyframe/steadyframe.toml" ] || cp etc/steadyframe/steadyframe.toml "$to/etc/steadyframe"
[ -n "$to" ] || ./postinst configure
echo "Installed. Try: steadyframe doctor"

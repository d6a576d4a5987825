#!/usr/bin/env bash
# Lays out the C interface. LIBRARY is cargo's libsteadyframe_c.so. Programs will find it under
# PREFIX; the files go into FOLDER, if that is another.
set -euo pipefail
(($# == 2 || $# == 3)) || { echo "usage: capi/install.sh LIBRARY PREFIX [FOLDER]" >&2 && exit 2; }
root=$(dirname "$0")/.. prefix=$(realpath -ms "$2") folder=${3:-$2}

install -D -m 644 "$1" "$folder/lib/libsteadyframe.so.1"
ln -sf libsteadyframe.so.1 "$folder/lib/libsteadyframe.so"
install -D -m 644 -t "$folder/include" "$root"/include/steadyframe.{h,cuh}
install -D -m 644 /dev/stdin "$folder/lib/pkgconfig/steadyframe.pc" <<END
prefix=$prefix

Name: steadyframe
Description: A zero-copy camera frame pipeline for NVIDIA Jetson
Version: $(sed -n '0,/^version = "\(.*\)"/s//\1/p' "$root/Cargo.toml")
Cflags: -I\${prefix}/include
Libs: -L\${prefix}/lib -lsteadyframe
END

#!/usr/bin/env bash
# Runs the tests that need GStreamer: all of them on this system's, and those without H.264 on 1.14,
# which is JetPack 4's. With --build, it only builds the RTSP server and the mock of NVMM.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/tools.sh

need_gstreamer
built=$(realpath --canonicalize-missing "${CARGO_TARGET_DIR:-target}/gstreamer")
mkdir -p "$built/plugins"

# compile OUTPUT SOURCE MODULES [ARG...]: MODULES are pkg-config's.
compile() {
    local flags
    read -ra flags <<<"$(pkg-config --cflags --libs "$3")"
    cc -O2 -Wall -Werror -o "$built/$1" "tests/gstreamer/$2" -Wl,--as-needed "${flags[@]}" "${@:4}"
}
compile rtsp_server rtsp_server.c gstreamer-rtsp-server-1.0
library=libnvbufsurface.so.1.0.0
compile $library mock_nvbuf.c glib-2.0 -shared -fPIC -Wl,-soname,$library -ldl
ln -sf $library "$built/libnvbuf_utils.so.1.0.0"
# The older interface of GLib is the one that 1.14's has too.
compile plugins/libgstmockjetson.so mock_elements.c 'gstreamer-video-1.0 gstreamer-base-1.0' \
    -shared -fPIC -DGLIB_VERSION_MIN_REQUIRED=GLIB_VERSION_2_56 -L"$built" -l:$library
[[ ${1:-} != --build ]] || exit 0

export STEADYFRAME_TEST_GSTREAMER=$built
# The tests of NVMM each start a process of their own, with the mock on its paths.
scripts/test.sh --workspace --tests -- --ignored gstreamer::

need_oldest_gstreamer
export STEADYFRAME_TEST_GSTREAMER_PREFIX=$TOOLS/gstreamer-1.14
scripts/test.sh --workspace --tests -- --ignored gstreamer:: --skip h264

#!/usr/bin/env bash
# Runs COMMAND as root in an emulated arm64 guest, with each FILE in /opt, and exits with its status.
# There, `modprobe vivid OPTIONS` makes cameras with a real V4L2 driver, and `rmmod vivid` ends them.
# With --fetch it only downloads the emulator and the guest's system.
set -euo pipefail
# No cd: the FILEs are relative to the caller's directory.
# shellcheck source=scripts/tools.sh
source "$(dirname "$0")/../scripts/tools.sh"

LIMIT_SECONDS=600

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

pack() { (cd "$1" && find . | cpio --quiet --create --format=newc --owner=0:0); }

# Unpacked, because installing it would remove a qemu-utils of any other version.
create_emulator() {
    local host
    host=$(dpkg --print-architecture)
    echo "Downloading QEMU"
    unpack_with_dependencies "$scratch" "$host" "$TOOLS/guest-qemu" "$@"
}

# create_system MODULE PACKAGE...
create_system() {
    local root=$scratch/root kernel=$scratch/kernel image version module
    need_packages kmod
    PATH=$PATH:/usr/sbin:/sbin
    echo "Downloading the guest's system"
    unpack_with_dependencies "$scratch" arm64 "$root" "${@:2}"
    rm -rf "${root:?}/usr/share"

    # The kernel alone: what it depends on serves only to boot from a disk.
    image=$(private_apt "$scratch" arm64 apt-cache depends linux-image-arm64 |
        awk '/Depends:/ { print $2 }')
    version=${image#linux-image-}
    (cd "$scratch" && private_apt "$scratch" arm64 apt-get download "$image")
    dpkg-deb --extract "$scratch/$image"_*.deb "$kernel"
    depmod --basedir "$kernel" "$version"
    modprobe --config /dev/null --dirname "$kernel" --set-version "$version" --show-depends "$1" |
        awk '$1 == "insmod" { print $2 }' | while read -r module; do
        install -D -m 644 "$module" "$root/${module#"$kernel"/}"
    done
    cp "$kernel/lib/modules/$version"/modules.{order,builtin*} "$root/lib/modules/$version"
    depmod --basedir "$root" "$version"

    mkdir -p "$TOOLS/guest-system"
    cp "$kernel/boot/vmlinuz-$version" "$TOOLS/guest-system/kernel"
    pack "$root" >"$TOOLS/guest-system/root.cpio"
}

# The status leaves by a serial port of its own, so that no output can be mistaken for it.
write_init() {
    cat <<'END'
#!/bin/busybox sh
/bin/busybox mkdir -p /proc /sys /dev /tmp /sbin /usr/sbin
/bin/busybox --install -s /bin
export PATH=/opt:/usr/bin:/bin HOME=/tmp TERM=dumb
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mount -t tmpfs tmpfs /tmp
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr
cd /tmp
stty -opost
END
    # Bash's own quoting, %q, is not all understood by other shells.
    printf "'%s' " env "${@//\'/\'\\\'\'}"
    cat <<'END'
</dev/null
printf %s $? >/dev/ttyS0
stty -opost # Waits for the console to drain.
echo 0 >/proc/sys/kernel/printk # Keeps "Power down" out of the output.
poweroff -f
END
}

# With its own loader and libraries, which need not match the machine's.
emulate() {
    local qemu=$TOOLS/guest-qemu loader libraries
    loader=$(echo "$qemu"/lib/*-linux-gnu/ld-linux*)
    libraries=$(dirname "${loader#"$qemu"}")
    timeout --foreground --kill-after=5 $LIMIT_SECONDS \
        "$loader" --library-path "$qemu$libraries:$qemu/usr$libraries" \
        "$qemu/usr/bin/qemu-system-aarch64" "$@"
}

need_packages cpio
install_once guest-qemu create_emulator qemu-system-arm
install_once guest-system create_system vivid busybox-static libc6 libgcc-s1 v4l-utils
[[ $* != --fetch ]] || exit 0

files=()
while (($#)) && [[ $1 != -- ]]; do
    [[ -f $1 ]] || die "$1 is not a file"
    files+=("$1")
    shift
done
(($# >= 2)) || die "usage: cross/guest.sh FILE... -- COMMAND [ARG...]"
shift

mkdir -p "$scratch/run/opt"
for file in "${files[@]}"; do
    [[ ! -e $scratch/run/opt/${file##*/} ]] || die "two files are named ${file##*/}"
    cp -- "$file" "$scratch/run/opt"
done
write_init "$@" >"$scratch/run/init"
chmod +x "$scratch/run/init"
# The kernel unpacks one archive after another.
pack "$scratch/run" | cat "$TOOLS/guest-system/root.cpio" - >"$scratch/initrd"

# Through cat, because QEMU makes its output non-blocking for everyone who shares it.
ended=0
emulate -accel tcg -M virt -cpu cortex-a57 -smp 2 -m 1024 -nodefaults -display none -no-reboot \
    -serial stdio -chardev "file,id=status,path=$scratch/status" -device pci-serial,chardev=status \
    -kernel "$TOOLS/guest-system/kernel" -initrd "$scratch/initrd" \
    -append 'console=ttyAMA0 quiet panic=-1 oops=panic' </dev/null | cat || ended=$?
((ended != 124)) || die "the guest was stopped after $LIMIT_SECONDS seconds"
[[ -s $scratch/status ]] || die "the guest died before $1 ended"
# In a subshell, or ShellCheck takes the functions given to install_once for unreachable.
(exit "$(<"$scratch/status")")

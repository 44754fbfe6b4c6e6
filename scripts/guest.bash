#!/usr/bin/env bash
# What the scripts that run tests under QEMU share. It is sourced.
#
# A script calls `begin_guest`, fills $guest with files and an init that starts with `begin_init`
# and ends with `end_init`, and calls `boot`. In the guest, a failure sets `verdict=failed`.

# Optimised, since the guest is emulated, and with every assertion.
profile=sim

fail() {
    echo "${0##*/}: $*" >&2
    exit 1
}

# Unpacks a Debian package under $cache/$1, once. The remaining arguments go to tar.
fetch() {
    local name=$1 package=$2 draft=$work/$1
    shift 2
    mkdir -p "$draft/files"
    (cd "$draft" && apt-get -qq -o APT::Sandbox::User="$(id -un)" download "$package") ||
        fail "cannot download $package. Run \`apt-get update\` and try again."
    dpkg-deb --fsys-tarfile "$draft"/*.deb | tar -x -C "$draft/files" --wildcards "$@"
    mv "$draft/files" "$cache/$name"
}

# Unpacks Debian 12's kernel of the flavour $1, and whichever of its files the rest match.
fetch_kernel() {
    local package
    package=$(apt-cache search --names-only "^linux-image-6\.1\.0-[0-9]+-$1\$" |
        cut -d' ' -f1 | sort -V | tail -n1)
    [[ $package ]] ||
        fail "apt knows no 6.1 kernel. Add Debian 12's sources and run \`apt-get update\`."
    fetch kernel "$package" './boot/vmlinuz-*' "${@:2}"
}

# Prints "test|helper TAB package folder TAB executable" for all that cargo builds for its arguments.
list_programs() {
    cargo "$@" --profile "$profile" --message-format json-render-diagnostics |
        python3 -c '
import json, os, sys
for message in map(json.loads, sys.stdin):
    if message.get("executable"):
        kind = "test" if message["profile"]["test"] else "helper"
        folder = os.path.dirname(message["manifest_path"])
        print(kind, folder, message["executable"], sep="\t")
'
}

# Copies a program and its libraries to the paths they have here, which tests compile in.
install_program() {
    local file
    for file in "$1" $(ldd "$1" | grep -o '/[^ ]* (0x' | cut -d' ' -f1); do
        install -D "$file" "$guest$file"
    done
}

# Quotes for the guest's shell, which is not bash.
quote() {
    local word
    for word; do printf "'%s' " "${word//\'/\'\\\'\'}"; done
}

# Sets $cache, which is kept in target/$1, and $work and $guest, which last for this run.
begin_guest() {
    local tool
    for tool in qemu-system-x86_64 cpio apt-get; do
        command -v "$tool" >/dev/null || fail "$tool is missing. See --help for what is needed."
    done
    cache=$PWD/target/$1
    mkdir -p "$cache"
    work=$(mktemp -d "$cache/run.XXXXXX")
    trap 'rm -rf "$work"' EXIT
    guest=$work/guest

    [[ -d $cache/busybox ]] || fetch busybox busybox-static '*bin/busybox'
    install -D "$(find "$cache/busybox" -type f -name busybox)" "$guest/bin/busybox"
    mkdir "$guest/etc"
    printf '127.0.0.1 localhost\n::1 localhost\n' >"$guest/etc/hosts"
}

begin_init() {
    cat <<'INIT'
#!/bin/busybox sh
/bin/busybox --install -s /bin
export PATH=/bin HOME=/ TMPDIR=/scratch RUST_BACKTRACE=0
mkdir -p /proc /sys /dev /tmp /scratch
chmod 1777 /tmp
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount -t devtmpfs devtmpfs /dev
mount -t tmpfs -o size=75% tmpfs /scratch
ln -s /proc/self/fd /dev/fd
ip link set lo up
ulimit -n 65536
stty -onlcr
echo "Linux $(uname -r)"
verdict=passed
INIT
}

# Installs the programs that `list_programs` lists on standard input, and prints the lines that run
# the tests among them with the arguments.
run_tests() {
    local kind folder program
    while IFS=$'\t' read -r kind folder program; do
        install_program "$program"
        [[ $kind == test ]] || continue
        mkdir -p "$guest$folder"
        echo "echo Running $(quote "${program##*/}")"
        echo "cd $(quote "$folder") && $(quote "$program" --color never "$@") ||"
        echo "    verdict=failed"
    done
}

end_init() {
    # The second serial port keeps the verdict apart from whatever the tests print.
    cat <<'INIT'
echo $verdict >/dev/ttyS1
stty onlcr
poweroff -f
INIT
}

# Runs $guest/init on $1 CPUs for at most $2 seconds, and fails unless tests ran and passed.
boot() {
    local cpus=$1 seconds=$2 status=0
    chmod -R a+rX "$guest"
    chmod +x "$guest/init"
    (cd "$guest" && find . | cpio --quiet -o -H newc -R 0:0) >"$work/initrd"

    timeout --foreground "$seconds" qemu-system-x86_64 \
        -accel tcg -cpu max -smp "$cpus" -m 4G -nodefaults -nic none -display none -no-reboot \
        -kernel "$cache"/kernel/boot/vmlinuz-* -initrd "$work/initrd" \
        -append 'console=ttyS0 quiet panic=-1 mitigations=off' \
        -serial stdio -serial "file:$work/verdict" </dev/null | tee "$work/console" || status=$?

    ((status != 124)) || fail "stopped after $seconds s. Raise -t, or give a filter."
    ((status == 0)) || fail "QEMU exited with status $status."
    case $(<"$work/verdict") in
    passed*) grep -q '^running [1-9]' "$work/console" || fail "no test ran. Check the filter." ;;
    failed*) fail "some tests failed." ;;
    *) fail "the guest stopped before the tests ended." ;;
    esac
}

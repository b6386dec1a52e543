#!/usr/bin/env bash
# Runs the integration tests on Open vSwitch's kernel datapath, in a virtual machine that boots Debian's kernel on
# this machine's file system, read-only. Arguments go to pytest. It uses KVM if it can, and emulation if not.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/../.."
vm=$PWD/.venv-vm
export PATH="$vm/bin:$PATH:/usr/sbin:/sbin"

if [ ! -x "$vm/bin/virtme-run" ]; then
    echo "Installing virtme-ng into .venv-vm"
    .venv/bin/python -m venv "$vm"
    "$vm/bin/pip" install --quiet --disable-pip-version-check virtme-ng==1.42
fi
if [ ! -d "$vm/kernel" ]; then
    package=$(apt-cache depends linux-image-amd64 2>/dev/null | awk '/Depends: linux-image-[0-9]/ { print $2 }') || true
    if [ -z "$package" ]; then
        echo "apt knows no linux-image-amd64. test-vm needs Debian on x86-64, after apt-get update." >&2
        exit 1
    fi
    echo "Unpacking $package into .venv-vm; it is not installed"
    rm -rf "$vm/unpacked"
    (cd "$vm" && apt-get download -qq "$package" && dpkg -x "$package"_*.deb unpacked && rm "$package"_*.deb)
    [ -d "$vm/unpacked/lib" ] || ln -s usr/lib "$vm/unpacked/lib"
    depmod -b "$vm/unpacked" "${package#linux-image-}"
    mv "$vm/unpacked" "$vm/kernel"
fi

patience=2 machine=(--cpus "${VM_CPUS:-2}") qemu=()
if [ ! -w /dev/kvm ]; then
    echo "No KVM here, so the machine is emulated and some 20 times slower"
    # Its clock counts instructions, or the controller's own time limits would all run out. That needs one processor.
    patience=5 machine=(--disable-kvm --cpus 1 --kopt tsc=reliable) qemu=(-icount shift=0 -cpu Nehalem)
fi
[ $# != 0 ] || set -- -m mininet tests/mirrorplane/test_lab.py tests/topo/test_{command,network}.py
# Through a pipe, since QEMU opens its output anew and would truncate a file.
virtme-run --kimg "$vm"/kernel/boot/vmlinuz-* --mods auto --pwd \
    --memory 3G --disable-microvm --force-9p --kopt mitigations=off "${machine[@]}" \
    --script-sh "TEST_PATIENCE=$patience deploy/vm/guest.sh ${*@Q}" \
    --qemu-opts -virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap "${qemu[@]}" \
    2>&1 </dev/null | cat

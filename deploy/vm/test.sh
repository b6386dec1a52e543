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

patience=2 machine=()
if [ ! -w /dev/kvm ]; then
    echo "No KVM here, so the machine is emulated and some 20 times slower"
    patience=30 machine=(--disable-kvm)
fi
[ $# != 0 ] || set -- -m mininet tests/topo/test_{network,command}.py tests/mirrorplane/test_lab.py
# Through a pipe, since QEMU opens its output anew and would truncate a file.
virtme-run --kimg "$vm"/kernel/boot/vmlinuz-* --mods auto --pwd \
    --memory 3G --cpus "${VM_CPUS:-2}" --disable-microvm "${machine[@]}" \
    --script-sh "TEST_PATIENCE=$patience deploy/vm/guest.sh ${*@Q}" 2>&1 </dev/null | cat

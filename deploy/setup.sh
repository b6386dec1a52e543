#!/usr/bin/env bash
# Installs the system's packages and fills .venv. Safe to repeat: it does only what is still missing.
# usage: deploy/setup.sh [python-only] [browser] [vm] [slurm] [systemd]
# `a >&2 | b` runs two steps side by side, so that Ctrl-C ends both and a failure of either ends the script.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/.."

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo -p "Installing packages needs root. Password for %p: " "$@"; fi
}

on_system_path() {
    PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/snap/bin command -v "$1" >/dev/null
}

has_venv() {
    "$python" -c 'import ensurepip' 2>/dev/null
}

find_python() {
    for candidate in ${PYTHON:-python3 python3.13 python3.12 python3.11}; do
        if "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            command -v "$candidate"
            return
        fi
    done
    echo "Mirrorplane needs Python 3.11 or later. Install one, or name it: PYTHON=/path/to/python ./run setup" >&2
    return 1
}

find_missing_packages() {
    # Each is a program and the package that has it. `sudo python` needs a python on root's own PATH.
    local needs=(mnexec:mininet ovs-vswitchd:openvswitch-switch ip:iproute2 ethtool:ethtool ifconfig:net-tools
        ping:iputils-ping iperf:iperf iperf3:iperf3 tcpdump:tcpdump setpriv:util-linux python:python-is-python3)
    [[ " $* " != *" browser "* ]] || needs+=(chromium:chromium openssl:openssl sudo:sudo)
    [[ " $* " != *" vm "* ]] || needs+=(qemu-system-x86_64:qemu-system-x86 busybox:busybox-static depmod:kmod udevadm:udev)
    [[ " $* " != *" slurm "* ]] || needs+=(slurmctld:slurmctld slurmd:slurmd sbatch:slurm-client munged:munge)
    [[ " $* " != *" systemd "* ]] || needs+=(systemd-nspawn:systemd-container debootstrap:debootstrap)
    missing=()
    for need in "${needs[@]}"; do
        on_system_path "${need%:*}" || missing+=("${need#*:}")
    done
    has_venv || missing+=("$(basename "$(readlink -f "$python")")-venv")
    [ ${#missing[@]} != 0 ] || return 0
    if ! command -v apt-get >/dev/null; then
        echo "Install your system's equivalents of these Debian packages, then run this again: ${missing[*]}" >&2
        return 1
    fi
    echo "Installing system packages: ${missing[*]}"
    as_root true # Now, while nothing else can write over the prompt.
}

install_system_packages() {
    [ ${#missing[@]} != 0 ] || return 0
    as_root deploy/install-packages.sh "${missing[@]}"
    # Debian would start these at the next boot. The test starts its own. Any that were here before are left alone.
    for service in slurmctld slurmd munge; do
        if [[ " ${missing[*]} " = *" $service "* ]] && on_system_path systemctl; then
            as_root systemctl disable --quiet $service
        fi
    done
}

pip_install() {
    .venv/bin/pip install --quiet --no-compile "$@"
}

install_torch() {
    # The default build of torch brings several GB of CUDA libraries that Mirrorplane never uses.
    local pin
    pin=$(grep -o '^torch==[0-9.]*' requirements.txt)
    if pip_install --no-deps ${TORCH_INDEX:+--index-url "$TORCH_INDEX"} "$pin+cpu" 2>/dev/null; then
        echo "  torch: the CPU build"
    elif [ -n "${TORCH_INDEX:-}" ]; then
        echo "TORCH_INDEX ($TORCH_INDEX) does not offer $pin+cpu for this Python" >&2
        return 1
    else
        echo "  torch: pip's sources have no CPU build, so it takes the default one, which is several GB on x86-64."
        echo "  For the small one, press Ctrl-C and set TORCH_INDEX to the CPU index on PyTorch's \"Get Started\" page."
    fi
}

compile_python_packages() {
    # The testbed writes no bytecode, and with PYTHONDONTWRITEBYTECODE no process of a lab does.
    .venv/bin/python -m compileall -qq agents client collector controller mirrorplane netmodel ocs_emulator runtime topo
    # pip would compile on one core, and the packages' own tests too. Some carry files that are not meant to compile.
    if [ -z "${CI:-}" ]; then
        .venv/bin/python -m compileall -qq -j 0 -x '/tests/' .venv/lib || true
        return
    fi
    # In CI it is quicker to compile only what is imported. Do the large libraries now, or each test worker would
    # compile them at the same time.
    unset PYTHONDONTWRITEBYTECODE
    .venv/bin/python -c 'import torch._dynamo' >&2 |
        .venv/bin/python -c 'import topo.command, fastapi, hypothesis, matplotlib.figure, networkx, scipy.stats'
}

install_python_packages() {
    local wanted
    wanted=$({ pwd -P; cat requirements.txt pyproject.toml; } | sha256sum)
    [ "$(cat .venv/installed 2>/dev/null)" != "$wanted" ] || return 0
    echo "Installing the Python packages of requirements.txt into .venv"
    [ -x .venv/bin/pip ] && .venv/bin/pip --version >/dev/null 2>&1 || "$python" -m venv --clear .venv
    install_torch >&2 | pip_install --no-deps --requirement <(grep -v ^torch== requirements.txt)
    pip_install --requirement requirements.txt
    pip_install --no-deps --no-build-isolation --editable .
    compile_python_packages
    echo "$wanted" >.venv/installed
}

export PIP_DISABLE_PIP_VERSION_CHECK=1
PATH=${PATH//"$PWD/.venv/bin:"/}
python=$(find_python)
if [ "${1:-}" = python-only ] && has_venv; then
    install_python_packages
    exit
fi
if [ "$(uname)" != Linux ]; then
    echo "The testbed needs Linux. docs/deployment.md says how to get the same lab in a virtual machine." >&2
    exit 1
fi
find_missing_packages "$@"
if has_venv; then
    install_system_packages >&2 | install_python_packages
else
    install_system_packages
    install_python_packages
fi

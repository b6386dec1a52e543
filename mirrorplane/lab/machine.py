"""Checks that this machine has what a lab needs. Nothing here asks for a password or changes anything."""

import os
import platform
import re
import shutil
import socket
import subprocess
from importlib import metadata
from pathlib import Path

from controller.checkup import Finding
from mirrorplane.lab.scratch import abandoned
from runtime.settings import Address, Settings
from topo.system.programs import missing_packages, search_path

_LISTENERS = ("openflow", "http", "ocs", "collector", "sflow")
# In a namespace that ends with the command: a shaped link, a cross-connect and a bridge's own port.
_TRIAL = """
    ip link add name a type veth peer name b
    tc qdisc add dev a root tbf rate 1mbit burst 5000 limit 5000
    tc qdisc add dev b ingress
    tc filter add dev b ingress protocol all u32 match u32 0 0 action mirred egress redirect dev a
    ip tuntap add name c mode tap
"""


def check_machine(settings: Settings) -> list[Finding]:
    if platform.system() != "Linux":
        return [Finding("system", False, "the testbed needs Linux; docs/deployment.md has a virtual machine")]
    system = f"Linux {platform.release()}, {len(os.sched_getaffinity(0))} cores, Python {platform.python_version()}"
    programs, (root, prefix) = _programs(), _root()
    findings = [Finding("system", True, system), _libraries(), programs, root]
    if programs.ok and prefix is not None:
        findings.append(_kernel(prefix))
    return [*findings, _datapath(), _ports(settings), _leftovers()]


def _libraries() -> Finding:
    needed = [re.split(r"[^\w.-]", line)[0] for line in metadata.requires("mirrorplane") or () if "extra" not in line]
    if missing := [name for name in needed if not any(metadata.distributions(name=name))]:
        return Finding("libraries", False, f"missing: {', '.join(missing)}; ./run setup installs them")
    return Finding("libraries", True, ", ".join(f"{name} {metadata.version(name)}" for name in ("os-ken", "torch")))


def _programs() -> Finding:
    if missing := missing_packages():
        return Finding("programs", False, f"run ./run setup, or: sudo apt install {' '.join(missing)}")
    return Finding("programs", True, _run("ovs-vswitchd", "--version").stdout.partition("\n")[0])


def _root() -> tuple[Finding, list[str] | None]:
    """Also returns the prefix that runs a command as root, if that needs no password."""
    if os.geteuid() == 0:
        return Finding("root", True, "this is root"), []
    if not shutil.which("sudo"):
        return Finding("root", False, "the testbed needs root, and there is no sudo"), None
    if _run("sudo", "-n", "true").returncode:
        return Finding("root", True, "sudo wants a password; run `sudo true` first to have the kernel checked"), None
    return Finding("root", True, "through sudo"), ["sudo", "-n"]


def _kernel(as_root: list[str]) -> Finding:
    trial = _run(*as_root, "unshare", "--net", "--mount", "--pid", "--fork", "sh", "-ec", _TRIAL)
    if trial.returncode:
        needs = "it needs namespaces, veth, tbf, ingress, u32, mirred and tun, and a container must be privileged"
        return Finding("kernel", False, f"{' '.join(trial.stderr.split())}: {needs}")
    return Finding("kernel", True, "namespaces, shapers and fibres work")


def _datapath() -> Finding:
    loadable = shutil.which("modinfo", path=search_path()) and not _run("modinfo", "openvswitch").returncode
    if Path("/sys/module/openvswitch").exists() or loadable:
        return Finding("datapath", True, "kernel")
    return Finding("datapath", True, "userspace, which is slower, since this kernel has no openvswitch module")


def _ports(settings: Settings) -> Finding:
    """A busy port matters only to the two separate commands: `up` and experiments move to free ones."""
    taken = [f"{getattr(settings, name)} ({name})" for name in _LISTENERS if not _free(settings, name)]
    if taken:
        return Finding("ports", True, f"in use, so topo/testbed.py and ryu-manager need others: {', '.join(taken)}")
    return Finding("ports", True, "free")


def _free(settings: Settings, name: str) -> bool:
    address = Address.parse(getattr(settings, name))
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        with socket.socket(family, socket.SOCK_DGRAM if name == "sflow" else socket.SOCK_STREAM) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, name != "sflow")
            probe.bind(address)
    except OSError:
        return False
    return True


def _leftovers() -> Finding:
    count = len(abandoned())
    return Finding("leftovers", True, f"{count} of killed runs; mirrorplane clean removes them" if count else "none")


def _run(*argv: str) -> subprocess.CompletedProcess[str]:
    environment = os.environ | {"PATH": search_path()}
    return subprocess.run(argv, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True)

"""Running the system's programs, as root or as the user who asked for root."""

import os
import shutil
import subprocess
from collections.abc import Iterable

from topo.errors import TestbedError

PACKAGE_OF = {
    "mnexec": "mininet",
    "ovs-vswitchd": "openvswitch-switch",
    "ovsdb-server": "openvswitch-switch",
    "ip": "iproute2",
    "tc": "iproute2",
    "ethtool": "ethtool",
    "ifconfig": "net-tools",
    "ping": "iputils-ping",
    "iperf": "iperf",
    "setpriv": "util-linux",
}
"""The programs that the testbed needs, each with its Debian package."""


def search_path() -> str:
    """PATH with the system's own folders, which an ordinary user's PATH lacks on Debian."""
    return os.pathsep.join([*os.get_exec_path(), "/usr/local/sbin", "/usr/sbin", "/sbin"])


def missing_packages() -> list[str]:
    return sorted({package for name, package in PACKAGE_OF.items() if not shutil.which(name, path=search_path())})


def run(*argv: str, feed: str = "") -> str:
    """The program's output. It has a process group of its own, so Ctrl-C cannot leave a change half made."""
    done = subprocess.run(argv, input=feed, capture_output=True, text=True, process_group=0)
    if done.returncode:
        raise TestbedError(f"{argv[0]} failed: {done.stderr.strip()[-1000:]}")
    return done.stdout


def batch(program: str, commands: Iterable[str]) -> None:
    """Many `ip` or `tc` commands in one process."""
    if script := "".join(f"{command}\n" for command in commands):
        run(program, "-batch", "-", feed=script)


def as_user(uid: int, gid: int) -> list[str]:
    """What to put before a command that root starts on a user's behalf."""
    return ["setpriv", f"--reuid={uid}", f"--regid={gid}", "--init-groups"] if uid else []

"""What the tests of the running testbed share. TEST_PATIENCE multiplies every time limit, for slow machines."""

import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import nullcontext, suppress
from pathlib import Path

import pexpect

from topo.system.isolation import NetworkNamespace

PATIENCE = float(os.environ.get("TEST_PATIENCE", 1))
LIMIT_S = 60 * PATIENCE
CHECKOUT = Path(__file__).parents[2]
BIN = Path(sys.executable).parent


def eventually(condition, limit_s=LIMIT_S):
    """It asks less and less often, since each question takes the processor from what is awaited."""
    deadline, pause_s = time.monotonic() + limit_s, 0.02
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still false after {limit_s:g} s"
        time.sleep(pause_s)
        pause_s = min(1.3 * pause_s, 0.1)
    return result


def processes():
    """The parent of every process that is not a zombie."""
    parents = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            state, parent = stat.read_text().rpartition(")")[2].split()[:2]
            if state != "Z":
                parents[int(stat.parent.name)] = int(parent)
    return parents


def family(pid):
    parents, found = processes(), {pid}
    while more := {child for child, parent in parents.items() if parent in found} - found:
        found |= more
    return found


def all_gone(pids):
    return eventually(lambda: not pids & processes().keys())


def transfer_mbps(lab, source, target, seconds=1.0, port=5001):
    """The rate of a TCP transfer, as its receiver saw it."""
    iperf = ["iperf", "-f", "m", "-p", port]
    server = lab.start(target, [*iperf, "-s", "-P", 1])
    next(server.follow(LIMIT_S))
    lab.run(source, [*iperf, "-c", lab.fabric.host[target].ip, "-t", seconds, "-w", "64K"], LIMIT_S)
    server.wait(LIMIT_S)
    return float(re.findall(r"([\d.]+) Mbits/sec", server.text)[0])


def own_network(stack):
    """As root, a network to enter where the usual ports are sure to be free. It lasts until the stack closes."""
    if os.geteuid():
        return nullcontext()
    script = "ip link set dev lo up; echo; cat"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    holder = stack.enter_context(subprocess.Popen(["unshare", "--net", "sh", "-c", script], **pipes))
    holder.stdout.readline()
    return NetworkNamespace(holder.pid).entered()


class Terminal(pexpect.spawn):
    """A command as a user types it, in the checkout with the virtual environment active."""

    def __init__(self, command):
        environment = os.environ | {"PATH": f"{BIN}:{os.environ['PATH']}", "TERM": "dumb"}
        name, *arguments = command.split()
        program = shutil.which(name, path=environment["PATH"])
        super().__init__(program, arguments, cwd=CHECKOUT, env=environment, encoding="utf-8", timeout=LIMIT_S)

    def prompt(self):
        self.expect_exact("mininet> ")
        return self.before

    def type(self, line):
        self.sendline(line)
        return self.prompt()

    def interrupt(self):
        """Press Ctrl-C, and return the exit status once every process of the command has gone."""
        started = family(self.pid)
        self.sendintr()
        self.expect(pexpect.EOF)
        all_gone(started)
        return self.wait()

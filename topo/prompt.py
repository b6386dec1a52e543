"""Mininet's prompt, with commands for the circuits."""

import math
import os
import re
import readline
import shutil
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from mininet.cli import CLI
from mininet.log import output, setLogLevel
from mininet.node import Node

from netmodel.errors import InputError
from netmodel.fabric.circuits import realise
from netmodel.fabric.topology import Topology
from topo.errors import TestbedError
from topo.network import Testbed


def say(text: str) -> None:
    """Print from another thread, above whatever is being typed."""
    if Prompt.idle:
        print(f"\r\x1b[K{text}\n{CLI.prompt}{readline.get_line_buffer()}", end="", flush=True)
    else:
        print(text, flush=True)


class Prompt(CLI):
    """The constructor runs the prompt. Ctrl-C interrupts a command, and at the idle prompt it ends the testbed."""

    identchars = CLI.identchars + "-."
    idle = False

    def __init__(self, network: Testbed, first: Sequence[str] = (), verbosity: str = "output") -> None:
        """`first` are commands to run before any that are typed."""
        self._network, self._first = network, first
        setLogLevel(verbosity)
        super().__init__(network.mininet)

    @classmethod
    def initReadline(cls) -> None:
        """Mininet's would leave a history file, owned by root, in the user's home."""

    def run(self) -> None:
        self.cmdqueue += self._first
        with suppress(KeyboardInterrupt):
            self.cmdloop()
            return
        output("\n")

    def preloop(self) -> None:
        Prompt.idle = self.isatty()

    def postcmd(self, stop: object, line: str) -> object:
        Prompt.idle = self.isatty() and not stop
        return stop

    def onecmd(self, line: str) -> object:
        Prompt.idle = False
        self._network.route_keeper.catch_up()
        self.mn.follow_circuits()
        self._warn_of_mtu(line)
        try:
            return super().onecmd(line)
        except (InputError, TestbedError) as error:
            output(f"*** {error}\n")
        except Exception as error:  # Some of Mininet's commands check nothing, and a typo must not end the testbed.
            output(f"*** {type(error).__name__}: {error}\n")
        except KeyboardInterrupt:
            output("\nInterrupt\n")
            self.cmdqueue.clear()
            for node in self.mn.values():
                while node.waiting:
                    node.sendInt()
                    node.waitOutput()
        if self.isatty():
            subprocess.run(["stty", "sane"])
        return None

    def waitForNode(self, node: Node) -> None:
        if self.isatty():
            super().waitForNode(node)
            subprocess.run(["stty", "icanon"])
        else:  # Mininet would hand the script's next lines to the command as its input.
            while node.waiting:
                output(node.monitor())

    def do_circuits(self, line: str) -> None:
        """Show the OCS's circuits, or replace them.
        Usage: circuits [s1 s2, s2 s3, ...]"""
        optics, fabric = self._network.optics, self._network.fabric
        if line.strip():
            names = [self._network.switch(name) for name in self._switches_in(line)]
            if len(names) % 2:
                raise InputError("give the two switches of each circuit, as in: circuits s1 s2, s2 s3")
            optics.set_circuits(realise(Topology(fabric, optics.circuits()), zip(names[::2], names[1::2], strict=True)))
        for circuit in sorted(optics.circuits()):
            a, b = (fabric.uplink[end] for end in circuit)
            ocs = a.ocs if len(fabric.ocs) > 1 else "OCS"
            output(f"{circuit.a} <-> {circuit.b}   ({ocs} {a.ingress}>{b.egress}, {b.ingress}>{a.egress})\n")

    def do_link(self, line: str) -> None:
        """Pull or replace the cables between two nodes, or the one in a port.
        Usage: link node1 node2 up|down
               link switch:port up|down"""
        *names, state = line.split() or [""]
        if state not in ("up", "down") or len(names) not in (1, 2):
            raise InputError("usage: link node1 node2 up|down, or link switch:port up|down")
        if len(names) == 2:
            self.mn.configLinkStatus(*names, state)
        elif port := next((port for port in self._network.fabric.rate_mbps if str(port) == names[0]), None):
            self._network.set_link(port, state == "up")
        else:
            raise InputError(f"no link at {names[0]}")

    def do_pingall(self, line: str) -> None:
        """Ping between all hosts, many pairs at a time.
        Usage: pingall [seconds to keep trying]"""
        if not re.fullmatch(r"(\d{1,4}(\.\d+)?)?", line.strip()):
            raise InputError("usage: pingall [seconds to keep trying]")
        hosts = list(self._network.fabric.host)
        if {host.name for host in self.mn.hosts} - set(hosts):  # Only Mininet knows of those that were added.
            self.mn.pingAll(line.strip() or "1")
            return
        output("*** Ping: testing ping reachability\n")
        silent = set(self._network.unreachable(None, float(line.strip() or 5)))
        for source in hosts:
            reached = ("X" if (source, other) in silent else other for other in hosts if other != source)
            output(f"{source} -> {' '.join(reached)}\n")
        pairs = len(hosts) * (len(hosts) - 1)
        dropped = math.ceil(100 * len(silent) / max(pairs, 1))
        output(f"*** Results: {dropped}% dropped ({pairs - len(silent)}/{pairs} received)\n")
        if silent and not any(switch.connected() for switch in self.mn.switches):
            output(f"*** No switch has a controller. Start one with: {self._network.controller_command}\n")

    def do_iperf(self, line: str) -> None:
        """A TCP transfer between two hosts, by default the first and the last.
        Usage: iperf [host1 host2]"""
        self.mn.iperf(line.split())

    def do_iperfudp(self, line: str) -> None:
        """A UDP transfer between two hosts, by default the first and the last.
        Usage: iperfudp [rate [host1 host2]]"""
        rate, *hosts = line.split() or ["10M"]
        self.mn.iperf(hosts, "UDP", rate)

    def do_dpctl(self, line: str) -> None:
        """Run ovs-ofctl on every switch.
        Usage: dpctl command [arguments]"""
        if not line:
            raise InputError("usage: dpctl command [arguments], as in: dpctl dump-flows")
        for switch in self.mn.switches:
            output(f"*** {switch} {'-' * 72}\n{switch.dpctl(*line.split(maxsplit=1))}")

    def do_source(self, line: str) -> None:
        """Run the commands in a file.
        Usage: source file"""
        try:
            commands = Path(line).read_text().splitlines()
        except OSError as error:
            raise InputError(f"{line}: {error.strerror}" if line else "usage: source file") from None
        self.cmdqueue[:0] = commands

    def do_xterm(self, line: str, term: str = "xterm") -> None:
        """Open a terminal on each of these nodes, or on all hosts.
        Usage: xterm node1 node2 ...
               xterm all"""
        program = "gnome-terminal" if term == "gterm" else term
        if not (shutil.which(program) and os.environ.get("DISPLAY")):
            raise InputError(f"this needs {program} and a DISPLAY. Without them, end a host's command with &")
        super().do_xterm(" ".join(map(str, self.mn.hosts)) if line == "all" and line not in self.mn else line, term)

    def default(self, line: str) -> None:
        name = line.split()[0]
        if name not in self.mn and re.fullmatch(r"c\d", name):
            raise InputError(f"there is no {name}: the controller runs outside the testbed, in its own terminal")
        super().default(line)

    def _warn_of_mtu(self, line: str) -> None:
        mtu = self._network.fabric.mtu
        if (typed := re.search(r"\b(?:ifconfig|ip)\b.* mtu (\d{1,9})", line)) and int(typed[1]) > mtu:
            output(f"*** Links drop packets over {mtu} bytes. Start with --mtu {typed[1]}, or set the fabric's mtu\n")

    def _switches_in(self, line: str) -> list[str]:
        """Pairs may be written s1-s2, unless that is a switch's own name."""
        words = line.replace(",", " ").split()
        return [name for word in words for name in ([word] if word in self._network.fabric.index else word.split("-"))]

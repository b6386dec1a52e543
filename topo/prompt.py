"""Mininet's prompt, with commands for the circuits."""

import math
import re
import readline
import subprocess
from contextlib import suppress

from mininet.cli import CLI
from mininet.log import output, setLogLevel
from mininet.node import Node

from netmodel.errors import InputError
from netmodel.fabric.circuits import realise
from netmodel.fabric.topology import Topology
from topo.errors import TestbedError
from topo.network import Testbed

_IPERF_PORT = "5099"  # Not iperf's own, which a user's server may hold.
_IPERF_S = "3"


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

    def __init__(self, network: Testbed) -> None:
        self._network = network
        setLogLevel("output")
        super().__init__(network.mininet)

    @classmethod
    def initReadline(cls) -> None:
        """Mininet's would leave a history file, owned by root, in the user's home."""

    def run(self) -> None:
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
        try:
            return super().onecmd(line)
        except (InputError, TestbedError) as error:
            output(f"*** {error}\n")
        except KeyboardInterrupt:
            output("\nInterrupt\n")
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
        fabric = self._network.fabric
        if len(names) == 1:
            ports = [port for port in fabric.rate_mbps if str(port) == names[0]]
        else:
            peer = Topology(fabric, self._network.circuits()).peer
            ports = [port for port, far in peer.items() if {port.node, far.node} == set(names)]
        if not ports:
            raise InputError(f"no link at {' and '.join(names)}")
        for port in ports:
            self._network.set_link(port, state == "up")

    def do_pingall(self, line: str) -> None:
        """Ping between all hosts, many pairs at a time.
        Usage: pingall [seconds to keep trying]"""
        if not re.fullmatch(r"(\d{1,4}(\.\d+)?)?", line.strip()):
            raise InputError("usage: pingall [seconds to keep trying]")
        hosts = list(self._network.fabric.host)
        output("*** Ping: testing ping reachability\n")
        silent = set(self._network.unreachable(None, float(line.strip() or 5)))
        for source in hosts:
            reached = ("X" if (source, other) in silent else other for other in hosts if other != source)
            output(f"{source} -> {' '.join(reached)}\n")
        pairs = len(hosts) * (len(hosts) - 1)
        dropped = math.ceil(100 * len(silent) / max(pairs, 1))
        output(f"*** Results: {dropped}% dropped ({pairs - len(silent)}/{pairs} received)\n")
        if silent and not any(switch.connected() for switch in self.mn.switches):
            output("*** No switch has a controller. Start one with: ryu-manager controller/app.py\n")

    def do_iperf(self, line: str) -> None:
        """A TCP transfer between two hosts, by default the first and the last.
        Usage: iperf [host1 host2]"""
        self._iperf(line.split(), [])

    def do_iperfudp(self, line: str) -> None:
        """A UDP transfer between two hosts, by default the first and the last.
        Usage: iperfudp [rate [host1 host2]]"""
        rate, *hosts = line.split() or ["10M"]
        self._iperf(hosts, ["-u", "-b", rate])

    def _iperf(self, names: list[str], flags: list[str]) -> None:
        """Mininet's own would first kill every other iperf."""
        network = self._network
        hosts = list(network.fabric.host)
        names = names or hosts[:1] + hosts[-1:]
        if len(names) != 2:
            raise InputError("give two hosts, or none")
        client, server = names
        output(f"*** Iperf: testing {'UDP' if flags else 'TCP'} bandwidth between {client} and {server}\n")
        if network.unreachable([(client, server)], 5):
            raise TestbedError(f"{client} cannot reach {server}")
        iperf, piped = ["iperf", "-f", "m", "-p", _IPERF_PORT], {"stdout": subprocess.PIPE, "text": True}
        processes = [network.popen(server, ["timeout", "30", *iperf, "-s", "-P", "1", *flags[:1]], **piped)]
        try:
            assert processes[0].stdout
            processes[0].stdout.readline()  # It prints its banner once it is listening.
            processes.append(
                network.popen(client, [*iperf, "-t", _IPERF_S, "-c", network.fabric.host[server].ip, *flags], **piped)
            )
            rates = [re.findall(r"[\d.]+ Mbits/sec", process.communicate()[0]) for process in processes]
        finally:
            for process in processes:
                process.terminate()
                process.wait()
        if not all(rates):
            raise TestbedError("the transfer failed")
        output(f"*** Results: {[found[0] for found in rates]}\n")

    def _switches_in(self, line: str) -> list[str]:
        """Pairs may be written s1-s2, unless that is a switch's own name."""
        words = line.replace(",", " ").split()
        return [name for word in words for name in ([word] if word in self._network.fabric.index else word.split("-"))]

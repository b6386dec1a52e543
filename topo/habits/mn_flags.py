"""The flags of Mininet's `mn`, as the testbed's settings, options and first commands."""

import argparse
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from netmodel.errors import InputError, unknown
from netmodel.formats.graphs.mininet_topo import build_topo
from netmodel.formats.python_file import PythonName
from runtime.settings import Address

_TESTS = {name: [name] for name in ("pingall", "pingpair", "iperf", "iperfudp")}
_TESTS |= {"all": ["pingall", "iperf"], "none": [], "build": []}
_TOPO_KEYS = {"isSwitch", "ip", "dpid", "bw", "node1", "node2", "port1", "port2", "params1", "params2"}
_SHAPE_HINT = "at the prompt, py s1.intf('s1-eth1').config(delay='5ms', loss=1) shapes one link"
_INSTEAD = {
    ("-c", "--clean"): "the testbed leaves nothing behind, so there is nothing to clean",
    ("--nat",): "the testbed has no way out, by design; hosts share the machine's files, so fetch things there",
    ("-i", "--ipbase"): "give each host its ip in the topology or the fabric file",
    ("--host", "--pin"): "hosts share the processors freely; start a command under taskset or nice",
    ("--innamespace",): "the switches always share one namespace, apart from the machine's",
    ("--listenport", "--nolistenport"): "reach a switch at the prompt, with dpctl or sh ovs-ofctl",
    ("--post",): "type source FILE before exit, or put all commands in --pre's file",
    ("--cluster", "--placement"): "the testbed runs on one machine; simulate larger fabrics",
}


def add_to(parser: argparse.ArgumentParser) -> None:
    flags = parser.add_argument_group("as in Mininet's mn")
    flags.add_argument("--custom", metavar="FILE", help="A Python file that defines `topos`")
    flags.add_argument("--topo", help="One of those, or Mininet's own: single,3 or linear,4 or tree,depth=2,fanout=2")
    flags.add_argument("--link", metavar="tc,bw=MBPS")
    flags.add_argument("--switch", metavar="ovs[,protocols=OpenFlow13][,datapath=user]")
    flags.add_argument("--controller", metavar="remote[,ip=IP][,port=PORT]")
    flags.add_argument("--mac", action="store_true", help="Always so: a host's MAC address ends in its IP address")
    flags.add_argument("--arp", action="store_true", help="Tell every host the others' MAC addresses")
    flags.add_argument("-x", "--xterms", action="store_true", help="Open a terminal on every host")
    flags.add_argument("-w", "--wait", action="store_true", help="Wait until every switch has a controller")
    flags.add_argument("--pre", metavar="FILE", help="Commands to run before the prompt")
    flags.add_argument("--test", action="append", default=[], help=f"Run these and exit: {', '.join(_TESTS)}")
    flags.add_argument("-v", "--verbosity", choices=("debug", "info", "output"), default="output")
    for names in _INSTEAD:
        flags.add_argument(*names, nargs="*", help=argparse.SUPPRESS)


@dataclass
class MnFlags:
    given: dict[str, Any] = field(default_factory=dict)
    """Settings and options, by name."""
    commands: list[str] = field(default_factory=list)
    """What to type at the prompt."""
    notes: list[str] = field(default_factory=list)
    """What will not be as in Mininet."""


def read(arguments: argparse.Namespace) -> MnFlags:
    for names, instead in _INSTEAD.items():
        for name in names:
            if getattr(arguments, name.lstrip("-"), None) is not None:
                raise InputError(f"there is no {name}: {instead}")
    given = _fabric(arguments) | _switch(arguments.switch) | _controller(arguments.controller)
    for name in given.keys() - {"fabric"}:
        if getattr(arguments, name) is not None:
            raise InputError(f"--{name} is given twice, since one of Mininet's flags sets it too")
    return MnFlags(given, _commands(arguments), _notes(arguments))


def _fabric(arguments: argparse.Namespace) -> dict[str, str]:
    fabric = arguments.fabric
    if arguments.custom or arguments.topo:
        if fabric:
            raise InputError("give --fabric or --topo, not both")
        if arguments.custom and not arguments.custom.endswith(".py"):
            raise InputError(f"--custom takes a file whose name ends in .py, not {arguments.custom!r}")
        fabric = ":".join(filter(None, [arguments.custom or "mininet", arguments.topo]))
    if rate := _parameters("link", arguments.link or "tc", ("tc", "tcu", "default"), ("bw",), _SHAPE_HINT).get("bw"):
        if arguments.custom:
            raise InputError(f"give each link its bw in {arguments.custom}, or scale all: --fabric {fabric}@{rate}")
        fabric = f"{fabric or 'paper'}@{rate}"
    return {"fabric": fabric} if fabric else {}


def _switch(text: str | None) -> dict[str, str]:
    hint = "the switches are Open vSwitch, and forward only as a controller or dpctl tells them"
    given = _parameters("switch", text or "ovs", ("ovs", "ovsk", "default"), ("protocols", "datapath"), hint)
    if given.get("protocols", "OpenFlow13") not in ("OpenFlow10", "OpenFlow13"):
        raise InputError(f"the switches speak OpenFlow13 and OpenFlow10, not {given['protocols']}")
    return {"datapath": {"user": "userspace"}.get(given["datapath"], given["datapath"])} if "datapath" in given else {}


def _controller(text: str | None) -> dict[str, str]:
    hint = "the testbed starts none; run one in another terminal, or use mirrorplane up"
    if not (given := _parameters("controller", text or "remote", ("remote",), ("ip", "port"), hint)):
        return {}
    host = given.get("ip", "127.0.0.1")
    return {"openflow": str(Address.parse(host if ":" in host else f"{host}:{given.get('port', 6653)}"))}


def _parameters(flag: str, text: str, kinds: tuple[str, ...], keys: tuple[str, ...], hint: str) -> dict[str, str]:
    """Of a value such as `remote,ip=127.0.0.1`."""
    kind, *pairs = text.replace(" ", "").split(",")
    if kind not in kinds:
        raise InputError(f"there is no --{flag} {kind}, only {kinds[0]}: {hint}")
    given = {key: value for key, _, value in (pair.partition("=") for pair in pairs)}
    for key, value in given.items():
        if key not in keys or not value:
            raise InputError(f"--{flag} {kind} takes {' and '.join(f'{each}=' for each in keys)}, not {key}: {hint}")
    return given


def _notes(arguments: argparse.Namespace) -> list[str]:
    notes = ["MAC addresses end in the IP address: 10.0.0.1 has 02:00:0a:00:00:01"] * arguments.mac
    if arguments.custom:
        topo = build_topo(arguments.topo or "", PythonName(Path(arguments.custom), ""))
        parts = [*map(topo.nodeInfo, topo.nodes()), *(link for *_, link in topo.links(withInfo=True))]
        if unused := sorted({key for part in parts for key in part} - _TOPO_KEYS):
            notes.append(f"{arguments.custom} gives {', '.join(unused)}, which the testbed leaves out; {_SHAPE_HINT}")
    return notes


def _commands(arguments: argparse.Namespace) -> list[str]:
    commands = ["py net.staticArp()"] * arguments.arp + ["px net.waitConnected()"] * arguments.wait
    commands += ["xterm all"] * arguments.xterms + [f"source {arguments.pre}"] * bool(arguments.pre)
    for test in (test for option in arguments.test for test in option.lower().split("+")):
        if test not in _TESTS:
            raise unknown("test", test, _TESTS)
        commands += _TESTS[test]
    return commands + ["exit"] * bool(arguments.test)

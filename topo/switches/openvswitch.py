"""The testbed's own Open vSwitch daemons, and the bridges on them."""

import os
import socket
import subprocess
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from netmodel.errors import InputError, unknown
from netmodel.fabric.model import Fabric, Switch
from runtime.settings import Address
from topo.errors import TestbedError
from topo.options import Options
from topo.switches.lag import LagMeter
from topo.switches.relay import Relay
from topo.system.devices import Devices
from topo.system.isolation import system_call
from topo.system.priority import raise_priority
from topo.system.programs import run

FOLDER = Path("/var/log/openvswitch")
"""Any folder that is sure to exist will do: a private tmpfs covers it, for the testbed's processes only."""

_START_TIMEOUT_S = 120
_TABLES = 254
_DISCARD = Address("127.0.0.1", 9)  # In the testbed's own namespace, where nothing listens on it.
_PIDFD_OPEN, _PIDFD_GETFD = 434, 438  # The same numbers on every architecture.
_SO_SNDBUFFORCE, _SO_RCVBUFFORCE = 32, 33
_EXPERIMENTAL_FRAME = "02000000000002000000000088b5" + "00" * 46  # No host takes any notice of it.


def use_private_daemons() -> None:
    """Point Open vSwitch's tools at our daemons, in every child of this process from now on."""
    os.environ.update({f"OVS_{kind}DIR": str(FOLDER) for kind in ("RUN", "DB", "LOG", "SYSCONF")})


class OpenVSwitch:
    def __init__(self, fabric: Fabric, devices: Devices, options: Options, sflow: Address | None) -> None:
        """Start the daemons, with a bridge for every switch and as yet no controller. With None they send no sFlow."""
        self._fabric, self._devices, self._options, self._sflow = fabric, devices, options, sflow
        self._scheme = "tcp"
        run("mount", "-t", "tmpfs", "-o", "mode=0700", "tmpfs", str(FOLDER))
        self.datapath = options.datapath or ("kernel" if _kernel_has_datapath() else "userspace")
        run("ovsdb-tool", "create", str(FOLDER / "conf.db"))
        database = _daemon("ovsdb-server", str(FOLDER / "conf.db"), f"--remote=punix:{FOLDER}/db.sock")
        while not (FOLDER / "db.sock").exists():
            if database.poll() is not None:
                raise TestbedError(f"ovsdb-server ended: {_log_tail('ovsdb-server')}")
            time.sleep(0.005)
        _vsctl("--retry", "--no-wait", "init")
        for switch in fabric.switches:
            _vsctl("--no-wait", *self._bridge(switch, sflow))
        for host, interfaces in devices.beside.items():
            _vsctl("--no-wait", *self._bare_bridge(devices.bridge[host], dict(enumerate(interfaces, 1))))
        # Started last, it sets everything up in one pass; each further change would cost a pass over all ports.
        self.pid = _daemon("ovs-vswitchd").pid
        raise_priority(self.pid)
        _reconfigure()
        faults = _vsctl("--bare", "--columns=error", "find", "interface", "error!=[]").strip()
        if faults or not all((FOLDER / f"{name}.mgmt").exists() for name in self._devices.bridge.values()):
            raise TestbedError(f"the {self.datapath} datapath failed: {faults or _log_tail('ovs-vswitchd')}")
        if self.datapath == "userspace":
            self._enlarge_socket_buffers()
        for switch in fabric.switches if options.flow_limit else ():
            self.set_flow_limit(switch.name, options.flow_limit)

    def connect(self, relay: Relay, authority: Path | None) -> None:
        """Point each switch at its controller, over TLS if the switches have a key."""
        key, certificate = self._options.switch_key, self._options.switch_cert
        if key and certificate and authority:
            _vsctl("set-ssl", *(str(path.resolve()) for path in (key, certificate, authority)))
            self._scheme = "ssl"
            self.add_controller(relay.controllers)
            return
        # Open vSwitch 3.1.0 takes up `max_backoff` only if it is reconfigured while connected. Until then, it
        # leaves up to 8 s between tries.
        with relay.greeting() as greeted:
            self.add_controller(relay.controllers)
            while len(greeted) < len(relay.controllers):
                _reconfigure()
            _reconfigure()  # The round in which the last handshake is completed.
            _reconfigure()

    def add_controller(self, addresses: Mapping[str, Address]) -> dict[str, str]:
        """Give each switch a further controller, at its address. Returns the ids of the new database records."""
        commands = []
        for i, (switch, address) in enumerate(addresses.items()):
            commands += ["--", f"--id=@c{i}", "create", "controller", f'target="{self._scheme}:{address}"']
            commands += ["connection_mode=out-of-band", "max_backoff=1000"]
            commands += ["--", "add", "bridge", self._devices.bridge[switch], "controller", f"@c{i}"]
        records = dict(zip(addresses, _vsctl(*commands).split(), strict=True))
        for switch in addresses:  # A bridge's first controller empties its tables.
            self._add_own_rule(switch)
        return records

    def remove_controller(self, records: Mapping[str, str]) -> None:
        commands = []
        for switch, record in records.items():
            commands += ["--", "remove", "bridge", self._devices.bridge[switch], "controller", record]
        _vsctl(*commands)

    def attach(self, switch: str, interface: str, number: int | None) -> None:
        """Make an interface a port of the switch, with this number or with any."""
        if not Path("/sys/class/net", interface).exists():
            raise InputError(
                f"the testbed has no interface {interface}, and cannot see the machine's; make one with net.addLink"
            )
        run("ip", "link", "set", "dev", interface, "up")
        _vsctl(*_adding_ports(self._devices.bridge[switch], {interface: number}))

    def detach(self, switch: str, interface: str) -> None:
        bridge = self._devices.bridge[switch]
        if interface not in (ports := _vsctl("list-ports", bridge).split()):
            raise unknown("port", interface, ports)
        _vsctl("del-port", bridge, interface)

    def set_flow_limit(self, switch: str, limit: int | None) -> None:
        bridge = self._devices.bridge[switch]
        if limit is None:
            _vsctl("clear", "bridge", bridge, "flow_tables")
            return
        tables = ",".join(f"{number}=@table" for number in range(_TABLES))
        record = ["--id=@table", "create", "flow_table", f"flow_limit={limit}", "overflow_policy=refuse"]
        _vsctl("--", *record, "--", "set", "bridge", bridge, f"flow_tables={tables}")

    def set_sflow(self, switch: str, up: bool) -> None:
        """Only the target changes. Removing a bridge's sFlow would renumber and restart the others' sub-agents."""
        _vsctl("set", "sflow", self._devices.bridge[switch], f'targets="{self._sflow if up else _DISCARD}"')

    def configure(self, name: str, groups: Iterable[str], rules: Iterable[str]) -> None:
        for command, lines in (("add-groups", groups), ("add-flows", rules)):
            run("ovs-ofctl", "-O", "OpenFlow13", command, self._devices.bridge[name], "-", feed="\n".join(lines))

    def empty_tables(self, switch: str) -> None:
        self.ofctl(switch, "del-flows")
        self.ofctl(switch, "del-groups")
        self._add_own_rule(switch)

    def _add_own_rule(self, switch: str) -> None:
        """A switch whose first table is not 0 leads all packets there by itself."""
        if first := min(self._options.tables, default=0):
            self.ofctl(switch, "add-flow", f"table=0,priority=0,actions=goto_table:{first}")

    def cache_exact_flows(self) -> None:
        """Open vSwitch 3.1.0 can update the wrong one of two cached flows that overlap. Exact ones never do."""
        run("ovs-appctl", "-t", str(FOLDER / f"ovs-vswitchd.{self.pid}.ctl"), "upcall/disable-megaflows")

    def ofctl(self, switch: str, command: str, *arguments: str) -> str:
        return run("ovs-ofctl", "-O", "OpenFlow13", command, self._devices.bridge[switch], *arguments)

    def load(self) -> tuple[float, int, float]:
        """The processor time that ovs-vswitchd has used, then the reading of its lag meter."""
        fields = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK"), *self._lag.reading

    @cached_property
    def _lag(self) -> LagMeter:
        return LagMeter(FOLDER / f"ovs-vswitchd.{self.pid}.ctl")

    def _bridge(self, switch: Switch, sflow: Address | None) -> list[str]:
        bridge = self._devices.bridge[switch.name]
        description = f"mirrorplane {self._fabric.name}".replace("\\", "\\\\").replace('"', '\\"')
        ports = {port.number: name for port, name in self._devices.port.items() if port.node == switch.name}
        commands = [
            *self._bare_bridge(bridge, ports),
            *("--", "set", "bridge", bridge, f"other_config:datapath-id={switch.dpid:016x}"),
            f'other_config:dp-desc="{description}"',
        ]
        sampling = [
            *("sflow=@sflow", "--", "--id=@sflow", "create", "sflow", "agent=lo", f'targets="{sflow}"', "header=128"),
            *(f"sampling={self._options.sampling}", f"polling={self._options.polling_s}"),
        ]
        return commands + sampling if sflow else commands

    def _bare_bridge(self, bridge: str, ports: Mapping[int, str]) -> list[str]:
        commands = [
            *("--", "add-br", bridge, "--", "set", "bridge", bridge, "fail_mode=secure"),
            "protocols=OpenFlow10,OpenFlow13",  # ovs-ofctl speaks only the first, unless it is told otherwise.
            f"datapath_type={'system' if self.datapath == 'kernel' else 'netdev'}",
            "other_config:disable-in-band=true",
        ]
        return commands + _adding_ports(bridge, {name: number for number, name in ports.items()})

    def _enlarge_socket_buffers(self) -> None:
        """Keep full queues on some links from stalling all the others.

        The userspace datapath sends for every port through one packet socket, and a packet counts against
        that socket's buffer for as long as it waits in a shaper. The default buffer holds five full queues,
        and is a machine-wide setting, so we borrow the daemon's sockets and set it on them alone. The larger
        receive buffers carry the ports over moments when the daemon waits for a processor.
        """
        for host in self._fabric.hosts[:1]:  # The sending socket is made on first use.
            self.ofctl(host.switch, "packet-out", "controller", f"output:{host.port.number}", _EXPERIMENTAL_FRAME)
        daemon = system_call("syscall", _PIDFD_OPEN, self.pid, 0)  # Not every build of Python has it in `os`.
        for entry in Path(f"/proc/{self.pid}/fd").iterdir():
            with suppress(FileNotFoundError):  # Closed since it was listed.
                if not os.readlink(entry).startswith("socket:"):
                    continue
                try:
                    borrowed = system_call("syscall", _PIDFD_GETFD, daemon, int(entry.name), 0)
                except OSError:
                    if entry.exists():
                        raise
                    continue
                _enlarge(borrowed)
        os.close(daemon)


def _adding_ports(bridge: str, numbers: Mapping[str, int | None]) -> list[str]:
    # Without this kind of QoS, Open vSwitch removes the shaper that it finds on a port.
    commands = ["--", "--id=@untouched", "create", "qos", "type=linux-noop"] if numbers else []
    for name, number in numbers.items():
        commands += ["--", "--may-exist", "add-port", bridge, name, "--", "set", "port", name, "qos=@untouched"]
        commands += ["--", "set", "interface", name, f"ofport_request={number}"] if number else []
    return commands


def _enlarge(descriptor: int) -> None:
    with socket.socket(fileno=descriptor) as borrowed:
        if borrowed.family == socket.AF_PACKET:
            borrowed.setsockopt(socket.SOL_SOCKET, _SO_SNDBUFFORCE, 256 << 20)
            borrowed.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, 1 << 20)


def _kernel_has_datapath() -> bool:
    """Asking for a datapath also loads the module. Those of other namespaces are out of reach."""
    try:
        run("ovs-dpctl", "add-dp", "ovs-trial")
    except TestbedError:
        return False
    run("ovs-dpctl", "del-dp", "ovs-trial")
    return True


def _daemon(*argv: str) -> subprocess.Popen[bytes]:
    logging = ["-vconsole:off", "-vsyslog:off", "-vfile:warn", "--log-file", "--pidfile"]
    # The userspace datapath allocates and frees 32 buffers at every look at a port; a larger cache makes that cheap.
    tuned = os.environ | {"GLIBC_TUNABLES": "glibc.malloc.tcache_count=128"}
    null = subprocess.DEVNULL
    return subprocess.Popen([*argv, *logging], env=tuned, stdin=null, stdout=null, stderr=null, start_new_session=True)


def _reconfigure() -> None:
    """Make ovs-vswitchd go over its whole configuration, and wait until it has."""
    _vsctl("set", "open_vswitch", ".", f"other_config:round={time.monotonic_ns()}")


def _vsctl(*arguments: str) -> str:
    return run("ovs-vsctl", f"--timeout={_START_TIMEOUT_S}", "-vsyslog:off", *arguments)


def _log_tail(daemon: str) -> str:
    return (FOLDER / f"{daemon}.log").read_text()[-600:]

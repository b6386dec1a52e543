"""The kernel's names for a fabric's bridges and ports, and the limits of what the testbed can build."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from netmodel.errors import InputError
from netmodel.fabric.model import Fabric, Host, Port

MAX_NODES = 512
MAX_PORTS = 2048
MAX_OPENFLOW_PORT = 65279  # The highest that Open vSwitch gives out on request.
_INTERFACE_NAME = re.compile(r"(?!(?:lo|all|default|dev|ovs-.*)$)[A-Za-z][A-Za-z0-9_-]{0,14}")


def nic_name(host: Host) -> str:
    """In its server's namespace. The further NICs of gpu1 are the hosts gpu1.1, gpu1.2..."""
    return f"eth{host.name.rpartition('.')[2] if host.server else 0}"


def mininet_nic_name(host: Host) -> str:
    """The NIC's second name, such as h1-eth0, where the kernel and `ifconfig` take that."""
    name = f"{host.server or host.name}-{nic_name(host)}"
    return name if _INTERFACE_NAME.fullmatch(name) else nic_name(host)


@dataclass(frozen=True)
class Devices:
    bridge: dict[str, str]
    port: dict[Port, str]
    """The interface of every switch port."""
    fibre: dict[Port, str]
    """For each uplink, the far end of its veth, which stands for its pair of OCS ports."""
    beside: dict[str, tuple[str, str]] = field(default_factory=dict)
    """For each host with a bridge of its own, that bridge's interfaces: towards the host, and towards its ToR."""

    def with_bridges_beside(self, hosts: Iterable[str]) -> "Devices":
        beside = {host: (f"{host}-in", f"{host}-out") for host in hosts}
        return replace(self, bridge=self.bridge | {host: f"{host}-br" for host in beside}, beside=beside)

    @classmethod
    def of(cls, fabric: Fabric) -> "Devices":
        """Mininet's names, such as s1-eth2. If the kernel would refuse any, the bridges are sw1, sw2..."""
        ports = sorted(port for port in fabric.rate_mbps if port.node in fabric.index)
        _check_limits(fabric, ports)
        number = {name: i + 1 if i else "" for i, name in enumerate(fabric.ocs)}
        fibre = {uplink.port: f"ocs{number[uplink.ocs]}-{uplink.ingress}" for uplink in fabric.uplinks}

        def named(bridge: dict[str, str]) -> Devices:
            return cls(bridge, {port: f"{bridge[port.node]}-eth{port.number}" for port in ports}, fibre)

        own = named({name: name for name in fabric.index})
        names = [*own.bridge.values(), *own.port.values(), *fibre.values()]
        if len(set(names)) == len(names) and all(map(_INTERFACE_NAME.fullmatch, names)):
            return own
        return named({name: f"sw{i + 1}" for name, i in fabric.index.items()})


def _check_limits(fabric: Fabric, ports: list[Port]) -> None:
    nodes = len(fabric.switches) + len(fabric.hosts)
    if nodes > MAX_NODES or len(ports) > MAX_PORTS:
        raise InputError(
            f"{fabric.name} has {nodes} switches and hosts and {len(ports)} ports; "
            f"the testbed builds at most {MAX_NODES} and {MAX_PORTS}. Simulate it instead"
        )
    for port in ports:
        if not 1 <= port.number <= MAX_OPENFLOW_PORT:
            raise InputError(f"port {port}: Open vSwitch numbers ports from 1 to {MAX_OPENFLOW_PORT}")
    for switch in fabric.switches:
        if not switch.dpid:
            raise InputError(f"switch {switch.name}: Open vSwitch does not take the datapath id 0")

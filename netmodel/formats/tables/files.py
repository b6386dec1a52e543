"""Files of pairs, links and circuits."""

import re
from collections import defaultdict
from pathlib import Path

from netmodel.errors import InputError
from netmodel.fabric.model import Circuit, Fabric, Port
from netmodel.fabric.topology import Topology, Utilization
from netmodel.formats.tables.numbers import Numbers
from netmodel.formats.tables.sheet import Names, Row, read_table

_STATES = dict.fromkeys(("1", "1.0", "true", "yes", "y", "up"), True)
_STATES |= dict.fromkeys(("0", "0.0", "false", "no", "n", "down"), False)


def read_pairs(path: Path | str, fabric: Fabric) -> list[tuple[str, str]]:
    """`src,dst`: a switch or host, and a host."""
    table = read_table(Path(path), ("src", "dst"))
    nodes, hosts = nodes_of(fabric), Names("host", fabric.host)
    pairs = []
    for row, (src, dst) in table.records():
        try:
            if dst in nodes and dst not in hosts:
                raise InputError(f"dst must be a host, and {dst!r} is a switch")
            pairs.append((nodes[src], hosts[dst]))
        except InputError as error:
            raise table.sheet.fault(row, error) from None
    return pairs


def read_links(path: Path | str, topology: Topology) -> tuple[Topology, Utilization]:
    """`src,dst,utilization,up` and perhaps `src_port`: the topology less its dead links, and the loads.

    A row with no port is for all the parallel links that have no row of their own.
    """
    table = read_table(Path(path), ("src", "dst", "utilization", "up"), ("src_port",))
    nodes = nodes_of(topology.fabric)
    numbers = Numbers(table.sheet, (cells[2].rstrip("% ") for _, cells in table.records()))
    between: dict[tuple[str, str], list[Port]] = defaultdict(list)
    for port, far in Topology(topology.fabric, topology.circuits).peer.items():
        between[port.node, far.node].append(port)
    given: dict[tuple[str, str, int | None], tuple[tuple[float, bool], Row]] = {}
    for row, (src, dst, load, up, port_text) in table.records():
        try:
            src, dst, number = nodes[src], nodes[dst], _port_number(port_text)
            if not (ports := between.get((src, dst))):
                raise InputError(f"no link or circuit joins {src} to {dst}")
            if number is not None and Port(src, number) not in ports:
                choices = ", ".join(str(port.number) for port in ports)
                raise InputError(f"port {number} of {src} does not lead to {dst}; choose from {choices}")
            state = _link_state(load, up, numbers)
            earlier, where = given.setdefault((src, dst, number if ports[1:] else None), (state, row))
            if earlier != state:
                hint = "; add src_port to tell parallel links apart" if ports[1:] and number is None else ""
                raise InputError(f"row {where.number} gives this link another state{hint}")
        except InputError as error:
            raise table.sheet.fault(row, error) from None
    states = {
        port: found[0]
        for (src, dst), ports in between.items()
        for port in ports
        if (found := given.get((src, dst, port.number)) or given.get((src, dst, None)))
    }
    dead = (port for port, (_, works) in states.items() if not works)
    return topology.without(dead), {port: load for port, (load, _) in states.items()}


def read_circuits(path: Path | str, fabric: Fabric) -> frozenset[Circuit]:
    """`a,b` and perhaps `a_port,b_port`. An end with no port takes the first uplink that no row names."""
    table = read_table(Path(path), ("a", "b"), ("a_port", "b_port"))
    switches = Names("switch", fabric.index)
    free: dict[str, list[int]] = defaultdict(list)
    for port in fabric.uplink:
        free[port.node].append(port.number)

    def take(switch: str, number: int | None) -> Port:
        if number is not None and number not in free[switch]:
            known = Port(switch, number) in fabric.uplink
            raise InputError(f"port {number} of {switch} is {'used twice' if known else 'not an uplink'}")
        if not free[switch]:
            raise InputError(f"{switch} has no uplink left for this circuit")
        return Port(switch, free[switch].pop(0 if number is None else free[switch].index(number)))

    ends: dict[int, list[Port]] = defaultdict(list)
    for named in (True, False):
        for row, (a, b, a_port, b_port) in table.records():
            try:
                if switches[a] == switches[b]:
                    raise InputError(f"the circuit joins {switches[a]} to itself")
                for switch, port_text in ((a, a_port), (b, b_port)):
                    if bool(port_text) == named:
                        ends[row.number].append(take(switches[switch], _port_number(port_text)))
            except InputError as error:
                raise table.sheet.fault(row, error) from None
    return frozenset(Circuit.between(*pair) for pair in ends.values())


def nodes_of(fabric: Fabric) -> Names:
    return Names("switch or host", [*fabric.index, *fabric.host])


def _link_state(load: str, up: str, numbers: Numbers) -> tuple[float, bool]:
    if (works := _STATES.get(up.lower())) is None:
        raise InputError(f"up is 1 or 0, not {up!r:.40}")
    if not load and not works:
        return 0.0, works
    if load.endswith("%"):
        return numbers.read("utilization in percent", load[:-1].rstrip(), 100) / 100, works
    return numbers.read("utilization", load, 1), works


def _port_number(text: str) -> int | None:
    if not text:
        return None
    if not (found := re.fullmatch(r"(\d{1,9})(?:\.0)?", text)):  # pandas writes 2.0 in a column with gaps.
        raise InputError(f"{text!r:.40} is not a port number")
    return int(found[1])

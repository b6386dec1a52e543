"""The built-in fabrics: `paper`, `optical:NxD`, `optical:NxD/P` and `fattree:K`, each with an optional `@MBPS`."""

import re
from collections import Counter
from itertools import product

from netmodel.errors import InputError
from netmodel.fabric.circuits import assign_ports
from netmodel.fabric.model import MAX_SWITCHES, CircuitSwitch, Fabric, Host, Link, Port, Switch, Uplink

LINK_MBPS = 20.0
MAX_UPLINKS = 64
MAX_ARITY = 32
_NAME = re.compile(r"(?:paper|optical:(\d{1,9})x(\d{1,9})(?:/(\d{1,9}))?|fattree:(\d{1,9}))(?:@(\d{1,7}(?:\.\d+)?))?")


def builtin(name: str) -> Fabric | None:
    """The fabric of that name, or None if the name is not of a built-in kind."""
    match = _NAME.fullmatch(name.strip().lower())
    if not match:
        return None
    tors, uplinks, planes, arity, rate = match.groups()
    rate_mbps = float(rate or LINK_MBPS)
    if rate_mbps <= 0:
        raise InputError(f"{name}: the link rate must be above 0 Mbit/s")
    if tors:
        return optical(int(tors), int(uplinks), rate_mbps, int(planes or 1))
    return fattree(int(arity), rate_mbps) if arity else paper(rate_mbps)


def paper(rate_mbps: float = LINK_MBPS) -> Fabric:
    """The testbed of Sica et al.: h1..h4 on s1..s4, h5 on s1, h6 on s2, and the ring 1-3-2-4."""
    return _optical(_named("paper", rate_mbps), 4, 2, 6, [[(0, 2), (2, 1), (1, 3), (3, 0)]], rate_mbps)


def optical(tors: int, uplinks: int, rate_mbps: float = LINK_MBPS, planes: int = 1) -> Fabric:
    """ToRs s1..sN, wired as a ring with chords. Hosts hI and h(N+I) are on sI.

    Each ToR's uplinks go to the optical switches ocs1..ocsP in turn.
    """
    name = f"optical:{tors}x{uplinks}" + f"/{planes}" * (planes != 1)
    if not 2 <= tors <= MAX_SWITCHES or not 1 <= uplinks <= MAX_UPLINKS:
        raise InputError(f"{name}: give 2 to {MAX_SWITCHES} ToRs with 1 to {MAX_UPLINKS} uplinks each")
    if uplinks == 1 and tors > 2:
        raise InputError(f"{name}: one uplink each cannot connect more than 2 ToRs")
    if not planes or uplinks % planes:
        raise InputError(f"{name}: {uplinks} uplinks cannot be dealt out evenly to {planes} optical switches")
    rings, each = uplinks // 2, uplinks // planes
    # Strides that grow geometrically keep the diameter small.
    strides = [min(max(i + 1, round(tors ** (i / (uplinks / 2)))), tors // 2) for i in range(rings)]
    if planes > 1 and each % 2:
        # A ring must be shared between two optical switches, and one of an odd stride falls into two matchings.
        odd = [stride if stride % 2 else stride + 1 for stride in strides]
        halves = [[(i, (i + stride) % tors) for i in range(first, tors, 2)] for stride in odd for first in (0, 1)]
    else:
        whole = [[(i, (i + stride) % tors) for i in range(tors)] for stride in strides]
        halves = [half for ring in whole for half in (ring[: tors // 2], ring[tors // 2 :])]
    halves += [[(i, i + tors // 2) for i in range(tors // 2)]] * (uplinks % 2)
    pairs = [[pair for half in halves[k * each : (k + 1) * each] for pair in half] for k in range(planes)]
    return _optical(_named(name, rate_mbps), tors, uplinks, 2 * tors, [_within(p, each) for p in pairs], rate_mbps)


def _within(pairs: list[tuple[int, int]], degree: int) -> list[tuple[int, int]]:
    """With an odd number of ToRs, a matching leaves one out."""
    kept, used = [], Counter[int]()
    for pair in pairs:
        if all(used[end] < degree for end in pair):
            kept.append(pair)
            used.update(pair)
    return kept


def _optical(
    name: str, tors: int, uplinks: int, hosts: int, pairs: list[list[tuple[int, int]]], rate_mbps: float
) -> Fabric:
    """`pairs` has the circuits of each optical switch."""
    names, planes = [f"s{i + 1}" for i in range(tors)], len(pairs)
    size = tors * uplinks // planes
    switches = tuple(CircuitSwitch(f"ocs{k + 1}", size, size) for k in range(planes))
    ports = [Port(tor, number + 1) for tor, number in product(names, range(uplinks))]
    host_mbps = 5 * uplinks * rate_mbps  # Well above all uplinks together, so never the bottleneck.
    return Fabric(
        name,
        switches=tuple(Switch(tor, i + 1) for i, tor in enumerate(names)),
        hosts=tuple(
            Host(f"h{i + 1}", numbered_ip(i + 1), Port(names[i % tors], uplinks + 1 + i // tors), host_mbps)
            for i in range(hosts)
        ),
        uplinks=tuple(
            Uplink(port, i // planes + 1, size + i // planes + 1, rate_mbps, switches[i % planes].name)
            for i, port in enumerate(ports)
        ),
        circuits=tuple(
            circuit
            for k, own in enumerate(pairs)
            for circuit in assign_ports(ports[k::planes], [(names[a], names[b]) for a, b in own])
        ),
        ocs_size=size,
        circuit_switches=switches if planes > 1 else (),
    )


def fattree(arity: int, rate_mbps: float = LINK_MBPS) -> Fabric:
    """The k-ary fat tree of Al-Fares et al. (2008), with their addresses.

    Edge switches e1.. come first, then aggregation switches a1.., both pod by pod, then cores c1... On edge
    and aggregation switches, ports 1..k/2 lead down and the rest up. Port p of a core leads to pod p-1.
    """
    if arity % 2 or not 2 <= arity <= MAX_ARITY:
        raise InputError(f"fattree:{arity}: K must be even, from 2 to {MAX_ARITY}")
    half = arity // 2
    slots = list(product(range(arity), range(half)))
    addresses = {f"e{pod * half + i + 1}": f"10.{pod}.{i}.1" for pod, i in slots}
    addresses |= {f"a{pod * half + i + 1}": f"10.{pod}.{half + i}.1" for pod, i in slots}
    addresses |= {f"c{i * half + j + 1}": f"10.{arity}.{i + 1}.{j + 1}" for i in range(half) for j in range(half)}
    hosts: list[Host] = []
    links = []
    for (pod, i), j in product(slots, range(half)):
        edge, up = f"e{pod * half + i + 1}", half + j + 1
        hosts.append(Host(f"h{len(hosts) + 1}", f"10.{pod}.{i}.{j + 2}", Port(edge, j + 1), rate_mbps))
        links.append(Link(Port(edge, up), Port(f"a{pod * half + j + 1}", i + 1), rate_mbps))
        links.append(Link(Port(f"a{pod * half + i + 1}", up), Port(f"c{i * half + j + 1}", pod + 1), rate_mbps))
    switches = (Switch(name, dpid, address) for dpid, (name, address) in enumerate(addresses.items(), 1))
    return Fabric(_named(f"fattree:{arity}", rate_mbps), tuple(switches), tuple(hosts), tuple(links))


def numbered_ip(number: int) -> str:
    """The address of the host with that number, as in Mininet: h1 is 10.0.0.1."""
    return f"10.0.{number >> 8}.{number & 255}"


def _named(name: str, rate_mbps: float) -> str:
    return name if rate_mbps == LINK_MBPS else f"{name}@{rate_mbps:.10g}"

"""The built-in fabrics: `paper`, `optical:NxD[/P]`, `leafspine:NxS`, `expander:NxD`, `fattree:NxD` and `fattree:K`.

Each name may end in `@MBPS`, the rate between switches, or in `@MBPS/MBPS`, which also gives the hosts' rate.
All of the form `KIND:NxD` have the same hosts on the same N ToRs, so that they can be compared. With `+SxG` before
the rates, each rack has S servers with G NICs.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import product

from netmodel.errors import InputError
from netmodel.fabric.circuits import assign_ports
from netmodel.fabric.expander import expander_pairs
from netmodel.fabric.model import MAX_SWITCHES, CircuitSwitch, Fabric, Host, Link, Pair, Port, Switch, Uplink
from netmodel.fabric.rates import IN_A_NAME, read_mbps
from netmodel.fabric.servers import Servers, with_servers

LINK_MBPS = 20.0
MAX_UPLINKS = 64
MAX_ARITY = 32
_NUMBER, _RATE = r"(\d{1,9})", f"({IN_A_NAME})"
_NAME = re.compile(
    rf"(?:paper|(optical|leafspine|expander|fattree):{_NUMBER}x{_NUMBER}(?:/{_NUMBER})?|fattree:{_NUMBER})"
    rf"(?:\+{_NUMBER}x{_NUMBER}(rails)?)?(?:@{_RATE}(?:/{_RATE})?)?"
)


def builtin(name: str) -> Fabric | None:
    """The fabric of that name, or None if the name is not of a built-in kind."""
    match = _NAME.fullmatch(name.strip().lower())
    if not match:
        return None
    kind, tors, uplinks, planes, arity, per_rack, nics, rails, rate, host_rate = match.groups()
    rate_mbps = read_mbps(rate) if rate else LINK_MBPS
    host_mbps = read_mbps(host_rate) if host_rate else rate_mbps
    if rate_mbps <= 0 or host_mbps <= 0:
        raise InputError(f"{name}: the link rate must be above 0 Mbit/s")
    if planes and kind != "optical":
        raise InputError(f"{name}: it has no optical switches, so leave out /{planes}")
    if per_rack and not kind:
        raise InputError(f"{name}: only a fabric of the form KIND:NxD takes servers")
    if planes:
        fabric = optical(int(tors), int(uplinks), rate_mbps, int(planes))
    elif kind:
        fabric = KINDS[kind](int(tors), int(uplinks), rate_mbps)
    else:
        fabric = fattree(int(arity), rate_mbps) if arity else paper(rate_mbps)
    if per_rack:
        fabric = with_servers(fabric, Servers(int(per_rack), int(nics), bool(rails)), rate_mbps)
    if not host_rate:
        return fabric
    hosts = tuple(replace(host, rate_mbps=host_mbps) for host in fabric.hosts)
    return replace(fabric, name=with_rates(fabric.name, rate_mbps, host_mbps), hosts=hosts)


def servers_in(name: str) -> str:
    """The part of a built-in fabric's name that gives its servers, such as `+4x8`. Empty if there is none."""
    _, plus, servers = name.partition("@")[0].partition("+")
    return plus + servers if _NAME.fullmatch(name) else ""


def with_rates(name: str, rate_mbps: float, host_mbps: float) -> str:
    """The name of the same built-in fabric with these rates."""
    return f"{name.partition('@')[0]}@{rate_mbps:.12g}/{host_mbps:.12g}"


def paper(rate_mbps: float = LINK_MBPS) -> Fabric:
    """The testbed of Sica et al.: h1..h4 on s1..s4, h5 on s1, h6 on s2, and the ring 1-3-2-4."""
    return _optical(_named("paper", rate_mbps), 4, 2, 6, [[(0, 2), (2, 1), (1, 3), (3, 0)]], rate_mbps)


def optical(tors: int, uplinks: int, rate_mbps: float = LINK_MBPS, planes: int = 1) -> Fabric:
    """ToRs s1..sN, wired as a ring with chords. Hosts hI and h(N+I) are on sI.

    Each ToR's uplinks go to the optical switches ocs1..ocsP in turn.
    """
    name = f"optical:{tors}x{uplinks}" + f"/{planes}" * (planes != 1)
    _check_size(name, tors, uplinks)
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
    names, planes = _numbered("s", tors), len(pairs)
    size = tors * uplinks // planes
    switches = tuple(CircuitSwitch(f"ocs{k + 1}", size, size) for k in range(planes))
    ports = [Port(tor, number + 1) for tor, number in product(names, range(uplinks))]
    return Fabric(
        name,
        switches=tuple(Switch(tor, i + 1) for i, tor in enumerate(names)),
        hosts=_hosts(names, uplinks, hosts, rate_mbps),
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


def leafspine(tors: int, spines: int, rate_mbps: float = LINK_MBPS) -> Fabric:
    """Port J of every ToR leads to spineJ."""
    _check_size(name := f"leafspine:{tors}x{spines}", tors, spines, spines)
    above = _numbered("spine", spines)
    return _cabled(name, tors, spines, above, product(_numbered("s", tors), above), rate_mbps)


def expander(tors: int, uplinks: int, rate_mbps: float = LINK_MBPS) -> Fabric:
    """ToRs that are cabled straight to each other, once and for all."""
    _check_size(name := f"expander:{tors}x{uplinks}", tors, uplinks)
    if tors * uplinks % 2:
        raise InputError(f"{name}: a cable has two ends, so ToRs times uplinks must be even")
    pairs = ((f"s{a + 1}", f"s{b + 1}") for a, b in expander_pairs(tors, uplinks))
    return _cabled(name, tors, uplinks, (), pairs, rate_mbps)


def fattree_of_racks(tors: int, uplinks: int, rate_mbps: float = LINK_MBPS) -> Fabric:
    """Three tiers that are nowhere oversubscribed: pods of D ToRs and D aggregation switches, under D * D cores.

    With 2 * D * D ToRs, its switches and cables are those of the k-ary fat tree with k = 2 * D.
    """
    pods = -(-tors // max(uplinks, 1))
    _check_size(name := f"fattree:{tors}x{uplinks}", tors, uplinks, (pods + uplinks) * uplinks)
    middle, cores = _numbered("a", pods * uplinks), _numbered("c", uplinks**2)
    pairs = [(f"s{i + 1}", middle[i - i % uplinks + j]) for i, j in product(range(tors), range(uplinks))]
    pairs += [(one, cores[i % uplinks * uplinks + j]) for i, one in enumerate(middle) for j in range(uplinks)]
    return _cabled(name, tors, uplinks, [*middle, *cores], pairs, rate_mbps)


KINDS: dict[str, Callable[[int, int, float], Fabric]] = {
    "optical": optical,
    "leafspine": leafspine,
    "expander": expander,
    "fattree": fattree_of_racks,
}
"""Each makes a fabric from its ToRs, the uplinks of each, and their rate."""


def _check_size(name: str, tors: int, uplinks: int, above: int = 0) -> None:
    """`above` counts the switches that are not ToRs."""
    if not 2 <= tors <= MAX_SWITCHES or not 1 <= uplinks <= MAX_UPLINKS:
        raise InputError(f"{name}: give 2 to {MAX_SWITCHES} ToRs with 1 to {MAX_UPLINKS} uplinks each")
    if tors + above > MAX_SWITCHES:
        raise InputError(f"{name}: its {tors + above} switches are past the limit of {MAX_SWITCHES}")
    if uplinks == 1 and tors > 2 and not above:
        raise InputError(f"{name}: one uplink each cannot connect more than 2 ToRs")


def _cabled(
    name: str, tors: int, uplinks: int, above: Sequence[str], pairs: Iterable[Pair], rate_mbps: float
) -> Fabric:
    """Each cable takes the next free port at both ends."""
    names, used, links = _numbered("s", tors), Counter[str](), []
    for a, b in pairs:
        used.update((a, b))
        links.append(Link(Port(a, used[a]), Port(b, used[b]), rate_mbps))
    switches = tuple(Switch(switch, dpid) for dpid, switch in enumerate([*names, *above], 1))
    return Fabric(_named(name, rate_mbps), switches, _hosts(names, uplinks, 2 * tors, rate_mbps), tuple(links))


def _hosts(tors: Sequence[str], uplinks: int, count: int, rate_mbps: float) -> tuple[Host, ...]:
    host_mbps = 5 * uplinks * rate_mbps  # Well above all uplinks together, so never the bottleneck.
    ports = (Port(tors[i % len(tors)], uplinks + 1 + i // len(tors)) for i in range(count))
    return tuple(Host(f"h{number}", numbered_ip(number), port, host_mbps) for number, port in enumerate(ports, 1))


def _numbered(prefix: str, count: int) -> list[str]:
    return [f"{prefix}{i + 1}" for i in range(count)]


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

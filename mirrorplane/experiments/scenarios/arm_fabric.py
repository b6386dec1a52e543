"""The fabric of an arm that names its own. It must have the hosts of the scenario's, in the same racks."""

import contextlib
import re
from collections import defaultdict
from functools import lru_cache

from mirrorplane.experiments.costs import Parts, Prices, load_prices
from mirrorplane.experiments.scenarios.scenario import Scenario
from netmodel.errors import InputError
from netmodel.fabric.builtin import KINDS, MAX_UPLINKS, builtin, servers_in, with_rates
from netmodel.fabric.model import Fabric
from netmodel.formats.fabric_file import load_fabric


def arm_fabric(scenario: Scenario, common: Fabric, arm: str) -> tuple[str, Fabric]:
    """Its name for `load_fabric`, and itself. `common` is the scenario's fabric."""
    own = scenario.arms[arm]
    if own.fabric is None:
        return scenario.fabric, common
    if (name := own.fabric.strip().lower()) in KINDS:
        fabric = _like(common, name, load_prices(scenario.prices) if own.equal_cost else None)
    elif found := builtin(name if "@" in name else f"{name}@{link_mbps(common):.12g}"):
        fabric = _with_common_hosts(found, common)
    else:
        _check_hosts(fabric := load_fabric(own.fabric), common)
        return own.fabric, fabric
    return fabric.name, fabric


def sprayed(fabric: Fabric, scenario: Scenario) -> tuple[str, Fabric]:
    """What stands in for a fabric that sprays packets: one spine, and from each ToR one link as fast as all its own."""
    if not re.match(r"(leafspine|fattree):\d+x", fabric.name):
        raise InputError(f"spray is for the fabrics leafspine:NxS and fattree:NxD, and not for {fabric.name}")
    if any(fault.kind in ("link", "switch") for fault in scenario.faults):
        raise InputError("with spray, a rack's uplinks are one link, so no link or switch can fail")
    rate_mbps = _uplinks(fabric) * link_mbps(fabric)
    name = with_rates(f"leafspine:{len(fabric.tors)}x1{servers_in(fabric.name)}", rate_mbps, fabric.hosts[0].rate_mbps)
    return name, load_fabric(name)


def link_mbps(fabric: Fabric) -> float:
    """The rate of the slowest link between switches."""
    return min(fabric.rate_mbps[port] for port in fabric.trunks or fabric.rate_mbps)


def _uplinks(fabric: Fabric) -> int:
    """Of the first ToR."""
    return sum(port.node == fabric.tors[0] for port in fabric.trunks)


@lru_cache(8)
def _like(common: Fabric, kind: str, prices: Prices | None) -> Fabric:
    """That kind with as many racks and uplinks or, given prices, with the fewest uplinks that cost no less."""
    racks, rate_mbps = len(common.tors), link_mbps(common)
    if prices is None:
        return _with_common_hosts(KINDS[kind](racks, _uplinks(common), rate_mbps), common)
    for uplinks in range(1, MAX_UPLINKS + 1):
        fabric = None
        with contextlib.suppress(InputError):  # Not every number of uplinks can be wired.
            fabric = KINDS[kind](racks, uplinks, rate_mbps)
        if fabric and prices.cost(Parts.of(fabric)) >= prices.cost(Parts.of(common)):
            return _with_common_hosts(fabric, common)
    raise InputError(f"no {kind} of {racks} racks costs as much as {common.name}; give its size, as {kind}:{racks}x4")


def _with_common_hosts(fabric: Fabric, common: Fabric) -> Fabric:
    """A built-in fabric with the servers and the hosts' rate of `common`. `fattree:K` keeps only its switches."""
    name, rate_mbps = fabric.name, link_mbps(fabric)
    if fabric.switches[0].address and _racks(fabric) != _racks(common):
        name = f"fattree:{len(fabric.tors)}x{_uplinks(fabric)}"
    if not servers_in(name) and servers_in(common.name):
        name = name.partition("@")[0] + servers_in(common.name)
    if name != fabric.name or fabric.hosts[0].rate_mbps != common.hosts[0].rate_mbps:
        fabric = load_fabric(with_rates(name, rate_mbps, common.hosts[0].rate_mbps))
    _check_hosts(fabric, common)
    return fabric


def _racks(fabric: Fabric) -> dict[str, list[str]]:
    """For each host, those in its rack."""
    racks = defaultdict(list)
    for name in sorted(fabric.host):
        racks[fabric.host[name].switch].append(name)
    return {host.name: racks[host.switch] for host in fabric.hosts}


def _check_hosts(fabric: Fabric, common: Fabric) -> None:
    own, wanted = _racks(fabric), _racks(common)
    if (len(own), len(fabric.tors)) != (len(wanted), len(common.tors)):
        has = [f"{len(one.hosts)} hosts in {len(one.tors)} racks" for one in (fabric, common)]
        raise _unlike(fabric, common, *has)
    for name, rack in wanted.items():
        if name not in own:
            raise _unlike(fabric, common, f"no host {name}", "one")
        if own[name] != rack:
            raise _unlike(fabric, common, f"a rack of {', '.join(own[name])}", f"one of {', '.join(rack)}")
        if fabric.host[name].rate_mbps != common.host[name].rate_mbps:
            has = [f"{name} at {one.host[name].rate_mbps:g} Mbit/s" for one in (fabric, common)]
            raise _unlike(fabric, common, *has)


def _unlike(fabric: Fabric, common: Fabric, has: str, wanted: str) -> InputError:
    return InputError(
        f"all arms need the same hosts, but {fabric.name.partition('@')[0]} has {has}, and {common.name} has {wanted}"
    )

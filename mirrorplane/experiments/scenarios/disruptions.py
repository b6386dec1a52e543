"""From an entry under `faults` to single events, with what the entry leaves open drawn from a seed."""

import random
from collections.abc import Iterator
from dataclasses import dataclass, replace

from mirrorplane.experiments.record import BACK, DOWN, Event
from mirrorplane.experiments.scenarios.scenario import FaultSpec
from mirrorplane.experiments.scenarios.schedule import Start
from netmodel.errors import InputError
from netmodel.fabric.model import Pair, Port
from netmodel.fabric.topology import Topology
from netmodel.planning.proposal import must_be_hitless, prepare

_MAX_SWAPS = 3
_ATTEMPTS = 200


@dataclass(frozen=True, eq=False)
class Disruption:
    start: Start
    kind: str
    text: str
    seconds: float | None = None
    """Until it is mended. None is for ever."""
    port: Port | None = None
    switch: str | None = None
    circuits: tuple[Pair, ...] = ()

    def event(self, now_s: float, mended: bool) -> Event:
        return Event(now_s, *(("mended", self.text + BACK) if mended else ("fault", self.text + DOWN)))


def draw_disruptions(
    fault: FaultSpec, start: Start, count: int, topology: Topology, rng: random.Random
) -> Iterator[Disruption]:
    fabric = topology.fabric
    if fault.kind in ("rewire", "ocs") and not fabric.uplinks:
        raise InputError(f"{fabric.name} has no OCS")
    for i in range(count):
        event = Disruption(
            replace(start, delay_s=start.delay_s + i * fault.every_s), fault.kind, fault.kind, fault.seconds
        )
        if fault.kind == "link":
            port = _link(topology, fault.target, rng)
            event = replace(event, port=port, text=f"link {port}-{topology.peer[port]}")
        elif fault.kind == "switch":
            inner = [name for name in fabric.index if name not in fabric.tors]
            switch = rng.choice(fault.target or inner or fabric.tors)
            event = replace(event, switch=switch, text=f"switch {switch}")
        elif fault.kind == "rewire":
            pairs = fault.circuits or _swapped(topology, rng)
            topology = topology.rewired(prepare(topology, pairs)[0])
            event = replace(event, circuits=pairs)
        yield event


def _link(topology: Topology, ends: tuple[str, ...], rng: random.Random) -> Port:
    """A switch's port on a link between those ends, or on any link between switches."""
    ports = [port for port in sorted(topology.peer) if port.node in topology.fabric.index]
    if ends:
        ports = [port for port in ports if {port.node, topology.peer[port].node} == set(ends)]
    else:
        ports = [port for port in ports if port in topology.fabric.trunks]
    if not ports:
        raise InputError(f"no link joins {' and '.join(ends) or 'two switches'} when the run starts")
    return rng.choice(ports)


def _swapped(topology: Topology, rng: random.Random) -> tuple[Pair, ...]:
    """Other circuits, a few swaps away: connected, with no more parallel ones, and hitless if any can be."""
    before = sorted(circuit.pair for circuit in topology.circuits)
    for _ in range(_ATTEMPTS if len(before) > 1 else 0):
        pairs = list(before)
        for _ in range(rng.randint(1, _MAX_SWAPS)):
            i, j = rng.sample(range(len(pairs)), 2)
            (a, b), (c, d) = pairs[i], rng.sample(pairs[j], 2)
            if len({a, b, c, d}) == 4:
                pairs[i], pairs[j] = (min(a, c), max(a, c)), (min(b, d), max(b, d))
        if sorted(pairs) == before or len(set(pairs)) < len(set(before)):
            continue
        try:
            _, staging = prepare(topology, pairs)
        except InputError:
            continue
        if staging.hitless or not must_be_hitless(topology):
            return tuple(pairs)
    raise InputError(f"found no other circuits for {topology.fabric.name}; give them as `circuits`")

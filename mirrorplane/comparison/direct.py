"""Fabrics in which traffic may pass through other ToRs: expanders, optical ones, and those from a user's file.

Circuits are made by the planner's own construction.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from mirrorplane.comparison.clos import busiest_s
from mirrorplane.comparison.splitting import split_s
from mirrorplane.comparison.traffic import TorPhase, add_tours
from netmodel.fabric.expander import expander_pairs
from netmodel.fabric.model import CircuitSwitch, Fabric, Port, Switch, Uplink
from netmodel.fabric.topology import Topology
from netmodel.fabric.wiring import FREE, Wiring
from netmodel.jobs.tours import TourPacking
from netmodel.planning.construction import DirectCircuits, Needs
from netmodel.planning.sketch import Sketch
from netmodel.routing.search import Bundle
from netmodel.steps.demand import DemandJob, Phase

_SPREADS = (0.5, 0.15)  # Those of the construction that did best for jobs with several phases.
_MAX_TOURS = 16
_PACKING_WORK = 250
_NEAR = 1.005  # A splitting that comes this near to the bound ends the search.


def expander_links(tors: int, uplinks: int) -> np.ndarray:
    links = np.zeros((tors, tors))
    np.add.at(links, tuple(zip(*expander_pairs(tors, uplinks), strict=True)), 1)
    return links + links.T


def optical_fabric(tors: int, uplinks: int, ocs_ports: int) -> Fabric:
    """With no circuits yet. Each OCS has some uplinks of every ToR or, if it is too small for that, of some ToRs."""
    each, blocks = max(ocs_ports // tors, 1), math.ceil(tors / ocs_ports)
    each = math.ceil(uplinks / math.ceil(uplinks / each))
    used: dict[str, int] = {}
    cabled = []
    for number in range(uplinks):
        shift = number % 2 * tors // (2 * blocks)  # The blocks of ToRs overlap, so that all can be connected.
        for tor in range(tors):
            ocs = f"ocs{number // each * blocks + (tor + shift) % tors * blocks // tors + 1}"
            used[ocs] = used.get(ocs, 0) + 1
            cabled.append(Uplink(Port(f"s{tor + 1}", number + 1), used[ocs], ocs_ports + used[ocs], 1.0, ocs))
    switches = tuple(Switch(f"s{tor + 1}", tor + 1) for tor in range(tors))
    optics = tuple(CircuitSwitch(ocs, ocs_ports, ocs_ports) for ocs in used)
    return Fabric("optical", switches, (), uplinks=tuple(cabled), circuit_switches=optics)


def wirings(fabric: Fabric, link_mbps: float, phases: Sequence[TorPhase]) -> Iterator[np.ndarray]:
    """The links from each switch to each, on some circuits that suit the phases."""
    matrices = [matrix for phase in phases if (matrix := phase.in_order()).any()]
    times_s = [busiest_s(matrix, 1) for matrix in matrices]
    links = max(map(len, fabric.trunks_of.values()))
    lanes = [
        Bundle(src, dst, ((number, link_mbps * links * matrix[src, dst] / seconds),))
        for number, (matrix, seconds) in enumerate(zip(matrices, times_s, strict=True))
        for src, dst in np.argwhere(matrix).tolist()
    ]
    shares = [Phase(0, seconds / (sum(times_s) or 1)) for seconds in times_s]
    needs = Needs(Sketch([DemandJob("job", "phased")], shares, lanes))
    topology = Topology.initial(fabric)
    for spread in _SPREADS if fabric.uplinks else _SPREADS[:1]:
        wiring = Wiring(topology)
        direct = DirectCircuits(wiring, needs, spread)
        direct.make()
        direct.fill(port for ports in wiring.uplinks for port in ports)
        found = np.zeros((len(fabric.switches),) * 2)
        for port in (port for port, far in enumerate(wiring.peer) if far != FREE):
            found[wiring.owner[port], wiring.ahead(port)] += wiring.rate_mbps[port] / link_mbps
        yield found


def routed_s(links: np.ndarray, phase: TorPhase, packed: bool) -> float:
    """`packed` rings take the orders that suit these links. Otherwise the links were made for their own order."""
    matrix = phase.in_order()
    least_s = max(phase.nics_s, busiest_s(matrix, np.maximum(links.sum(1), 1e-9)))
    if packed and phase.rings_s:
        matrix = _with_packed_rings(links, phase, least_s)
    return max(phase.nics_s, split_s(links, matrix, _NEAR * least_s))


def _with_packed_rings(links: np.ndarray, phase: TorPhase, least_s: float) -> np.ndarray:
    matrix = phase.fixed_s.copy()
    packing = TourPacking(links, phase.fixed_s / least_s, _PACKING_WORK // len(phase.rings_s))
    rivals = np.bincount([tor for tors in phase.rings_s for tor in tors]).max()
    for tors, seconds in phase.rings_s.items():
        count = min(math.ceil(np.count_nonzero(links[tors[0]]) / rivals), _MAX_TOURS)
        add_tours(matrix, packing.pack(tors, count), seconds)
    return matrix

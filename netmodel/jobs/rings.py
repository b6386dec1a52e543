"""The rings of a flexible job: cycles through its racks that use every circuit, in both directions.

A group's rings carry equal shares, each on a connection of its own, and a cycle that is to carry more is repeated.
Groups that send at once from the same racks deal one set of cycles out among them.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, cycle, islice
from typing import NamedTuple

from netmodel.fabric.model import Fabric
from netmodel.fabric.topology import Topology
from netmodel.jobs.job import AnnouncedJob, Ring
from netmodel.jobs.tours import Tour, TourPacking
from netmodel.planning.mlu import capacity_matrix
from netmodel.traffic.flows import Flow, demand_matrix

_Seats = dict[int, list[list[int]]]
"""A group's ranks: for each rack, those on each server."""


class _Crew(NamedTuple):
    """The groups of one phase that have the same racks."""

    phase: str
    racks: tuple[int, ...]
    groups: dict[int, _Seats]


class RingChoices:
    def __init__(self, fabric: Fabric, job: AnnouncedJob) -> None:
        assert job.flexible
        self._fabric, self._job, self._flexible = fabric, job, job.flexible
        crews: dict[tuple[str, frozenset[int]], _Crew] = {}
        for number, group in job.flexible.groups.items():
            seats = self._seats(group.ranks)
            crew = crews.setdefault((group.phase, frozenset(seats)), _Crew(group.phase, tuple(seats), {}))
            crew.groups[number] = seats
        self._crews = list(crews.values())
        self.racks = {rack for crew in self._crews for rack in crew.racks}
        self.everywhere = all(len(crew.racks) in (1, len(fabric.tors)) for crew in self._crews)
        """Whether its rings alone keep the fabric connected."""
        links = [len(rates) for rates in fabric.trunk_rates_mbps.values()]
        self.links = max(1, min(links[rack] for rack in self.racks))
        """The fewest that one of its racks has."""

    def likely_links(self, others: Sequence[Flow]) -> list[int]:
        """How many of each rack's links its rings may get, the most first.

        Some are needed to keep the fabric connected, for its other phases, and for other traffic in its racks.
        """
        shared = demand_matrix(self._fabric, others)[list(self.racks)].any()
        counts = [self.links] * self.everywhere + [self.links - 1, self.links - 2] + [self.links // 2] * bool(shared)
        return sorted({max(count, min(self.links, 2)) for count in counts}, reverse=True)

    def for_new_circuits(self, links: int) -> AnnouncedJob:
        """With rings that would fill this many links of each rack, were the circuits made for them."""
        rings: list[Ring] = []
        for crew in self._crews:
            own = max(links // self._rivals(crew), 1)
            designs = (regular_tours(len(crew.racks), fewer) for fewer in range(own, 0, -1))
            tours = next((tours for tours in designs if self._each(crew, len(tours))), [list(range(len(crew.racks)))])
            rings += self._dealt(crew, [[crew.racks[place] for place in tour] for tour in tours])
        return self._job.on_rings(rings)

    def for_these_circuits(self, topology: Topology, others: Sequence[Flow]) -> Iterator[AnnouncedJob]:
        """With one ring that visits each rack once, and then with more and more rings packed into the links."""
        working = min(len(topology.neighbours[self._fabric.switches[rack].name]) for rack in self.racks)
        counts = dict.fromkeys([1, working, 2 * working - 2, 2 * working, self._flexible.most_rings * (working > 8)])
        capacity_mbps, others_mbps = capacity_matrix(topology), demand_matrix(self._fabric, others)
        for count in (count for count in counts if count > 0):
            rings: list[Ring] = []
            packings = defaultdict[str, TourPacking](lambda: TourPacking(capacity_mbps, others_mbps))
            for crew in self._crews:
                total = len(crew.groups) * self._each(crew, count if crew.racks[1:] else 1)
                if total:
                    rings += self._dealt(crew, packings[crew.phase].pack(crew.racks, total))
            if len({ring.group for ring in rings}) == len(self._flexible.groups):
                yield self._job.on_rings(rings)

    def _seats(self, ranks: Sequence[int]) -> _Seats:
        fabric, seating = self._fabric, self._flexible.seating
        servers = defaultdict(list)
        for rank in ranks:
            servers[seating.server_of(rank)].append(rank)
        seats = defaultdict(list)
        for own in servers.values():
            first_nic = self._job.nics[seating.nics_of(own[0], self._job.library).start]
            seats[fabric.index[fabric.host[first_nic].switch]].append(own)
        return dict(seats)

    def _rivals(self, crew: _Crew) -> int:
        """The most crews that send at once from one of its racks, itself included."""
        at_once = [other for other in self._crews if other.phase == crew.phase]
        return max(sum(rack in other.racks for other in at_once) for rack in crew.racks)

    def _each(self, crew: _Crew, tours: int) -> int:
        """How many rings each group needs for all to use that many tours equally. 0 if that is too many."""
        each = tours // math.gcd(tours, len(crew.groups))
        return each if each <= self._flexible.most_rings else 0

    def _dealt(self, crew: _Crew, tours: Sequence[Tour]) -> Iterator[Ring]:
        each = self._each(crew, len(tours))
        in_turn = cycle(tours)
        for number, seats in crew.groups.items():
            # A ring leaves a server by one NIC, so there must be enough rings for all of them.
            nics = min(self._job.nics_per_host, *(len(server) for rack in seats.values() for server in rack))
            count = math.lcm(each, nics) if math.lcm(each, nics) <= self._flexible.most_rings else each
            own = list(islice(in_turn, each))
            for turn, tour in enumerate(own * (count // each)):
                yield Ring(number, _through(seats, tour, turn), 1 / count)


def _through(seats: _Seats, tour: Tour, turn: int) -> tuple[int, ...]:
    """The ranks along a tour. With each turn it enters a rack by another server, and a server by another rank."""
    servers = (server for rack in tour for server in _turned(seats[rack], turn))
    return tuple(chain.from_iterable(_turned(server, turn) for server in servers))


def _turned(items: list, turn: int) -> list:
    first = turn % len(items)
    return items[first:] + items[:first]


def regular_tours(racks: int, links: int) -> list[Tour]:
    """Tours that give each rack this many links, all equally full both ways.

    Two links a rack make a cycle. Different cycles share few pairs of racks, whose traffic then needs no splitting.
    For an odd number, three links make three cycles of half the weight.
    """
    if racks <= 2 or links == 1:
        return [list(range(racks))] * (links if racks > 1 else 1)
    if links % 2 == 0:
        cycles = [_zigzag(racks, turn) for turn in range(links // 2)]
    else:
        whole = [_zigzag(racks, turn) for turn in range(2, 2 + (links - 3) // 2)]
        cycles = 2 * whole + _three_cycles(racks)
    return [tour for one in cycles for tour in (one, one[::-1])]


def _zigzag(racks: int, turn: int) -> Tour:
    """Walecki's cycles: the last rack is a hub, and the others lie on a circle that the path crosses to and fro."""
    circle = racks - 1
    offsets = ((step + 1) // 2 * (1 if step % 2 else -1) for step in range(circle))
    return [circle, *((turn + offset) % circle for offset in offsets)]


def _three_cycles(racks: int) -> list[Tour]:
    """Each is made of two of three perfect matchings. An odd number of racks gets a dummy, which the tours skip."""
    hub = racks - 1 + racks % 2

    def partner(rack: int, matching: int) -> int:
        if rack in (hub, matching):
            return hub + matching - rack
        return (2 * matching - rack) % hub

    tours = []
    for matchings in ((0, 1), (1, 2), (2, 0)):
        tour = [hub]
        for matching in islice(cycle(matchings), hub):
            tour.append(partner(tour[-1], matching))
        tours.append([rack for rack in tour if rack < racks])
    return tours

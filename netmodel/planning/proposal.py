"""From a planner's pairs to circuits and stages. Every planner's answer, a user's too, comes through here."""

import random
import statistics
from collections import Counter
from collections.abc import Iterable

from netmodel.errors import InputError
from netmodel.fabric.circuits import Planned, on_ports, places, realise, usable_uplinks
from netmodel.fabric.model import Circuit, Pair, Port
from netmodel.fabric.topology import Topology
from netmodel.planning.detours import FixedLoad
from netmodel.planning.planner import Planner, Problem
from netmodel.planning.staging import Staging, keeps_together, stage

_PORT_ORDERS = 8


def propose(planner: Planner, problem: Problem) -> tuple[frozenset[Circuit], Staging]:
    """The planner's circuits and the way to them. A plan that partitions or exceeds the ports is refused."""
    answer = planner.plan(problem)
    try:
        return prepare(problem.topology, checked_pairs(answer, problem.topology))
    except InputError as error:
        raise InputError(f"the plan of {type(planner).__name__} is refused: {error}") from None


def warm_up(planner: Planner, problem: Problem) -> None:
    """A user's planner need have no method but `plan`."""
    if isinstance(planner, Planner):
        planner.warm_up(problem)


def prepare(
    topology: Topology, pairs: Iterable[Pair | Circuit], load: FixedLoad | None = None
) -> tuple[frozenset[Circuit], Staging]:
    """Circuits for the pairs, on ports that allow a hitless change with room for the load, if any tried do."""
    circuits = realise(topology, pairs)
    if not acceptable(topology, circuits):
        islands = " | ".join(" ".join(sorted(island)) for island in topology.rewired(circuits).islands)
        raise InputError(f"it partitions the fabric into {islands:.200}")
    staging = stage(topology, circuits, load)
    kept = circuits & topology.circuits
    new = places(topology.fabric, circuits - kept)
    taken = {end for circuit in kept for end in circuit}
    free = [port for port in usable_uplinks(topology) if port not in taken]
    # Which old circuit must go before a new one can come depends on the ports that the new one is given.
    rng = random.Random(0)
    for _ in range(_PORT_ORDERS if staging.overloads or (not staging.hitless and must_be_hitless(topology)) else 0):
        other = kept | on_ports(topology.fabric, rng.sample(free, len(free)), new)
        if _rates(topology, other) != _rates(topology, circuits):
            continue
        attempt = stage(topology, other, load)
        if attempt.hitless and not attempt.overloads:
            return other, attempt
        if attempt.hitless and not staging.hitless:
            circuits, staging = other, attempt
    return circuits, staging


def _rates(topology: Topology, circuits: Iterable[Circuit]) -> Counter[tuple[object, ...]]:
    return Counter((circuit.pair, *map(topology.fabric.rate_mbps.get, circuit)) for circuit in circuits)


def allowed(topology: Topology, pairs: Planned) -> bool:
    """Whether a planner may answer with these pairs: they can be reached without a hit, where that is asked for."""
    whole = acceptable(topology, realise(topology, pairs))
    return whole and (not must_be_hitless(topology) or prepare(topology, pairs)[1].hitless)


def acceptable(topology: Topology, circuits: frozenset[Circuit]) -> bool:
    """Whether the circuits connect the fabric or, if failures have split it already, split it no further."""
    after = topology.rewired(circuits)
    return after.connected or (bool(topology.down) and keeps_together(topology, after))


def must_be_hitless(topology: Topology) -> bool:
    """Whether planners keep to hitless plans. With two uplinks there are none, nor from a split fabric."""
    uplinks = Counter(port.node for port in usable_uplinks(topology))
    if not uplinks or statistics.median(uplinks.values()) < 3:
        return False
    return sum(not island.isdisjoint(uplinks) for island in topology.islands) <= 1


def checked_pairs(answer: object, topology: Topology) -> Planned:
    """What a planner returned, which may be anything, as pairs of the fabric's switches."""
    if not isinstance(answer, Iterable):
        raise InputError(f"`plan` must return pairs of switch names, not {answer!r:.60}")
    pairs: list[Pair | Circuit] = []
    for pair in answer:
        if isinstance(pair, Circuit) and all(isinstance(end, Port) and end in topology.fabric.uplink for end in pair):
            pairs.append(pair)
            continue
        ends = list(pair) if isinstance(pair, Iterable) else []
        if len(ends) != 2 or not all(isinstance(end, str) and end in topology.fabric.index for end in ends):
            raise InputError(f"{pair!r:.60} is not a pair of the fabric's switch names")
        pairs.append((str(ends[0]), str(ends[1])))
    return pairs

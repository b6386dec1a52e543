"""Routes that cannot deadlock under priority flow control.

A full link pauses the links that feed it. So where lossless traffic turns from one link into another, the first waits
for the second, and a cycle of such waits can last for ever (Dally and Seitz, 1987). A direct circuit has no turn.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import NamedTuple

from netmodel.fabric.model import Port
from netmodel.fabric.topology import Topology
from netmodel.fabric.wiring import FREE, Links, Wiring
from netmodel.routing.routes import Routes
from netmodel.traffic.flows import ConnectionKey, FlowKey, Key

Turn = tuple[int, int]
"""From one link into the next, as the wiring numbers them."""

_ATTEMPTS = 4  # Before all traffic is given a way along the spanning tree.


class Waits:
    """Which links wait for which, directly or through others. It never holds a cycle. Sets of links are bit masks."""

    def __init__(self, links: int) -> None:
        self._ahead = [1 << link for link in range(links)]
        self._behind = list(self._ahead)

    def copy(self) -> "Waits":
        twin = Waits(0)
        twin._ahead, twin._behind = list(self._ahead), list(self._behind)
        return twin

    def barred_after(self, path: Links) -> int:
        """The links that would close a cycle if the path went on into them."""
        barred = 0
        for link in path:
            barred |= self._behind[link]
        return barred

    def add(self, turns: Iterable[Turn]) -> bool:
        """Takes all of the turns, or none if they would close a cycle."""
        changed: list[tuple[list[int], int, int]] = []
        for first, second in turns:
            behind, ahead = self._behind[first], self._ahead[second]
            if behind >> second & 1:
                for masks, link, before in reversed(changed):
                    masks[link] = before
                return False
            updates = (
                (self._ahead, behind & ~self._behind[second], ahead),
                (self._behind, ahead & ~self._ahead[first], behind),
            )
            for masks, links, more in updates:
                for link in _members(links):
                    changed.append((masks, link, masks[link]))
                    masks[link] |= more
        return True


def _members(mask: int) -> Iterator[int]:
    while mask:
        link = mask.bit_length() - 1
        mask ^= 1 << link
        yield link


class Course(NamedTuple):
    """Some lossless traffic from one switch to another, and the turns that it takes."""

    src: int
    dst: int
    turns: tuple[Turn, ...]


def detours(wiring: Wiring, courses: Sequence[Course]) -> dict[Course, Links]:
    """New paths for those that would close a cycle. Earlier ones have the better claim to stay as they are.

    Traffic that is left with no path at all goes along a spanning tree, whose turns make no cycle, and the rest is
    fitted round that.
    """
    courses = list(dict.fromkeys(course for course in courses if course.turns))
    on_tree: dict[Course, Links] = {}
    tree = None
    for attempt in range(_ATTEMPTS + 1):
        waits, found, stuck = Waits(len(wiring.ports)), {}, []
        for path in on_tree.values():
            waits.add(pairwise(path))
        for course in [course for course in courses if not waits.add(course.turns)]:
            found[course] = _shortest_allowed(wiring, waits, course) or on_tree.get(course, ())
            waits.add(pairwise(found[course]))
            if not found[course]:
                stuck.append(course)
        if not stuck:
            break
        tree = tree or _SpanningTree(wiring)
        on_tree |= {course: tree.path(course) for course in (courses if attempt == _ATTEMPTS - 1 else stuck)}
    return {course: path for course, path in found.items() if path}


def _shortest_allowed(wiring: Wiring, waits: Waits, course: Course) -> Links:
    queue: deque[tuple[Links, tuple[int, ...]]] = deque([((), (course.src,))])
    tried = 0
    while queue:
        path, switches = queue.popleft()
        barred = tried | waits.barred_after(path)
        for there, links in wiring.links[switches[-1]].items():
            for link in () if there in switches else links:
                if not barred >> link & 1:
                    if there == course.dst:
                        return (*path, link)
                    tried |= 1 << link
                    queue.append(((*path, link), (*switches, there)))
    return ()


class _SpanningTree:
    """Of shortest paths to the first switch of each island."""

    def __init__(self, wiring: Wiring) -> None:
        self._wiring = wiring
        self._upwards: dict[int, Links] = {}
        for root in range(len(wiring.links)):
            reached = [] if root in self._upwards else [root]
            self._upwards.setdefault(root, ())
            for here in reached:
                for there, links in wiring.links[here].items():
                    if there not in self._upwards:
                        self._upwards[there] = (wiring.peer[links[0]], *self._upwards[here])
                        reached.append(there)

    def path(self, course: Course) -> Links:
        up, down = self._upwards[course.src], self._upwards[course.dst]
        shared = set(up) & set(down)
        up, down = up[: len(up) - len(shared)], down[: len(down) - len(shared)]
        return (*up, *(self._wiring.peer[link] for link in reversed(down)))


def turns_of(wiring: Wiring, first: str, outputs: Callable[[str], Iterable[int]]) -> tuple[Turn, ...]:
    """Of traffic that enters at one switch, and may leave each by any of its `outputs`."""
    leaving: dict[str, list[int]] = {}
    reached = [first]
    for switch in reached:
        if switch not in leaving:
            links = (wiring.number.get(Port(switch, number), FREE) for number in outputs(switch))
            leaving[switch] = [link for link in links if link != FREE and wiring.peer[link] != FREE]
            reached += (wiring.ports[wiring.peer[link]].node for link in leaving[switch])
    used = (link for links in leaving.values() for link in links)
    return tuple((link, onward) for link in used for onward in leaving[wiring.ports[wiring.peer[link]].node])


def with_acknowledgements(sending: Iterable[FlowKey]) -> tuple[FlowKey, ...]:
    """The pairs that send RoCE, and then those that carry its acknowledgements back."""
    pairs = list(sending)
    return tuple(dict.fromkeys([*pairs, *(FlowKey(dst, src, protocol) for src, dst, protocol in pairs)]))


def untangled(topology: Topology, routes: Routes) -> Routes:
    """The same routes, but that a lossless flow which would close a cycle is pinned to a path that closes none."""
    if not routes.lossless:
        return routes
    wiring, fabric = Wiring(topology), topology.fabric
    keys: dict[FlowKey, list[Key]] = {pair: [pair] for pair in routes.lossless}
    for key in routes.pins:
        if isinstance(key, ConnectionKey) and key.pair in keys:
            keys[key.pair].append(key)
    courses = {}
    for key in (key for own in keys.values() for key in own):
        src, dst = fabric.host[key.src].switch, fabric.host[key.dst].switch
        if key in routes.pins:
            turns = tuple(pairwise(wiring.number[port] for port in routes.pins[key][:-1]))
        else:
            turns = turns_of(wiring, src, partial(_outputs, routes.tables.get(key.dst, {})))
        courses[key] = Course(fabric.index[src], fabric.index[dst], turns)
    found = detours(wiring, [course for course in courses.values() if wiring.hops_to(course.dst)[course.src] > 0])
    pins = {
        key: (*(wiring.ports[link] for link in found[course]), fabric.host[key.dst].port)
        for key, course in courses.items()
        if course in found
    }
    return replace(routes, pins={**routes.pins, **pins}) if pins else routes


def _outputs(table: Mapping[str, Iterable[int]], switch: str) -> Iterable[int]:
    return table.get(switch, ())

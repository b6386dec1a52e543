"""The decision core on simulated equipment, with the checks that must hold whatever happens."""

import itertools
from dataclasses import replace
from functools import partial

from mirrorplane.simulation.advisor import LocalAdvisor
from mirrorplane.simulation.collector import SimulatedCollector
from mirrorplane.simulation.controller import SimulatedController
from mirrorplane.simulation.equipment import SWITCHING_S
from netmodel.control.actions import MoveMirrors
from netmodel.control.answers import answer
from netmodel.control.core import Setup
from netmodel.control.health import health
from netmodel.control.observations import JobAnnounced, JobWithdrawn, PauseRequested, RewireRequested
from netmodel.control.settings import ControlSettings
from netmodel.fabric.model import Port
from netmodel.fabric.topology import Topology
from netmodel.formats.fabric_file import load_fabric
from netmodel.jobs.announcement import Announcement
from netmodel.jobs.job import job_on
from netmodel.routing.rules import destination, wider
from netmodel.traffic.flows import ConnectionKey, Flow, FlowKey
from netmodel.traffic.tracker import Rates, Traffic

JOB = [Flow(f"h{i}", f"h{(i - 2) % 4 + 1}", 20) for i in (1, 2, 3, 4)]
BACKGROUND = Flow("h5", "h6", 18, "udp")
FIRST_RING = [("s1", "s3"), ("s1", "s4"), ("s2", "s3"), ("s2", "s4")]
BEST_RING = [("s1", "s2"), ("s1", "s4"), ("s2", "s3"), ("s3", "s4")]


def pairs_of(text):
    return [tuple(pair.split("-")) for pair in text.split()]


# One and two stages away from `optical:6x3`.
SWAPPED = pairs_of("s1-s4 s1-s5 s1-s6 s2-s3 s2-s4 s2-s5 s3-s4 s3-s6 s5-s6")
TWO_STAGES = pairs_of("s1-s3 s1-s3 s1-s4 s2-s4 s2-s5 s2-s6 s3-s5 s4-s6 s5-s6")


def by_rack(fabric):
    """The same fabric, with addresses that have a prefix for each rack."""
    hosts = [replace(h, ip=f"10.1.{fabric.index[h.switch]}.{fabric.host_number[h.name] + 1}") for h in fabric.hosts]
    return replace(fabric, hosts=tuple(hosts))


class World:
    def __init__(self, fabric="paper", start_s=0.5, switching_s=SWITCHING_S, **settings):
        self.fabric = load_fabric(fabric) if isinstance(fabric, str) else fabric
        self.settings = ControlSettings(**{"planner": "search"} | settings)
        self.advisor = LocalAdvisor(self.settings)
        setup, topology = Setup(self.fabric, self.settings), Topology.initial(self.fabric)
        self.controller = SimulatedController(setup, topology, partial(answer, self.advisor), 0.0, switching_s)
        self.timeline, self.equipment = self.controller.timeline, self.controller.equipment
        self.switch = self.equipment.switch
        self.flows, self.slowdown, self.silent = [], 1.0, ()
        self.collector = None
        self.actions = []
        self.on_action = lambda action: None
        self._tickets = itertools.count(1)
        self.controller.before_action = self._check_action
        self.equipment.watch = self._check_no_loop
        self.controller.keep_turning(self._measure)
        self.run(start_s)

    @property
    def state(self):
        return self.controller.state

    def run(self, seconds):
        self.timeline.run_until(self.timeline.now_s + seconds)

    def until(self, condition, limit_s=30):
        """Returns how long it took."""
        start_s = self.timeline.now_s
        self.timeline.run_until(start_s + limit_s, condition)
        assert condition(), f"not within {limit_s} s: {self.degraded()}"
        return self.timeline.now_s - start_s

    def contend(self):
        """The traffic of the paper's experiment, which only `BEST_RING` serves in full."""
        self.flows = [*JOB, BACKGROUND]

    def collect(self):
        """From now on the core is told a collector's smoothed rates, and must make out the traffic for itself."""
        self.collector = SimulatedCollector(self.fabric, self.timeline.now_s)

    def order(self, pairs):
        self.controller.tell(RewireRequested(ticket := next(self._tickets), pairs and tuple(pairs)))
        return ticket

    def pause(self, paused=True):
        self.controller.tell(PauseRequested(ticket := next(self._tickets), paused))
        return ticket

    def announce(self, body):
        job = job_on(self.fabric, Announcement.model_validate(body))
        self.controller.tell(JobAnnounced(ticket := next(self._tickets), job))
        return ticket

    def withdraw(self, name):
        self.controller.tell(JobWithdrawn(ticket := next(self._tickets), name))
        return ticket

    def response(self, ticket):
        self.until(lambda: ticket in self.controller.responses)
        return self.controller.responses[ticket]

    def degraded(self):
        return {part: fault for part, fault in health(self.state, self.timeline.now_s).items() if fault}

    def kinds(self):
        return [note.kind for _, note in self.controller.notes]

    def moves(self):
        return [action for action in self.actions if isinstance(action, MoveMirrors)]

    def pairs(self):
        return sorted(circuit.pair for circuit in self.equipment.topology.circuits)

    def broken(self):
        """The pairs of hosts between which a packet is lost."""
        keys = (FlowKey(a, b) for a, b in itertools.permutations(self.fabric.host, 2))
        return [key for key in keys if not self.equipment.path(key, "")]

    def _measure(self):
        sent = {flow.pair: flow.mbps for flow in self.flows}
        carried = {key: mbps * self.slowdown for key, mbps in sent.items()}
        if not self.collector:
            return Traffic(tuple(self.flows), carried, sent, sent, silent=self.silent)
        for key, mbps in carried.items():
            megabits = mbps * self.settings.interval_s
            self.collector.add(ConnectionKey(*key, 20000, 5001), megabits, megabits)
        return Rates(tuple(self.collector.read(self.timeline.now_s)), silent=self.silent)

    def _check_action(self, action):
        self.actions.append(action)
        if isinstance(action, MoveMirrors) and self.settings.staged:
            peer, dropping = self.equipment.topology.peer, self.equipment.dropping
            for port in (port for port in action.ports & peer.keys() if dropping.isdisjoint((port, peer[port]))):
                used = (match for match, rule in self.switch[port.node].rules.items() if port.number in dict(rule))
                assert not any(used), f"the mirror of {port} moves under its traffic"
        self.on_action(action)

    def _check_no_loop(self, changed):
        hosts = None if changed is None else {destination(self.fabric, match) for match in changed}
        held = {match for switch in self.switch.values() for match in switch.rules}
        for match in held if self.settings.staged else ():
            if hosts is None or destination(self.fabric, match) in hosts:
                assert not self._loops(match), f"traffic for {match} goes round in a loop"

    def _loops(self, match):
        """Peels off the switches that lead to no other. What is left has a cycle."""
        peer, matches, ahead = self.equipment.topology.peer, (match, *wider(self.fabric, match)), {}
        for name, switch in self.switch.items():
            ports = (Port(name, number) for number, _ in next(filter(None, map(switch.rules.get, matches)), ()))
            ahead[name] = {peer[port].node for port in ports if port in peer}
        while ends := [name for name, following in ahead.items() if following.isdisjoint(ahead)]:
            for name in ends:
                del ahead[name]
        return bool(ahead)


def swapped(pairs, rng):
    """The same degrees, with the ends of two circuits exchanged."""
    pairs = list(pairs)
    for _ in range(rng.randint(1, 3) if pairs[1:] else 0):
        i, j = rng.sample(range(len(pairs)), 2)
        (a, b), (c, d) = pairs[i], rng.sample(pairs[j], 2)
        if len({a, b, c, d}) == 4:
            pairs[i], pairs[j] = (a, c), (b, d)
    return pairs

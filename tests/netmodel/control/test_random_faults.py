"""Ten thousand seeded faults, and their overlaps. A failure names its seed, as in `[seed-17]`.

After every change of a rule or a link, `World` checks that nothing loops, and that no mirror moves under traffic.
"""

import math
import random
from collections import Counter
from contextlib import contextmanager

import pytest

from netmodel.control.actions import AskProposal, AskRoutes, MoveMirrors, Note, Respond
from netmodel.control.answers import without
from netmodel.control.forwarding.bypass import Bypass
from netmodel.control.observations import Confirmed, ProbeHeard, TablesRead
from netmodel.formats.fabric_file import load_fabric
from netmodel.traffic.flows import Flow
from tests.netmodel.control.world import World, by_rack, swapped

SEEDS, FAULTS_EACH = 200, 50
FABRICS = ["paper", "optical:5x4", "optical:6x3", "optical:6x3", "examples/hybrid.yaml"]
MEMORY_S = 10
"""For this long after a fault is mended, stalls and freezes may keep the controller from knowing it."""


class Storm:
    """Each fault lasts from before its `yield` until after it. A run has only some kinds, so none hides another."""

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        fabric = load_fabric(rng.choice(FABRICS))
        fabric = by_rack(fabric) if seed % 3 == 0 else fabric
        self.world = world = World(fabric, router=rng.choice(["ksp", "ksp", "ecmp"]), quarantine_s=2)
        self.equipment, self.controller = world.equipment, world.controller
        self.down, self.losing, self.paused, self.pause_ticket = Counter(), Counter(), False, None
        self.faulty_s, self.split_s, self.active, self.faults = {}, -math.inf, set(), 0
        world.advisor.plan = lambda topology, *_: swapped(sorted(c.pair for c in topology.circuits), rng)
        world.on_action, self.equipment.tell = self.check, self.tell
        for switch in world.switch.values():
            switch.delay_s = rng.choice([0, 0, 0.002, 0.02])
        self.kinds = rng.sample(FAULTS, rng.randint(3, len(FAULTS)))
        self.kinds += [Storm.new_traffic] + [Storm.rewire] * bool(world.fabric.uplinks) + [Storm.job] * (seed % 4 == 0)

    def run(self):
        while self.faults < FAULTS_EACH:
            self.begin(self.rng.choice(self.kinds), self.rng.choice([0.01, 0.1, 0.3, 0.6, 1.3, 2.5, 2.5, 6]))
            self.world.run(self.rng.choice([0, 0.001, 0.03, 0.1, 0.2, 0.6]))
        self.world.until(lambda: not self.active)
        self.world.flows = []
        self.world.until(self.as_desired, limit_s=20)
        assert self.world.broken() == []

    def begin(self, kind, seconds):
        name = self.rng.choice(list(self.world.switch))
        key = kind, name if kind in OF_ONE_SWITCH else self.rng.random() * (kind in SEVERAL_AT_ONCE)
        if key not in self.active:
            fault = contextmanager(kind)(self, name)
            self.active.add(key)
            self.faults += kind in FAULTS
            fault.__enter__()
            self.note_faults()
            self.world.timeline.after(seconds, lambda: self.end(key, fault))

    def end(self, key, fault):
        self.note_faults()
        fault.__exit__(None, None, None)
        self.active.remove(key)

    def as_desired(self):
        state, equipment = self.world.state, self.equipment
        if (
            not state.ready
            or state.optics.change
            or state.rewiring.rewire
            or state.optics.failed
            or state.announcing.busy
        ):
            return False
        rules = state.forwarding.desired.rules
        return (
            equipment.topology.circuits == equipment.circuits == (state.optics.desired or frozenset())
            and state.forwarding.desired.topology == equipment.topology
            and all(s.rules == {m: r[n] for m, r in rules.items() if n in r} for n, s in equipment.switch.items())
            and not any(switch.bypass.exits for switch in equipment.switch.values())
            and self.world.degraded().keys() <= {"rules"}  # A refusal is shown for a while.
        )

    def note_faults(self):
        topology, now_s = self.equipment.topology, self.world.timeline.now_s
        bad = {*topology.down, *self.equipment.dropping, *self.equipment.switching_s}
        self.faulty_s |= dict.fromkeys(bad, now_s)
        if not topology.rewired(self.world.state.optics.desired or ()).without(self.recently_faulty()).connected:
            self.split_s = now_s

    def recently_faulty(self):
        return {port for port, at_s in self.faulty_s.items() if self.world.timeline.now_s < at_s + MEMORY_S}

    def check(self, action):
        if isinstance(action, MoveMirrors):
            self.note_faults()
            cut = {c for c in self.world.state.optics.desired & self.equipment.circuits if action.ports & {*c}}
            sound = [c for c in cut - {*action.circuits} if self.recently_faulty().isdisjoint(c)]
            assert not sound or self.world.timeline.now_s < self.split_s + MEMORY_S, f"{sound} removed without cause"
        elif isinstance(action, Respond) and action.ticket == self.pause_ticket:
            self.paused = not action.error
        elif isinstance(action, Note) and self.paused:
            assert action.kind not in ("reroute", "rollback") and "contention" not in action.summary, action

    def tell(self, news):
        lost = isinstance(news, Confirmed | TablesRead | ProbeHeard) and self.losing[type(news)]
        self.losing[type(news)] -= bool(lost)
        if not lost:
            self.controller.tell(news)

    def trunk(self, name):
        return self.rng.choice(sorted(port for port in self.world.fabric.trunks if port.node == name))

    def link_fails(self, name):
        self.down[port := self.trunk(name)] += 1
        self.equipment.set_down(+self.down)
        yield
        self.down[port] -= 1
        self.equipment.set_down(+self.down)

    def link_drops_packets(self, name):
        self.equipment.dropping.add(port := self.trunk(name))
        yield
        self.equipment.dropping.discard(port)

    def light_is_late(self, name):
        self.equipment.switching_s[port := self.trunk(name)] = self.rng.choice([0.9, 1.05, 1.5, 3])
        yield
        self.equipment.switching_s.pop(port, None)

    def circuit_is_lost(self, name):
        port = self.trunk(name)
        self.equipment.set_circuits(frozenset(c for c in self.equipment.circuits if port not in c))
        yield

    def switch_refuses(self, name):
        switch = self.world.switch[name]
        everything, new_rules = lambda *_: True, lambda match, outputs: outputs and match not in switch.rules
        switch.refuses = self.rng.choice([everything, new_rules, lambda *_: self.rng.random() < 0.3])
        yield
        switch.refuses = lambda *_: False

    def switch_has_no_groups(self, name):
        self.world.switch[name].groups = False
        yield
        self.world.switch[name].groups = True

    def switch_stalls(self, name):
        self.equipment.stall(name, True)
        yield
        self.equipment.stall(name, False)

    def switch_swallows_probes(self, name):
        self.world.switch[name].swallows_probes = True
        yield
        self.world.switch[name].swallows_probes = False

    def switch_hangs_up(self, name):
        """Half of the time it restarts, with empty tables."""
        switch = self.world.switch[name]
        self.equipment.disconnect(name)
        switch.reachable = False
        if self.rng.random() < 0.5:
            switch.rules, switch.prepared, switch.bypass = {}, False, Bypass()
        yield
        switch.reachable = True
        self.equipment.connect(name)

    def message_is_lost(self, _):
        self.losing[kind := self.rng.choice([Confirmed, TablesRead, ProbeHeard])] += 1
        yield
        self.losing[kind] = 0

    def ocs_is_away(self, _):
        self.equipment.ocs_up = False
        yield
        self.equipment.ocs_up = True

    def agent_is_slow(self, _):
        self.controller.thinking_s = {AskProposal: self.rng.random() * 2, AskRoutes: self.rng.random() / 2}
        yield
        self.controller.thinking_s = {}

    def controller_restarts(self, _):
        self.controller.stop()
        yield
        self.controller.start()

    def standby_takes_over(self, _):
        """What was stored must be in force afterwards, though the standby's own journal is empty."""
        self.controller.hand_over()
        yield

    def controller_dies_as_mirrors_move(self, _):
        moves = len(self.world.moves())
        next(self.rewire(_))
        self.world.timeline.run_until(self.world.timeline.now_s + 0.5, lambda: len(self.world.moves()) > moves)
        self.controller.stop()
        yield
        self.controller.start()

    def agent_hangs(self, _):
        def failing(ask):
            return without(answer(ask)) or answer(ask)

        answer, self.controller.answer = self.controller.answer, failing
        yield
        self.controller.answer = answer

    def controller_freezes(self, _):
        self.controller.freeze(True)
        yield
        self.controller.freeze(False)

    def user_pauses(self, _):
        self.pause_ticket = self.world.pause()
        yield
        self.paused, self.pause_ticket = False, None
        self.world.pause(False)

    def rewire(self, _):
        undo = self.rng.random() < 0.25
        self.world.order(None if undo else swapped(sorted(c.pair for c in self.equipment.circuits), self.rng))
        yield

    def new_traffic(self, _):
        hosts = list(self.world.fabric.host)
        ends = sorted({tuple(self.rng.sample(hosts, 2)) for _ in range(self.rng.randint(0, 7))})
        ends[:1] = [(hosts[0], hosts[1])] * bool(ends)  # One pair passes from each kind of route to each other.
        self.world.flows = [flow for pair in sorted(set(ends)) for flow in self.connections(*pair)]
        self.world.slowdown = self.rng.choice([1, 0.3])
        yield

    def connections(self, src, dst):
        few = [Flow(src, dst, 20, ports=(port, 80)) for port in self.rng.sample(range(1, 5), 2)]
        return self.rng.choice([[Flow(src, dst, 20)], [Flow(src, dst, 20)], few, [Flow(src, dst, 40, connections=16)]])

    def job(self, _):
        hosts, name = self.rng.sample(list(self.world.fabric.host), 3), str(self.rng.random())
        groups = [{"kind": "ring", "ranks": [0, 1, 2], "megabytes": 1}]
        self.world.announce({"name": name, "hosts": hosts, "groups": groups})
        yield
        self.world.withdraw(name)


OF_ONE_SWITCH = [
    Storm.switch_refuses,
    Storm.switch_has_no_groups,
    Storm.switch_stalls,
    Storm.switch_swallows_probes,
    Storm.switch_hangs_up,
    Storm.link_drops_packets,
    Storm.light_is_late,
]
OF_THE_WHOLE = [
    Storm.ocs_is_away,
    Storm.agent_is_slow,
    Storm.controller_restarts,
    Storm.controller_freezes,
    Storm.standby_takes_over,
    Storm.controller_dies_as_mirrors_move,
    Storm.agent_hangs,
    Storm.user_pauses,
]
SEVERAL_AT_ONCE = [
    Storm.link_fails,
    Storm.circuit_is_lost,
    Storm.message_is_lost,
    Storm.rewire,
    Storm.new_traffic,
    Storm.job,
]
FAULTS = [*OF_ONE_SWITCH, *OF_THE_WHOLE, *SEVERAL_AT_ONCE[:3]]


@pytest.mark.parametrize("seed", range(SEEDS), ids="seed-{}".format)
def test_no_loop_no_needless_removal_and_all_ends_as_desired(seed):
    Storm(seed).run()

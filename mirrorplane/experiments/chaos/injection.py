"""The faults. Each is a generator that changes the lab, and yields whenever the network must recover.

What it yields is the time from which recovery counts: that of the fault or, where recovery needs a service that
was down, that of the service's return.
"""

import random
import re
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import requests
import zmq

from mirrorplane.experiments.running.live import LiveRun
from mirrorplane.experiments.scenarios.disruptions import draw_disruptions
from mirrorplane.experiments.scenarios.scenario import FaultSpec
from mirrorplane.experiments.scenarios.schedule import Start
from netmodel.fabric.circuits import realise
from netmodel.fabric.model import Pair, Port, Uplink
from netmodel.fabric.topology import Topology
from ocs_emulator.faults import FailedPort, Fault, SlowSettling, StuckMirror, WrongCrossConnect
from runtime.settings import Address

Phases = Iterator[float]

_REPAIR_S = 15.0  # For faults that the controller finds only by reading a switch's tables or by waiting for light.
_INVALID = (b"", b"\xff\x00", b"[]", b'{"circuits": [["s1", "s1"]]}', b'{"tables": {"h1": {}}, "pins": []}')


def other_circuits(topology: Topology, rng: random.Random) -> tuple[Pair, ...]:
    return next(draw_disruptions(FaultSpec.model_validate({"kind": "rewire"}), Start(0), 1, topology, rng)).circuits


class FaultInjector:
    def __init__(self, run: LiveRun) -> None:
        self.unplugged: set[Port] = set()
        """The ports whose cable is out or drops everything, or whose switch is off."""
        self.absent: set[str] = set()
        """The switches that the controller cannot reach."""
        self.expected: dict[str, str] = {}
        """The parts that the controller's status must show as degraded, each with a pattern for the reason."""
        self._run, self._lab, self._rng = run, run.lab, run.rng

    def harmless(self) -> dict[str, Callable[[], Phases]]:
        """The faults that must cost no packet and no flow change."""
        services = ("controller", "agent", "collector", "ocs")[: 4 if self._lab.fabric.uplinks else 3]
        return {f"{name} restarts": partial(self._restart, name) for name in services}

    def lossless(self) -> dict[str, Callable[[], Phases]]:
        """The faults that only hide the network from the controller. They must cost no packet."""
        return {"switches swallow probes": self._swallowed_probes, "a switch sends no sFlow": self._silent_sflow}

    def harmful(self) -> dict[str, Callable[[], Phases]]:
        anywhere: dict[str, Callable[[], Phases]] = {
            "link fails": self._link,
            "switch fails": self._switch,
            "control channel fails": self._control,
            "link fails while the controller is down": self._link_without_controller,
            "link fails while the agent hangs": partial(self._link_during, self._hung_agent),
            "link fails while the agent's replies are invalid": partial(self._link_during, self._faulty_agent),
            "link fails while a switch stalls": self._link_during_stall,
            "link drops everything": self._dropping_link,
            "foreign rule drops everything": self._foreign_rule,
            "a standby takes over": self._takeover,
        }
        optical: dict[str, Callable[[], Phases]] = {
            f"{name} dies in a rewire": partial(self._killed_in_rewire, name)
            for name in ("controller", "agent", "collector", "ocs")
        }
        optical |= {
            "ocs drops its connection in a rewire": self._dropped,
            "switch refuses rules in a rewire": self._refused_rewire,
            "controller freezes in a rewire": self._frozen_in_rewire,
            "circuit lights late": self._late_light,
            "mirror sticks": partial(self._bad_rewire, lambda uplink: StuckMirror(uplink.ingress)),
            "mirror settles slowly": partial(
                self._bad_rewire, lambda uplink: SlowSettling(self._rng.uniform(0.2, 2), uplink.ingress)
            ),
            "ocs port fails": self._failed_port,
            "cross-connect goes wrong": self._crossed,
            "someone swaps circuits": self._swapped,
            "someone cuts off a rack": self._isolated,
        }
        if all(len(ports) == 2 for ports in self._lab.fabric.trunks_of.values()):
            optical["controller dies as the mirrors move"] = self._killed_in_split
        return anywhere | optical if self._lab.fabric.uplinks else anywhere

    def topology(self) -> Topology:
        """The links that physically work."""
        return Topology(self._lab.fabric, self._lab.ocs.circuits(), frozenset(self.unplugged))

    def _light_timeout_s(self) -> float:
        return float(self._status()["light_timeout_s"])

    def _restart(self, name: str) -> Phases:
        with self._down(name):
            self._run.sleep(self._rng.uniform(0.2, 0.8))
        yield time.time()

    def _link(self) -> Phases:
        port = self._trunk()
        yield self._plug(port, False)
        yield self._plug(port, True)

    def _link_without_controller(self) -> Phases:
        port = self._trunk()
        with self._down("controller"):
            self._plug(port, False)
        yield time.time()
        yield self._plug(port, True)

    def _link_during(self, fault: Callable[[], Iterator[None]]) -> Phases:
        with contextmanager(fault)():
            yield from self._link()
        yield time.time()

    def _link_during_stall(self) -> Phases:
        """The stalled switch's rules cannot change, so the link that fails is one whose detour does not need it."""
        now = self.topology()
        name, trunks = self._any_switch(), sorted(now.peer.keys() & now.fabric.trunks)
        others = now.without(port for port in trunks if port.node == name)
        spare = [p for p in trunks if p in others.peer and len(others.without([p]).islands) == len(others.islands)]
        self.absent, self.expected = {name}, {"switches": _word(name)}
        started = _timed(self._lab.set_stalled, name, True)
        if spare:
            yield self._plug(port := self._rng.choice(spare), False)
            yield self._plug(port, True)
        else:
            yield started
        self.absent, self.expected = set(), {}
        yield _timed(self._lab.set_stalled, name, False)

    def _dropping_link(self) -> Phases:
        now = self.topology()
        fixed = [link.a for link in now.fabric.links]
        port = self._rng.choice(fixed) if fixed else self._trunk()
        self.unplugged, self.expected = {port}, {"links": _word(port, now.peer[port])} if fixed else {}
        yield _timed(self._lab.set_dropping, port, True)
        self.unplugged, self.expected = set(), {}
        yield _timed(self._lab.set_dropping, port, False)

    def _foreign_rule(self) -> Phases:
        """A switch does not report that a rule was replaced, so recovery counts from the repair."""
        name = self._any_switch()
        self._lab.set_foreign_drop(name, True)
        self._require(lambda: "priority=0 actions=drop" not in self._lab.flows(name), f"{name} kept a foreign rule")
        yield _timed(self._lab.set_foreign_drop, name, False)

    def _swallowed_probes(self) -> Phases:
        self.expected = {"links": "probes do not cross"}
        yield _timed(self._lab.set_swallowing_probes, None, True)
        self._run.sleep(self._light_timeout_s())
        yield time.time()
        self.expected = {}
        yield _timed(self._lab.set_swallowing_probes, None, False)
        self._require(lambda: "links" not in self._status()["degraded"], "probes were still reported lost")

    def _silent_sflow(self) -> Phases:
        name = self._any_switch()
        self.expected = {"collector": _word(name)}
        yield _timed(self._lab.set_sflow, name, False)
        self.expected = {}
        yield _timed(self._lab.set_sflow, name, True)

    def _switch(self) -> Phases:
        name = self._any_switch()
        self.absent, self.unplugged = {name}, {port for port in self._lab.fabric.rate_mbps if port.node == name}
        yield _timed(self._lab.set_switch, name, False)
        self.absent, self.unplugged = set(), set()
        yield _timed(self._lab.set_switch, name, True)

    def _control(self) -> Phases:
        name = self._any_switch()
        self.absent = {name}
        yield _timed(self._lab.set_control, name, False)
        self.absent = set()
        yield _timed(self._lab.set_control, name, True)

    def _killed_in_rewire(self, name: str) -> Phases:
        started = time.time()
        with self._rewiring(other_circuits(self.topology(), self._rng)), self._down(name):
            self._run.sleep(self._rng.uniform(0.2, 0.8))
        yield time.time() if name in ("controller", "ocs") else started

    def _takeover(self) -> Phases:
        """From a controller that is only frozen. It must give way when it wakes, and take over in its turn."""

        def in_charge(api: Callable[..., Any]) -> bool:
            status = api("GET", "/api/status")
            return bool(status["ready"] and status["paused"])

        with self._lab.second_controller() as second:
            self._lab.api("POST", "/api/pause", {"paused": True})
            self._require(lambda: second.api("GET", "/api/status")["paused"], "the standby had not heard of the pause")
            self._lab.controller.pause()
            self._require(lambda: in_charge(second.api), "the standby had not taken over, paused", _REPAIR_S)
            self._lab.controller.resume()
            self._require(lambda: "controller" in self._status()["degraded"], "the first controller had not given way")
            self._require(lambda: "yet" not in self._status()["degraded"]["controller"], "it had no intent")
            self._run.sleep(1)
            second.service.kill()
            self._require(lambda: in_charge(self._lab.api), "the first controller had not taken over again")
        self._lab.api("POST", "/api/pause", {"paused": False})
        yield time.time()

    def _killed_in_split(self) -> Phases:
        """Recovery counts from the death, since it needs no controller."""
        before, started = self._lab.ocs.cross_connects(), time.time()
        with self._rewiring(other_circuits(self.topology(), self._rng), wait_s=0):
            while self._lab.ocs.cross_connects() == before and self._status()["rewiring"]:
                started = time.time()
            with self._down("controller"):
                self._run.check(not self._lab.unreachable(timeout_s=_REPAIR_S), "hosts waited for the controller")
        yield started

    def _dropped(self) -> Phases:
        with self._rewiring(other_circuits(self.topology(), self._rng)):
            started = _timed(self._lab.ocs.drop_clients)
        yield started

    def _refused_rewire(self) -> Phases:
        now = self.topology()
        pairs = other_circuits(now, self._rng)
        name = self._rng.choice(sorted(now.circuits - realise(now, pairs))).a.node
        started = _timed(self._lab.set_refusing_flows, name, True)
        with self._rewiring(pairs):
            pass
        moved = [str(circuit) for circuit in sorted(now.circuits - self._lab.ocs.circuits()) if name in circuit.pair]
        self._run.check(not moved, f"{name} refused its new rules, yet {' and '.join(moved)} moved")
        self._lab.set_refusing_flows(name, False)
        yield started

    def _frozen_in_rewire(self) -> Phases:
        failed, timeout_s = self._status()["counters"]["failed_rewires"], self._light_timeout_s()
        with self._rewiring(other_circuits(self.topology(), self._rng)):
            self._lab.controller.pause()
            self._run.sleep(timeout_s + self._rng.uniform(0.2, 1.5))
            resumed = _timed(self._lab.controller.resume)
        self._run.check(self._status()["counters"]["failed_rewires"] == failed, "a freeze made a rewire fail")
        yield resumed

    def _late_light(self) -> Phases:
        """A circuit is lost, and each time that it is made again it lights just after the controller's timeout."""
        circuits = self.topology().circuits
        lost = self._rng.choice(sorted(circuits))
        late_s = self._light_timeout_s() + self._rng.uniform(0.1, 0.5)
        self._lab.ocs.inject(SlowSettling(late_s, self._lab.fabric.uplink[lost.a].ingress))
        yield _timed(self._lab.ocs.set_circuits, circuits - {lost})
        self._require(lambda: str(lost) in self._status()["circuit_ports"], f"{lost} lit late and was not used")
        yield _timed(self._lab.ocs.heal)

    def _bad_rewire(self, fault_at: Callable[[Uplink], Fault]) -> Phases:
        now = self.topology()
        pairs = other_circuits(now, self._rng)
        moving = self._rng.choice(sorted(realise(now, pairs) - now.circuits)).a
        started = _timed(self._lab.ocs.inject, fault_at(now.fabric.uplink[moving]))
        with self._rewiring(pairs):
            pass
        yield started
        yield _timed(self._lab.ocs.heal)

    def _failed_port(self) -> Phases:
        uplink = self._rng.choice(self._lab.fabric.uplinks)
        yield _timed(self._lab.ocs.inject, FailedPort(self._rng.choice((uplink.ingress, uplink.egress))))
        yield _timed(self._lab.ocs.heal)

    def _crossed(self) -> Phases:
        (ingress, _), (_, egress) = self._rng.sample(sorted(self._lab.ocs.cross_connects().items()), 2)
        yield _timed(self._lab.ocs.inject, WrongCrossConnect(ingress, egress))
        yield _timed(self._lab.ocs.heal)

    def _swapped(self) -> Phases:
        now = self.topology()
        yield _timed(self._lab.ocs.set_circuits, realise(now, other_circuits(now, self._rng)))

    def _isolated(self) -> Phases:
        rack, circuits = self._rng.choice(self._lab.fabric.uplinks).port.node, self.topology().circuits
        yield _timed(self._lab.ocs.set_circuits, [circuit for circuit in circuits if rack not in circuit.pair])

    def _status(self) -> Any:
        return self._lab.api("GET", "/api/status")

    def _require(self, condition: Callable[[], bool], failure: str, limit_s: float = 0.0) -> None:
        limit_s = limit_s or _REPAIR_S + self._light_timeout_s()
        deadline_s = self._run.now_s + limit_s
        while not (holds := condition()) and self._run.now_s < deadline_s:
            self._run.sleep(0.05)
        self._run.check(holds, f"after {limit_s:.0f} s, {failure}")

    def _any_switch(self) -> str:
        return self._rng.choice(list(self._lab.fabric.index))

    def _trunk(self) -> Port:
        return self._rng.choice(sorted(self.topology().peer.keys() & self._lab.fabric.trunks))

    def _plug(self, port: Port, up: bool) -> float:
        self.unplugged = set() if up else {port}
        return _timed(self._lab.set_link, port, up)

    @contextmanager
    def _down(self, name: str) -> Iterator[None]:
        """Kill a service. Afterwards start it, and wait until it listens."""
        service = getattr(self._lab, name)
        (service.stop if name == "ocs" else service.kill)()
        yield
        service.start()
        address = Address.parse(getattr(self._lab.settings, "http" if name == "controller" else name))
        while True:
            with suppress(OSError), socket.create_connection(address):
                return
            if name != "ocs":
                service.check()
            self._run.sleep(0.02)

    @contextmanager
    def _rewiring(self, pairs: tuple[Pair, ...], wait_s: float = 0.15) -> Iterator[None]:
        """The body starts at some point within a rewire, which may well fail."""

        def order() -> None:
            with suppress(requests.RequestException):
                self._lab.api("POST", "/api/rewire", {"circuits": pairs})

        (ordering := threading.Thread(target=order, daemon=True)).start()
        while ordering.is_alive() and not self._status()["rewiring"]:
            time.sleep(0.002)
        time.sleep(self._rng.uniform(0, wait_s))
        yield
        while ordering.is_alive():
            self._run.sleep(0.02)

    def _hung_agent(self) -> Iterator[None]:
        self._lab.agent.pause()
        yield
        self._lab.agent.resume()

    def _faulty_agent(self) -> Iterator[None]:
        done, rng = threading.Event(), random.Random(self._rng.random())

        def serve() -> None:
            server: zmq.Socket
            with zmq.Context.instance().socket(zmq.REP) as server:
                server.setsockopt(zmq.LINGER, 0)
                server.bind(f"tcp://{self._lab.settings.agent}")
                while not done.is_set():
                    if server.poll(20):
                        server.recv_multipart()
                        server.send(rng.choice(_INVALID))

        with self._down("agent"):
            (serving := threading.Thread(target=serve, daemon=True)).start()
            yield
            done.set()
            serving.join()


def _word(*names: object) -> str:
    """A pattern that finds any of these names as a whole word."""
    return rf"\b({'|'.join(re.escape(str(name)) for name in names)})\b"


def _timed(action: Callable[..., object], *arguments: object) -> float:
    started = time.time()
    action(*arguments)
    return started

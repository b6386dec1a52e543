"""The faults. Each is a generator that changes the lab, and yields whenever the network must recover.

What it yields is the time from which recovery counts: that of the fault or, where the cure needs a service that
was down, that of the service's return.
"""

import random
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

import requests
import zmq

from mirrorplane.experiments.disruptions import draw_disruptions
from mirrorplane.experiments.live import LiveRun
from mirrorplane.experiments.scenario import FaultSpec
from mirrorplane.experiments.schedule import Start
from netmodel.fabric.circuits import realise
from netmodel.fabric.model import Pair, Port, Uplink
from netmodel.fabric.topology import Topology
from ocs_emulator.faults import FailedPort, Fault, SlowSettling, StuckMirror, WrongCrossConnect
from runtime.settings import Address

Phases = Iterator[float]

_NONSENSE = (b"", b"\xff\x00", b"[]", b'{"circuits": [["s1", "s1"]]}', b'{"tables": {"h1": {}}, "pins": []}')


def other_circuits(topology: Topology, rng: random.Random) -> tuple[Pair, ...]:
    return next(draw_disruptions(FaultSpec.model_validate({"kind": "rewire"}), Start(0), 1, topology, rng)).circuits


class FaultInjector:
    def __init__(self, run: LiveRun) -> None:
        self.unplugged: set[Port] = set()
        """The ports whose cable is out, or whose switch is off."""
        self.absent: set[str] = set()
        """The switches that the controller cannot reach."""
        self._run, self._lab, self._rng = run, run.lab, run.rng

    def harmless(self) -> dict[str, Callable[[], Phases]]:
        """The faults that must cost no packet and no flow change."""
        services = ("controller", "agent", "collector", "ocs")[: 4 if self._lab.fabric.uplinks else 3]
        return {f"{name} restarts": partial(self._restart, name) for name in services}

    def harmful(self) -> dict[str, Callable[[], Phases]]:
        anywhere: dict[str, Callable[[], Phases]] = {
            "link fails": self._link,
            "switch fails": self._switch,
            "control channel fails": self._control,
            "link fails while the controller is down": self._link_unseen,
            "link fails while the agent hangs": partial(self._link_during, self._hung_agent),
            "link fails while the agent talks nonsense": partial(self._link_during, self._mad_agent),
        }
        optical: dict[str, Callable[[], Phases]] = {
            f"{name} dies in a rewire": partial(self._cut_short, name)
            for name in ("controller", "agent", "collector", "ocs")
        }
        optical |= {
            "ocs drops its connection in a rewire": self._dropped,
            "mirror sticks": partial(self._bad_rewire, lambda uplink: StuckMirror(uplink.ingress)),
            "mirror settles slowly": partial(
                self._bad_rewire, lambda uplink: SlowSettling(self._rng.uniform(0.2, 2), uplink.ingress)
            ),
            "ocs port fails": self._failed_port,
            "cross-connect goes wrong": self._crossed,
            "someone swaps circuits": self._swapped,
            "someone cuts off a rack": self._isolated,
        }
        return anywhere | optical if self._lab.fabric.uplinks else anywhere

    def topology(self) -> Topology:
        """The links that physically work."""
        return Topology(self._lab.fabric, self._lab.ocs.circuits(), frozenset(self.unplugged))

    def _restart(self, name: str) -> Phases:
        with self._down(name):
            self._run.sleep(self._rng.uniform(0.2, 0.8))
        yield time.time()

    def _link(self) -> Phases:
        port = self._trunk()
        yield self._plug(port, False)
        yield self._plug(port, True)

    def _link_unseen(self) -> Phases:
        port = self._trunk()
        with self._down("controller"):
            self._plug(port, False)
        yield time.time()
        yield self._plug(port, True)

    def _link_during(self, trouble: Callable[[], Iterator[None]]) -> Phases:
        with contextmanager(trouble)():
            yield from self._link()
        yield time.time()

    def _switch(self) -> Phases:
        name = self._rng.choice(list(self._lab.fabric.index))
        self.absent, self.unplugged = {name}, {port for port in self._lab.fabric.rate_mbps if port.node == name}
        yield _timed(self._lab.set_switch, name, False)
        self.absent, self.unplugged = set(), set()
        yield _timed(self._lab.set_switch, name, True)

    def _control(self) -> Phases:
        name = self._rng.choice(list(self._lab.fabric.index))
        self.absent = {name}
        yield _timed(self._lab.set_control, name, False)
        self.absent = set()
        yield _timed(self._lab.set_control, name, True)

    def _cut_short(self, name: str) -> Phases:
        started = time.time()
        with self._rewiring(other_circuits(self.topology(), self._rng)), self._down(name):
            self._run.sleep(self._rng.uniform(0.2, 0.8))
        yield time.time() if name in ("controller", "ocs") else started

    def _dropped(self) -> Phases:
        with self._rewiring(other_circuits(self.topology(), self._rng)):
            started = _timed(self._lab.ocs.drop_clients)
        yield started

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
    def _rewiring(self, pairs: tuple[Pair, ...]) -> Iterator[None]:
        """The body starts at some point within a rewire, which may well fail."""

        def order() -> None:
            with suppress(requests.RequestException):
                self._lab.api("POST", "/api/rewire", {"circuits": pairs})

        (ordering := threading.Thread(target=order, daemon=True)).start()
        while ordering.is_alive() and not self._lab.api("GET", "/api/status")["rewiring"]:
            time.sleep(0.002)
        time.sleep(self._rng.uniform(0, 0.15))
        yield
        while ordering.is_alive():
            self._run.sleep(0.02)

    def _hung_agent(self) -> Iterator[None]:
        self._lab.agent.pause()
        yield
        self._lab.agent.resume()

    def _mad_agent(self) -> Iterator[None]:
        sane, rng = threading.Event(), random.Random(self._rng.random())

        def rave() -> None:
            mouth: zmq.Socket
            with zmq.Context.instance().socket(zmq.REP) as mouth:
                mouth.setsockopt(zmq.LINGER, 0)
                mouth.bind(f"tcp://{self._lab.settings.agent}")
                while not sane.is_set():
                    if mouth.poll(20):
                        mouth.recv_multipart()
                        mouth.send(rng.choice(_NONSENSE))

        with self._down("agent"):
            (raving := threading.Thread(target=rave, daemon=True)).start()
            yield
            sane.set()
            raving.join()


def _timed(action: Callable[..., object], *arguments: object) -> float:
    started = time.time()
    action(*arguments)
    return started

"""The real controller, OCS server and agent over real sockets, round a network of fake switches."""

import threading
import time

import zmq

from agents.server import reply
from controller.agent.client import AgentClient
from controller.driver import Controller
from controller.journal import Journal
from controller.telemetry.sflow_client import Reading
from netmodel.fabric.circuits import cross_connects
from netmodel.fabric.topology import Topology
from netmodel.formats.fabric_file import load_fabric
from netmodel.routing.routes import Routes
from netmodel.steps.prediction import simulate
from netmodel.traffic.heavy import Measured
from ocs_emulator.server import Server
from ocs_emulator.switch import OpticalSwitch
from runtime.settings import Address, Settings
from tests.controller.fake_switch import FakeNetwork

QUICK = {
    "interval_s": 0.05,
    "patience_s": 0.1,
    "cooldown_s": 0.3,
    "drain_s": 0.001,
    "planner": "search",
    "light_s": 0.002,
}


def until(condition, timeout_s=90):
    """A testbed beside this process has the higher priority, and can leave it little of a processor for a long time."""
    deadline, pause_s = time.monotonic() + timeout_s, 0.01
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(pause_s)
        pause_s = min(1.1 * pause_s, 0.05)
    return result


class Rig:
    def __init__(self, folder, fabric, **settings):
        self.fabric = load_fabric(fabric)
        self.folder = folder
        self.network = FakeNetwork(self.fabric)
        self.ocs = OpticalSwitch(max(self.fabric.ocs_size, 1), self.network, switching_s=0.002)
        self.ocs.replace(cross_connects(self.fabric, self.fabric.circuits))
        self.server = Server(self.ocs, Address("127.0.0.1", 0))
        self.server.start()
        self.settings = Settings(**(QUICK | settings), ocs=str(self.server.address))
        self.flows = []
        self.sent = {}
        """Rates that are measured as they are, whatever the links allow."""
        self.age_s = 0.0
        self.slowdown = 1.0
        self.answer = reply
        self.controller = None
        self._open = True
        socket = zmq.Context.instance().socket(zmq.ROUTER)
        self._agent = Address("127.0.0.1", socket.bind_to_random_port("tcp://127.0.0.1"))
        threading.Thread(target=self._serve, args=(socket,), daemon=True).start()

    @property
    def state(self):
        return self.controller.state

    def start(self, healthy=True, switches=None):
        self.launch(switches)
        until(lambda: self.controller.ready and not (healthy and self.controller.degraded()))
        return self

    def launch(self, switches=None):
        self.journal = Journal(self.folder / "journal.sqlite")
        agent = AgentClient(self._agent)
        self.controller = Controller(self.fabric, self.settings, self.journal, agent, print)
        self.controller.telemetry.client = self
        self.network.connect(self.controller, switches)
        self.controller.start()

    def kill(self):
        """As abrupt as a thread allows: from here on nothing that it does reaches anything."""
        self.controller.stop()
        for link in self.controller.ocs.values():
            link.driver.change = lambda *args: None
        self.journal.store = self.journal.record = lambda *args, **kwargs: None
        for channel in self.network.channels.values():
            channel.send = lambda data: None
            channel.close()
        self.network.channels = {}

    def close(self):
        self.kill()
        self._open = False
        self.server.stop()

    def turns(self, count=8):
        for _ in range(count):
            last = self.controller.turns
            until(lambda last=last: self.controller.turns != last)

    def settle(self):
        """Until rerouting has nothing more to do for the present flows, and the switches have confirmed it."""

        def at_rest(state):
            routing = state.rerouting.routing
            known = {flow.key for flow in routing.traffic.flows} == {flow.key for flow in self.flows}
            return known and routing.by_router and routing.placed and not routing.rounds_left and state.ready

        until(lambda: at_rest(self.state))

    def kinds(self):
        return [entry.kind for entry in self.journal.entries()]

    def pairs(self):
        return sorted(circuit.pair for circuit in self.state.forwarding.discovery.topology.circuits)

    def rates(self):
        """What the flows get from the rules that the switches really hold."""
        topology = Topology(self.fabric, self.state.forwarding.discovery.topology.circuits)
        routes = Routes(pins={flow.key: self.network.path(*flow.key) for flow in self.flows})
        return simulate(topology, routes, self.flows).rates_mbps

    def read(self):
        hosts = self.fabric.host
        flows = [
            Measured(hosts[src].ip, hosts[dst].ip, 6 if protocol == "tcp" else 17, mbps * self.slowdown, 1500)
            for (src, dst, protocol), mbps in (self.rates() | self.sent).items()
        ]
        return Reading(flows, self.age_s, warm=True, truncated=False)

    def port_rates(self, within_s):
        return {}

    def _serve(self, socket):
        while self._open:
            if socket.poll(50):
                *envelope, question = socket.recv_multipart()
                if (answer := self.answer(question)) is not None:
                    socket.send_multipart([*envelope, answer])
        socket.close(0)

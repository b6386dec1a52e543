"""Runs the agents of a testbed in one process. They share the model's weights, and otherwise only exchange frames.

The first line of standard input is JSON that describes them. Each later one is `status`, `stop NAME` or
`start NAME`. Each gets a line of JSON in answer.
"""

import json
import logging
import math
import os
import selectors
import sys
import time
from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from agents.protocol.agent import ProtocolAgent
from agents.protocol.bridge import OwnBridge
from agents.protocol.host import HostAgent
from agents.protocol.network import load_network
from agents.protocol.switch import SwitchAgent
from agents.routers.exact.layout import layout_of
from netmodel.control.part import listed
from netmodel.errors import InputError
from netmodel.formats.fabric_file import load_fabric
from netmodel.routing.deployment import Deployment
from runtime.settings import Settings

log = logging.getLogger(__name__)

_COUNTERS = ("decisions", "fallbacks", "moves", "hnsas_originated", "hnsas_malformed", "hnsas_from_hosts", "refusals")
_ROUNDS = 16  # Of reading links, before anything else gets its turn. An HNSA goes at most five hops.


class Agents:
    def __init__(self, settings: Settings, bridges: Mapping[str, Any]) -> None:
        """`bridges` has each agent's management socket, and its interfaces by port."""
        self._fabric, self._bridges, self._settings = load_fabric(str(settings.fabric)), bridges, settings
        deployment = Deployment.of(self._fabric, settings)
        assert deployment
        self._deployment, self._network = deployment, load_network(layout_of(self._fabric), deployment.router)
        self._running: dict[str, tuple[ProtocolAgent, OwnBridge]] = {}
        self._wake_s: dict[str, float] = {}
        self._links, self.selector = selectors.EpollSelector(), selectors.EpollSelector()
        self.selector.register(self._links, selectors.EVENT_READ, (None, lambda: None))

    def start(self, name: str) -> None:
        if name in self._running:
            return
        management, interfaces = self._bridges[name]
        on_host = name in self._fabric.host
        bridge = OwnBridge(management, {int(port): device for port, device in interfaces.items()}, on_host)
        agent = (HostAgent if on_host else SwitchAgent)(name, self._network, self._deployment, bridge, os.getpid())
        self._running[name], self._wake_s[name] = (agent, bridge), -math.inf
        self.selector.register(
            bridge.control, selectors.EVENT_READ, (name, partial(bridge.read_control, agent, time.monotonic))
        )
        for port, link in bridge.links.items():
            self._links.register(
                link, selectors.EVENT_READ, (name, partial(bridge.read_link, agent, port, time.monotonic))
            )

    def stop(self, name: str) -> None:
        if running := self._running.pop(name, None):
            del self._wake_s[name]
            self.selector.unregister(running[1].control)
            for link in running[1].links.values():
                self._links.unregister(link)
            running[1].close()

    def turn(self) -> None:
        """HNSAs go first. Between real switches they take microseconds, and would arrive before the next decision."""
        timeout_s = min(min(self._wake_s.values(), default=math.inf) - time.monotonic(), 1.0)
        for key, _ in self.selector.select(max(timeout_s, 0)):
            self._read_links()
            self._run(*key.data)
        self._read_links()
        if self._wake_s and self._wake_s[name := min(self._wake_s, key=self._wake_s.__getitem__)] <= time.monotonic():
            self._run(name, lambda: None)

    def status(self) -> dict[str, Any]:
        """With the fields of the controller's, where they apply."""
        now_s, stopped = time.monotonic(), [name for name in self._bridges if name not in self._running]
        agents = {
            name: self._running[name][0].report(now_s) if name not in stopped else {"state": "stopped"}
            for name in self._bridges
        }
        totals = sum((agent.counts for agent, _ in self._running.values()), Counter[str]())
        expired = sorted({name for agent in agents.values() for name in agent.get("expired", ())})
        faults = {
            "agents": stopped and f"not running: {listed(stopped)}",
            "hnsas": expired and f"not heard everywhere: {listed(expired)}",
        }
        degraded = {part: fault for part, fault in faults.items() if fault}
        ready = all(agent.database.heard for agent, _ in self._running.values())
        return {
            "ready": ready,
            "healthy": ready and not degraded,
            "degraded": degraded,
            "fabric": self._fabric.name,
            "router": self._deployment.router,
            "deployment": self._settings.deployment,
            "period_s": self._deployment.period_s,
            "rewiring": False,
            "counters": {name: totals[name] for name in _COUNTERS},
            "agents": agents,
        }

    def _read_links(self) -> None:
        for _ in range(_ROUNDS):
            if not (ready := self._links.select(0)):
                return
            for key, _ in ready:
                self._run(*key.data)

    def _run(self, name: str | None, work: Callable[[], object]) -> None:
        """An agent that fails stops alone, and its switch falls back to the static routes."""
        if name is None:
            work()
        elif running := self._running.get(name):
            try:
                work()
                self._wake_s[name] = running[0].advance(time.monotonic())
            except Exception:
                log.exception("the agent of %s failed", name)
                self.stop(name)


def main() -> int:
    orders = open(sys.stdin.fileno(), "rb", buffering=0)  # noqa: SIM115
    given = json.loads(orders.readline())
    try:
        agents = Agents(Settings(**given["settings"]), given["bridges"])
    except InputError as error:
        print(json.dumps({"error": str(error)}), flush=True)
        return 2

    def obey() -> None:
        if not (words := orders.readline().decode().split()):
            sys.exit(0)
        if words[0] != "status":
            (agents.start if words[0] == "start" else agents.stop)(words[1])
        print(json.dumps(agents.status() if words[0] == "status" else {}), flush=True)

    for name in given["bridges"]:
        agents.start(name)
    agents.selector.register(orders, selectors.EVENT_READ, (None, obey))
    print("{}", flush=True)
    while True:
        agents.turn()


if __name__ == "__main__":
    sys.exit(main())

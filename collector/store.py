"""The collector's state. Hold `store.lock` when using a store from several threads."""

import re
import threading
from collections import deque
from functools import partial

from collector.agents import Agent
from collector.datagram import Datagram, Malformed, decode
from collector.definition import Definition
from collector.flows import FlowTable, LoggedFlow, Source
from collector.packet import dissect
from collector.ports import PortCounters, updated
from netmodel.errors import InputError

MAX_AGENTS = 4096
MAX_STREAMS = 65_536
MAX_PORTS = 65_536
MAX_DEFINITIONS = 64
MAX_LOGGED = 1000
FORGET_S = 300.0  # Agents and ports that have been silent for this long are removed.


class Store:
    def __init__(self) -> None:
        self.lock = threading.Condition()  # Notified when a flow is logged.
        self.agents: dict[str, Agent] = {}
        self.ports: dict[Source, PortCounters] = {}
        self.tables: dict[str, FlowTable] = {}
        self.log: deque[tuple[int, str, LoggedFlow]] = deque(maxlen=MAX_LOGGED)  # Id, definition and record.
        self.received = 0
        self.malformed = 0
        self.refused = 0  # Datagrams and counter samples dropped because a size limit was reached.
        self._streams = 0

    def define(self, name: str, definition: Definition) -> None:
        """Putting the same definition again keeps its flows."""
        if not re.fullmatch(r"[\w-]{1,128}", name):
            raise InputError(f"a flow's name is 1 to 128 letters, digits, - or _, not {name!r:.60}")
        if name not in self.tables and len(self.tables) >= MAX_DEFINITIONS:
            raise InputError(f"past the limit of {MAX_DEFINITIONS} flow definitions")
        if name not in self.tables or self.tables[name].definition != definition:
            self.tables[name] = FlowTable(definition, partial(self._log, name))

    def receive(self, data: bytes, sender: str, now_s: float) -> None:
        self.received += 1
        try:
            datagram = decode(data)
        except Malformed:
            self.malformed += 1
            return
        agent = self._agent(datagram, now_s)
        if not agent or not (heard := agent.hear(datagram, sender, now_s)):
            return
        if self.tables:
            samples = [((datagram.agent, s.source), s.rate, s.frame_bytes, dissect(s)) for s in datagram.flows]
            for table in self.tables.values():
                table.add(heard, samples)
        for sample in datagram.counters:
            if sample.counters:
                source = datagram.agent, sample.counters.ifindex
                if source in self.ports or len(self.ports) < MAX_PORTS:
                    self.ports[source] = updated(self.ports.get(source), sample, sample.counters, now_s)
                else:
                    self.refused += 1

    def sweep(self, now_s: float) -> None:
        for table in self.tables.values():
            table.sweep(now_s)
        oldest_s = now_s - FORGET_S
        self.ports = {source: port for source, port in self.ports.items() if port.updated_s > oldest_s}
        self.agents = {name: agent for name, agent in self.agents.items() if agent.last_seen_s > oldest_s}
        for agent in self.agents.values():
            agent.streams = {sub: stream for sub, stream in agent.streams.items() if stream.heard_s > oldest_s}
        self._streams = sum(len(agent.streams) for agent in self.agents.values())

    def _agent(self, datagram: Datagram, now_s: float) -> Agent | None:
        agent = self.agents.get(datagram.agent)
        if agent and datagram.sub_agent in agent.streams:
            return agent
        if self._streams >= MAX_STREAMS or (not agent and len(self.agents) >= MAX_AGENTS):
            self.refused += 1
            return None
        self._streams += 1
        return self.agents.setdefault(datagram.agent, Agent(now_s, now_s))

    def _log(self, name: str, record: LoggedFlow) -> None:
        with self.lock:
            self.log.append((self.log[-1][0] + 1 if self.log else 0, name, record))
            self.lock.notify_all()

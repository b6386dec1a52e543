"""Keeps the switches' tables as they should be. Start-up, reconnection, repair and rerouting all take this path.

It has a thread of its own and waits for nothing but the switches, so a failed link is routed round even while
the agent, the collector or the OCS hangs.
"""

import itertools
import logging
import threading
import time
from collections import defaultdict
from collections.abc import ItemsView, Iterable, Mapping
from typing import Any

from controller.desired import Desired
from controller.openflow.channel import Channel, SwitchError
from controller.openflow.framework import ANY_SWITCH, parser
from controller.openflow.pipeline import Pipeline
from controller.status import Status
from controller.switches import Switches
from controller.worker import Worker
from netmodel.fabric.model import Fabric, Port
from netmodel.fabric.topology import Topology
from netmodel.routing.routes import Routes
from netmodel.routing.rules import Change, Rules, rounds, routes_of

log = logging.getLogger(__name__)

_STRAGGLERS_S = 2.0  # Switches reconnect within a second. Routing without one would cut off its hosts.
_AUDIT_S = 2.0
_REFUSAL_S = 1.0


class Forwarding:
    def __init__(self, fabric: Fabric, status: Status, drain_s: float) -> None:
        self.worker = Worker("forwarding", self._turn)
        self.switches = Switches(fabric, self.worker.wake)
        self.desired = Desired(self.switches.topology())
        self.settled = False
        """Whether start-up is over: the switches have been read and their links traced."""
        self.in_step = False
        """Whether the tables are known to be as desired."""
        self._status = status
        self._drain_s = drain_s
        self._wish = Routes()
        self._avoided = frozenset[Port]()
        self._installed: Rules = {}
        self._pipelines = {name: Pipeline(fabric, name) for name in fabric.index}
        self._read: dict[str, Channel] = {}
        self._doubted: dict[str, float] = {}
        self._audits = itertools.cycle(fabric.index)
        self._audit_s = self._arrival_s = time.monotonic()
        self._asked = self._served = 0
        self._progress = threading.Condition()

    def request(self, routes: Routes | None = None, avoid: Iterable[Port] | None = None) -> bool:
        """Use these routes, or keep traffic off these ports. Returns once the switches have done so, or not."""
        with self._progress:
            self._wish = self._wish if routes is None else routes
            self._avoided = self._avoided if avoid is None else frozenset(avoid)
            ticket = self._asked = self._asked + 1
            self.worker.wake()
            return self._progress.wait_for(lambda: self._served >= ticket, timeout=10) and self.in_step

    def doubt(self, switch: str, delay_s: float = 0.0) -> None:
        """Read this switch's tables again, since they may not be as we left them."""
        self._doubted.setdefault(switch, time.monotonic() + delay_s)
        self.worker.wake()

    def removed(self, channel: Channel, flow: Any) -> None:
        """A switch says that a rule with our cookie has gone. If we did not delete it, someone else did."""
        if name := self.switches.name_of(channel):
            match = self._pipelines[name].match_of(flow)
            if match is None or name in self._installed.get(match, ()):
                self.doubt(name)

    def refused(self, channel: Channel, reason: str) -> None:
        if name := self.switches.name_of(channel):
            self._status.report("rules", f"{name} refused a message: {reason}")
            self.doubt(name, _REFUSAL_S)

    def _turn(self) -> float:
        try:
            self._read_switches()
            if not self.settled and not self._settle():
                return 0.05
            self._reconcile()
        except SwitchError as error:
            log.warning("%s", error)
            self.in_step = False
            return 0.02
        return 0.25

    def _settle(self) -> bool:
        complete = len(self._read) == len(self._pipelines)
        waited = time.monotonic() - self._arrival_s > _STRAGGLERS_S
        if self._read and (complete or waited) and self.switches.explored():
            self._wish = routes_of(self.switches.topology(), self._installed)
            return True
        return False

    def _read_switches(self) -> None:
        channels, now_s = self.switches.channels, time.monotonic()
        if now_s > self._audit_s + _AUDIT_S and self.settled:
            self._audit_s = now_s
            self._doubted.setdefault(next(self._audits), now_s)
        doubted = [name for name, due_s in list(self._doubted.items()) if due_s <= now_s]
        for name in doubted:
            del self._doubted[name]
        for name in [
            name for name, channel in self._read.items() if name in doubted or channels.get(name) is not channel
        ]:
            del self._read[name]
            for entries in self._installed.values():
                entries.pop(name, None)
        requests = parser.OFPFlowStatsRequest, parser.OFPGroupDescStatsRequest
        unread = {name: channel for name, channel in channels.items() if name not in self._read}
        # A few at a time, since the replies of all the switches of a large fabric would fill the memory.
        for names in (list(unread)[i : i + 8] for i in range(0, len(unread), 8)):
            answers = {name: [unread[name].ask(request(ANY_SWITCH)) for request in requests] for name in names}
            for name, (flows, groups) in answers.items():
                rules, messages = self._pipelines[name].load(flows.body(), groups.body())
                self._send({name: (b"".join(messages), len(messages))}, unread)
                for match, outputs in rules.items():
                    self._installed.setdefault(match, {})[name] = outputs
                self._read[name], self._arrival_s = unread[name], time.monotonic()

    def _reconcile(self) -> None:
        with self._progress:
            ticket, wish, avoided = self._asked, self._wish, self._avoided
        working = self.switches.topology()
        before = self.desired.topology
        self.desired.update(working.without(avoided), frozenset(self._pipelines.keys() - self._read.keys()), wish)
        batches = rounds(working, self._installed, self.desired.rules)
        # Packets that are queued on old routes get time to leave them, unless traffic is being lost meanwhile.
        gentle = self.settled and _links(before) <= _links(working) and len(before.islands) <= len(working.islands)
        self.in_step = self.in_step and not batches
        for number, batch in enumerate(batches):
            if number and gentle:
                time.sleep(self._drain_s)
            if not _links(working) <= _links(self.switches.topology()):
                return
            self._apply(batch)
        if not self.in_step:
            self._sweep()
        if not self._doubted:
            self._status.report("rules", None)
        with self._progress:
            self.in_step = self.settled = True
            self._served = ticket
            self._progress.notify_all()

    def _apply(self, batch: list[Change]) -> None:
        by_switch = defaultdict(list)
        for change in batch:
            by_switch[change.switch].append(change)
            entries = self._installed.setdefault(change.match, {})
            if change.outputs is None:
                del entries[change.switch]
            else:
                entries[change.switch] = change.outputs
        self._send({name: self._pipelines[name].messages(changes) for name, changes in by_switch.items()}, self._read)

    def _sweep(self) -> None:
        self._installed = {match: entries for match, entries in self._installed.items() if entries}
        deletions = {
            name: self._pipelines[name].sweep(entries[name] for entries in self._installed.values() if name in entries)
            for name in self._read
        }
        self._send({name: (b"".join(messages), len(messages)) for name, messages in deletions.items()}, self._read)

    def _send(self, messages: Mapping[str, tuple[bytes, int]], channels: Mapping[str, Channel]) -> None:
        barriers = [channels[name].barrier(data) for name, (data, count) in messages.items() if count]
        self._status.count("flow_changes", sum(count for _, count in messages.values()))
        for barrier in barriers:
            barrier.wait()


def _links(topology: Topology) -> ItemsView[Port, Port]:
    return topology.peer.items()

"""What a user should see as wrong with the network: links that have failed, and links on which traffic suffers.

Decisions do not wait for these. They act on any predicted contention, however slight or brief.
"""

from collections import defaultdict
from collections.abc import Mapping

from netmodel.control.actions import Note
from netmodel.control.automation.rerouting import Rerouting
from netmodel.control.automation.rewiring import Network
from netmodel.control.automation.routing import BUSY, RoutingState
from netmodel.control.part import Part, listed
from netmodel.control.step import Step
from netmodel.fabric.model import Port
from netmodel.routing.routes import spread
from netmodel.steps.demand import counted_flows
from netmodel.traffic.flows import FlowKey
from netmodel.traffic.tracker import Traffic

_HARM = 1.1  # A smaller slowdown or loss is within the noise of sampling.
_HOLD_S = 5.0  # A starved flow drops out of sight now and then, while its link stays as full.


class Symptoms(Part):
    def __init__(self) -> None:
        self.failed: tuple[str, ...] = ()
        """Links such as `s1-s3`."""
        self.congested: dict[Port, float] = {}
        """Links on which measured traffic is slowed or lost, and when that was last seen."""
        self.expected: tuple[Port, ...] = ()
        """Further links that will be congested once the announced jobs send."""
        self._traffic: Traffic | None = None
        self._routing: RoutingState | None = None

    def look(self, step: Step, network: Network) -> None:
        switches, rerouting = network.forwarding.switches.connected, network.rerouting
        if not switches:
            self.failed = ()
        else:
            self._note_failures(step, network.failed_links)
        if not switches or not rerouting.traffic or not rerouting.routing:
            self.congested, self.expected = {}, ()
        elif rerouting.traffic is not self._traffic or rerouting.routing is not self._routing:
            self._find_congestion(step, rerouting)
        self._traffic, self._routing = rerouting.traffic, rerouting.routing

    def _note_failures(self, step: Step, failed: tuple[str, ...]) -> None:
        if new := [link for link in failed if link not in self.failed]:
            step.do(Note("link", f"the link {listed(new)} has failed", {"failed": new}))
        if gone := [link for link in self.failed if link not in failed]:
            step.do(Note("link", f"the link {listed(gone)} works again, or was replaced", {"restored": gone}))
        self.failed = failed

    def _find_congestion(self, step: Step, rerouting: Rerouting) -> None:
        routing, traffic, demand = rerouting.routing, rerouting.traffic, rerouting.demand
        assert routing and traffic and demand
        same_routes = self._routing and self._routing.topology == routing.topology and not routing.moved
        earlier = self.congested if same_routes else {}
        held = {port: seen_s for port, seen_s in earlier.items() if step.now_s < seen_s + _HOLD_S}
        if held:
            carried_mbps = _load_mbps(routing, traffic.carried_mbps)
            held = {port: seen_s for port, seen_s in held.items() if _busy(routing, port, carried_mbps[port])}
        measured = {key: mbps for key, mbps in demand.peak_mbps.items() if key in traffic.sent_mbps}
        harmful = _slowing(routing, measured) | _overflowing(routing, traffic)
        self.congested = held | dict.fromkeys(harmful, step.now_s)
        self.expected = tuple(sorted(_slowing(routing, demand.peak_mbps) - self.congested.keys()))


def _slowing(routing: RoutingState, peak_mbps: Mapping[FlowKey, float]) -> set[Port]:
    """The busy links of which these flows, by themselves, want more than there is, so that one of them is slowed."""
    if not routing.contended:
        return set()
    slowdowns = routing.every_slowdown
    wanted_mbps: dict[FlowKey, float] = defaultdict(float)
    slowed = set()
    for job, flow in counted_flows(flow for flow in routing.traffic.flows if flow.mbps > 0):
        wanted_mbps[flow.pair] += flow.mbps
        if slowdowns.get(job, 1.0) > _HARM:
            slowed.add(flow.pair)
    found = set()
    for port, crossing in routing.contended.items():
        parts = {key: part for key, part in crossing.items() if peak_mbps.get(key)}
        wanted = sum(part * wanted_mbps[key] for key, part in parts.items())
        sent = sum(part * peak_mbps[key] for key, part in parts.items())
        too_much = wanted > routing.topology.fabric.rate_mbps[port]
        if too_much and _busy(routing, port, sent) and not slowed.isdisjoint(parts):
            found.add(port)
    return found


def _overflowing(routing: RoutingState, traffic: Traffic) -> set[Port]:
    """The links, hosts' too, that are sent more fixed-rate traffic than they can carry."""
    fixed = {flow.pair for flow in traffic.flows if not flow.elastic}
    offered_mbps = _load_mbps(routing, {key: mbps for key, mbps in traffic.sent_mbps.items() if key in fixed})
    fabric = routing.topology.fabric
    of_switches = (port for port in offered_mbps if port.node in fabric.index)
    return {port for port in of_switches if offered_mbps[port] > _HARM * fabric.rate_mbps[port]}


def _load_mbps(routing: RoutingState, rates_mbps: Mapping[FlowKey, float]) -> dict[Port, float]:
    load_mbps: dict[Port, float] = defaultdict(float)
    keys = defaultdict(list)
    for flow in routing.traffic.flows:
        keys[flow.pair].append(flow.key)
    for pair, mbps in rates_mbps.items():
        for key in keys[pair]:
            for port, part in spread(routing.topology, routing.routes, key).items():
                load_mbps[port] += part * mbps / len(keys[pair])
    return load_mbps


def _busy(routing: RoutingState, port: Port, mbps: float) -> bool:
    return mbps >= BUSY * routing.topology.fabric.rate_mbps[port]

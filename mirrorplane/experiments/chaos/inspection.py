"""Whether the switches and the OCS hold what the controller wants. They are read directly, not through it."""

import re
from collections import Counter
from collections.abc import Collection
from typing import Any

from controller.openflow.entries import COOKIE
from mirrorplane.lab import Lab
from netmodel.fabric.circuits import named
from netmodel.fabric.topology import Topology
from netmodel.routing.rules import SLOTS

Rule = tuple[str, str, str | None, str | None]
"""A switch, the destination and, for a pinned flow, its source and protocol."""

Slots = dict[int, int]

_FLOW = re.compile(r"(ip|tcp|udp),(?:nw_src=([\d.]+),)?nw_dst=([\d./]+) actions=(output|group):(\d+)$")


def difference(lab: Lab, truth: Topology, absent: Collection[str], repaired: bool) -> str | None:
    """What is not yet as it should be. Until all is `repaired`, some desired circuits may be out of reach."""
    status = lab.api("GET", "/api/status")
    if not status["in_step"] or status["rewiring"]:
        return f"the controller is not in step: {status['degraded']}"
    working = named(circuit for circuit in truth.circuits if circuit.a in truth.peer)
    if status["circuit_ports"] != working:
        return f"the controller routes over {status['circuit_ports']}, but light passes {working}"
    if repaired and (status["desired_ports"] != working or not status["ready"]):
        return f"the circuits are {working}, not the desired {status['desired_ports']}: {status['degraded']}"
    # Only rules that forward are compared. Those of an unreachable host drop.
    forwarding = [entry for entry in lab.api("GET", "/api/rules") if entry["slots"]]
    wanted = {_rule(entry): _slots(entry) for entry in forwarding if entry["switch"] not in absent}
    held: dict[Rule, Slots] = {}
    for switch in lab.fabric.index.keys() - absent:
        held |= _installed(lab, switch)
    wrong = sorted((rule for rule in wanted | held if wanted.get(rule) != held.get(rule)), key=str)
    return f"{len(wrong)} rules are not as desired, such as {wrong[0]}" if wrong else None


def _rule(entry: dict[str, Any]) -> Rule:
    return entry["switch"], entry["dst"], entry["src"], entry["protocol"]


def _slots(entry: dict[str, Any]) -> Slots:
    return {int(port): count for port, count in entry["slots"].items()}


def _installed(lab: Lab, switch: str) -> dict[Rule, Slots]:
    flows = [found for line in lab.flows(switch) if f"{COOKIE:#x}" in line and (found := _FLOW.search(line))]
    groups = {}
    for line in lab.groups(switch) if any(flow[4] == "group" for flow in flows) else ():
        number, *ports = map(int, re.findall(r"(?:group_id=|output:)(\d+)", line))
        groups[number] = dict(Counter(ports))
    at, rules = lab.fabric.host_at, dict[Rule, Slots]()
    prefixes_first = sorted((flow.groups() for flow in flows), key=lambda flow: flow[2] in at)
    for protocol, src, dst, action, target in prefixes_first:
        for host in lab.fabric.prefixes.get(dst) or [at[dst]]:
            rule = (switch, host.name, at[src].name, protocol) if src else (switch, host.name, None, None)
            rules[rule] = groups.get(int(target), {}) if action == "group" else {int(target): SLOTS}
    return rules

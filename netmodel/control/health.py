"""What is wrong with each part of the network, in words, as far as the core knows."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from netmodel.control.core import State
from netmodel.control.part import listed
from netmodel.fabric.model import Port

STARTING = "starting"

_SHOWN = 8
_REFUSAL_SHOWN_S = 10.0  # So that a refusal that stopped a rewire can still be seen afterwards.


def health(state: State, now_s: float, when: Callable[[float], str] = "{:.0f} s".format) -> dict[str, str | None]:
    """For each part, what is wrong with it, or None. `when` writes a time of the core's clock for a reader."""
    if state.rival_s is not None:
        return {"controller": state.standby.reason}
    return {
        "controller": None,
        "switches": _joined(_switches(state, now_s)),
        "links": _joined(_links(state)),
        "rules": _joined(_rules(state, now_s)),
        "ocs": _joined(_ocs(state)),
        "circuits": _joined(_circuits(state, when)),
    }


def left_alone(state: State) -> str | None:
    """Where there is congestion that the controller is not acting on, and why. None if there is none."""
    rerouting, rewiring, settings = state.rerouting, state.rewiring, state.setup.settings
    ports = sorted(state.symptoms.congested) or state.symptoms.expected
    if not ports or state.optics.change:
        return None
    routes = "rerouting has done what it can" if settings.reroute else "reroute is off"
    unprotected = rerouting.protected and not rerouting.contention
    reasons = {
        "it is a host's own link, so no route or rewire can help": state.forwarding.fabric.trunks.isdisjoint(ports),
        "automation is paused": rerouting.paused,
        "the protected hosts send nothing over it": unprotected,
        f"{routes}, and the fabric cannot be rewired": not state.optics.fabric.uplinks,
        f"{routes}, and the planner is static": settings.planner == "static",
        "a plan is being made": rewiring.rewire or state.announcing.busy,
        "the effect of the last rewire is being measured": rewiring.busy,
        routes: not rerouting.contention,
    }
    reason = next((text for text, holds in reasons.items() if holds), rewiring.held_because)
    return f"contention on {listed(link_names(state, ports))} is left alone: {reason}"


def link_names(state: State, ports: Iterable[Port]) -> list[str]:
    """Each as its sender and its receiver, such as `s1>s3`."""
    peer = state.forwarding.discovery.topology.peer
    return list(dict.fromkeys(f"{port.node}>{peer[port].node}" for port in ports if port in peer))


def _joined(faults: Iterable[str]) -> str | None:
    faults = list(faults)
    return "; ".join(faults[:_SHOWN] + [f"and {len(faults) - _SHOWN} more"] * (len(faults) > _SHOWN)) or None


def _switches(state: State, now_s: float) -> Iterator[str]:
    switches = state.forwarding.switches
    if absent := switches.absent():
        yield "waiting for them" if state.started_s is None else f"not connected: {listed(absent, 20)}"
    if silent := switches.silent(now_s):
        yield f"not answering: {listed(silent, 20)}"


def _links(state: State) -> Iterator[str]:
    discovery = state.forwarding.discovery
    topology = discovery.topology
    if state.started_s is not None and not topology.connected and not state.rewiring.rewire:
        yield f"the fabric is in {len(topology.islands)} pieces"
    if unverified := discovery.unverified:
        yield f"probes do not cross from {listed(unverified)}; those links stay in use, unchecked"
    yield from (f"{port} is cabled to {far}, not as the fabric says" for port, far in discovery.miscabled.items())
    for port in sorted(discovery.dropping):
        yield f"{_link(state, port)} has carrier, but drops all packets from {port}"
    if address := state.hosts.turned_away:
        yield f"{address} and any further hosts are not served: max_learned_hosts is {state.hosts.limit}"
    down = defaultdict(list)
    for port in sorted(topology.down - discovery.dropping):
        down[_link(state, port)].append(port)
    yield from (f"{link} is down, at {listed(ports)}" for link, ports in down.items())


def _link(state: State, port: Port) -> str:
    claimed = state.optics.patch.peer if state.optics.patch else {}
    if port in claimed:
        return f"the link {'-'.join(sorted((port.node, claimed[port].node)))}"
    return f"the link {state.forwarding.fabric.link_name(port)}"


def _rules(state: State, now_s: float) -> Iterator[str]:
    for name, switch in sorted(state.forwarding.switches.connected.items()):
        if switch.refused or now_s < switch.refused_s + _REFUSAL_SHOWN_S:
            yield f"{name} refused a message: {switch.refusal}"
        if left_out := state.forwarding.desired.left_out.get(name):
            yield f"{name}'s table is too small, so {left_out} connections or flows have no route of their own"
        if switch.abilities.groups and not switch.groups:
            yield f"{name} refuses groups, so it has single paths"
        yield from (f"{name} has someone else's rule that takes our traffic: {rule}" for rule in switch.foreign)


def _ocs(state: State) -> Iterator[str]:
    optics = state.optics
    yield from (f"{name}: {fault}" if len(optics.fabric.ocs) > 1 else fault for name, fault in optics.faults.items())
    if optics.away and not optics.faults:
        yield STARTING


def _circuits(state: State, when: Callable[[float], str]) -> Iterator[str]:
    optics = state.optics
    unusable = optics.patch.unusable if optics.patch else frozenset()
    for circuit, since_s in sorted(optics.failed.items()):
        if not optics.patch or circuit in optics.patch.circuits:
            yield f"the circuit {'-'.join(circuit.pair)} has no light ({circuit})"
        else:
            until = when(since_s + state.setup.settings.quarantine_s)
            yield f"the uplinks {circuit.a} and {circuit.b} are avoided until {until}: their circuit did not light"
    yield from (f"the OCS port of {port} is failed, disabled or taken" for port in sorted(unusable))
    if optics.held_back:
        yield "not as desired, since restoring them now would split the fabric"
    elif optics.patch and not (optics.in_sync or state.rewiring.rewire or optics.failed or unusable):
        yield STARTING if state.started_s is None else "not as desired"

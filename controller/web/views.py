"""The controller's state, as the API's models. Nothing here waits for the control loop."""

import time
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Literal

from controller.driver import Controller, clock
from controller.web import models
from netmodel.control.actions import JobReady
from netmodel.control.automation.proposal import Proposal
from netmodel.control.forwarding.switches import SwitchState
from netmodel.errors import InputError, unknown
from netmodel.fabric.circuits import named
from netmodel.fabric.model import Fabric, Pair, Port
from netmodel.fabric.topology import Topology
from netmodel.routing.routes import spread
from netmodel.traffic.flows import ConnectionKey, Flow, FlowKey

_STARTED, _STARTED_S = time.time(), clock()


def _epoch_s(clock_s: float) -> float:
    return _STARTED + clock_s - _STARTED_S


def planners(controller: Controller) -> list[str]:
    offer = controller.advisor.offer
    return list(dict.fromkeys([controller.settings.planner, *(offer.planners if offer else ())]))


def status(controller: Controller) -> models.StatusView:
    state, settings, health = controller.state, controller.settings, controller.health()
    optics, circuits = state.optics, state.forwarding.discovery.topology.circuits
    switches = state.forwarding.switches.connected
    degraded = {part: fault for part, fault in health.items() if fault}
    return models.StatusView(
        ready=state.ready,
        healthy=state.ready and not degraded,
        degraded=degraded,
        health=health,
        paused=state.rerouting.paused,
        advise_only=settings.advise_only,
        started=_STARTED,
        fabric=controller.fabric.name,
        router=settings.router,
        planner=settings.planner,
        planners=planners(controller),
        counters=controller.counters(),
        circuits=[circuit.pair for circuit in sorted(circuits)],
        circuit_ports=named(circuits),
        desired_ports=named(optics.desired or ()),
        contention=[str(port) for port in state.rerouting.contention],
        in_step=state.started_s is not None and state.forwarding.in_sync and optics.in_sync,
        rewiring=optics.change is not None,
        can_undo=state.rewiring.previous is not None,
        turn_ms=round(controller.turn_s * 1000, 2),
        jobs=jobs(controller),
        abilities={name: _abilities(one) for name, one in sorted(switches.items()) if one.confirmed is not None},
        light_s=optics.light.usual_s if optics.light.measured_s else None,
        light_timeout_s=optics.light.timeout_s,
        learned_hosts={ip: str(port) for ip, port in state.hosts.sightings},
    )


def _abilities(switch: SwitchState) -> models.AbilitiesView:
    able = replace(switch.abilities, groups=switch.groups)
    return models.AbilitiesView(
        tables=list(able.tables),
        groups=able.groups,
        arp_match=able.arp_match,
        max_rules=able.max_rules,
        losses=able.losses(),
    )


def jobs(controller: Controller) -> list[models.JobView]:
    rerouting = controller.state.rerouting
    return [
        models.JobView(
            name=name,
            hosts=list(known.job.hosts),
            state=known.state,
            predicted_step_s=None if known.state == "idle" else rerouting.predicted_step_s(known.job),
            measured_step_s=known.measured_step_s,
        )
        for name, known in rerouting.jobs.known.items()
    ]


def ready(job: JobReady) -> models.ReadyView:
    return models.ReadyView.model_validate(vars(job) | {"name": job.job.name, "hosts": job.job.hosts})


def fabric(of: Fabric) -> models.FabricView:
    cabled, tiers, front = Topology(of, frozenset()), dict.fromkeys(of.tors, 0), list(of.tors)
    for here in front:
        for _, there in cabled.neighbours[here]:
            if there not in tiers:
                tiers[there] = tiers[here] + 1
                front.append(there)
    uplinks: dict[str, int] = defaultdict(int)
    for port in of.uplink:
        uplinks[port.node] += 1
    return models.FabricView(
        name=of.name,
        switches=[
            models.SwitchView(name=s.name, dpid=s.dpid, uplinks=uplinks[s.name], tier=tiers.get(s.name, 0))
            for s in of.switches
        ],
        hosts=[models.HostView(name=host.name, ip=host.ip, switch=host.switch) for host in of.hosts],
    )


def network(controller: Controller, sent_mbps: Mapping[Port, float]) -> models.NetworkView:
    state = controller.state
    cabling = state.forwarding.fabric
    traffic, patch, topology = state.rerouting.traffic, state.optics.patch, state.forwarding.discovery.topology

    def link(a: Port, b: Port, kind: Literal["host", "fixed", "circuit"]) -> models.LinkView:
        up = topology.peer.get(a) == b
        mbps = (round(sent_mbps.get(a, 0.0), 2), round(sent_mbps.get(b, 0.0), 2)) if up else (0.0, 0.0)
        measured = a in sent_mbps, b in sent_mbps
        return models.LinkView(
            a=str(a), b=str(b), kind=kind, up=up, rate_mbps=cabling.rate_mbps[a], mbps=mbps, measured=measured
        )

    links = [link(host.nic, host.port, "host") for host in cabling.hosts]
    links += [link(cable.a, cable.b, "fixed") for cable in cabling.links]
    links += [link(a, b, "circuit") for a, b in sorted(topology.circuits.union(patch.circuits if patch else ()))]
    pairs: dict[FlowKey, list[Flow]] = defaultdict(list)
    for part in traffic.flows if traffic else ():
        pairs[part.pair].append(part)
    flows = [
        models.FlowView(
            src=key.src,
            dst=key.dst,
            protocol=key.protocol,
            carried_mbps=round(traffic.carried_mbps[key], 2),
            sent_mbps=round(traffic.sent_mbps[key], 2),
            demand_mbps=round(sum(part.mbps for part in parts), 2),
            connections=sum(part.connections for part in parts),
        )
        for key, parts in pairs.items()
        if traffic
    ]
    demand: dict[Pair, float] = defaultdict(float)
    for flow in flows:
        demand[cabling.host[flow.src].switch, cabling.host[flow.dst].switch] += flow.demand_mbps
    return models.NetworkView(
        measured=traffic is not None,
        absent=state.forwarding.switches.absent(),
        silent=list(traffic.silent if traffic else ()),
        links=links,
        flows=flows,
        demand=[models.DemandView(src=a, dst=b, mbps=round(mbps, 2)) for (a, b), mbps in demand.items() if a != b],
        phases=[
            models.PhaseView(
                time=_epoch_s(mark.time_s), phase=mark.phase, remove=named(mark.stage.remove), add=named(mark.stage.add)
            )
            for mark in state.optics.marks
        ],
    )


def route(controller: Controller, key: FlowKey) -> models.RouteView:
    for name in (key.src, key.dst):
        if name not in controller.fabric.host:
            raise unknown("host", name, controller.fabric.host)
    if key.src == key.dst:
        raise InputError("a route needs two different hosts")
    forwarding = controller.state.forwarding
    topology, routes = forwarding.discovery.topology, forwarding.desired.routes
    keys = [pinned for pinned in routes.pins if pinned.pair == key] or [key]
    shares: dict[Port, float] = defaultdict(float)
    for one in keys:
        for port, share in spread(topology, routes, one).items():
            shares[port] += share / len(keys)
    hops = [models.HopView(port=str(p), to=str(topology.peer[p]), share=round(share, 4)) for p, share in shares.items()]
    return models.RouteView(hops=hops, pinned=keys[0] in routes.pins or key in routes.splits)


def rules(controller: Controller) -> list[models.RuleView]:
    listed = []
    for match, outputs in controller.state.forwarding.desired.rules.items():
        src, dst, protocol = (None, match, None) if isinstance(match, str) else match.pair
        ports = (match.src_port, match.dst_port) if isinstance(match, ConnectionKey) else None
        listed += [
            models.RuleView(switch=switch, dst=dst, src=src, protocol=protocol, ports=ports, slots=dict(slots))
            for switch, slots in outputs.items()
        ]
    return listed


def plan(proposal: Proposal) -> models.PlanView:
    stages = [models.StageView(remove=named(stage.remove), add=named(stage.add)) for stage in proposal.staging.stages]
    pairs = [circuit.pair for circuit in sorted(proposal.circuits)]
    return models.PlanView.model_validate(proposal.details() | {"circuits": pairs, "stages": stages})

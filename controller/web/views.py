"""The controller's state, as the API's models. Nothing here waits for the control loop."""

import time
from collections import defaultdict
from collections.abc import Mapping
from typing import Literal

from controller.loop import Controller
from controller.optics import named
from controller.proposal import Proposal
from controller.web import models
from netmodel.errors import InputError, unknown
from netmodel.fabric.model import Fabric, Pair, Port
from netmodel.fabric.topology import Topology
from netmodel.routing.routes import spread
from netmodel.traffic.flows import FlowKey

_STARTED = time.time()


def planners(controller: Controller) -> list[str]:
    offer = controller.advisor.offer
    return list(dict.fromkeys([controller.settings.planner, *(offer.planners if offer else ())]))


def status(controller: Controller) -> models.StatusView:
    settings, optics, circuits = controller.settings, controller.optics, controller.switches.topology().circuits
    ready, degraded = controller.ready, controller.degraded()
    return models.StatusView(
        ready=ready,
        healthy=ready and not degraded,
        degraded=degraded,
        health=controller.status.health | degraded,
        paused=controller.paused,
        advise_only=settings.advise_only,
        started=_STARTED,
        fabric=controller.fabric.name,
        router=settings.router,
        planner=settings.planner,
        planners=planners(controller),
        counters=controller.status.counters,
        circuits=[circuit.pair for circuit in sorted(circuits)],
        circuit_ports=named(circuits),
        desired_ports=named(optics.desired or ()),
        contention=[str(port) for port in controller.contention],
        in_step=controller.forwarding.in_step and optics.in_step,
        rewiring=optics.rewirer.busy,
        can_undo=controller.previous is not None,
        turn_ms=round(controller.turn_s * 1000, 2),
    )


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
    cabling, traffic, patch = controller.fabric, controller.traffic, controller.optics.patch
    topology = controller.switches.topology()

    def link(a: Port, b: Port, kind: Literal["host", "fixed", "circuit"]) -> models.LinkView:
        up = topology.peer.get(a) == b
        mbps = (round(sent_mbps.get(a, 0.0), 2), round(sent_mbps.get(b, 0.0), 2)) if up else (0.0, 0.0)
        return models.LinkView(a=str(a), b=str(b), kind=kind, up=up, rate_mbps=cabling.rate_mbps[a], mbps=mbps)

    links = [link(host.nic, host.port, "host") for host in cabling.hosts]
    links += [link(cable.a, cable.b, "fixed") for cable in cabling.links]
    links += [link(a, b, "circuit") for a, b in sorted(topology.circuits.union(patch.circuits if patch else ()))]
    flows = [
        models.FlowView(
            src=flow.src,
            dst=flow.dst,
            protocol=flow.protocol,
            carried_mbps=round(traffic.carried_mbps[flow.key], 2),
            demand_mbps=round(flow.mbps, 2),
        )
        for flow in (traffic.flows if traffic else ())
        if traffic
    ]
    demand: dict[Pair, float] = defaultdict(float)
    for flow in flows:
        demand[cabling.host[flow.src].switch, cabling.host[flow.dst].switch] += flow.demand_mbps
    return models.NetworkView(
        measured=traffic is not None,
        absent=controller.switches.absent(),
        links=links,
        flows=flows,
        demand=[models.DemandView(src=a, dst=b, mbps=round(mbps, 2)) for (a, b), mbps in demand.items() if a != b],
        phases=[
            models.PhaseView(
                time=mark.time, phase=mark.phase, remove=named(mark.stage.remove), add=named(mark.stage.add)
            )
            for mark in controller.optics.rewirer.marks
        ],
    )


def route(controller: Controller, key: FlowKey) -> models.RouteView:
    for name in (key.src, key.dst):
        if name not in controller.fabric.host:
            raise unknown("host", name, controller.fabric.host)
    if key.src == key.dst:
        raise InputError("a route needs two different hosts")
    topology, routes = controller.switches.topology(), controller.forwarding.desired.routes
    hops = [
        models.HopView(port=str(port), to=str(topology.peer[port]), share=round(share, 4))
        for port, share in spread(topology, routes, key).items()
    ]
    return models.RouteView(hops=hops, pinned=key in routes.pins)


def rules(controller: Controller) -> list[models.RuleView]:
    listed = []
    for match, outputs in controller.forwarding.desired.rules.items():
        src, dst, protocol = match if isinstance(match, FlowKey) else (None, match, None)
        listed += [
            models.RuleView(switch=switch, dst=dst, src=src, protocol=protocol, slots=dict(slots))
            for switch, slots in outputs.items()
        ]
    return listed


def plan(proposal: Proposal) -> models.PlanView:
    stages = [models.StageView(remove=named(stage.remove), add=named(stage.add)) for stage in proposal.staging.stages]
    pairs = [circuit.pair for circuit in sorted(proposal.circuits)]
    return models.PlanView.model_validate(proposal.details() | {"circuits": pairs, "stages": stages})

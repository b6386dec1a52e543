"""The controller's state, as the API's models. Nothing here waits for the control loop."""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal

from controller.driver import Controller, clock
from controller.web import models
from netmodel.control.actions import JobReady
from netmodel.control.automation import cause
from netmodel.control.automation.jobs import KnownJob
from netmodel.control.automation.proposal import Proposal
from netmodel.control.automation.rerouting import Rerouting
from netmodel.control.core import State
from netmodel.control.forwarding.switches import SwitchState
from netmodel.control.health import left_alone, link_names
from netmodel.errors import InputError, unknown
from netmodel.fabric.circuits import named
from netmodel.fabric.model import Fabric, Pair, Port
from netmodel.fabric.topology import Topology
from netmodel.jobs.job import AnnouncedJob, Ring
from netmodel.routing.routes import paths_of, spread
from netmodel.steps.demand import counted_flows
from netmodel.traffic.flows import ConnectionKey, Flow, FlowKey, Key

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
    congested = sorted(state.symptoms.congested)
    return models.StatusView(
        ready=state.ready,
        healthy=state.ready and not degraded,
        degraded=degraded,
        health=health,
        unknown=[part for part in _unknown(state) if not health[part]],
        measured=state.rerouting.traffic is not None,
        last_measured=controller.status.last_measured,
        paused=state.rerouting.paused,
        advise_only=settings.advise_only,
        started=controller.status.started,
        run=controller.status.run,
        fabric=controller.fabric.name,
        optical=bool(controller.fabric.uplinks),
        router=settings.router,
        planner=settings.planner,
        planners=planners(controller),
        counters=controller.counters(),
        circuits=[circuit.pair for circuit in sorted(circuits)],
        circuit_ports=named(circuits),
        desired_ports=named(optics.desired or ()),
        contention=[str(port) for port in congested],
        contended_links=link_names(state, congested),
        expected_contention=[str(port) for port in state.symptoms.expected],
        failed_links=list(state.symptoms.failed),
        left_alone=left_alone(state),
        in_step=state.started_s is not None and state.forwarding.in_sync and optics.in_sync,
        rewiring=optics.change is not None,
        judging=state.rewiring.trial is not None,
        can_undo=state.rewiring.previous is not None,
        undo=_undo(state),
        obstacle="the controller is in advise-only mode" if settings.advise_only else _obstacle(state),
        turn_ms=round(controller.turn_s * 1000, 2),
        jobs=jobs(controller),
        watched_jobs=_watched_jobs(state),
        abilities={name: _abilities(one) for name, one in sorted(switches.items()) if one.confirmed is not None},
        light_s=optics.light.usual_s if optics.light.measured_s else None,
        light_timeout_s=optics.light.timeout_s,
        learned_hosts={ip: str(port) for ip, port in state.hosts.sightings},
    )


def _unknown(state: State) -> list[str]:
    if state.rival_s is not None:
        return ["switches", "links", "rules", "ocs", "circuits"]
    if not state.forwarding.switches.connected:
        return ["links", "rules", "circuits"]
    return ["circuits"] if state.optics.away else []


def _undo(state: State) -> models.UndoView | None:
    if not state.rewiring.previous:
        return None
    before, now = state.rewiring.previous.topology.circuits, state.optics.desired or frozenset()
    action: Literal["undo", "redo"] = "redo" if state.rewiring.undone else "undo"
    return models.UndoView(action=action, removed=named(now - before), added=named(before - now))


def _obstacle(state: State) -> str | None:
    if state.started_s is None:
        return state.idle_because
    return state.network.obstacle(clock())


def _abilities(switch: SwitchState) -> models.AbilitiesView:
    able = replace(switch.abilities, groups=switch.groups)
    return models.AbilitiesView(
        tables=list(able.tables),
        groups=able.groups,
        arp_match=able.arp_match,
        max_rules=able.max_rules,
        losses=able.losses(),
    )


def jobs(controller: Controller, owner: str = "") -> list[models.JobView]:
    """All, or those of one node token."""
    rerouting = controller.state.rerouting
    return [_job(rerouting, known) for known in rerouting.jobs.known.values() if owner in ("", known.job.owner)]


def _job(rerouting: Rerouting, known: KnownJob) -> models.JobView:
    predicted_s = rerouting.predicted_step_s(known.job)
    measured_s = known.measured_step_s if rerouting.traffic else None
    step_s = measured_s or predicted_s
    return models.JobView(
        name=known.job.name,
        hosts=list(known.job.hosts),
        state=known.shown_state,
        rings=_rings(known.job),
        library=known.job.library,
        transport="roce" if known.job.roce else "tcp",
        predicted_step_s=predicted_s,
        measured_step_s=measured_s,
        slowdown=max(1.0, step_s / known.best_step_s) if step_s and known.best_step_s else None,
    )


def _rings(job: AnnouncedJob) -> list[models.RingView]:
    return [
        models.RingView(group=ring.group, ranks=list(ring.ranks), hosts=_hosts_of(job, ring), share=ring.share)
        for ring in job.rings
    ]


def _hosts_of(job: AnnouncedJob, ring: Ring) -> list[str]:
    assert job.flexible
    nics = (job.flexible.seating.nics_of(rank, job.library).start for rank in ring.ranks)
    return list(dict.fromkeys(job.hosts[nic // job.nics_per_host] for nic in nics))


def _watched_jobs(state: State) -> list[models.WatchedJobView]:
    traffic, routing = state.rerouting.traffic, state.rerouting.routing
    if not traffic or not routing:
        return []
    predicted_s = {flow.pair: routing.steps_s.get(flow.sending.job) for flow in routing.traffic.flows if flow.sending}
    slowdowns = routing.every_slowdown
    slowdown_of = {flow.pair: slowdowns.get(job) for job, flow in counted_flows(routing.traffic.flows)}
    return [
        models.WatchedJobView(
            name=name,
            hosts=sorted({host for key in keys for host in (key.src, key.dst)}, key=lambda host: (len(host), host)),
            predicted_step_s=predicted_s.get(keys[0]) if keys[0] in traffic.steps_s else None,
            measured_step_s=traffic.steps_s.get(keys[0]),
            slowdown=slowdown_of.get(keys[0]),
        )
        for name, keys in cause.watched_jobs(state.rerouting).items()
    ]


def ready(job: JobReady) -> models.ReadyView:
    own = {"name": job.job.name, "hosts": job.job.hosts, "digest": job.job.digest, "rings": _rings(job.job)}
    return models.ReadyView.model_validate(vars(job) | own)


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
    cabling, absent = state.forwarding.fabric, set(state.forwarding.switches.absent())
    traffic, patch, topology = state.rerouting.traffic, state.optics.patch, state.forwarding.discovery.topology

    def link(a: Port, b: Port, kind: Literal["host", "fixed", "circuit"]) -> models.LinkView:
        up = topology.peer.get(a) == b
        mbps = (round(sent_mbps.get(a, 0.0), 2), round(sent_mbps.get(b, 0.0), 2)) if up else (0.0, 0.0)
        seen = up or absent.isdisjoint((a.node, b.node))
        measured = seen and a in sent_mbps, seen and b in sent_mbps
        return models.LinkView(
            a=str(a), b=str(b), kind=kind, up=up, rate_mbps=cabling.rate_mbps[a], mbps=mbps, measured=measured
        )

    links = [link(host.nic, host.port, "host") for host in cabling.hosts]
    links += [link(cable.a, cable.b, "fixed") for cable in cabling.links]
    links += [link(a, b, "circuit") for a, b in sorted(topology.circuits.union(patch.circuits if patch else ()))]
    flows = _flows(state, traffic.flows if traffic else ())
    demand: dict[Pair, float] = defaultdict(float)
    for flow in flows:
        demand[cabling.host[flow.src].switch, cabling.host[flow.dst].switch] += flow.demand_mbps
    return models.NetworkView(
        measured=traffic is not None,
        absent=state.forwarding.switches.absent(),
        silent=list(traffic.silent if traffic else ()),
        links=links,
        flows=flows,
        expected=_flows(state, _expected(state)),
        demand=[models.DemandView(src=a, dst=b, mbps=round(mbps, 2)) for (a, b), mbps in demand.items() if a != b],
        phases=[
            models.PhaseView(
                time=_epoch_s(mark.time_s), phase=mark.phase, remove=named(mark.stage.remove), add=named(mark.stage.add)
            )
            for mark in state.optics.marks
        ],
    )


def _expected(state: State) -> list[Flow]:
    traffic, demand = state.rerouting.traffic, state.rerouting.demand
    if not traffic or not demand:
        return []
    return [flow for flow in demand.flows if flow.pair not in traffic.sent_mbps]


def _flows(state: State, flows: Sequence[Flow]) -> list[models.FlowView]:
    if not (traffic := state.rerouting.traffic):
        return []
    pairs: dict[FlowKey, list[Flow]] = defaultdict(list)
    for part in flows:
        pairs[part.pair].append(part)
    lanes = {key: [keys[0] for part in parts for keys in part.lane_keys] for key, parts in pairs.items()}
    shares = {key: _shares(state, lanes[key]) for key in pairs}
    carried_mbps = _within_links(state.forwarding.fabric, traffic.carried_mbps, shares)
    job_of = cause.job_names(state.rerouting)
    return [
        models.FlowView(
            src=key.src,
            dst=key.dst,
            protocol=key.protocol,
            carried_mbps=round(carried_mbps[key], 2),
            sent_mbps=round(traffic.sent_mbps.get(key, 0.0), 2),
            demand_mbps=round(sum(part.mbps for part in parts), 2),
            connections=sum(part.connections for part in parts),
            job=job_of.get(key),
            shares={str(port): share for port, share in shares[key].items()},
        )
        for key, parts in pairs.items()
    ]


def _within_links(
    of: Fabric, sampled_mbps: Mapping[FlowKey, float], shares: Mapping[FlowKey, Mapping[Port, float]]
) -> dict[FlowKey, float]:
    """Sampled rates are noisy. Where they add up to more than a link has, each is scaled down to fit."""
    loads: dict[Port, float] = defaultdict(float)
    for key, parts in shares.items():
        for port, share in parts.items():
            loads[port] += share * sampled_mbps.get(key, 0.0) / of.rate_mbps[port]
    return {key: sampled_mbps.get(key, 0.0) / max([1.0, *map(loads.__getitem__, shares[key])]) for key in shares}


def _shares(state: State, keys: Sequence[Key]) -> dict[Port, float]:
    """The part of these connections that leaves by each port."""
    shares: dict[Port, float] = defaultdict(float)
    for key in keys:
        for port, share in spread(state.forwarding.discovery.topology, state.forwarding.desired.routes, key).items():
            shares[port] += share / len(keys)
    return {port: round(share, 4) for port, share in shares.items()}


def route(controller: Controller, key: FlowKey) -> models.RouteView:
    for name in (key.src, key.dst):
        if name not in controller.fabric.host:
            raise unknown("host", name, controller.fabric.host)
    if key.src == key.dst:
        raise InputError("a route needs two different hosts")
    state = controller.state
    peer, routes = state.forwarding.discovery.topology.peer, state.forwarding.desired.routes
    keys = [pinned for pinned in routes.pins if pinned.pair == key] or [key]
    hops = [models.HopView(port=str(p), to=str(peer[p]), share=share) for p, share in _shares(state, keys).items()]
    pinned = keys[0] in routes.pins or key in routes.splits
    return models.RouteView(paths=_paths(state, keys), hops=hops, pinned=pinned)


def _paths(state: State, keys: Sequence[Key]) -> list[models.PathView]:
    topology, routes = state.forwarding.discovery.topology, state.forwarding.desired.routes
    shares: dict[tuple[str, ...], float] = defaultdict(float)
    for key in (key for key in keys if spread(topology, routes, key)):
        for path, share in paths_of(topology, routes, key).items():
            shares[key.src, *(port.node for port in path), key.dst] += share / len(keys)
    ranked = sorted(shares, key=shares.__getitem__, reverse=True)
    return [models.PathView(nodes=list(nodes), share=round(shares[nodes], 4)) for nodes in ranked]


def rules(controller: Controller) -> list[models.RuleView]:
    listed, desired = [], controller.state.forwarding.desired
    fabric = desired.topology.fabric
    for match, own in desired.rules.items():
        if match in fabric.prefixes:
            continue
        src, dst, protocol = (None, match, None) if isinstance(match, str) else match.pair
        ports = (match.src_port, match.dst_port) if isinstance(match, ConnectionKey) else None
        shared = desired.rules[fabric.destination[dst]] if isinstance(match, str) else {}
        for switch, slots in {**shared, **own}.items():
            prefix = None if switch in own else fabric.destination[dst]
            what = {"dst": dst, "prefix": prefix, "src": src, "protocol": protocol, "ports": ports}
            listed.append(models.RuleView.model_validate(what | {"switch": switch, "slots": dict(slots)}))
    return listed


def plan(proposal: Proposal) -> models.PlanView:
    stages = [models.StageView(remove=named(stage.remove), add=named(stage.add)) for stage in proposal.staging.stages]
    pairs = [circuit.pair for circuit in sorted(proposal.circuits)]
    return models.PlanView.model_validate(
        proposal.details() | {"circuits": pairs, "stages": stages, "remark": proposal.remark}
    )

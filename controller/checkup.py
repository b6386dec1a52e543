"""A look at the equipment that the settings name. It only reads: no rule, circuit or flow definition changes."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import Any, NamedTuple

import requests

from controller.agent.client import AgentClient, AgentError
from controller.ocs.driver import OcsError, load_driver
from controller.ocs.link import read_patch
from controller.telemetry.monitor import sflow_client
from controller.telemetry.pace import PATIENT_S
from controller.telemetry.sflow_client import SflowError, SwitchPort
from netmodel.control.optics.patch import Patch
from netmodel.control.part import listed
from netmodel.errors import InputError
from netmodel.fabric.circuits import ends, named
from netmodel.fabric.model import Fabric, Port
from netmodel.fabric.topology import Topology
from netmodel.formats.fabric_file import load_fabric
from runtime.api import call_api
from runtime.messages import Offer, Prepare, TopologyMessage
from runtime.settings import Address, Settings
from runtime.tls import client_session

_TIMEOUT_S = 2.0
_SHOWN = 8


class Finding(NamedTuple):
    part: str
    ok: bool
    detail: str


def check_equipment(settings: Settings) -> list[Finding]:
    """Each endpoint, and the cabling as far as the OCS, the switches' counters and a running controller show it."""
    fabric = load_fabric(settings.fabric or "paper")
    findings: list[Finding] = []
    patch = _ocs(fabric, settings, findings) if fabric.uplinks else None
    if (ports_up := _collector(fabric, settings, findings)) is not None:
        findings.append(_judge("carrier", _carrier_faults(fabric, patch, ports_up), "each port's light is as expected"))
    if settings.agent:
        findings.append(_agent(fabric, settings))
    return findings + list(_controller(settings, patch))


def _judge(part: str, faults: Iterable[str], well: str) -> Finding:
    faults = list(faults)
    more = [f"and {len(faults) - _SHOWN} more"] if faults[_SHOWN:] else []
    return Finding(part, not faults, "; ".join(faults[:_SHOWN] + more) or well)


def _ocs(fabric: Fabric, settings: Settings, findings: list[Finding]) -> Patch | None:
    patches = []
    for name, where in settings.ocs_addresses(fabric.ocs).items():
        which = f"{name}: " * (len(fabric.ocs) > 1)
        with closing(load_driver(where, settings)) as driver:
            driver.timeout_s = max(driver.timeout_s, _TIMEOUT_S)
            try:
                identity = driver.identity()
                patches.append(read_patch(driver, fabric, name, check_size=True))
                findings.append(Finding("ocs", True, f"{which}{identity} at {where._replace(name='')}"))
            except OcsError as error:
                findings.append(Finding("ocs", False, f"{which}{error}"))
    if len(patches) < len(fabric.ocs):
        return None
    patch = Patch.joined(patches)
    faults = [f"the OCS port of {port} is failed, disabled or taken" for port in sorted(patch.unusable)]
    lone = ((fabric.uplink[a], fabric.uplink[b]) for a, b in sorted(patch.connections.items() - patch.peer.items()))
    faults += [f"ingress {a.ingress} of {a.ocs} goes to egress {b.egress}, with no way back" for a, b in lone]
    well = f"{len(patch.circuits)} circuits on our {len(fabric.uplinks)} uplinks"
    if patch.circuits and not Topology(fabric, patch.circuits).connected:
        faults.append("the circuits leave the fabric in pieces")
    findings.append(_judge("circuits", faults, well))
    return patch


def _collector(fabric: Fabric, settings: Settings, findings: list[Finding]) -> dict[SwitchPort, bool] | None:
    with closing(sflow_client(fabric, settings)) as client:
        try:
            version, ports_up = client.version(), client.ports_up()
            fresh = [agent for agent in client.agents().values() if agent["lastSeen"] <= PATIENT_S * 1000]
        except (SflowError, LookupError, TypeError) as error:
            findings.append(Finding("collector", False, str(error)))
            return None
    faults = [] if fresh else [f"no sFlow for over {PATIENT_S:g} s: have the switches send it, with counters"]
    findings.append(_judge("collector", faults, f"version {version:.40} at {settings.collector}, {len(fresh)} agents"))
    return ports_up if fresh else None


def _carrier_faults(fabric: Fabric, patch: Patch | None, ports_up: dict[SwitchPort, bool]) -> Iterator[str]:
    """An uplink has light if and only if the OCS holds a circuit on it, unless it is cabled to other OCS ports."""
    heard, lit = {dpid for dpid, _ in ports_up}, ends(patch.circuits) if patch else None
    for s in (switch for switch in fabric.switches if switch.dpid not in heard):
        hint = f"agent {s.sflow.agent}" if s.sflow else "without OpenFlow port records, it needs `sflow` in the fabric"
        yield f"no counters from {s.name} (datapath {s.dpid:#x}; {hint})"
    dpid = {switch.name: switch.dpid for switch in fabric.switches if switch.dpid in heard}
    for port in sorted(port for port in fabric.rate_mbps if port.node in dpid):
        up = ports_up.get((dpid[port.node], port.number))
        if up is None:
            yield f"{port.node} has no port {port.number}"
        elif port not in fabric.uplink and not up:
            yield f"{port} is down"
        elif port in fabric.uplink and lit is not None and up != (port in lit):
            yield _wrong_light(fabric, port, up)


def _wrong_light(fabric: Fabric, port: Port, up: bool) -> str:
    egress = fabric.uplink[port].egress
    return f"{port} is {'lit' if up else 'dark'}, though the OCS sends {'nothing' if up else 'light'} to {egress}"


def _agent(fabric: Fabric, settings: Settings) -> Finding:
    network = TopologyMessage.of(Topology.initial(fabric))
    question = Prepare(network=network, router=settings.router, planner=settings.planner)
    try:
        with closing(AgentClient(Address.parse(str(settings.agent)).dialled, settings.curve_keys)) as client:
            client.ask(question, Offer, settings.agent_timeout_s)
    except (AgentError, InputError) as error:
        return Finding("agent", False, str(error))
    return Finding("agent", True, f"{settings.router} and {settings.planner} are ready at {settings.agent}")


def _controller(settings: Settings, patch: Patch | None) -> Iterator[Finding]:
    """Only a controller can send probes. One in advise-only mode traces the fibres and moves no mirror."""
    address = Address.parse(settings.http).dialled
    try:
        status = _status(settings)
        abilities = [_abilities(name, able) for name, able in status["abilities"].items()]
        degraded, traced = dict(status["degraded"]), set(status["circuit_ports"])
    except requests.exceptions.SSLError:
        yield Finding("controller", False, f"the one at {address} has no certificate that http_ca vouches for")
        return
    except requests.ConnectionError:
        yield Finding("controller", True, f"none runs at {address}, so no cable is traced and no switch is asked")
        return
    except (requests.RequestException, LookupError, TypeError, ValueError) as error:
        yield Finding("controller", False, f"no status from {address}: {error}")
        return
    yield _judge("controller", (f"{part}: {fault}" for part, fault in degraded.items()), f"healthy at {address}")
    for text in dict.fromkeys(text for _, text in abilities):
        yield Finding("switches", True, f"{listed(name for name, same in abilities if same == text)}: {text}")
    if patch:
        claimed = set(named(patch.circuits))
        faults = [f"the OCS holds {circuit}, but no probe crosses it" for circuit in sorted(claimed - traced)]
        faults += [f"probes cross {circuit}, which the OCS does not hold" for circuit in sorted(traced - claimed)]
        yield _judge("probes", faults, "each circuit ends where the fabric says")


def _abilities(name: str, able: Any) -> tuple[str, str]:
    tables = f"table{'s' * (len(able['tables']) > 1)} {' and '.join(map(str, able['tables']))}"
    has = [tables, *["select groups"] * able["groups"], *["ARP address match"] * able["arp_match"]]
    return name, ", ".join(has) + "".join(f"; {loss}" for loss in able["losses"] or ["nothing is lost"])


def _status(settings: Settings) -> Any:
    with client_session(settings) as session:
        return call_api(session, "GET", f"{settings.url('http')}/api/status", timeout_s=_TIMEOUT_S)

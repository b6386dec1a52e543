"""Ryu's `rest_topology` routes: the switches, the working links and the hosts, in Ryu's shapes."""

import re
from typing import Any

from fastapi import APIRouter

from controller.driver import Current
from controller.openflow.channel import Channel
from controller.openflow.framework import ANY_SWITCH, ofp, parser
from netmodel.errors import InputError
from netmodel.fabric.model import Port

Listing = list[dict[str, Any]]


def topology_routes(current: Current) -> APIRouter:
    """Each route lists all, or with a datapath id what is on that switch."""
    routes = APIRouter(prefix="/v1.0/topology", tags=["rest_topology"])

    def channels(dpid: str | None) -> dict[str, Channel]:
        connected = sorted(current().connections.channels.items(), key=lambda item: item[1].dpid)
        wanted = None if dpid is None else _datapath_id(dpid)
        return {name: channel for name, channel in connected if wanted in (None, channel.dpid)}

    @routes.get("/switches", name="topology_switches")
    @routes.get("/switches/{dpid}", name="topology_switch")
    def switches(dpid: str | None = None) -> Listing:
        """The connected switches, with their ports."""
        return [
            {"dpid": f"{channel.dpid:016x}", "ports": list(_ports({name: channel}).values())}
            for name, channel in channels(dpid).items()
        ]

    @routes.get("/links", name="topology_links")
    @routes.get("/links/{dpid}", name="topology_links_from")
    def links(dpid: str | None = None) -> Listing:
        """The working links and circuits between switches, once for each direction."""
        sources, ports = channels(dpid), _ports(channels(None))
        peer = current().state.forwarding.discovery.topology.peer
        return [
            {"src": shown, "dst": ports[peer[port]]}
            for port, shown in ports.items()
            if port.node in sources and peer.get(port) in ports
        ]

    @routes.get("/hosts", name="topology_hosts")
    @routes.get("/hosts/{dpid}", name="topology_hosts_on")
    def hosts(dpid: str | None = None) -> Listing:
        """The hosts. One's `mac` is null until it has sent ARP."""
        controller, ports = current(), _ports(channels(dpid))
        return [
            {"mac": controller.connections.macs.get(host.ip), "ipv4": [host.ip], "ipv6": [], "port": shown}
            for host in controller.state.forwarding.fabric.hosts
            if (shown := ports.get(host.port.physical))
        ]

    return routes


def _ports(channels: dict[str, Channel]) -> dict[Port, dict[str, str]]:
    answers = {name: channel.ask(parser.OFPPortDescStatsRequest(ANY_SWITCH)) for name, channel in channels.items()}
    ports = {}
    for name, answer in answers.items():
        answer.wait()
        for port in sorted(answer.entries, key=lambda port: port.port_no):
            if port.port_no <= ofp.OFPP_MAX:
                ports[Port(name, port.port_no)] = {
                    "dpid": f"{answer.channel.dpid:016x}",
                    "port_no": f"{port.port_no:08x}",
                    "hw_addr": port.hw_addr,
                    "name": port.name.decode(errors="replace"),
                }
    return ports


def _datapath_id(text: str) -> int:
    """Hexadecimal here, and decimal in `/stats`, so a short number is taken only where the two agree."""
    if not re.fullmatch(r"(?i)[\da-f]{16}|0x[\da-f]{1,16}|\d", text):
        raise InputError(f"give the datapath id as 16 hexadecimal digits, such as {17:016x}, not {text!r:.60}")
    return int(text, 16)

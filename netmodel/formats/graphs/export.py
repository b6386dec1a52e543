"""A fabric as GraphML that any graph tool draws, and that reads back as the same fabric."""

import json
from collections import defaultdict
from dataclasses import asdict

from netmodel.fabric.model import Fabric, Port, Switch, Uplink
from netmodel.formats.graphs.graph import Attributes, Edge, Graph
from netmodel.formats.graphs.graphml import write_graphml

FORMAT = 1


def to_graphml(fabric: Fabric) -> str:
    """Switches and hosts are nodes. Links, initial circuits and hosts' cables are edges."""
    uplinks = defaultdict(list)
    for uplink in fabric.uplinks:
        uplinks[uplink.port.node].append(uplink)
    nodes = [(switch.name, _switch(switch, uplinks[switch.name])) for switch in fabric.switches]
    for host in (nics[0] for nics in fabric.servers.values()):
        nodes.append((host.name, _given({"label": host.name, "kind": "host", "ip": host.ip, "gpus": host.gpus})))
    edges = [_edge("link", link.a, link.b, link.rate_mbps) for link in fabric.links]
    edges += [_edge("circuit", a, b, min(fabric.rate_mbps[a], fabric.rate_mbps[b])) for a, b in fabric.circuits]
    for host in fabric.hosts:
        nic = Port(host.server, int(host.name.rpartition(".")[2])) if host.server else host.nic
        edges.append(_edge("host", nic, host.port, host.rate_mbps, ip=host.ip))
    own = {
        "name": fabric.name,
        "mirrorplane_format": FORMAT,
        "mtu": fabric.mtu,
        "ocs_size": fabric.ocs_size,
        "optical_switches": _json([asdict(ocs) for ocs in fabric.circuit_switches]),
    }
    return write_graphml(Graph(nodes, edges, _given(own)))


def _switch(switch: Switch, uplinks: list[Uplink]) -> Attributes:
    listed = [
        {"port": u.port.number, "ocs": u.ocs, "ingress": u.ingress, "egress": u.egress, "mbps": u.rate_mbps}
        for u in uplinks
    ]
    return _given(
        {
            "label": switch.name,
            "kind": "switch",
            "dpid": f"{switch.dpid:016x}",
            "fat_tree_address": switch.address,
            "uplinks": _json(listed),
            "pipeline": _json({key: value for key, value in vars(switch.pipeline).items() if value is not None}),
            "sflow": switch.sflow and _json(vars(switch.sflow) | {"ifindexes": dict(switch.sflow.ifindexes)}),
        }
    )


def _edge(kind: str, a: Port, b: Port, rate_mbps: float, **more: str) -> Edge:
    """With Mininet's names for the ends."""
    own = {"kind": kind, "mbps": float(rate_mbps), "node1": a.node, "port1": a.number, "port2": b.number}
    return Edge(a.node, b.node, own | more)


def _json(value: object) -> str | None:
    return json.dumps(value, separators=(",", ":")) if value else None


def _given(attributes: Attributes) -> Attributes:
    return {key: value for key, value in attributes.items() if value}

"""What a graph says as a fabric: which nodes are hosts, what each is called, and what each edge is."""

import json
import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import count
from typing import Any, NamedTuple

from netmodel.errors import InputError
from netmodel.fabric.builtin import LINK_MBPS, numbered_ip
from netmodel.fabric.model import MAX_HOSTS, MAX_SWITCHES, USUAL_MTU
from netmodel.fabric.rates import MAX_MBPS
from netmodel.formats.graphs.graph import Attributes, Edge, Graph
from netmodel.formats.graphs.rates import edge_rates
from netmodel.formats.names import MAX_STEM, plain_name

log = logging.getLogger(__name__)

_KIND_KEYS = ("kind", "type", "role", "nodetype", "devicetype")
_HOST_KINDS = {"host", "server", "endhost", "endpoint", "gpu", "pc", "client"}


class _Wire(NamedTuple):
    a: str
    b: str
    a_port: object
    b_port: object
    mbps: float | None
    attributes: Attributes

    def reversed(self) -> "_Wire":
        return self._replace(a=self.b, b=self.a, a_port=self.b_port, b_port=self.a_port)

    @property
    def optical(self) -> bool:
        return str(self.attributes.get("kind")).lower() == "circuit"


def as_fabric_file(graph: Graph) -> dict[str, Any]:
    """The document of a fabric file that says the same."""
    nodes, own = {node: _tidy(attributes) for node, attributes in graph.nodes}, _tidy(graph.attributes)
    if not nodes:
        raise InputError("the graph has no nodes")
    if len(nodes) < len(graph.nodes):
        [(twice, _)] = Counter(node for node, _ in graph.nodes).most_common(1)
        raise InputError(f"two nodes have the id {twice!r:.60}")
    hosts = _hosts(nodes, graph.edges)
    if len(nodes) - len(hosts) > MAX_SWITCHES or len(hosts) > MAX_HOSTS:
        raise InputError(f"a fabric has 1 to {MAX_SWITCHES} switches and at most {MAX_HOSTS} hosts")
    if len(hosts) == len(nodes):
        raise InputError("every node is a host; a fabric needs a switch")
    names, cables = _names(nodes), _cables(graph.edges, nodes, own)
    trunks = [cable for cable in cables if cable.a not in hosts and cable.b not in hosts]
    usual_mbps = max([LINK_MBPS, *(cable.mbps or 0 for cable in cables)])
    unrated = [f"{names[cable.a]}-{names[cable.b]}" for cable in trunks if not cable.mbps]
    if unrated and len(unrated) < len(trunks) and not graph.unshaped:
        log.warning(
            f"No rate can be read for {len(unrated)} of the {len(trunks)} links, such as {', '.join(unrated[:5])}. "
            f"They get the fastest, {usual_mbps:g} Mbit/s. Give each a `capacity` if that is wrong."
        )
    switches = {node: attributes for node, attributes in nodes.items() if node not in hosts}
    document = {
        "format": own.get("mirrorplaneformat", 1),
        "link_mbps": usual_mbps,
        "host_mbps": usual_mbps,
        "mtu": own.get("mtu", USUAL_MTU),
        "ocs_size": own.get("ocssize"),
        "optical_switches": _nested(own, "opticalswitches") or (),
        "switches": _switches(switches, trunks, names),
        "hosts": _listed_hosts({node: nodes[node] for node in nodes if node in hosts}, cables, names),
        "links": [_ends(cable, names) | {"mbps": cable.mbps} for cable in trunks if not cable.optical],
        "circuits": [_ends(cable, names) for cable in trunks if cable.optical],
    }
    if not hosts and "mirrorplaneformat" not in own:
        total_mbps: dict[str, float] = defaultdict(float)
        for cable in trunks:
            total_mbps[cable.a] += cable.mbps or usual_mbps
            total_mbps[cable.b] += cable.mbps or usual_mbps
        document["host_mbps"] = min(max(total_mbps.values(), default=usual_mbps), MAX_MBPS)  # Never the bottleneck.
        free = _unused((f"h{number}" for number in count(1)), (name.lower() for name in names.values()))
        document["hosts"] = [{"name": next(free), "switch": names[node]} for node in switches]
    return document


@lru_cache(1024)
def _key(text: str) -> str:
    return re.sub(r"[^a-z0-9]", "", text.lower())


def _tidy(attributes: Attributes) -> Attributes:
    """Keys as letters and digits in lower case, and without the values that stand for nothing."""
    blank = ("", "nan", "none", "null", "n/a", "unknown")
    return {_key(key): value for key, value in attributes.items() if str(value).strip().lower() not in blank}


def _unused(candidates: Iterable[Any], taken: Iterable[Any]) -> Iterator[Any]:
    taken = set(taken)
    return (candidate for candidate in candidates if candidate not in taken)


def _nested(attributes: Attributes, key: str) -> Any:
    """GraphML has only flat values, so a list or a mapping is JSON text there."""
    try:
        value = attributes.get(key)
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        raise InputError(f"the attribute {key} is not JSON: {attributes[key]!r:.60}") from None


def _hosts(nodes: dict[str, Attributes], edges: Sequence[Edge]) -> set[str]:
    """The nodes that say they are hosts, and those that say nothing, have one neighbour and a name such as h1."""
    neighbours = defaultdict(set)
    for edge in edges:
        for end, far in ((edge.source, edge.target), (edge.target, edge.source)):
            if end not in nodes:
                raise InputError(f"edge {edge.source:.60}-{edge.target:.60} ends at {end!r:.60}, which is no node")
            neighbours[end].add(far)

    def is_host(node: str, attributes: Attributes) -> bool:
        for key, meaning in (("ishost", True), ("isswitch", False)):
            if key in attributes:
                return (str(attributes[key]).lower() in ("true", "1")) == meaning
        if kinds := {_key(str(attributes[key])) for key in _KIND_KEYS if key in attributes}:
            return bool(kinds & _HOST_KINDS)
        return len(neighbours[node]) == 1 and bool(re.fullmatch(r"(?i)(h|host)[ _-]?\d+", _title(node, attributes)))

    return {node for node, attributes in nodes.items() if is_host(node, attributes)}


def _title(node: str, attributes: Attributes) -> str:
    return str(attributes.get("name", attributes.get("label", node))).strip()


def _names(nodes: dict[str, Attributes]) -> dict[str, str]:
    """A node whose own name will do keeps it. Equal names are numbered: Paris, Paris-2."""
    titles = {node: _title(node, attributes) for node, attributes in nodes.items()}
    wanted = {node: plain_name(title) or plain_name(node) or "node" for node, title in titles.items()}
    owners: dict[str, str] = {}
    for node in sorted(nodes, key=lambda node: wanted[node] != titles[node]):
        owners.setdefault(wanted[node].lower(), node)
    repeats: dict[str, Iterator[int]] = defaultdict(lambda: count(2))
    names = {}
    for node, name in wanted.items():
        names[node] = name
        while owners.setdefault(names[node].lower(), node) != node:
            names[node] = f"{name[:MAX_STEM]}-{next(repeats[name.lower()])}"
    return names


def _cables(edges: Sequence[Edge], nodes: dict[str, Attributes], graph: Attributes) -> list[_Wire]:
    """Two opposite directed edges are one cable, at the lower of their rates. An edge from a node to itself is none."""
    if loops := [edge.source for edge in edges if edge.source == edge.target]:
        log.warning(f"Left out {len(loops)} edge(s) from a node to itself, as at {_title(loops[0], nodes[loops[0]])}.")
    edges = [edge._replace(attributes=_tidy(edge.attributes)) for edge in edges if edge.source != edge.target]
    cables: list[_Wire] = []
    one_way: dict[tuple[str, str], list[int]] = defaultdict(list)
    for (a, b, attributes, directed), mbps in zip(edges, edge_rates(edges, graph), strict=True):
        if str(attributes.get("node1")) == b:  # NetworkX may turn an edge round, and leaves its ports as they were.
            a, b = b, a
        cable = _Wire(a, b, attributes.get("port1"), attributes.get("port2"), mbps, attributes)
        if directed and (waiting := one_way[b, a]):
            i = next((i for i in waiting if cables[i].mbps == mbps), waiting[0])
            waiting.remove(i)
            cables[i] = cables[i]._replace(mbps=min(filter(None, (mbps, cables[i].mbps)), default=None))
        else:
            one_way[a, b] += [len(cables)] * directed
            cables.append(cable)
    return cables


def _ends(cable: _Wire, names: dict[str, str]) -> dict[str, Any]:
    return {"a": names[cable.a], "b": names[cable.b], "a_port": cable.a_port, "b_port": cable.b_port}


def _switches(nodes: dict[str, Attributes], trunks: list[_Wire], names: dict[str, str]) -> list[dict[str, Any]]:
    """A switch that lists no uplinks has one for each of its circuits."""
    uplinks = defaultdict(list)
    for cable in (cable for cable in trunks if cable.optical):
        uplinks[cable.a].append({"port": cable.a_port, "mbps": cable.mbps})
        uplinks[cable.b].append({"port": cable.b_port, "mbps": cable.mbps})
    dpids = {node: _dpid(names[node], own["dpid"]) for node, own in nodes.items() if "dpid" in own}
    given = set(dpids.values())
    dpids = {n: dpid for n, own in nodes.items() if (dpid := own.get("usualdpid")) and dpid not in given} | dpids
    free = _unused(count(1), dpids.values())
    switches = []
    for node, own in nodes.items():
        listed = _nested(own, "uplinks") or uplinks[node]
        switches.append(
            {
                "name": names[node],
                "dpid": dpids[node] if node in dpids else next(free),
                "address": own.get("fattreeaddress"),
                "uplinks": str(listed) if isinstance(listed, int) else listed,
                "pipeline": _nested(own, "pipeline") or {},
                "sflow": _nested(own, "sflow"),
            }
        )
    return switches


def _dpid(switch: str, value: object) -> int:
    """Text is hexadecimal, as in Mininet."""
    try:
        return value if isinstance(value, int) else int(str(value).replace(":", ""), 16)
    except ValueError:
        raise InputError(f"the dpid of {switch} is {value!r:.40}, which is not hexadecimal") from None


def _listed_hosts(nodes: dict[str, Attributes], cables: list[_Wire], names: dict[str, str]) -> list[dict[str, Any]]:
    """A host's first NIC is that with its lowest port. Those with no address take the one that Mininet would give."""
    own: dict[str, list[_Wire]] = {node: [] for node in nodes}
    for cable in cables:
        if cable.a in nodes and cable.b in nodes:
            raise InputError(f"hosts {names[cable.a]} and {names[cable.b]} are linked; a host is cabled to a switch")
        if cable.a in nodes or cable.b in nodes:
            cable = cable if cable.a in nodes else cable.reversed()
            own[cable.a].append(cable)
    nics: dict[str, list[dict[str, Any]]] = {}
    for node, found in own.items():
        if not found:
            raise InputError(f"host {names[node]} has no link to a switch")
        found.sort(key=lambda cable: cable.a_port if isinstance(cable.a_port, int) else 0)
        ips = [nodes[node].get("ip", found[0].attributes.get("ip")), *(c.attributes.get("ip") for c in found[1:])]
        nics[node] = [
            {"switch": names[cable.b], "port": cable.b_port, "mbps": cable.mbps, "ip": ip and str(ip).split("/")[0]}
            for cable, ip in zip(found, ips, strict=True)
        ]
    in_order = [first for first, *_ in nics.values()] + [nic for _, *more in nics.values() for nic in more]
    taken = {nic["ip"] for nic in in_order}
    spare = _unused(map(numbered_ip, count(len(in_order) + 1)), taken)
    for number, nic in enumerate(in_order, 1):
        nic["ip"] = nic["ip"] or (next(spare) if numbered_ip(number) in taken else numbered_ip(number))
    return [
        first | {"name": names[node], "gpus": nodes[node].get("gpus"), "more_nics": more}
        for node, (first, *more) in nics.items()
    ]

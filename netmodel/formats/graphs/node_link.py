"""NetworkX's node-link JSON, of any of its releases."""

from typing import Any

from netmodel.errors import InputError
from netmodel.formats.graphs.graph import Edge, Graph, check_size


def read_node_link(document: dict[str, Any]) -> Graph:
    nodes, edges = document["nodes"], document.get("edges") or document.get("links") or []
    if not document.keys() & {"edges", "links"}:
        raise InputError("node-link JSON has `edges` or `links`; write it with networkx.node_link_data")
    for kind, listed in (("nodes", nodes), ("edges", edges)):
        if not isinstance(listed, list) or not all(isinstance(item, dict) for item in listed):
            raise InputError(f"the {kind} must be a list of objects")
    check_size(len(nodes), len(edges))
    ids = [_id(node.get("id", node.get("name", i))) for i, node in enumerate(nodes)]
    for number, edge in enumerate(edges, 1):
        if not edge.keys() >= {"source", "target"}:
            raise InputError(f"edge {number} needs a source and a target")
    ends = [(edge["source"], edge["target"]) for edge in edges]
    # NetworkX 1 and D3 give an end as the position of its node.
    by_position = not any(name.isdigit() for name in ids) and all(
        isinstance(end, int) and 0 <= end < len(ids) for pair in ends for end in pair
    )
    directed = bool(document.get("directed"))
    found: dict[object, Edge] = {}
    for number, (edge, pair) in enumerate(zip(edges, ends, strict=True)):
        source, target = (ids[end] if by_position else _id(end) for end in pair)
        same = (source, target) if directed else frozenset((source, target))
        found[number if document.get("multigraph", True) else same] = Edge(source, target, edge, directed)
    attributes = document.get("graph")
    return Graph(
        list(zip(ids, nodes, strict=True)), list(found.values()), attributes if isinstance(attributes, dict) else {}
    )


def _id(value: object) -> str:
    """A grid's nodes are tuples, which JSON holds as lists."""
    if isinstance(value, list):
        return "-".join(map(str, value))
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)

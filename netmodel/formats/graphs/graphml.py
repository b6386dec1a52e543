"""GraphML, as NetworkX, yEd, Gephi and the Topology Zoo write it.

NetworkX's own reader and writer lose the order of edges, by which ports are numbered.
"""

from collections.abc import Iterable
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from netmodel.errors import InputError
from netmodel.formats.graphs.graph import Attributes, Edge, Graph, check_size

_NAMESPACE = "http://graphml.graphdrawing.org/xmlns"
_TYPES = {str: "string", int: "long", float: "double"}


def read_graphml(data: bytes) -> Graph:
    check_size(data.count(b"<node "), data.count(b"<edge "))
    try:
        root = ElementTree.fromstring(data.lstrip())
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise InputError(f"not valid XML: {error}") from None
    prefix = root.tag.removesuffix("graphml")
    graphs = root.findall(f"{prefix}graph") if prefix != root.tag else []
    if len(graphs) != 1:
        raise InputError(f"a fabric is GraphML with one graph, and this has {len(graphs)}")
    graph, keys = graphs[0], {key.get("id"): key for key in root.iter(f"{prefix}key")}
    if graph.find(f".//{prefix}hyperedge") is not None:
        raise InputError("a link joins two nodes, so a fabric has no hyperedges")

    def value(key: Element, text: str) -> object:
        whole = key.get("attr.type") in ("int", "long") and text.strip().isdecimal() and len(text) < 30
        return int(text) if whole else text

    def name(key: Element) -> str:
        return key.get("attr.name") or key.get("id", "")

    defaults: dict[str, Attributes] = {"graph": {}, "node": {}, "edge": {}}
    for key in keys.values():
        for kind, own in defaults.items():
            if key.get("for", "all") in (kind, "all") and (text := key.findtext(f"{prefix}default")):
                own[name(key)] = value(key, text)

    def attributes(element: Element, kind: str) -> Attributes:
        found = dict(defaults[kind])
        for item in element.findall(f"{prefix}data"):
            if len(item):  # yEd keeps the label in its drawing.
                labels = (part.text or "" for part in item.iter() if part.tag.endswith(("NodeLabel", "EdgeLabel")))
                found.setdefault("label", next(filter(str.strip, labels), ""))
            elif item.text and (key := keys.get(item.get("key"))) is not None:
                found[name(key)] = value(key, item.text)
        return found

    # A node that holds a graph is only a frame round its members.
    nodes = [node for node in graph.iter(f"{prefix}node") if node.find(f"{prefix}graph") is None]
    directed = str(graph.get("edgedefault") == "directed")
    return Graph(
        [(node.get("id", ""), attributes(node, "node")) for node in nodes],
        [
            Edge(
                edge.get("source", ""),
                edge.get("target", ""),
                attributes(edge, "edge"),
                edge.get("directed", directed).lower() in ("true", "1"),
            )
            for edge in graph.iter(f"{prefix}edge")
        ],
        attributes(graph, "graph"),
    )


def write_graphml(graph: Graph) -> str:
    root, body = Element("graphml", xmlns=_NAMESPACE), Element("graph", edgedefault="undirected")
    keys: dict[tuple[str, str], str] = {}

    def describe(element: Element, attributes: Iterable[tuple[str, object]]) -> None:
        for name, value in attributes:
            if (element.tag, name) not in keys:
                keys[element.tag, name] = key = f"d{len(keys)}"
                declared = {"id": key, "for": element.tag, "attr.name": name, "attr.type": _TYPES[type(value)]}
                SubElement(root, "key", declared)
            SubElement(element, "data", key=keys[element.tag, name]).text = str(value)

    describe(body, graph.attributes.items())
    for node, attributes in graph.nodes:
        describe(SubElement(body, "node", id=node), attributes.items())
    for edge in graph.edges:
        describe(SubElement(body, "edge", source=edge.source, target=edge.target), edge.attributes.items())
    root.append(body)
    ElementTree.indent(root, "")
    return '<?xml version="1.0" encoding="UTF-8"?>\n' + ElementTree.tostring(root, "unicode") + "\n"

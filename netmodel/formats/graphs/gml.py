"""GML, as the Topology Zoo and NetworkX write it."""

import re

from netmodel.errors import InputError
from netmodel.formats.graphs.graph import Edge, Graph, check_size


def read_gml(text: str) -> Graph:
    import networkx as nx

    check_size(len(re.findall(r"\bnode\s*\[", text)), len(re.findall(r"\bedge\s*\[", text)))
    # The Zoo has parallel links in files that do not say so, and NetworkX takes only ASCII.
    text = re.sub(r"\bgraph\s*\[", "graph [ multigraph 1 ", re.sub(r"\bmultigraph\s+\d", "", text), count=1)
    try:
        graph = nx.parse_gml(text.encode("ascii", "xmlcharrefreplace").decode(), label=None)
    except (nx.NetworkXError, RecursionError, ValueError, TypeError, AttributeError, LookupError) as error:
        raise InputError(f"not valid GML: {error!s:.200}") from None
    nodes = [(str(node), attributes) for node, attributes in graph.nodes(data=True)]
    edges = [Edge(str(a), str(b), attributes, graph.is_directed()) for a, b, attributes in graph.edges(data=True)]
    return Graph(nodes, edges, graph.graph)

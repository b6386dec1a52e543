"""`load_fabric`, which takes a built-in name or a file of any kind that can describe a fabric."""

import json
import os
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from netmodel.errors import InputError
from netmodel.fabric.builtin import builtin
from netmodel.fabric.model import Fabric
from netmodel.fabric.rates import IN_A_NAME, read_mbps
from netmodel.formats.documents import read_bytes, read_text
from netmodel.formats.fabric_schema import build_fabric, read_fabric_file
from netmodel.formats.graphs.gml import read_gml
from netmodel.formats.graphs.graph import Graph
from netmodel.formats.graphs.graphml import read_graphml
from netmodel.formats.graphs.mininet_topo import build_topo, read_topo
from netmodel.formats.graphs.node_link import read_node_link
from netmodel.formats.graphs.to_fabric import as_fabric_file
from netmodel.formats.names import STOCK_TOPO
from netmodel.formats.python_file import PythonName

_NOT_READ = {
    "SNDlib's": rb"\?SNDlib native format|xmlns=.http://sndlib",
    "SimAI's": rb"\A\W*(\d+[ \t]+){5}[A-Za-z]\w*\s",
    "containerlab's": rb"(?m)^topology:",
}


def load_fabric(name: str | Path) -> Fabric:
    """A built-in name, a file of YAML, GraphML, GML or node-link JSON, `file.py:TOPO` or `mininet:TOPO`.

    `@MBPS` after any of them gives the rate of the fastest link between switches.
    """
    text = str(name)
    if fabric := builtin(text):
        return fabric
    if (rated := re.fullmatch(f"(.+)@({IN_A_NAME})", text, re.IGNORECASE)) and not os.path.exists(text):
        return _scaled(load_fabric(rated[1]), read_mbps(rated[2]))
    if stock := STOCK_TOPO.fullmatch(text):
        return fabric_from_topo(build_topo(stock[1].lower()), f"mininet:{stock[1].lower()}")
    if file := PythonName.parse(text):
        return fabric_from_topo(build_topo(file.name, file), file.label)
    path = Path(name)
    if not os.path.exists(path):
        raise InputError(
            f"no fabric {text!r}: give paper, optical:NxD, leafspine:NxS, fattree:K, a file of YAML, GraphML or JSON, "
            "or a Mininet topology as file.py:NAME or mininet:NAME"
        )
    _refuse_other_formats(path)
    if path.suffix.lower() == ".gml":
        return _from_graph(partial(read_gml, read_text(path)), path)
    if path.suffix.lower() in (".graphml", ".xml"):
        return _from_graph(partial(read_graphml, read_bytes(path)), path)
    if path.suffix.lower() == ".json" and (document := _node_link_document(path)):
        return _from_graph(partial(read_node_link, document), path)
    return read_fabric_file(path)


def fabric_from_topo(topo: Any, name: str = "topo") -> Fabric:
    """The fabric that a Mininet `Topo` describes, with its rates, ports, addresses and datapath ids."""
    return _from_graph(partial(read_topo, topo), Path(name))


def _refuse_other_formats(path: Path) -> None:
    start = read_bytes(path)[:65_536]
    for name, mark in _NOT_READ.items():
        if re.search(mark, start):
            raise InputError(
                f"{path}: this is a topology in {name} format, which is not read; "
                "write it as GraphML, GML or node-link JSON, as NetworkX can"
            )


def _node_link_document(path: Path) -> dict[str, Any] | None:
    """None for a fabric file of our own, which may be JSON too."""
    text = read_text(path)
    if '"nodes"' not in text:
        return None
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid JSON: {error}") from None
    return document if isinstance(document, dict) and "nodes" in document else None


def _from_graph(read: Callable[[], Graph], path: Path) -> Fabric:
    try:
        graph = read()
        fabric = build_fabric(as_fabric_file(graph), path.name)
        if "mirrorplane_format" not in graph.attributes:
            return fabric
        # An export keeps its name. But a controller builds a built-in fabric from the name alone, so not once edited.
        exported = replace(fabric, name=str(graph.attributes.get("name", path.name)))
        return exported if builtin(exported.name) in (None, exported) else fabric
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _scaled(fabric: Fabric, rate_mbps: float) -> Fabric:
    """Every rate times the factor that gives the fastest link between switches this one."""
    name = f"{fabric.name}@{rate_mbps:.10g}"
    if rate_mbps <= 0:
        raise InputError(f"{name}: the link rate must be above 0 Mbit/s")
    fastest = max((fabric.rate_mbps[port] for port in fabric.trunks or fabric.rate_mbps), default=rate_mbps)

    def scaled(parts: Iterable[Any]) -> tuple[Any, ...]:
        return tuple(replace(part, rate_mbps=part.rate_mbps * rate_mbps / fastest) for part in parts)

    return replace(
        fabric, name=name, hosts=scaled(fabric.hosts), links=scaled(fabric.links), uplinks=scaled(fabric.uplinks)
    )

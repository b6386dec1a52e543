"""Nodes and edges with attributes, in the order of their file."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from netmodel.errors import InputError
from netmodel.fabric.model import MAX_HOSTS, MAX_SWITCHES

MAX_NODES = MAX_SWITCHES + MAX_HOSTS
MAX_EDGES = 100_000

Attributes = dict[str, Any]


class Edge(NamedTuple):
    source: str
    target: str
    attributes: Attributes
    directed: bool = False


@dataclass(frozen=True)
class Graph:
    nodes: list[tuple[str, Attributes]]
    edges: list[Edge]
    attributes: Attributes = field(default_factory=dict)
    unshaped: bool = False
    """Whether an edge with no rate means one with no limit, as in Mininet."""


def check_size(nodes: int, edges: int) -> None:
    if nodes > MAX_NODES or edges > MAX_EDGES:
        raise InputError(
            f"past the limit of {MAX_SWITCHES:,} switches, {MAX_HOSTS:,} hosts and {MAX_EDGES:,} edges in a graph"
        )

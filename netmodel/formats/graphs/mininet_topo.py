"""Mininet's `Topo`: one of its own, one in a user's file, or any such object."""

import re
from collections import Counter
from collections.abc import Callable
from typing import Any

from netmodel.errors import InputError, unknown
from netmodel.formats.graphs.graph import Edge, Graph, check_size
from netmodel.formats.python_file import PythonName


def read_topo(topo: Any) -> Graph:
    """Nodes are in Mininet's order, so that hosts get the addresses which it would give them."""
    check_size(len(topo.g.node), 0)
    numbers = {name: int(found[0]) for name in topo.switches() if (found := re.search(r"\d+", str(name)))}
    uses = Counter(numbers.values())
    nodes = []
    for name in topo.nodes():
        given = {key: value for key, value in topo.nodeInfo(name).items() if key in ("ip", "dpid")}
        usual = {"usual_dpid": numbers[name]} if uses[numbers.get(name, 0)] == 1 else {}
        nodes.append((str(name), given | usual | {"kind": "switch" if topo.isSwitch(name) else "host"}))
    edges = []
    for a, b, link in topo.links(sort=True, withInfo=True):
        own = {key: link.get(key) for key in ("bw", "port1", "port2")}
        interface = link.get("params2" if topo.isSwitch(a) else "params1") or {}
        edges.append(Edge(str(a), str(b), own | {"ip": interface.get("ip")}))
    return Graph(nodes, edges, unshaped=True)


def build_topo(text: str, file: PythonName | None = None) -> Any:
    """What `mn --custom FILE --topo TEXT` would build. A class of the file may be named too, or its only one not."""
    from mininet.topo import Topo
    from mininet.util import splitArgs

    name, arguments, keywords = splitArgs(text.replace(" ", ""))
    members = vars(file.run()) if file else {}
    classes = {
        key: value
        for key, value in members.items()
        if isinstance(value, type) and issubclass(value, Topo) and value.__module__ == members["__name__"]
    }
    listed = members["topos"] if isinstance(members.get("topos"), dict) else {}
    if not name and len(listed or classes) == 1:
        [name] = listed or classes
    make = listed.get(name, members.get(name))
    if file is None or make is None:
        stock = _stock_topos()
        if name not in stock:
            fault = unknown("topology", name, map(str, [*listed, *classes]) if file else stock)
            raise InputError(f"{file.path}: {fault}" if file else str(fault))
        try:
            return _bounded(stock[name])(*arguments, **keywords)
        except Exception as error:  # Mininet raises a bare Exception for a torus that is too small.
            raise InputError(f"Mininet cannot build {text}: {error}") from None
    with file.blamed(InputError):
        topo = make if isinstance(make, Topo) else make(*arguments, **keywords)
    if not isinstance(topo, Topo):
        raise InputError(f"{file.path}: {name} gives {topo!r:.60}, not a Mininet Topo")
    return topo


def _stock_topos() -> dict[str, type]:
    from mininet import topo, topolib

    return {
        "minimal": topo.MinimalTopo,
        "single": topo.SingleSwitchTopo,
        "reversed": topo.SingleSwitchReversedTopo,
        "linear": topo.LinearTopo,
        "tree": topolib.TreeTopo,
        "torus": topolib.TorusTopo,
    }


def _bounded(stock: Any) -> Callable[..., Any]:
    """`tree,10,10` is refused as soon as it passes the limit, not after ten billion hosts."""

    def add_node(self: Any, name: str, **options: Any) -> str:
        check_size(len(self.g.node) + 1, 0)
        return str(stock.addNode(self, name, **options))

    return type(stock.__name__, (stock,), {"addNode": add_node})

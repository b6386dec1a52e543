"""Weighted multipath: how the traffic between two racks is divided over their direct and two-hop paths.

Weights that are best for the last matrix alone do badly on the next. So one linear programme finds the weights with
the least mean MLU over the recent matrices, each MLU taken relative to how hard its matrix is.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import highspy
import numpy as np
from scipy.sparse import coo_array, csr_array, diags_array, eye_array, hstack, kron, vstack

from netmodel.fabric.model import Pair, Port
from netmodel.fabric.topology import Topology, Utilization
from netmodel.planning.mlu import programme
from netmodel.routing.routes import Path, Routes, Table, spread
from netmodel.routing.rules import SLOTS, outputs_of
from netmodel.routing.shortest import shortest_paths
from netmodel.traffic.flows import Flow, duties

RackDemand = Mapping[Pair, float]
"""Mbit/s from one switch to another."""

HISTORY = 96
"""How many matrices count."""

MAX_PATHS = 64
MAX_SPLIT_HOPS = 250_000
"""Of all candidate paths together. Past this the programme would take minutes, and the paths get equal shares."""

_MAX_CELLS = 100_000  # Of the programme. A large fabric gets a shorter history, so that it takes about a second.
_MARGIN = 0.05  # The gain that new weights must bring, since a change moves connections to other paths.
_OVERLOAD, _LENGTH = 1e-2, 1e-3  # Tie-breakers: no link above its rate, and then short paths.


def candidate_paths(topology: Topology, source: str, target: str) -> list[Path]:
    """The direct and two-hop paths or, if there are none, the shortest."""
    first, ahead = topology.neighbours[source], topology.neighbours
    direct: list[Path] = [(port,) for port, there in first if there == target]
    relayed = [(port, on) for port, relay in first if relay != target for on, end in ahead[relay] if end == target]
    return [*direct, *relayed][:MAX_PATHS] or shortest_paths(topology, source, target, 1)


def split_tables(
    topology: Topology, history: Sequence[RackDemand], used: Mapping[Port, float] = {}
) -> dict[Pair, Table]:
    """For each connected pair that has sent lately, the shares at each switch on its way, as switches hold them.

    `history` is oldest first, and `used` is the load of other traffic.
    """
    pairs = sorted({pair for demand in history[-HISTORY:] for pair, mbps in demand.items() if mbps > 0})
    paths = [(pair, path) for pair in pairs for path in candidate_paths(topology, *pair)]
    if not paths:
        return {}
    hops = sum(len(path) for _, path in paths)
    depth = max(1, min(HISTORY, _MAX_CELLS // hops))
    shares = _solve(topology, paths, history[-depth:], used) if hops <= MAX_SPLIT_HOPS else [1.0] * len(paths)
    flowing: dict[Pair, dict[str, dict[int, float]]] = defaultdict(lambda: defaultdict(lambda: defaultdict(float)))
    for (pair, path), share in zip(paths, shares, strict=True):
        for port in path:
            flowing[pair][port.node][port.number] += max(share, 1e-9)
    return {pair: _rounded(topology, table, pair) for pair, table in flowing.items()}


def rack_demand(topology: Topology, flows: Sequence[Flow]) -> dict[Pair, float]:
    """What the flows that have weights want."""
    demand: dict[Pair, float] = defaultdict(float)
    for flow, racks in _weighed(topology, flows).items():
        demand[racks] += flow.mbps
    return dict(demand)


def weigh(
    topology: Topology, light: Utilization, flows: Sequence[Flow], routes: Routes, history: Sequence[RackDemand] = ()
) -> Routes:
    """The routes with each steady flow of many connections split by its racks' weights. The others stay as they are."""
    fabric, weighed = topology.fabric, _weighed(topology, flows)
    if not weighed:
        return routes
    used = defaultdict(float, light)
    for flow, duty in zip(flows, duties(flows), strict=True):
        for keys in () if flow in weighed else flow.lane_keys:
            for port, part in spread(topology, routes, keys[0]).items():
                used[port] += duty * part * flow.mbps / max(len(flow.lanes), 1) / fabric.rate_mbps[port]
    racks = {flow.pair: pair for flow, pair in weighed.items()}
    past = [{pair: demand[pair] for pair in sorted(demand.keys() & racks.values())} for demand in history]
    demands = [*past, rack_demand(topology, flows)]
    tables = split_tables(topology, demands, used)
    splits = {
        key: {**tables[pair], pair[1]: {fabric.host[key.dst].port.number: 1.0}}
        for key, pair in racks.items()
        if pair in tables
    }

    def mean_mlu(candidate: Mapping) -> float:
        parts = {racks[key]: spread(topology, Routes(splits=candidate), key) for key in splits}
        return _mean_mlu(topology, parts, demands, used)

    if splits.keys() <= routes.splits.keys() and mean_mlu(splits) * (1 + _MARGIN) > mean_mlu(routes.splits):
        return routes
    pins = {key: path for key, path in routes.pins.items() if key not in splits}
    return Routes(routes.tables, pins, {**routes.splits, **splits})


def _weighed(topology: Topology, flows: Sequence[Flow]) -> dict[Flow, Pair]:
    hosts = topology.fabric.host
    racks = {f: (hosts[f.src].switch, hosts[f.dst].switch) for f in flows if f.hashed and not f.sending}
    return {flow: pair for flow, pair in racks.items() if pair[0] != pair[1]}


def _mean_mlu(
    topology: Topology, parts: Mapping[Pair, Mapping[Port, float]], history: Sequence[RackDemand], used: Utilization
) -> float:
    """Of the links that these pairs take. Other traffic's own bottleneck would hide every gain."""
    fabric, total = topology.fabric, 0.0
    for demand in history:
        load: dict[Port, float] = {}
        for pair in demand.keys() & parts.keys():
            for port in parts[pair].keys() & fabric.trunks:
                load[port] = (
                    load.get(port, used.get(port, 0)) + demand[pair] * parts[pair][port] / fabric.rate_mbps[port]
                )
        total += max(load.values(), default=0.0) + _OVERLOAD * sum(max(0, u - 1) for u in load.values())
    return total


def _solve(
    topology: Topology, paths: Sequence[tuple[Pair, Path]], history: Sequence[RackDemand], used: Utilization
) -> list[float]:
    """Each path's share. The other variables are each matrix's MLU, and each link's overload under their mean."""
    pairs = {pair: i for i, pair in enumerate(dict.fromkeys(pair for pair, _ in paths))}
    links = {port: i for i, port in enumerate(dict.fromkeys(port for _, path in paths for port in path))}
    owner = np.array([pairs[pair] for pair, _ in paths])
    cells = [(1 / topology.fabric.rate_mbps[p], links[p], i) for i, (_, path) in enumerate(paths) for p in path]
    values, rows, columns = zip(*cells, strict=True)
    crossing = csr_array((values, (rows, columns)), shape=(len(links), len(paths)))
    demands, repeats = np.unique([[d.get(pair, 0.0) for pair in pairs] for d in history], axis=0, return_counts=True)
    demands, repeats = demands[demands.any(1)], repeats[demands.any(1)]
    base = np.array([used.get(port, 0.0) for port in links])
    if not len(demands):
        return [1 / len(path) ** 9 for _, path in paths]
    # The MLU under equal shares stands for how hard a matrix is. It also scales each row to about 1.
    hardness = (crossing @ (demands[:, owner] / np.bincount(owner)[owner]).T + base[:, None]).max(0)
    weights, count, size = repeats / repeats.sum(), len(demands), len(links)
    loads = [crossing @ diags_array(demand[owner] / scale) for demand, scale in zip(demands, hardness, strict=True)]
    scale = weights @ hardness
    mean_load = crossing @ diags_array((weights @ demands)[owner] / scale)
    whole = coo_array((np.ones(len(paths)), (owner, np.arange(len(paths)))))
    matrix = vstack(
        [
            hstack([whole, coo_array((len(pairs), count + size))]),
            hstack([vstack(loads), -kron(eye_array(count), np.ones((size, 1))), coo_array((count * size, size))]),
            hstack([mean_load, coo_array((size, count)), -eye_array(size)]),
        ]
    )
    upper = np.concatenate([np.ones(len(pairs)), -np.outer(1 / hardness, base).ravel(), (1 - base) / scale])
    lower = np.where(np.arange(len(upper)) < len(pairs), 1.0, -np.inf)
    hops = np.array([len(path) for _, path in paths])
    cost = np.concatenate([_LENGTH * hops / len(pairs), weights, np.full(size, _OVERLOAD / size)])
    solver = programme(cost, matrix.tocsc(), lower, upper)
    if len(cells) > _MAX_CELLS // 2:  # Many equal paths make the simplex method stall.
        solver.setOptionValue("solver", "ipm")
    solver.run()
    if solver.getModelStatus() != highspy.HighsModelStatus.kOptimal:
        raise ArithmeticError(f"HiGHS found no weights: {solver.getModelStatus().name}")
    return list(solver.getSolution().col_value[: len(paths)])


def _rounded(topology: Topology, flowing: Mapping[str, Mapping[int, float]], pair: Pair) -> Table:
    """Shares in whole slots, at the switches that traffic then still reaches."""
    table, reached = {}, [pair[0]]
    for switch in reached:
        if switch != pair[1] and switch not in table:
            table[switch] = {number: slots / SLOTS for number, slots in outputs_of(flowing[switch])}
            reached += (topology.ahead[switch][number] for number in table[switch])
    return table

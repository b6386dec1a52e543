"""A good fixed wiring of racks: a random regular graph, as in Jellyfish, and the best of many draws."""

import itertools
from functools import lru_cache

_MAX_DRAWS = 200
_PATHS = 500_000  # Between pairs of racks, over all draws. Large random graphs hardly differ, so they get few draws.


@lru_cache(8)
def expander_pairs(racks: int, degree: int) -> tuple[tuple[int, int], ...]:
    """The cables with the shortest mean path among the draws. The same sizes always give the same cables.

    `racks * degree` must be even. Racks get a second cable between them only once all have a first.
    """
    import networkx as nx
    from scipy.sparse.csgraph import shortest_path

    meshes, rest = divmod(degree, racks - 1)
    mesh = tuple(itertools.combinations(range(racks), 2)) * meshes if meshes else ()

    def draw(seed: int) -> nx.Graph:
        if 2 * rest < racks:
            return nx.random_regular_graph(rest, racks, seed)
        return nx.complement(nx.random_regular_graph(racks - 1 - rest, racks, seed))  # Dense draws rarely succeed.

    if meshes or 2 * rest >= racks:  # No two racks are more than two hops apart, whatever is drawn.
        best = draw(0)
    else:
        connected = filter(nx.is_connected, map(draw, itertools.count()))
        draws = itertools.islice(connected, max(1, min(_MAX_DRAWS, _PATHS // racks**2)))
        best = min(draws, key=lambda graph: shortest_path(nx.to_numpy_array(graph), "D", unweighted=True).sum())
    return (*mesh, *sorted((min(edge), max(edge)) for edge in best.edges))

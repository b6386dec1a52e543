"""Seeded generators of demand between ToRs, for training and benchmarks."""

from collections.abc import Callable, Iterator

import numpy as np

from netmodel.errors import InputError, unknown
from netmodel.fabric.model import Fabric
from netmodel.traffic.flows import Flow

Pattern = Callable[[np.random.Generator, int], np.ndarray]
"""Draws a matrix for that many ToRs, in any unit."""

LOAD = 0.5
"""The busiest ToR sends or receives this part of what its links can carry."""


def _jobs(rng: np.random.Generator, tors: int) -> list[np.ndarray]:
    """The ToRs of each of several jobs, in rank order. Half of the time, jobs share ToRs."""
    if tors < 4:
        return [rng.permutation(tors)]
    if rng.random() < 0.5:
        return [rng.permutation(tors)[: rng.integers(3, tors + 1)] for _ in range(rng.integers(2, 4))]
    count = rng.integers(1, max(2, tors // 4) + 1)
    sizes = 2 + rng.multinomial(tors - 2 * count, np.full(count, 1 / count))
    return np.split(rng.permutation(tors), np.cumsum(sizes)[:-1])


def rings(rng: np.random.Generator, tors: int) -> np.ndarray:
    """Ring all-reduces: each worker sends to the next."""
    matrix = np.zeros((tors, tors))
    for job in _jobs(rng, tors):
        matrix[job, np.roll(job, 1)] += rng.uniform(0.5, 1)
    return matrix


def pipelines(rng: np.random.Generator, tors: int) -> np.ndarray:
    """Pipelines: activations go forward from stage to stage, and gradients back."""
    matrix = np.zeros((tors, tors))
    for job in _jobs(rng, tors):
        sizes = rng.uniform(0.5, 1) * rng.uniform(0.6, 1, len(job) - 1)
        matrix[job[:-1], job[1:]] += sizes
        matrix[job[1:], job[:-1]] += sizes * rng.uniform(0.3, 1)
    return matrix


def all_to_all(rng: np.random.Generator, tors: int) -> np.ndarray:
    """Shuffles, or mixtures of experts: each worker sends to every other of its job."""
    matrix = np.zeros((tors, tors))
    for job in _jobs(rng, tors):
        matrix[np.ix_(job, job)] += rng.uniform(0.5, 1) / len(job) * rng.uniform(0.8, 1.2, (len(job),) * 2)
    return matrix


def heavy_tailed(rng: np.random.Generator, tors: int) -> np.ndarray:
    """Every pair talks, and a few carry most of the bytes. Half of the time, all ToRs are about as busy."""
    if rng.random() < 0.5:
        matrix = rng.lognormal(0, rng.uniform(1, 2), (tors, tors))
    else:
        matrix = rng.pareto(rng.uniform(1.2, 2.5), (tors, tors))
    np.fill_diagonal(matrix, 0)
    if rng.random() < 0.5:
        # Otherwise the uplinks of one hot ToR set the MLU, and most wirings are equally good.
        matrix /= matrix.sum(0)
        matrix /= matrix.sum(1, keepdims=True)
    return matrix


def mixed(rng: np.random.Generator, tors: int) -> np.ndarray:
    """Training jobs over a background of the other kinds."""
    jobs, background = (rings, pipelines)[rng.integers(2)], (all_to_all, heavy_tailed)[rng.integers(2)]
    return _peak_of_one(jobs(rng, tors)) + rng.uniform(0.1, 0.8) * _peak_of_one(background(rng, tors))


PATTERNS: dict[str, Pattern] = {
    "rings": rings,
    "pipelines": pipelines,
    "all-to-all": all_to_all,
    "heavy-tailed": heavy_tailed,
    "mixed": mixed,
}


def draw_demand(fabric: Fabric, kind: str, rng: np.random.Generator) -> np.ndarray:
    """A demand of that kind in Mbit/s, in the order of `fabric.switches`."""
    if kind not in PATTERNS:
        raise unknown("kind of demand", kind, PATTERNS)
    if len(fabric.tors) < 2:
        raise InputError(f"{fabric.name} has fewer than two ToRs, so there is no demand between them")
    return LOAD * tor_mbps(fabric) * on_switches(fabric, _peak_of_one(PATTERNS[kind](rng, len(fabric.tors))))


def shifting(fabric: Fabric, rng: np.random.Generator, dwell: int = 20) -> Iterator[np.ndarray]:
    """Demand for ever, an interval at a time: two tenants, each replaced after `dwell` intervals on average."""

    def tenant() -> np.ndarray:
        return draw_demand(fabric, str(rng.choice(list(PATTERNS))), rng)

    tenants = [tenant(), tenant()]
    while True:
        yield np.mean(tenants, axis=0) * rng.lognormal(0, 0.1, tenants[0].shape)
        tenants = [tenant() if rng.random() < 1 / dwell else demand for demand in tenants]


def paper_flows(rate_mbps: float, background: tuple[str, str] | None, share: float = 0.9) -> tuple[Flow, ...]:
    """The traffic of Sica et al.: a ring all-reduce on h1..h4, and UDP at a share of a link between two hosts."""
    job = tuple(Flow(f"h{i + 1}", f"h{(i - 1) % 4 + 1}", rate_mbps) for i in range(4))
    return (*job, Flow(*background, share * rate_mbps, "udp")) if background else job


def on_switches(fabric: Fabric, between_tors: np.ndarray) -> np.ndarray:
    """A matrix over the ToRs as one over all switches."""
    rows = [fabric.index[tor] for tor in fabric.tors]
    matrix = np.zeros((len(fabric.switches),) * 2)
    matrix[np.ix_(rows, rows)] = between_tors
    return matrix


def tor_mbps(fabric: Fabric) -> float:
    """What the average ToR can send to other switches."""
    tors = set(fabric.tors)
    return sum(fabric.rate_mbps[port] for port in sorted(fabric.trunks) if port.node in tors) / len(tors)


def _peak_of_one(matrix: np.ndarray) -> np.ndarray:
    between = matrix - np.diag(matrix.diagonal())
    return between / max(between.sum(0).max(), between.sum(1).max())

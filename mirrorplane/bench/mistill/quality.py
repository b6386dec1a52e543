"""Routing quality with 99% intervals, and the speed of inference."""

import math
import random
import statistics
import time
import timeit
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from agents.protocol.database import StateDatabase
from agents.protocol.network import load_network
from agents.routers.exact.layout import Layout, States
from agents.routers.exact.policies import Policy
from agents.routers.mistill import evaluation
from agents.routers.mistill.model import Model
from agents.routers.mistill.router import Mistill
from agents.routers.mistill.sampling import PATTERNS, Sampler
from agents.routers.mistill.teaching import as_topology
from mirrorplane.bench.mistill.traffic import Traffic, routed
from mirrorplane.experiments.results.statistics import Interval, pooled_interval, share_interval

HOSTS_EACH = 16
LEVEL = 0.99
CONTROL_BITS = 6
"""The controls run the exact policy on loads of this many bits. With a bit for up or down, 8 ports take 56 bits."""

_SHARES = ("delivered", "dropped")


def intervals(scores: dict[str, np.ndarray]) -> dict[str, dict[str, Any]]:
    """Each measure's mean and its interval. A sample is a whole state, since packets in one state are alike."""
    found = {}
    for name, pairs in scores.items():
        if len(pairs := pairs[pairs[:, 1] > 0]):
            found[name] = _interval(name, *pairs.T.tolist())._asdict() | {"cases": int(pairs[:, 1].sum())}
    return found


def _interval(name: str, totals: list[float], counts: list[float]) -> Interval:
    if name not in _SHARES:
        return pooled_interval(totals, counts, LEVEL).within(0)
    if totals == counts:  # No spread to go by, yet a state that was not drawn may lose packets.
        return share_interval(len(counts), len(counts), LEVEL)
    return pooled_interval(totals, counts, LEVEL).within(0, 1)


def draw_cases(layout: Layout, count: int, traffic: dict[str, Traffic], rng: np.random.Generator) -> dict[str, States]:
    """That many states with failures, for each load pattern and each kind of traffic."""
    sampler = Sampler(layout, rng)
    cases = {name: sampler.draw(count, loads) for name, loads in PATTERNS.items()}
    return cases | {
        name: routed(layout, sampler.draw(count, PATTERNS["uniform"]), flows, rng) for name, flows in traffic.items()
    }


def measure(
    model: Model, policy: Policy, states: States, rng: np.random.Generator, control_bits: int | None = None
) -> dict[str, dict[str, Any]]:
    return intervals(evaluation.evaluate(model, policy, states, rng, HOSTS_EACH, control_bits))


def speed(router: Mistill, layout: Layout, rng: np.random.Generator) -> dict[str, float]:
    """Median times from link loads to finished answers, the messages' encoding included."""
    topology, utilization = as_topology(layout, Sampler(layout, rng).draw(1, PATTERNS["uniform"], failures=False), 0)
    hosts = list(layout.fabric.host)

    def median_ms(work: Callable[[], object]) -> float:
        times_ms = []
        for _ in range(21):
            started = time.perf_counter()
            work()
            times_ms.append(1000 * (time.perf_counter() - started))
        return statistics.median(times_ms)

    tables_ms = median_ms(lambda: router.tables(topology, utilization, hosts))
    return {
        "all_tables_ms": tables_ms,
        "decision_us": 1000 * tables_ms / (len(hosts) * layout.switches),
        "one_path_ms": median_ms(lambda: router.path(topology, utilization, layout.names[0], hosts[-1])),
    }


def decision_speed(layout: Layout, rng: np.random.Generator) -> dict[str, float]:
    """Of the protocol's agents, over the decisions that have a choice. What addresses decide is prepared before."""
    network = load_network(layout, "mistill-lcp")
    switches, hosts = np.nonzero(layout.towards(np.arange(len(layout.host_switch))).sum(-1).T > 1)
    some = rng.choice(len(hosts), 1024)
    switches, hosts = switches[some], hosts[some]
    database = StateDatabase(network, math.inf, random.Random(0), Counter())
    for switch in range(layout.switches):
        database.put(switch, network.advertise(np.ones(layout.slots, dtype=bool), *rng.random((2, layout.slots))))
    pairs, batches = list(zip(switches.tolist(), hosts.tolist(), strict=True)), network.batches(switches, hosts)
    ways = {
        "alone_us": lambda: [database.decide(*pair) for pair in pairs],
        "batched_us": lambda: [network.logits(database.row, batch).argmax(-1) for _, batch in batches],
    }
    return {
        name: round(1e6 * statistics.median(timeit.repeat(way, number=1, repeat=15)) / len(pairs), 2)
        for name, way in ways.items()
    }

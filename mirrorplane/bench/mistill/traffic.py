"""Link loads routed from traffic. The web, Hadoop-like and search-like flows are generated, not measured."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from agents.routers.exact import policies
from agents.routers.exact.layout import Layout, States
from agents.routers.mistill.evaluation import draw_slots
from netmodel.formats.traces import CoflowTrace

Flows = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Each flow's source host, destination host and rate, in any unit."""

Traffic = Callable[[Layout, np.random.Generator], Flows]

_FLOWS_A_HOST = 16


def web(layout: Layout, rng: np.random.Generator) -> Flows:
    """Web servers fetch from caches all over the fabric: many flows of similar size, with small requests."""
    hosts = rng.permutation(len(layout.host_switch))
    caches, servers = np.split(hosts, [max(1, len(hosts) // 4)])
    count = _FLOWS_A_HOST * len(hosts)
    server, cache, reply = rng.choice(servers, count), rng.choice(caches, count), rng.lognormal(0, 0.7, count)
    return np.r_[cache, server], np.r_[server, cache], np.r_[reply, reply / 5]


def hadoop(layout: Layout, rng: np.random.Generator) -> Flows:
    """Heavy-tailed transfers, three quarters of which go to a nearby host."""
    hosts = len(layout.host_switch)
    count, near = _FLOWS_A_HOST * hosts // 4, max(2, hosts // 16)
    source = rng.integers(hosts, size=count)
    step = np.where(rng.random(count) < 0.75, rng.integers(-near, near + 1, count), rng.integers(hosts, size=count))
    return source, (source + step) % hosts, rng.pareto(1.5, count) + 0.1


def search(layout: Layout, rng: np.random.Generator) -> Flows:
    """Partition and aggregate: a few hosts each gather answers from many leaves."""
    hosts = len(layout.host_switch)
    gatherer = rng.choice(hosts, max(1, hosts // 16), replace=False).repeat(max(2, hosts // 4))
    leaf, answer = rng.integers(hosts, size=len(gatherer)), rng.lognormal(0, 0.5, len(gatherer))
    return np.r_[leaf, gatherer], np.r_[gatherer, leaf], np.r_[answer, answer / 10]


GENERATED: dict[str, Traffic] = {"web": web, "hadoop": hadoop, "search": search}


def from_coflows(trace: CoflowTrace) -> Traffic:
    """A minute's shuffles from a random one on, between random hosts of the ToRs that they are folded onto."""

    def draw(layout: Layout, rng: np.random.Generator) -> Flows:
        start_s, tors = trace.coflows[rng.integers(len(trace.coflows))].arrival_s, len(layout.tors)
        window = [coflow for coflow in trace.coflows if 0 <= coflow.arrival_s - start_s < 60]
        matrix = np.sum([trace.megabits(coflow, tors) for coflow in window], axis=0)
        source, target = (ends.repeat(2) for ends in np.nonzero(matrix))
        by_tor = np.argsort(layout.host_switch, kind="stable")
        _, first, count = np.unique(layout.host_switch[by_tor], return_index=True, return_counts=True)
        one, other = (by_tor[first[ends] + rng.integers(count[ends])] for ends in (source, target))
        return one, other, matrix[source, target]

    return draw


def routed(layout: Layout, wiring: States, traffic: Traffic, rng: np.random.Generator) -> States:
    """The states with the loads that the traffic leaves when ECMP hashes each flow onto one live path.

    Rates are scaled so that the busiest twentieth of the loaded links is at least 50% to 100% full.
    """
    sent, received = np.zeros((2, *wiring.sent.shape))
    hosts = np.arange(len(layout.host_switch))
    for row in range(len(wiring)):
        state = wiring[np.full_like(hosts, row)]
        shares = policies.ecmp(layout, state, hosts).shares
        source, target, rate = traffic(layout, rng)
        here, slot = layout.host_switch[source], layout.host_slot[source]
        moving = (source != target) & state.live[0, here, slot] & shares[target, here].any(axis=-1)
        np.add.at(received[row], (here[moving], slot[moving]), rate[moving])
        while moving.any():
            here, target, rate = here[moving], target[moving], rate[moving]
            slot = draw_slots(shares[target, here], rng)
            np.add.at(sent[row], (here, slot), rate)
            here = state.far[0, here, slot]
            moving = here < layout.switches
        _mirror(wiring.far[row], sent[row], received[row])
        for loads in (sent[row], received[row]):
            loads /= layout.rate_mbps.clip(min=1e-9)
        if sent[row].any():
            scale = rng.uniform(0.5, 1) / np.quantile(sent[row][sent[row] > 0], 0.95)
            sent[row], received[row] = sent[row] * scale, received[row] * scale
    return replace(wiring, sent=sent.clip(max=1), received=received.clip(max=1))


def _mirror(far: np.ndarray, sent: np.ndarray, received: np.ndarray) -> None:
    """Enter what each trunk sends as what its far end receives. Parallel ones are matched in order."""
    switch, slot = np.nonzero(far < len(far))
    there = far[switch, slot]
    out, back = np.lexsort((there, switch)), np.lexsort((switch, there))
    received[switch[back], slot[back]] = sent[switch[out], slot[out]]

"""What the protocol costs, and what stale messages cost: overhead a link, and stretch against their age."""

from typing import Any

import numpy as np

from agents.routers.exact import policies
from agents.routers.exact.layout import Layout, States
from agents.routers.mistill import evaluation
from agents.routers.mistill.model import Model
from agents.routers.mistill.protocol import History, Protocol
from agents.routers.mistill.sampling import PATTERNS, Sampler
from mirrorplane.bench.mistill.quality import intervals
from netmodel.fabric.topology import Topology

LINK_BITS_PER_S = 10e9
PERIOD_S = 1e-3
LOAD_LASTS_S = 0.1
PERIODS_S = (0.001, 0.003, 0.01, 0.03, 0.1)


def changing(layout: Layout, wiring: States, until_s: float, rng: np.random.Generator) -> History:
    """Uniform loads on that wiring. Each is drawn anew every `LOAD_LASTS_S`, out of step with the others."""
    own = np.arange(layout.ports.size).reshape(layout.ports.shape)
    opposite = own + own.size
    for port, peer in Topology.initial(layout.fabric).peer.items():
        if port in layout.place and peer in layout.place:
            opposite[layout.place[port]] = own[layout.place[peer]]
    loads, phases = rng.random((int(until_s / LOAD_LASTS_S) + 3, 2 * own.size)), rng.random(2 * own.size)

    def at(times_s: np.ndarray) -> States:
        turn = times_s[:, None] / LOAD_LASTS_S
        sent, received = (loads[(turn + phases[links]).astype(int), links] * wiring.live for links in (own, opposite))
        return States(wiring.live, wiring.far, sent, received)

    return at


def overhead(model: Model, rng: np.random.Generator) -> list[dict[str, Any]]:
    """The part of a link that messages take, at the paper's 10 Gbit/s and one message a millisecond."""
    layout, rows = model.layout, []
    intact = Sampler(layout, rng).draw(1, PATTERNS["uniform"], failures=False)
    pods = np.eye(layout.arity, dtype=bool)
    for traffic, senders in {"all pods to all": pods | True, "each pod to the next": np.roll(pods, 1, 1)}.items():
        protocol = Protocol(model, lambda _: intact, PERIOD_S, senders, rng)
        protocol.run(1)
        before = protocol.carried.copy()
        protocol.run(1)
        messages = (protocol.carried - before)[intact.far[0] < layout.switches]
        each = protocol.message_bits / (LINK_BITS_PER_S * PERIOD_S)
        rows.append(
            {
                "traffic": traffic,
                "most_messages": int(messages.max()),
                "busiest_link": float(messages.max() * each),
                "mean_link": float(messages.mean() * each),
                "papers_bound": layout.switches * each,
            }
        )
    return rows


def staleness(model: Model, policy: policies.Policy, runs: int, rng: np.random.Generator) -> list[dict[str, Any]]:
    """For each period between messages, their mean age when read and the quality of the routes, with failures."""
    layout, rows = model.layout, []
    wirings = Sampler(layout, rng).draw(runs, PATTERNS["uniform"])
    histories = [changing(layout, wirings[run : run + 1], 2 * max(PERIODS_S), rng) for run in range(runs)]
    destinations = rng.integers(len(layout.host_switch), size=(runs, 16))
    for period_s in PERIODS_S:
        scores, ages_s = [], []
        for history, hosts in zip(histories, destinations, strict=True):
            protocol = Protocol(model, history, period_s, np.ones((layout.arity,) * 2, dtype=bool), rng)
            protocol.run(2)
            shares, age_s = protocol.decide(hosts)
            truth = history(np.full(layout.switches, protocol.now_s))[np.zeros_like(hosts)]
            scores.append(evaluation.score(layout, policy, truth, hosts, shares, int(rng.integers(2**32))))
            ages_s.append(age_s)
        by_run = {name: np.stack([score[name].sum(axis=0) for score in scores]) for name in scores[0]}
        rows.append({"period_ms": 1000 * period_s, "age_ms": 1000 * float(np.mean(ages_s)), **intervals(by_run)})
    return rows

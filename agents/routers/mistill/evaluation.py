"""How well a model routes by itself: packets walk hop by hop from every ToR, with no check and no fallback."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from agents.routers.exact import policies
from agents.routers.exact.layout import Layout, States
from agents.routers.exact.routers import single_port
from agents.routers.mistill.model import Model

LEAST_COST = 0.05
"""Stretch is relative to the best cost or to this, so that a nearly idle path does not make it boundless."""

CONTROLS = {"rounded_": 1.0, "root_rounded_": 0.5}
"""The prefix of each control's measures, and the power of the load that it rounds. Mistill's encoder is given both."""


@dataclass(frozen=True)
class Walks:
    """What happened to one packet from each ToR, by query and ToR."""

    delivered: np.ndarray
    dropped_at_once: np.ndarray
    summed: np.ndarray
    """The path's cost under LCP."""
    peak: np.ndarray
    """Its cost under MinMax."""


def walk(layout: Layout, states: States, hosts: np.ndarray, shares: np.ndarray, rng: np.random.Generator) -> Walks:
    """Send the packets. Each switch draws a port by its shares."""
    query, here = np.arange(len(hosts))[:, None], np.tile(layout.tors, (len(hosts), 1))
    tor, host_slot = layout.host_switch[hosts, None], layout.host_slot[hosts, None]
    forwards, slots = shares.sum(axis=-1) > 0, draw_slots(shares, rng)
    dropped = ~forwards[query, here]
    moving, delivered = ~dropped, np.zeros_like(dropped)
    summed, peak = np.zeros(here.shape), np.zeros(here.shape)
    for _ in range(layout.switches):
        slot = slots[query, here]
        moving &= forwards[query, here] & states.live[query, here, slot]
        if not moving.any():
            break
        load, far = states.sent[query, here, slot], states.far[query, here, slot]
        summed, peak = summed + moving * (load + policies.hop_cost(layout)), np.maximum(peak, moving * load)
        delivered |= moving & (here == tor) & (slot == host_slot)
        moving &= far < layout.switches
        here = np.where(moving, far, here)
    return Walks(delivered, dropped, summed, peak)


def draw_slots(shares: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return (shares.cumsum(axis=-1) > rng.random((*shares.shape[:-1], 1))).argmax(axis=-1)


def divergence(wanted: np.ndarray, given: np.ndarray) -> np.ndarray:
    """Kullback-Leibler divergence in nats, along the last axis. A share of zero counts as one in a billion."""
    return (wanted * np.log(wanted.clip(min=1e-9) / given.clip(min=1e-9))).sum(axis=-1)


@torch.inference_mode()
def advertise(model: Model, states: States) -> np.ndarray:
    """Every switch's packed message, by state and switch."""
    return model.advertiser.pack(model.advertiser(states))


def answers(model: Model, messages: np.ndarray, rows: np.ndarray, hosts: np.ndarray) -> np.ndarray:
    """The shares that all switches would install, by query, switch and slot."""
    switches = np.tile(np.arange(model.layout.switches), (len(hosts), 1))
    return installed(model, model.decide(messages, rows, hosts, switches), hosts, switches)


def installed(model: Model, shares: np.ndarray, hosts: np.ndarray, switches: np.ndarray) -> np.ndarray:
    return shares if model.design.splits else single_port(shares, hosts[:, None], switches)


def rounded(states: States, bits: int, power: float) -> States:
    """The states as plain messages would give them: that power of each load, rounded to 2**bits even steps."""
    top = 2**bits - 1
    sent, received = ((np.round(loads**power * top) / top) ** (1 / power) for loads in (states.sent, states.received))
    return replace(states, sent=sent, received=received)


def score(
    layout: Layout,
    policy: policies.Policy,
    states: States,
    hosts: np.ndarray,
    shares: np.ndarray,
    seed: int,
    control_bits: int | None = None,
) -> dict[str, np.ndarray]:
    """For each measure, by query, what the shares scored in all and on how many packets or decisions.

    `ecmp_` measures are ECMP's. With `control_bits`, the `CONTROLS` run the policy itself on rounded loads.
    """
    rng, exact = np.random.default_rng(seed), policy(layout, states, hosts)
    blind = policies.ecmp(layout, states, hosts).shares
    reachable = exact.shares[:, layout.tors].any(axis=-1)
    ours, theirs = walk(layout, states, hosts, shares, rng), walk(layout, states, hosts, blind, rng)
    measures = {"delivered": (ours.delivered, reachable), "dropped": (ours.dropped_at_once, ~reachable)}
    choosing = (blind > 0).sum(axis=-1) > 1
    compared = [("", ours, shares), ("ecmp_", theirs, blind)]
    if control_bits:
        for prefix, power in CONTROLS.items():
            control = policy(layout, rounded(states, control_bits, power), hosts).shares
            compared.append((prefix, walk(layout, states, hosts, control, rng), control))
    for prefix, walks, given in compared:
        if exact.costs is not None:
            best = np.where(reachable, exact.costs[:, layout.tors].min(axis=-1), 0)
            cost = walks.peak if policy is policies.minmax else walks.summed
            measures[f"{prefix}stretch"] = (cost - best) / best.clip(min=LEAST_COST), walks.delivered & reachable
        elif policy is policies.wcmp:
            measures[f"{prefix}kl"] = divergence(exact.shares, given), choosing
        else:
            common = np.minimum(exact.shares, given).sum(axis=-1)
            measures[f"{prefix}agreement"] = common, choosing
    return {name: np.stack([(value * among).sum(1), among.sum(1)], -1) for name, (value, among) in measures.items()}


def evaluate(
    model: Model,
    policy: policies.Policy,
    states: States,
    rng: np.random.Generator,
    hosts_each: int = 4,
    control_bits: int | None = None,
) -> dict[str, np.ndarray]:
    """The model's `score` by state, each with a few random destinations."""
    parts = []
    for start in range(0, len(states), 64):
        some = states[start : start + 64]
        rows = np.arange(len(some)).repeat(hosts_each)
        hosts = rng.integers(len(model.layout.host_switch), size=len(rows))
        shares = answers(model, advertise(model, some), rows, hosts)
        parts.append(score(model.layout, policy, some[rows], hosts, shares, int(rng.integers(2**32)), control_bits))
    return {name: np.concatenate([p[name] for p in parts]).reshape(-1, hosts_each, 2).sum(1) for name in parts[0]}


def means(scores: dict[str, np.ndarray]) -> dict[str, float]:
    """Each measure that had any case, over all of them."""
    return {name: float(pairs[:, 0].sum() / count) for name, pairs in scores.items() if (count := pairs[:, 1].sum())}

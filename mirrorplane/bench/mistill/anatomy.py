"""A look inside a fat-tree model: what the bits of a message encode, and whose messages the heads pick."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from agents.routers.exact.layout import States
from agents.routers.mistill.evaluation import advertise
from agents.routers.mistill.model import Model
from agents.routers.mistill.sampling import PATTERNS, Sampler
from agents.routers.mistill.tree import TreeModel

CAUSES = ("live", "sent", "received")


def encoding(model: Model, rng: np.random.Generator, states: int = 200) -> dict[str, Any]:
    """For an aggregation switch, how often each bit flips when one link fails or one of its loads is drawn anew."""
    layout = model.layout
    switch = len(layout.tors)
    base = Sampler(layout, rng).draw(states, PATTERNS["uniform"], failures=False)[:, [switch]]
    places = np.arange(model.design.bits, dtype=np.uint64)
    flips: dict[str, list[list[float]]] = {cause: [] for cause in CAUSES}
    for cause in CAUSES:
        for slot in range(layout.slots):
            changed = getattr(base, cause).copy()
            changed[:, 0, slot] = False if cause == "live" else rng.random(states)
            differences = advertise(model, base) ^ advertise(model, replace(base, **{cause: changed}))
            flips[cause].append((differences >> places & np.uint64(1)).mean(axis=0).round(3).tolist())
    by_load = np.maximum(flips["sent"], flips["received"]).max(axis=0) > 0.05
    by_failure = np.max(flips["live"], axis=0) > 0.05
    return {
        "flips": flips,
        "load_bits": int(by_load.sum()),
        "failure_only_bits": int((by_failure & ~by_load).sum()),
        "levels": _levels(model, base),
    }


@torch.inference_mode()
def _levels(model: Model, like: States) -> dict[str, Any]:
    """The two fields of an uplink as its sent load grows with none received, the reverse, and when it is down."""
    loads = np.linspace(0, 1, 201)
    idle = like[np.zeros(len(loads), dtype=int)]
    idle = replace(idle, sent=0 * idle.sent, received=0 * idle.sent)
    ramp = idle.sent + loads[:, None, None]
    cases = {"sent": replace(idle, sent=ramp), "received": replace(idle, received=ramp)}
    cases["down"] = replace(idle, live=~idle.live)[:1]
    return {"loads": loads.tolist()} | {name: model.advertiser(s)[:, 0, -1, :2].tolist() for name, s in cases.items()}


def attention(models: dict[str, TreeModel]) -> dict[str, Any]:
    """Whom each switch listens to for the last host, beside the edge cover, and how alike they are for all hosts."""
    fitted = models["fitted"]
    layout = fitted.layout
    hosts = np.arange(len(layout.host_switch))
    switches = np.tile(np.arange(layout.switches), (len(hosts), 1))
    picks = {
        "edge cover": fitted.attention.cover(layout.host_switch[:, None], switches),
        **{name: model.picks(hosts, switches) for name, model in models.items()},
    }
    heard = {name: (picked[..., None] == np.arange(layout.switches)).any(axis=2) for name, picked in picks.items()}
    cover = heard["edge cover"]
    return {
        name: {
            "cover_found": float((found & cover).sum() / cover.sum()),
            "outside_cover": float((found & ~cover).sum() / found.sum()),
            "most_messages": int(found.sum(axis=-1).max()),
            "mean_messages": float(found.sum(axis=-1).mean()),
            "heard": [np.flatnonzero(row).tolist() for row in found[-1]],
        }
        for name, found in heard.items()
    }

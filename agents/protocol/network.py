"""A fat tree's model in NumPy, with all that depends only on addresses worked out in advance. It never changes."""

import json
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors import SafetensorError, safe_open

from agents.routers.exact.layout import AGGREGATION, EDGE, Layout
from agents.routers.mistill.fields import SHARPNESS, SHIPPED, SYMBOLS, TreeMaps, field_offsets, field_widths
from netmodel.errors import InputError

_AT_ONCE = 256  # Decisions. Few enough for the layers' outputs to stay in the cache.


class Question(NamedTuple):
    """One decision's inputs, or those of many at switches of one tier."""

    tier: int
    lanes: np.ndarray
    """Where each lane's fields stand in a database."""
    near: np.ndarray
    """Where each port's do."""
    lane_bias: np.ndarray
    port_bias: np.ndarray


class FrozenModel:
    def __init__(self, layout: Layout, weights: Mapping[str, np.ndarray], bits: int, splits: bool) -> None:
        self.layout, self.splits, self.half = layout, splits, layout.arity // 2
        self._maps, self._weights = TreeMaps(layout), weights
        widths = field_widths(layout, bits)
        self._offsets = field_offsets(widths)[:, :SYMBOLS]
        self._masks = (2 ** widths[:, :SYMBOLS] - 1).astype(np.uint64)
        self._tops = self._masks.astype(np.float32)
        width = self._width = len(weights["score.weight"][0])
        transposed = {name.removesuffix(".weight"): np.ascontiguousarray(w.T) for name, w in weights.items()}
        self._lane_in, self._lane_out, self._port_out = (transposed[n] for n in ("lane_in", "lane_out", "port_out"))
        self._behind_in, self._near_in = np.split(transposed["port_in"], [width])
        # Sums and means are linear, so they and the layers on either side fold into one matrix.
        self._lane_to_port = self._lane_out @ self._behind_in
        self._lane_to_most = np.ascontiguousarray(self._lane_out[:, : width // 2])
        self._mean_to_port = self._lane_out[:, width // 2 :] @ self._behind_in[width // 2 :] / self.half
        self._rivals = transposed["rivals"] / layout.slots
        score = np.kron(np.eye(layout.slots, dtype=np.float32), transposed["score"])
        self._logits = SHARPNESS * np.c_[score, np.tile(transposed["drop"], (layout.slots, 1)) / layout.slots]
        self._logit_bias = SHARPNESS * np.r_[weights["score.bias"].repeat(layout.slots), weights["drop.bias"]]
        idle = np.zeros(layout.slots)
        self.all_up, self.all_down = (self.advertise(idle + live > 0, idle, idle) for live in (1, 0))
        self._down_fields = self.fields(self.all_down)
        self.read = lru_cache(256)(self._read)  # Every agent reads each message.

    def advertise(self, live: np.ndarray, sent: np.ndarray, received: np.ndarray) -> int:
        """HNSAMOD: one switch's message, from its links' state and utilization by slot."""
        weights, major = self._weights, np.arange(self.layout.slots) >= self.half
        loads = np.stack([sent, received], -1).clip(0, 1) * live[:, None]
        features = np.c_[loads * 4 - 1.5, np.sqrt(loads) * 4 - 2, 3 - 3 * live, major].astype(np.float32)
        hidden = np.maximum(features @ weights["advertiser.encode.0.weight"].T + weights["advertiser.encode.0.bias"], 0)
        raw = hidden @ weights["advertiser.encode.2.weight"].T + weights["advertiser.encode.2.bias"]
        levels = (1 + np.tanh(np.where(major[:, None], raw[:, SYMBOLS:], raw[:, :SYMBOLS]))) / 2 * (self._tops + 1)
        return int((np.minimum(np.floor(levels), self._tops).astype(np.uint64) << self._offsets).sum())

    def fields(self, message: int) -> np.ndarray:
        """By slot, as the layers read them."""
        symbols = ((np.uint64(message) >> self._offsets) & self._masks).astype(np.float32)
        return (symbols - self._tops / 2) * (4 / (self._tops + 1))

    def _read(self, message: int) -> tuple[np.ndarray, tuple[bool, ...]]:
        """Its fields, and which uplinks are down. Such a link has one code, whatever its load was."""
        fields = self.fields(message)
        return fields, tuple((fields == self._down_fields)[self.half :].all(axis=-1).tolist())

    def question(self, switch: int, host: int) -> Question:
        """For a ToR or an aggregation switch. A database is each switch's `fields` in one row, and then a zero."""
        layout, maps, weights = self.layout, self._maps, self._weights
        size, tier = layout.slots * SYMBOLS, int(layout.address[0][switch])
        picked = maps.cover(layout.host_switch[host], np.array(switch))
        heard = (picked[:, None] * size + np.arange(size)).ravel()
        heard = np.r_[heard, heard[maps.last_link[host]], layout.switches * size]
        lanes = heard[maps.lane_fields[maps.crossed[switch]]]
        port_bias = weights["locate_port.weight"][maps.role[host, switch]] + weights["lane_out.bias"] @ self._behind_in
        # Lanes come first and ports second, so that a sum or a maximum runs over whole rows.
        lanes = lanes.transpose(1, 0, 2).reshape(-1, 1, lanes.shape[-1])
        near, lane_bias = (
            heard[maps.port_fields[switch]][:, None],
            weights["locate.weight"][maps.situation[host, switch]],
        )
        return Question(tier, lanes, near, lane_bias[None], port_bias[:, None])

    def logits(self, database: np.ndarray, question: Question) -> np.ndarray:
        """By decision: one for each slot, and a last one for dropping."""
        tier, lane_fields, near_fields, lane_bias, port_bias = question
        half, width, count = self.half, self._width, len(lane_bias)
        lanes = (
            database.take(lane_fields).reshape(-1, lane_fields.shape[-1]).dot(self._lane_in).reshape(-1, count, width)
        )
        lanes += lane_bias
        lanes = np.maximum(lanes, 0, out=lanes).reshape(-1, width)
        if tier == EDGE:
            most = np.maximum.reduce(lanes.dot(self._lane_to_most).reshape(half, -1, width // 2))
            behind = most.dot(self._behind_in[: width // 2])
            behind += np.add.reduce(lanes.reshape(half, -1, width)).dot(self._mean_to_port)
        else:
            behind = lanes.dot(self._lane_to_port)
        ports = database.take(near_fields).reshape(-1, near_fields.shape[-1]).dot(self._near_in)
        by_side, by_slot = ports.reshape(2, -1, width), ports.reshape(-1, count, width)
        by_side += behind
        by_slot += port_bias
        np.maximum(ports, 0, out=ports)
        rivals = np.add.reduce(by_slot).dot(self._rivals)
        rivals += self._weights["port_out.bias"]
        last = ports.dot(self._port_out).reshape(-1, count, width)
        last += rivals
        np.maximum(last, 0, out=last)
        return last.transpose(1, 0, 2).reshape(count, -1).dot(self._logits) + self._logit_bias

    def batches(self, switches: np.ndarray, hosts: np.ndarray) -> list[tuple[np.ndarray, Question]]:
        """Many questions, joined. Each batch comes with its places in the arguments."""
        found = []
        for tier in (EDGE, AGGREGATION):
            places = np.flatnonzero(self.layout.address[0][switches] == tier)
            for some in (places[start : start + _AT_ONCE] for start in range(0, len(places), _AT_ONCE)):
                parts = zip(*(self.question(switches[i], hosts[i])[1:] for i in some), strict=True)
                found.append((some, Question(tier, *(np.concatenate(part, axis=-2) for part in parts))))
        return found


def load_network(layout: Layout, router: str) -> FrozenModel:
    """The model of a `mistill-` router, or of a file from `train mistill`."""
    fabric, policy = f"fattree:{layout.arity}", router.removeprefix("mistill-")
    path = Path(router) if router.endswith(".safetensors") else SHIPPED / f"{policy}-fattree{layout.arity}.safetensors"
    if not router.endswith(".safetensors") and not path.is_file():
        raise InputError(
            f"no {router} model is shipped for {fabric}; train one with `mirrorplane train mistill --fabric {fabric} "
            f"--policy {policy} --out model.safetensors` and give that file as the router"
        )
    try:
        with safe_open(path, "np") as file:
            settings = json.loads(file.metadata()["mirrorplane"])["settings"]
            weights = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        recipe, shape = settings["recipe"], settings["shape"]
    except (OSError, SafetensorError, LookupError, TypeError, ValueError) as error:
        raise InputError(f"{path}: not the weights of a Mistill model ({error})") from None
    if shape != fabric or recipe["attention"] != "cover":
        raise InputError(f"{path}: the protocol needs a model for {fabric} whose attention is the edge cover")
    for array in weights.values():
        array.flags.writeable = False
    return FrozenModel(layout, weights, recipe["bits"], recipe["splits"])

"""What the controller would learn of simulated traffic: smoothed rates and port counters, late but without noise."""

import math
from collections import defaultdict

import numpy as np

from netmodel.fabric.model import Fabric, Port
from netmodel.traffic.flows import ConnectionKey, FlowKey
from netmodel.traffic.heavy import SMOOTHING_S, Measured

_POLLING_S = 1.0
_FAINTEST_MBPS = 1e-3
_FRAME_BYTES = 1514


class SimulatedCollector:
    def __init__(self, fabric: Fabric, now_s: float) -> None:
        self.counted_mbps: dict[Port, float] = dict.fromkeys(fabric.trunks, 0.0)
        self._fabric = fabric
        self._read_s = self._polled_s = now_s
        self._megabits: dict[tuple[ConnectionKey, bool], float] = defaultdict(float)
        """Since the last reading, by connection and by whether they are those that arrived."""
        self._mbps: dict[tuple[ConnectionKey, bool], float] = {}
        self._port_megabits = np.zeros(len(fabric.rate_mbps))

    def add(self, key: ConnectionKey, sent_megabits: float, arrived_megabits: float) -> None:
        self._megabits[key, False] += sent_megabits
        self._megabits[key, True] += arrived_megabits

    def count(self, links: np.ndarray, megabits: np.ndarray) -> None:
        """Links are numbered as in `Fabric.rate_mbps`."""
        self._port_megabits[links] += megabits

    def read(self, now_s: float) -> list[Measured]:
        """The flows as of the reading before, since switches hold their samples back."""
        flows, elapsed_s = self._flows(), now_s - self._read_s
        if elapsed_s > 0:
            kept = math.exp(-elapsed_s / SMOOTHING_S)
            rates = {key: kept * mbps for key, mbps in self._mbps.items() if mbps > _FAINTEST_MBPS}
            for key, megabits in self._megabits.items():
                rates[key] = rates.get(key, 0.0) + (1 - kept) * megabits / elapsed_s
            self._mbps, self._megabits, self._read_s = rates, defaultdict(float), now_s
        if (polled_s := now_s - self._polled_s) >= _POLLING_S - 1e-6:
            counted = zip(self._fabric.rate_mbps, (self._port_megabits / polled_s).tolist(), strict=True)
            self.counted_mbps = {port: mbps for port, mbps in counted if port in self._fabric.trunks}
            self._port_megabits[:], self._polled_s = 0.0, now_s
        return flows

    def _flows(self) -> list[Measured]:
        sent: dict[FlowKey, dict[tuple[int, int], float]] = defaultdict(dict)
        arrived: dict[FlowKey, float] = defaultdict(float)
        for (key, arrival), mbps in self._mbps.items():
            if arrival:
                arrived[key.pair] += mbps
            else:
                sent[key.pair][key.src_port, key.dst_port] = mbps
        host, number = self._fabric.host, {"tcp": 6, "udp": 17}
        return [
            Measured(host[src].ip, host[dst].ip, number[protocol], sum(own.values()), _FRAME_BYTES, arrived[pair], own)
            for pair, own in sent.items()
            for src, dst, protocol in [pair]
        ]

"""How many sFlow samples the collector takes in on one core, while a controller reads from it."""

import os
import random
import re
import resource
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from statistics import median

from collector.synthetic import datagram, flow_sample, frame
from controller.telemetry.sflow_client import FLOWS_PER_PORT, Reading, SflowClient
from netmodel.fabric.builtin import numbered_ip
from runtime.settings import PREFIX, Address

_BRIDGES = 20
_PER_DATAGRAM = 6  # As many as Open vSwitch fits in 1400 bytes, with 128 bytes of each packet.
_SAMPLE_MBIT = 10 * 1518 * 8e-6
_READ_EVERY_S = 0.2


@dataclass(frozen=True)
class Load:
    offered_per_s: float
    samples_sent: int
    samples_received: int
    core_share: float
    """The collector's CPU time, its start included, over the time for which samples were sent."""
    samples_per_cpu_s: float
    rate_error: float
    """How far the sum of the flows' rates is from the truth: the median over the later half of the readings."""
    read_ms: float
    start_s: float


def measure(samples_per_s: int, seconds: float, flows: int) -> Load:
    """Run a collector of its own on loopback, held to one core, under samples spread over that many flows."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith(PREFIX)}
    environment |= {f"{PREFIX}SFLOW": "0", f"{PREFIX}COLLECTOR": "0"}
    cpu_before_s, launched_s = _children_cpu_s(), time.monotonic()
    command = [sys.executable, "-m", "collector"]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            if hasattr(os, "sched_setaffinity"):
                os.sched_setaffinity(process.pid, {max(os.sched_getaffinity(0))})
            assert process.stdout
            sflow, http = map(Address.parse, re.findall(r"[\d.]+:\d+", process.stdout.readline()))
            start_s = time.monotonic() - launched_s
            with closing(SflowClient(http, timeout_s=30)) as client, ThreadPoolExecutor(1) as pool:
                client.read()
                sending = pool.submit(_send, sflow, samples_per_s, seconds, flows)
                reads: list[tuple[float, Reading]] = []
                while not sending.done() or not reads:
                    began_s = time.monotonic()
                    reading = client.read()
                    reads.append((time.monotonic() - began_s, reading))
                    time.sleep(max(_READ_EVERY_S - reads[-1][0], 0))
                sent, took_s = sending.result()
                time.sleep(_READ_EVERY_S)
                received = sum(agent["sFlowFlowSamples"] for agent in client.agents().values())
        finally:
            process.terminate()
    cpu_s = _children_cpu_s() - cpu_before_s
    totals = [sum(flow.mbps for flow in reading.flows) for _, reading in reads[len(reads) // 2 :]]
    error = median(totals) / (sent / took_s * _SAMPLE_MBIT) - 1
    read_ms = 1000 * median(read_s for read_s, _ in reads)
    return Load(sent / took_s, sent, received, cpu_s / took_s, received / cpu_s, error, read_ms, start_s)


def _send(sflow: Address, samples_per_s: int, seconds: float, flows: int) -> tuple[int, float]:
    rng = random.Random(0)
    senders = [flow // (FLOWS_PER_PORT // 2) + 1 for flow in range(flows)]
    samples = [flow_sample(frame(numbered_ip(src), numbered_ip(i + 1)), src) for i, src in enumerate(senders)]
    bridges = min(_BRIDGES, flows)
    of_bridge = [samples[bridge::bridges] for bridge in range(bridges)]
    count, began_s = max(round(samples_per_s * seconds / _PER_DATAGRAM), 1), time.monotonic()
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as udp:
        for number in range(count):
            sequence, bridge = divmod(number, bridges)
            udp.sendto(datagram(rng.choices(of_bridge[bridge], k=_PER_DATAGRAM), sequence + 1, bridge), sflow)
            if (early_s := began_s + seconds * (number + 1) / count - time.monotonic()) > 0.001:
                time.sleep(early_s)
    return count * _PER_DATAGRAM, time.monotonic() - began_s


def _children_cpu_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime

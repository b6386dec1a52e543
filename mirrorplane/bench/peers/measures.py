"""What is measured on a running lab. It looks only at hosts and switches, so it is the same for any controller."""

import itertools
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from mirrorplane.experiments.record import BIN_S, Record
from mirrorplane.experiments.running.workload_runners import ProbeRunner, TrafficRunner
from mirrorplane.experiments.scenarios.trial import Stream
from mirrorplane.lab import Lab, scratch_folder
from netmodel.fabric.model import Port
from netmodel.fabric.topology import Topology

LIMIT_S = 120.0
"""How long a controller is given to connect all hosts, at the start or after a failure."""

_POLL_S = 0.05
_FRESH_S = 0.5
_UNBROKEN_S = 2.0
_ports = itertools.cycle(range(20000, 32000, 2))

Streaming = TypeVar("Streaming", TrafficRunner, ProbeRunner)


def reachable_s(lab: Lab, since: float) -> float | None:
    """From that monotonic time to the end of the first sweep of echoes that every pair answers."""
    pairs = list(itertools.combinations(lab.fabric.host, 2))
    while time.monotonic() - since < LIMIT_S:
        lab.controller.check()
        # A few pairs first: a sweep of all, flooded by a controller that is still converging, would hold it up.
        if not lab.unreachable(pairs[:: len(lab.fabric.hosts)], 0.2) and not lab.unreachable(pairs, 2.0):
            return time.monotonic() - since
    return None


def throughput_mbps(lab: Lab, stream: Stream, seconds: int) -> float:
    """The payload that arrives in the first `seconds`, so a router pays for the time that it takes to react."""
    with _running(TrafficRunner, lab, stream, seconds + BIN_S + LIMIT_S) as (runner, record, _):
        _wait(runner, lambda: False, seconds + BIN_S)
    return sum(record.megabits.get("tcp", [])[: round(seconds / BIN_S)]) / seconds


def failure_gaps_s(lab: Lab, stream: Stream, failures: int) -> list[float | None]:
    """Pull the busiest link that the fabric can spare, again and again, and give the longest silence after each.

    Links stay down, since spanning tree would stop traffic again on their return. None: the silence never ended.
    """
    topology, gaps = Topology.initial(lab.fabric), list[float | None]()
    with _running(ProbeRunner, lab, stream, (failures + 2) * LIMIT_S) as (runner, record, origin):
        before = _packets_sent(lab)
        delivering = _await_delivery(runner)
        while delivering and len(gaps) < failures:
            sent = _packets_sent(lab)
            spare = [link for link in lab.fabric.links if link.a in topology.peer]
            spare = [link for link in spare if topology.without([link.a]).connected]
            if not spare:
                break
            link = max(spare, key=lambda link: sum(sent[end] - before[end] for end in (link.a, link.b)))
            topology, before, failed_s = topology.without([link.a]), sent, time.time() - origin
            lab.set_link(link.a, False)
            delivering = _await_delivery(runner)
            silences = (gap.to_s - gap.from_s for gap in record.gaps if gap.to_s > failed_s)
            gaps.append(max(silences, default=0.0) if delivering else None)
    return gaps


@contextmanager
def _running(
    kind: type[Streaming], lab: Lab, stream: Stream, limit_s: float
) -> Iterator[tuple[Streaming, Record, float]]:
    record = Record("", 0)
    with scratch_folder() as folder:
        runner = kind(lab, record, stream.traffic.kind, folder / "gate", limit_s)
        try:
            runner.launch(stream, _ports)
            _wait(runner, lambda: runner.ready, LIMIT_S)
            runner.start(origin := time.time())
            yield runner, record, origin
        finally:
            runner.stop()
        _wait(runner, lambda: runner.ended, LIMIT_S)


def _wait(runner: TrafficRunner | ProbeRunner, done: Callable[[], bool], limit_s: float) -> bool:
    deadline = time.monotonic() + limit_s
    while not done():
        if time.monotonic() > deadline:
            return False
        time.sleep(_POLL_S)
        runner.poll()
    return True


def _await_delivery(runner: ProbeRunner) -> bool:
    """Until every pair has been heard without a break for a while."""
    last_break = time.time()

    def unbroken() -> bool:
        nonlocal last_break
        if min(runner.heard.values()) < time.time() - _FRESH_S:
            last_break = time.time()
        return time.time() > last_break + _UNBROKEN_S

    return _wait(runner, unbroken, LIMIT_S)


def _packets_sent(lab: Lab) -> dict[Port, int]:
    return {
        Port(switch, int(number)): int(packets)
        for switch in lab.fabric.index
        for number, packets in re.findall(r"port +(\d+):.*\n\s*tx pkts=(\d+)", lab.ofctl(switch, "dump-ports"))
    }

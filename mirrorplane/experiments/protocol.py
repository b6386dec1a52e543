"""The driver of the scenario `protocol`: it counts HNSAs in a capture, and the reordering that TCP's senders saw."""

from concurrent.futures import ThreadPoolExecutor

from mirrorplane.experiments.running.live import LiveRun
from netmodel.formats.hnsa import bound_mbps
from netmodel.routing.deployment import Deployment

_REORDERINGS = ("TCPSACKReorder", "TCPRenoReorder", "TCPTSReorder")


def drive(run: LiveRun) -> None:
    """The capture covers the link failures, when HNSAs are most frequent."""
    run.sleep(max(traffic.seconds or 0 for traffic in run.scenario.traffic if traffic.kind == "tcp"))
    run.count("tcp_reorderings", sum(_reorderings(run, host) for host in run.fabric.host))
    if not (deployment := Deployment.of(run.fabric, run.lab.settings)):
        return
    with ThreadPoolExecutor(1) as pool:
        capture = pool.submit(run.lab.capture_hnsas, 8.0)
        while not capture.done():
            run.sleep(0.1)
    busiest_mbps, most_mbps = max(capture.result().values()), bound_mbps(deployment.arity, deployment.period_s)
    run.measure("hnsa_kbps", 1000 * busiest_mbps)
    run.measure("equation_1_kbps", 1000 * most_mbps)


def _reorderings(run: LiveRun, host: str) -> int:
    names, values = (line.split() for line in run.lab.run(host, ["head", "-2", "/proc/net/netstat"]).lines)
    return sum(int(value) for name, value in zip(names, values, strict=True) if name in _REORDERINGS)

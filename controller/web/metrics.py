"""Prometheus metrics, worked out when they are scraped."""

from collections.abc import Iterable, Iterator, Sequence

from fastapi import APIRouter, Response
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.exposition import CONTENT_TYPE_LATEST
from prometheus_client.registry import Collector

from controller.driver import Current
from controller.status import COUNTERS
from controller.web import views
from controller.web.loads import Loads

_BYTES_PER_MBIT = 125_000


def metrics_routes(current: Current, loads: Loads) -> APIRouter:
    routes, registry = APIRouter(tags=["Prometheus"]), CollectorRegistry()
    registry.register(_Metrics(current, loads))
    ProcessCollector(registry=registry)

    @routes.get("/metrics", response_class=Response)
    def metrics() -> Response:
        """Health, counters and link loads, in Prometheus's text format."""
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    return routes


class _Metrics(Collector):
    def __init__(self, current: Current, loads: Loads) -> None:
        self._current = current
        self._loads = loads

    def collect(self) -> Iterator[Metric]:
        controller = self._current()
        status, fabric, traffic = views.status(controller), controller.fabric, controller.state.rerouting.traffic
        for name, text in COUNTERS.items():
            yield CounterMetricFamily(f"mirrorplane_{name}", text, status.counters[name])
        for name, text, value in (
            ("ready", "1 if every switch is connected and holds its routes", status.ready),
            ("paused", "1 if automation is paused", status.paused),
            ("in_step", "1 if the tables and the circuits are as desired", status.in_step),
            ("switches", "Switches in the fabric", len(fabric.switches)),
            ("switches_connected", "Switches that are connected", len(controller.connections.channels)),
            ("circuits", "Circuits that work", len(status.circuits)),
            ("contended_links", "Links on which measured traffic is slowed or lost", len(status.contention)),
            ("turn_seconds", "The last turn of the control loop, without the planner", controller.turn_s),
        ):
            yield _gauge(name, text, [], [([], value)])
        yield _gauge(
            "info",
            "What the controller runs",
            ["fabric", "router", "planner"],
            [([status.fabric, status.router, status.planner], 1)],
        )
        yield _gauge(
            "degraded",
            "1 if this part is not well",
            ["part"],
            (([part], bool(fault)) for part, fault in status.health.items()),
        )
        if traffic is None:  # A gap in a graph is more honest than a zero.
            return
        yield _gauge("heavy_flows", "Flows that the controller places one by one", [], [([], len(traffic.flows))])
        yield _gauge(
            "demand_bytes_per_second",
            "What the heavy flows would take if they could",
            [],
            [([], sum(flow.mbps for flow in traffic.flows) * _BYTES_PER_MBIT)],
        )
        yield _gauge(
            "carried_bytes_per_second",
            "What arrives of the heavy flows",
            [],
            [([], sum(traffic.carried_mbps.values()) * _BYTES_PER_MBIT)],
        )
        sent_mbps = self._loads.sent_mbps(controller)
        yield _gauge(
            "link_utilization_ratio",
            "The load on the link to another switch that leaves this port",
            ["switch", "port"],
            (
                ([port.node, str(port.number)], sent_mbps[port] / fabric.rate_mbps[port])
                for port in sorted(fabric.trunks & sent_mbps.keys())
            ),
        )


def _gauge(name: str, text: str, labels: Sequence[str], samples: Iterable[tuple[Sequence[str], float]]) -> Metric:
    family = GaugeMetricFamily(f"mirrorplane_{name}", text, labels=labels)
    for values, value in samples:
        family.add_metric(values, float(value))
    return family

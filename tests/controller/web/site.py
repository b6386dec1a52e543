"""The real HTTP server in front of a rig, with a real collector that hears the fake switches' port counters."""

import socket
import threading
import time
from collections import Counter
from contextlib import ExitStack, contextmanager

import requests

from collector.server import Collector
from collector.synthetic import counter_sample, datagram
from controller.web.server import WebServer
from netmodel.traffic.flows import Flow
from runtime.settings import Address
from tests.controller.rig import Rig

JOB = [Flow(f"h{i}", f"h{(i - 2) % 4 + 1}", 20) for i in (1, 2, 3, 4)]
BACKGROUND = Flow("h5", "h6", 18, "udp")
FIRST_RING = [["s1", "s3"], ["s1", "s4"], ["s2", "s3"], ["s2", "s4"]]
BEST_RING = [["s1", "s2"], ["s1", "s4"], ["s2", "s3"], ["s3", "s4"]]


class Site:
    def __init__(self, rig, address, session):
        self.rig, self.address, self.url, self._session = rig, address, f"http://{address}", session

    def request(self, method, path, **options):
        return self._session.request(method, self.url + path, timeout=60, **options)

    def get(self, path, **query):
        return accepted(self.request("GET", path, params=query))

    def post(self, path, **body):
        return accepted(self.request("POST", path, json=body))


def accepted(reply):
    assert reply.status_code == 200, reply.text
    return reply.json()


def refused(reply):
    return reply.status_code, reply.json()["error"]


@contextmanager
def served(folder, fabric="paper", **settings):
    free = Address("127.0.0.1", 0)
    with ExitStack() as stack:
        collector = stack.enter_context(Collector(free, free))
        rig = Rig(folder, fabric, **{"http": str(free), "collector": str(collector.http)} | settings)
        server = WebServer(rig.start().settings, lambda: rig.controller)
        stack.callback(rig.close)
        server.start()
        stack.callback(server.stop)
        done = threading.Event()
        threading.Thread(target=_report_counters, args=(rig, collector.sflow, done), daemon=True).start()
        stack.callback(done.set)
        session = stack.enter_context(requests.Session())
        session.trust_env = False
        yield Site(rig, server.address, session)


def _report_counters(rig, address, done):
    dpids = {switch.name: switch.dpid for switch in rig.fabric.switches}
    ports = [port for port in rig.fabric.rate_mbps if port.node in dpids]
    octets, started_s, then_s, sequence = Counter(), time.monotonic(), time.monotonic(), 0
    with socket.socket(type=socket.SOCK_DGRAM) as udp:
        while not done.wait(0.6):
            rates, now_s = rig.rates(), time.monotonic()
            for key, mbps in rates.items():
                octets.update(dict.fromkeys(rig.network.path(*key), int(mbps * 125_000 * (now_s - then_s))))
            then_s = now_s
            samples = [
                counter_sample(i, dpids[port.node], port.number, str(port), ifoutoctets=octets[port])
                for i, port in enumerate(ports, 1)
            ]
            for first in range(0, len(samples), 200):
                sequence += 1
                uptime_ms = int((now_s - started_s) * 1000)
                udp.sendto(datagram(samples[first : first + 200], sequence, uptime_ms=uptime_ms), address)

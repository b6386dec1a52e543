import socket
import time

from collector.server import Collector
from collector.synthetic import datagram
from runtime.settings import Address
from tests.controller.rig import until


def test_a_datagram_that_had_to_wait_counts_from_when_it_arrived():
    free = Address("127.0.0.1", 0)
    with Collector(free, free) as collector, socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.sendto(datagram([], 1), collector.sflow)
        until(lambda: collector.store.agents)
        with collector.store.lock:
            udp.sendto(datagram([], 2), collector.sflow)
            time.sleep(0.3)
            released_s = time.monotonic()
        until(lambda: collector.store.received == 2)
        with collector.store.lock:
            (agent,) = collector.store.agents.values()
            assert agent.last_seen_s < released_s - 0.1

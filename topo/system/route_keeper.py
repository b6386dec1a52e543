"""Puts a host's route back when its interface comes up again, as a real host's network manager would.

The kernel drops an interface's routes and neighbours when it goes down or loses its address.
"""

import selectors
import socket
import struct
import threading
from collections.abc import Callable
from contextlib import suppress

from topo.errors import TestbedError
from topo.system.isolation import NetworkNamespace

_RTMGRP_LINK, _RTMGRP_IPV4_IFADDR = 0x1, 0x10
_RTM_NEWLINK, _RTM_NEWADDR = 16, 20
_IFF_UP = 1
_EVENT = struct.Struct("=4xH18xII")  # The message's type and, for a link, its flags and those that have changed.


class RouteKeeper:
    def __init__(self) -> None:
        self._selector = selectors.DefaultSelector()
        self._lock = threading.Lock()
        threading.Thread(target=self._watch, daemon=True).start()

    def keep(self, namespace: NetworkNamespace, add_routes: Callable[[], None]) -> None:
        with namespace.entered():
            events = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE)
        events.bind((0, _RTMGRP_LINK | _RTMGRP_IPV4_IFADDR))
        events.setblocking(False)
        self._selector.register(events, selectors.EVENT_READ, (events, namespace, add_routes))

    def catch_up(self) -> None:
        """Returns once every interface that has come up by now has its routes."""
        with self._lock:
            for key, _ in self._selector.select(0):
                events, namespace, add_routes = key.data
                if _came_up(events):
                    with namespace.entered(), suppress(TestbedError):  # It is down again, or still has a route.
                        add_routes()

    def _watch(self) -> None:
        while True:
            self._selector.select()
            self.catch_up()


def _came_up(events: socket.socket) -> bool:
    found = False
    with suppress(OSError):  # There are no more.
        while message := events.recv(_EVENT.size):
            kind, flags, changed = _EVENT.unpack(message)
            found |= kind == _RTM_NEWADDR or (kind == _RTM_NEWLINK and bool(flags & changed & _IFF_UP))
    return found

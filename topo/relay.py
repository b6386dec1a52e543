"""Carries the switches' OpenFlow and sFlow from the testbed's network namespace to the machine's.

Bytes pass unread, so TLS does too. Each switch has a port of its own, so that its channel can be cut alone.
"""

import asyncio
import socket
import threading
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial

from runtime.settings import Address
from topo.isolation import NetworkNamespace


class Relay:
    def __init__(self, switches: Iterable[str], openflow: Address, sflow: Address, machine: NetworkNamespace):
        self._openflow = openflow
        self._cut: set[str] = set()
        self._greeted: set[str] | None = None
        self._greeting_over = asyncio.Event()
        self._connected: dict[str, asyncio.StreamWriter] = {}
        self._listeners = {name: socket.create_server(("127.0.0.1", 0)) for name in switches}
        self._loop = asyncio.new_event_loop()
        samples = socket.socket(type=socket.SOCK_DGRAM)
        samples.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 20)
        samples.bind(("127.0.0.1", 0))

        self.controllers = {name: Address(*each.getsockname()) for name, each in self._listeners.items()}
        """Where each switch finds the controller."""
        self.collector = Address(*samples.getsockname())
        """Where the switches send sFlow."""

        with machine.entered():
            family, kind, _, _, target = socket.getaddrinfo(*sflow, type=socket.SOCK_DGRAM)[0]
            outlet = socket.socket(family, kind)
            threading.Thread(target=_pass_datagrams, args=(samples, outlet, target), daemon=True).start()
            threading.Thread(target=self._loop.run_until_complete, args=(self._serve(),), daemon=True).start()

    @contextmanager
    def greeting(self) -> Iterator[set[str]]:
        """Meanwhile, shake hands with the switches in the controller's place. Gives those that have done so."""
        self._greeted = set()
        yield self._greeted
        self._greeted = None
        self._loop.call_soon_threadsafe(self._greeting_over.set)

    def connected(self, switch: str) -> bool:
        return switch in self._connected

    def set_control(self, switch: str, up: bool) -> None:
        async def change() -> None:
            (self._cut.discard if up else self._cut.add)(switch)
            if not up and switch in self._connected:
                self._connected[switch].transport.abort()

        asyncio.run_coroutine_threadsafe(change(), self._loop).result()

    async def _serve(self) -> None:
        servers = [
            await asyncio.start_server(partial(self._carry, name), sock=listener)
            for name, listener in self._listeners.items()
        ]
        await asyncio.gather(*(server.serve_forever() for server in servers))

    async def _carry(self, switch: str, from_switch: asyncio.StreamReader, to_switch: asyncio.StreamWriter) -> None:
        with closing(to_switch), suppress(OSError):  # With no controller yet, the switch tries again in a second.
            if (greeted := self._greeted) is not None:
                to_switch.write(await from_switch.read(64))  # Its own hello will do for an answer.
                greeted.add(switch)
                await self._greeting_over.wait()
            elif switch not in self._cut:
                from_controller, to_controller = await asyncio.open_connection(*self._openflow)
                self._connected[switch] = to_switch
                if switch in self._cut:  # While we dialled.
                    to_switch.transport.abort()
                await asyncio.gather(_pass_bytes(from_switch, to_controller), _pass_bytes(from_controller, to_switch))
        if self._connected.get(switch) is to_switch:
            del self._connected[switch]


async def _pass_bytes(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    with suppress(OSError):
        while data := await source.read(1 << 16):
            sink.write(data)
            await sink.drain()
    sink.close()


def _pass_datagrams(source: socket.socket, sink: socket.socket, target: tuple) -> None:
    while True:
        with suppress(OSError):
            sink.sendto(source.recv(1 << 16), target)

"""Carries the switches' OpenFlow and sFlow from the testbed's network namespace to the machine's.

Each switch has a port of its own, so that its channel can be cut or given a fault alone. Plain OpenFlow is passed
on in whole messages, so that an error can be inserted between two. TLS is passed on unread.

The addresses of the settings work inside too, for `sh curl` and for targets that a person gives with `ovs-vsctl`.
"""

import asyncio
import socket
import threading
from collections.abc import Callable, Coroutine, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import Any, TypeVar

from netmodel.errors import InputError
from runtime.settings import Address, Settings
from topo.options import Options
from topo.switches.faults import SwitchFault, error_for, is_swallowed, take_messages
from topo.switches.limits import SwitchLimits
from topo.system.isolation import NetworkNamespace
from topo.system.programs import batch

_T = TypeVar("_T")


class Relay:
    def __init__(
        self,
        switches: Iterable[str],
        settings: Settings,
        machine: NetworkNamespace,
        options: Options,
        rewrite_sflow: Callable[[bytes], bytes],
    ) -> None:
        self._openflow, self._machine = Address.parse(settings.openflow), machine
        self._options, self._tls = options, options.switch_key is not None
        self._cut: set[str] = set()
        self._faults: dict[str, set[SwitchFault]] = {name: set() for name in switches}
        self._greeted: set[str] | None = None
        self._greeting_over = asyncio.Event()
        self._connections: dict[str, dict[Address, _ControlConnection]] = {name: {} for name in self._faults}
        self._servers: dict[Address, list[asyncio.Server]] = {}
        self._loop = asyncio.new_event_loop()
        samples = socket.socket(type=socket.SOCK_DGRAM)
        samples.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 20)
        sflow = Address.parse(settings.sflow).dialled
        samples.bind(self._inside(sflow))
        with machine.entered():
            family, kind, _, _, target = socket.getaddrinfo(*sflow, type=socket.SOCK_DGRAM)[0]
            outlet = socket.socket(family, kind)
            threading.Thread(target=_pass_datagrams, args=(samples, outlet, target, rewrite_sflow), daemon=True).start()
            threading.Thread(target=self._loop.run_forever, daemon=True).start()

        services = {Address.parse(each).dialled for each in (settings.openflow, settings.http, settings.collector)}
        self._forwarders = [
            self._run(asyncio.start_server(partial(_pass_stream, service), sock=socket.create_server(inside)))
            for inside, service in {self._inside(service): service for service in services}.items()
        ]
        self.controllers = self.listen_for(self._openflow)
        """Where each switch finds the controller."""
        self.collector = Address(*samples.getsockname())
        """Where the switches send sFlow."""

    def listen_for(self, controller: Address) -> dict[str, Address]:
        """Open a port for each switch that leads to this controller, and return those ports."""
        listeners = {name: socket.create_server(("127.0.0.1", 0)) for name in self._faults}
        self._servers[controller] = [
            self._run(asyncio.start_server(partial(self._carry, name, controller), sock=listener))
            for name, listener in listeners.items()
        ]
        return {name: Address(*listener.getsockname()) for name, listener in listeners.items()}

    def stop_listening_for(self, controller: Address) -> None:
        for server in self._servers.pop(controller):
            self._loop.call_soon_threadsafe(server.close)

    @contextmanager
    def greeting(self) -> Iterator[set[str]]:
        """Meanwhile, answer the switches' hellos in the controller's place. Yields the set of those answered."""
        self._greeted = set()
        yield self._greeted
        self._greeted = None
        self._loop.call_soon_threadsafe(self._greeting_over.set)

    def connected(self, switch: str) -> bool:
        return self._openflow in self._connections[switch]

    def set_control(self, switch: str, up: bool) -> None:
        async def change() -> None:
            (self._cut.discard if up else self._cut.add)(switch)
            if not up:
                for connection in self._connections[switch].values():
                    connection.abort()

        self._run(change())

    def set_fault(self, switch: str, fault: SwitchFault, present: bool) -> None:
        if self._tls and present and fault != "stalled":
            raise InputError("this fault needs plain OpenFlow, since the testbed cannot read messages inside TLS")

        async def change() -> None:
            (self._faults[switch].add if present else self._faults[switch].discard)(fault)
            for connection in self._connections[switch].values():
                connection.deliver()

        self._run(change())

    def _inside(self, address: Address) -> Address:
        """Make one of the machine's addresses usable in the testbed too, where people type it. There is no IPv6."""
        with self._machine.entered():
            try:
                host = socket.gethostbyname(address.host)
            except OSError:
                host = "127.0.0.1"
        if not (inside := Address(host, address.port)).loopback:
            batch("ip", [f"route replace local {host} dev lo"])
        return inside

    def _run(self, work: Coroutine[Any, Any, _T]) -> _T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _carry(
        self, switch: str, controller: Address, from_switch: asyncio.StreamReader, to_switch: asyncio.StreamWriter
    ) -> None:
        faults, connections = self._faults[switch], self._connections[switch]
        with closing(to_switch), suppress(OSError):  # With no controller yet, the switch tries again in a second.
            if (greeted := self._greeted) is not None:
                to_switch.write(await from_switch.read(64))  # Its own hello will do for an answer.
                greeted.add(switch)
                await self._greeting_over.wait()
            elif switch not in self._cut and "stalled" not in faults:
                from_controller, to_controller = await asyncio.open_connection(*controller)
                connection = connections[controller] = _ControlConnection(
                    to_switch, to_controller, faults, self._options
                )
                if switch in self._cut:  # It was cut while we connected.
                    connection.abort()
                await connection.carry(from_switch, from_controller)
                if connections.get(controller) is connection:
                    del connections[controller]


class _ControlConnection:
    """One connection between a switch and a controller. `faults` is the switch's own set, which may change."""

    def __init__(
        self,
        to_switch: asyncio.StreamWriter,
        to_controller: asyncio.StreamWriter,
        faults: set[SwitchFault],
        options: Options,
    ) -> None:
        self._to_switch, self._to_controller, self._faults = to_switch, to_controller, faults
        self._take: Callable[[bytearray], list[bytes]] = _take_all if options.switch_key else take_messages
        self._limits = SwitchLimits(options) if options.limits_openflow else None
        self._requests, self._replies = bytearray(), bytearray()

    async def carry(self, from_switch: asyncio.StreamReader, from_controller: asyncio.StreamReader) -> None:
        """Returns when the connection has closed."""
        await asyncio.gather(
            self._read(from_switch, self._replies, self._to_controller),
            self._read(from_controller, self._requests, self._to_switch),
        )

    def abort(self) -> None:
        self._to_switch.transport.abort()

    def deliver(self) -> None:
        """Pass on what has arrived. During a stall it waits, until the stall ends or either side hangs up."""
        if "stalled" in self._faults:
            return
        replies = [reply for reply in self._take(self._replies) if not is_swallowed(reply, self._faults)]
        replies = list(map(self._limits.passed, replies)) if self._limits else replies
        requests = []
        for request in self._take(self._requests):
            refusal = error_for(request, self._faults) if self._faults else None
            if answer := refusal or (self._limits.answer(request) if self._limits else None):
                replies.append(answer)  # Sent now, so that it precedes the reply to any later barrier.
            else:
                requests.append(request)
        for sink, messages in ((self._to_controller, replies), (self._to_switch, requests)):
            if messages and not sink.is_closing():
                sink.write(b"".join(messages))

    async def _read(self, source: asyncio.StreamReader, buffer: bytearray, sink: asyncio.StreamWriter) -> None:
        with suppress(OSError):
            while data := await source.read(1 << 16):
                buffer += data
                self.deliver()
                await sink.drain()
        sink.close()


async def _pass_stream(target: Address, from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
    async def copy(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
        with suppress(OSError):
            while data := await source.read(1 << 16):
                sink.write(data)
                await sink.drain()
        with suppress(OSError):
            sink.write_eof()

    with closing(to_client), suppress(OSError):
        from_server, to_server = await asyncio.open_connection(*target)
        with closing(to_server):
            await asyncio.gather(copy(from_client, to_server), copy(from_server, to_client))


def _take_all(buffer: bytearray) -> list[bytes]:
    data = bytes(buffer)
    buffer.clear()
    return [data] if data else []


def _pass_datagrams(
    source: socket.socket, sink: socket.socket, target: tuple, rewrite: Callable[[bytes], bytes]
) -> None:
    while True:
        with suppress(OSError):
            if datagram := rewrite(source.recv(1 << 16)):
                sink.sendto(datagram, target)

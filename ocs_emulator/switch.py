"""The switch model: commanded connections, actual light paths, and the mirrors' switching time."""

import logging
import threading
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Protocol

from netmodel.errors import InputError
from ocs_emulator.faults import FailedPort, Fault, SlowSettling, StuckMirror, WrongCrossConnect, light_paths

MAX_SIZE = 4096
MAX_SWITCHING_S = 60.0

log = logging.getLogger(__name__)


class Fibres(Protocol):
    """The data plane that the switch controls. Calls block until they have taken effect, and never overlap."""

    def darken(self, egresses: Collection[int]) -> None:
        """From now on these egresses get no light and no packets."""

    def light(self, connections: Mapping[int, int]) -> None:
        """Carry each ingress to its egress. Neither is in use when this is called."""


class OpticalSwitch:
    """An N x M switch, with ingress ports 1..N and egress ports N+1..N+M. Safe to share between threads.

    It starts with no connections, and assumes that every egress is dark.
    """

    def __init__(
        self, size: int, fibres: Fibres | None = None, switching_s: float = 0.025, egresses: int | None = None
    ) -> None:
        """It is square unless `egresses` says otherwise."""
        egresses = size if egresses is None else egresses
        for count in (size, egresses):
            if not 1 <= count <= MAX_SIZE:
                raise InputError(f"an OCS has 1 to {MAX_SIZE} ports a side, not {count}")
        if not 0 <= switching_s <= MAX_SWITCHING_S:
            raise InputError(f"the switching time is 0 to {MAX_SWITCHING_S:g} s, not {switching_s:g} s")
        self.size = size
        self.ingresses, self.egresses = range(1, size + 1), range(size + 1, size + egresses + 1)
        self.ports = range(1, size + egresses + 1)
        # Drivers read the size from the `-NxM-` of the product code.
        self.identity = "Mirrorplane Polatis emulator", f"N-OST-{size}x{egresses}-EMU", "000001", "1.0"
        self.switching_s = switching_s
        self.boot_mode = "DARK"
        self._fibres = fibres
        self._changed = threading.Condition()
        self._told: dict[int, int] = {}
        self._lit: dict[int, int] = {}
        self._due: dict[tuple[int, int], float] = {}  # When each path that is still dark will light.
        self._settling = False
        self._disabled: set[int] = set()
        self._faults: list[Fault] = []
        self._stuck_on: dict[int, tuple[int, int] | None] = {}

    def connections(self, settled: bool = False) -> dict[int, int]:
        """The commanded connections, from ingress to egress. `settled` leaves out those still switching."""
        with self._changed:
            return {i: e for i, e in sorted(self._told.items()) if not (settled and (i, e) in self._due)}

    def lit(self) -> dict[int, int]:
        """The paths that carry light now, from ingress to egress."""
        with self._changed:
            return dict(self._lit)

    def faults(self) -> tuple[Fault, ...]:
        with self._changed:
            return tuple(self._faults)

    def failed(self) -> set[int]:
        return {fault.port for fault in self.faults() if isinstance(fault, FailedPort)}

    def disabled(self) -> set[int]:
        with self._changed:
            return set(self._disabled)

    @contextmanager
    def held(self) -> Iterator[None]:
        """Hold the switch's lock, so that a read and the change that follows it are atomic."""
        with self._changed:
            yield

    def change(self, remove: Collection[int] = (), add: Mapping[int, int] | None = None, wait: bool = True) -> None:
        """Disconnect the ports in `remove`, then connect `add`, displacing whatever uses its ports.

        A connection that ends up as it was is not disturbed. With `wait`, returns once the light is back.
        """
        add = add or {}
        self._check(remove, self.ports, "a port")
        self._check(add, self.ingresses, "an ingress")
        self._check(add.values(), self.egresses, "an egress")
        if len(set(add.values())) < len(add):
            raise InputError("two ingresses cannot share an egress")
        freed = {*remove, *add, *add.values()}
        with self._changed:
            self._told = {i: e for i, e in self._told.items() if i not in freed and e not in freed} | dict(add)
            self._move()
        if wait:
            self.settle()

    def replace(self, connections: Mapping[int, int], wait: bool = True) -> None:
        """Afterwards only these connections exist."""
        self.change(self.ingresses, connections, wait)

    def enable(self, ports: Collection[int], enabled: bool = True) -> None:
        """A disabled port keeps its connection and passes no light."""
        self._check(ports, self.ports, "a port")
        with self._changed:
            self._disabled = self._disabled.difference(ports) if enabled else self._disabled.union(ports)
            self._move()

    def settle(self, timeout_s: float | None = None) -> bool:
        """Wait for the mirrors that are moving now. False if the time ran out first."""
        with self._changed:
            moving = set(self._due.items())
            return self._changed.wait_for(lambda: moving.isdisjoint(self._due.items()), timeout_s)

    def inject(self, fault: Fault) -> None:
        if isinstance(fault, WrongCrossConnect):
            self._check([fault.ingress], self.ingresses, "an ingress")
            self._check([fault.egress], self.egresses, "an egress")
        elif fault.port is not None:
            self._check([fault.port], self.ports, "a port")
        if isinstance(fault, SlowSettling) and not 0 <= fault.extra_s <= MAX_SWITCHING_S:
            raise InputError(f"settling is slowed by 0 to {MAX_SWITCHING_S:g} s, not {fault.extra_s:g} s")
        with self._changed:
            if fault in self._faults:
                return
            if isinstance(fault, StuckMirror):
                self._stuck_on[fault.port] = next((p for p in self._lit.items() if fault.port in p), None)
            self._faults.append(fault)
            self._move()

    def heal(self, fault: Fault | None = None) -> None:
        """Clear one fault, or all. The commanded connections light up after the switching time."""
        with self._changed:
            self._faults = [other for other in self._faults if fault is not None and other != fault]
            self._stuck_on = {p: path for p, path in self._stuck_on.items() if StuckMirror(p) in self._faults}
            now = time.monotonic()
            self._due = {path: min(due, now + self._delay_s(path)) for path, due in self._due.items()}
            self._move()

    def _check(self, ports: Collection[int], allowed: range, kind: str) -> None:
        for port in ports:
            if port not in allowed:
                raise InputError(f"{port} is not {kind} of this OCS ({allowed[0]} to {allowed[-1]})")

    def _delay_s(self, path: tuple[int, int]) -> float:
        slow = (f.extra_s for f in self._faults if isinstance(f, SlowSettling) and f.port in (None, *path))
        return self.switching_s + max(slow, default=0.0)

    def _move(self) -> None:
        """Darken removed paths at once, and schedule new ones to light after their switching time."""
        wanted = light_paths(self._told, self._faults, self._stuck_on, self._disabled | self.failed())
        lost = [e for i, e in self._lit.items() if wanted.get(i) != e]
        if lost and self._fibres:
            self._fibres.darken(lost)
        self._lit = {i: e for i, e in self._lit.items() if wanted.get(i) == e}
        now = time.monotonic()
        dark = (path for path in wanted.items() if path[0] not in self._lit)
        self._due = {path: self._due.get(path) or now + self._delay_s(path) for path in dark}
        self._changed.notify_all()
        if self._due and not self._settling:
            threading.Thread(target=self._light_when_due, name="ocs-mirrors", daemon=True).start()
            self._settling = True

    def _light_when_due(self) -> None:
        with self._changed:
            while self._due:
                now = time.monotonic()
                ready = dict(path for path, due in self._due.items() if due <= now)
                if not ready:
                    self._changed.wait(min(self._due.values()) - now)
                    continue
                try:
                    if self._fibres:
                        self._fibres.light(ready)
                    self._lit |= ready
                except Exception:  # They stay dark, and the next change tries them again.
                    log.exception("could not light %s", ready)
                self._due = {path: due for path, due in self._due.items() if due > now}
                self._changed.notify_all()
            self._settling = False

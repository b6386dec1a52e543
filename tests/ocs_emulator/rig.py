"""An emulated OCS on a free port, with fibres that record what happens to them."""

import time
from contextlib import contextmanager

from ocs_emulator.server import Server
from ocs_emulator.switch import OpticalSwitch
from runtime.settings import Address


class RecordedFibres:
    def __init__(self):
        self.carrying = {}
        self.events = []
        self.times = []

    def darken(self, egresses):
        assert set(egresses) <= set(self.carrying.values())
        self.carrying = {i: e for i, e in self.carrying.items() if e not in egresses}
        self._note("darken", set(egresses))

    def light(self, connections):
        assert not set(connections) & set(self.carrying)
        assert not set(connections.values()) & set(self.carrying.values())
        self.carrying |= connections
        self._note("light", dict(connections))

    def _note(self, *event):
        self.events.append(event)
        self.times.append(time.monotonic())


@contextmanager
def served(quirks=(), size=16, fibres=None, switching_s=0.005):
    with Server(OpticalSwitch(size, fibres, switching_s), Address("127.0.0.1", 0), quirks) as server:
        yield server


def eventually(condition, timeout_s=20):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return result

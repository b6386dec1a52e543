"""How long a packet waits before ovs-vswitchd processes it.

The daemon's processor time does not tell. Its userspace datapath visits every port on each round, so one slow
flow keeps it busy, and more traffic only makes its batches larger. What overload does change is the length of a
round, and a trivial request on the daemon's control socket waits for the same round as a packet.
"""

import socket
import threading
import time
from pathlib import Path

_PERIOD_S = 0.1
_REQUEST = b'{"method": "version", "params": [], "id": 0}'


class LagMeter:
    def __init__(self, control_socket: Path) -> None:
        self.reading = 0, 0.0
        """How many requests have been answered, and their total wait in seconds."""
        self._daemon = socket.socket(socket.AF_UNIX)
        self._daemon.connect(str(control_socket))
        threading.Thread(target=self._measure, daemon=True).start()

    def _measure(self) -> None:
        while True:
            asked = time.monotonic()
            self._daemon.sendall(_REQUEST)
            self._daemon.recv(4096)
            count, total_s = self.reading
            self.reading = count + 1, total_s + time.monotonic() - asked
            time.sleep(_PERIOD_S)

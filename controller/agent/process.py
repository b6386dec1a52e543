"""The agent that a controller starts for itself when it is given no other."""

import logging
import os
import socket
import subprocess
import sys

from controller.agent.client import AgentClient
from controller.worker import Worker
from runtime.settings import PREFIX, Address, Settings

log = logging.getLogger(__name__)

_PATIENCE = 15  # Times `agent_timeout_s`. A start, with torch to load, may take ten.


class AgentProcess:
    """Restarted when it dies, or hangs so that its own watchdog cannot.

    It ends with the controller, however that ends, as its input then closes.
    """

    def __init__(self, settings: Settings) -> None:
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.address = Address(*free.getsockname())
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(PREFIX)}
        shared = settings.model_dump(include={"curve_keys", "router", "planner", "agent_timeout_s"})
        self._environment = inherited | Settings(agent=str(self.address), **shared).environment()
        self.client = AgentClient(self.address, settings.curve_keys)
        self._patience_s = _PATIENCE * settings.agent_timeout_s
        self._process = self._start()
        self._keeper = Worker("agent keeper", self._keep)
        self._keeper.start()

    def stop(self) -> None:
        self._keeper.stop()
        self._process.kill()
        self._process.wait()

    def _start(self) -> subprocess.Popen[bytes]:
        command = [sys.executable, "-P", "-m", "agents", "--end-with-input"]
        return subprocess.Popen(command, stdin=subprocess.PIPE, env=self._environment, start_new_session=True)

    def _keep(self) -> float:
        if self.client.unanswered_s > self._patience_s:
            self._process.kill()
            self._process.wait()
        if self._process.poll() is not None:
            self.client.unanswered_s = 0.0
            log.warning("the agent ended with status %d; starting another", self._process.returncode)
            self._process.communicate()
            self._process = self._start()
        return 1.0

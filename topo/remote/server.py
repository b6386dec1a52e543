"""The testbed's remote-call server: JSON lines on a socket, for as long as the socket is open.

A request is `{"id", "call", "arguments"}`, where `call` names a method of `Calls`. Its reply is `{"id",
"result"}` or `{"id", "error", "input"}`. A job's output comes as `{"job", "line"}`, and its end as `{"job",
"status"}`.
"""

import os
import subprocess
import threading
from contextlib import suppress
from itertools import chain
from queue import SimpleQueue
from typing import Any, NoReturn, get_args

from netmodel.errors import InputError
from netmodel.fabric.model import Circuit, Port
from ocs_emulator.faults import Fault
from runtime.settings import Address
from topo.network import Testbed
from topo.prompt import Prompt, say
from topo.remote.fork_server import ForkedProcess, ForkServer
from topo.remote.wire import Wire
from topo.switches.faults import SwitchFault
from topo.system.programs import as_user


class Calls:
    def __init__(self, network: Testbed, wire: Wire) -> None:
        self._network, self._wire = network, wire
        self._jobs: dict[int, subprocess.Popen | ForkedProcess] = {}
        self._fork_servers: dict[str, ForkServer] = {}
        self._one_change = threading.Lock()

    def build(self, **_: Any) -> dict[str, str]:
        """The first request, which has been carried out by now."""
        return {
            "datapath": self._network.openvswitch.datapath,
            "congestion_control": self._network.congestion_control,
        }

    def prompt(self) -> None:
        Prompt(self._network)

    def say(self, text: str) -> None:
        say(text)

    def start(
        self, job: int, host: str, argv: list[str], environment: dict[str, str], folder: str, user: list[int]
    ) -> None:
        process = self._network.popen(
            host,
            [*as_user(*user), *argv],
            env=environment,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
        self._watch(job, process)

    def preload(self, module: str, environment: dict[str, str], user: list[int]) -> None:
        if module not in self._fork_servers:
            self._fork_servers[module] = ForkServer(module, environment, user)

    def fork(
        self, job: int, host: str, argv: list[str], environment: dict[str, str], folder: str, user: list[int]
    ) -> None:
        """As `start`, where the command is a Python module and its arguments."""
        module, *arguments = argv
        self.preload(module, environment, user)
        self._watch(job, self._fork_servers[module].start(self._network.pid(host), arguments, environment, folder))

    def signal(self, job: int, number: int) -> None:
        with suppress(KeyError, ProcessLookupError):  # It has ended.
            os.killpg(self._jobs[job].pid, number)

    def unreachable(self, pairs: list[tuple[str, str]] | None, timeout_s: float) -> list[tuple[str, str]]:
        return self._network.unreachable(pairs, timeout_s)

    def set_link(self, port: tuple[str, int], up: bool) -> None:
        with self._one_change:
            self._network.set_link(Port(*port), up)

    def set_switch(self, name: str, up: bool) -> None:
        with self._one_change:
            self._network.set_switch(name, up)

    def set_control(self, name: str, up: bool) -> None:
        with self._one_change:
            self._network.set_control(name, up)

    def set_switch_fault(self, name: str, fault: SwitchFault, present: bool) -> None:
        self._network.relay.set_fault(self._network.switch(name), fault, present)

    def set_flow_limit(self, name: str, limit: int | None) -> None:
        self._network.openvswitch.set_flow_limit(self._network.switch(name), limit)

    def set_sflow(self, name: str, up: bool) -> None:
        self._network.openvswitch.set_sflow(self._network.switch(name), up)

    def set_dropping(self, port: tuple[str, int], dropping: bool) -> None:
        with self._one_change:
            self._network.set_dropping(Port(*port), dropping)

    def set_agent(self, name: str | None, running: bool) -> None:
        self._network.agents.set_running(name, running)

    def capture_hnsas(self, seconds: float) -> dict[str, float]:
        return self._network.agents.capture(seconds)

    def add_controller(self, address: str) -> None:
        self._network.add_controller(Address.parse(address))

    def remove_controller(self, address: str) -> None:
        self._network.remove_controller(Address.parse(address))

    def restore_controls(self) -> None:
        for name in self._network.fabric.index:
            self.set_control(name, True)

    def connected(self) -> list[str]:
        return [name for name in self._network.fabric.index if self._network.relay.connected(name)]

    def ofctl(self, switch: str, arguments: list[str]) -> str:
        return self._network.openvswitch.ofctl(self._network.switch(switch), *arguments)

    def cache_exact_flows(self) -> None:
        self._network.openvswitch.cache_exact_flows()

    def switch_load(self) -> tuple[float, int, float]:
        return self._network.openvswitch.load()

    def ocs_lit(self) -> dict[str, list[tuple[int, int]]]:
        return {name: list(paths.items()) for name, paths in self._network.optics.lit().items()}

    def ocs_set_circuits(self, circuits: list[list[tuple[str, int]]]) -> None:
        self._network.optics.set_circuits(Circuit.between(Port(*a), Port(*b)) for a, b in circuits)

    def ocs_inject(self, fault: dict[str, Any], name: str | None) -> None:
        self._network.optics.switches(name)[0].inject(_fault(**fault))

    def ocs_heal(self, fault: dict[str, Any] | None, name: str | None) -> None:
        for switch in self._network.optics.switches(name):
            switch.heal(_fault(**fault) if fault else None)

    def ocs_serve(self, up: bool, name: str | None) -> None:
        with self._one_change:
            self._network.optics.serve(up, name)

    def ocs_drop_clients(self) -> None:
        for server in self._network.optics.servers():
            server.drop_clients()

    def _watch(self, job: int, process: subprocess.Popen | ForkedProcess) -> None:
        self._jobs[job] = process
        threading.Thread(target=self._report, args=(job, process), daemon=True).start()

    def _report(self, job: int, process: subprocess.Popen | ForkedProcess) -> None:
        assert process.stdout
        with process.stdout, suppress(OSError):
            for line in process.stdout:
                self._wire.send({"job": job, "line": line.rstrip("\n")})
            self._wire.send({"job": job, "status": process.wait()})
        del self._jobs[job]


def _fault(kind: str, **fields: Any) -> Fault:
    return {each.__name__: each for each in get_args(Fault)}[kind](**fields)


def refusal(request: dict[str, Any], error: Exception) -> dict[str, Any]:
    return {"id": request["id"], "error": str(error), "input": isinstance(error, InputError)}


def serve(network: Testbed, wire: Wire, first: dict[str, Any]) -> NoReturn:
    """Answer requests, each on a thread so that a slow one delays no other. Exit when the other side goes."""
    calls = Calls(network, wire)
    prompts: SimpleQueue[dict[str, Any]] = SimpleQueue()

    def answer(request: dict[str, Any]) -> None:
        try:
            reply = {"id": request["id"], "result": getattr(calls, request["call"])(**request["arguments"])}
        except Exception as error:
            reply = refusal(request, error)
        with suppress(OSError):
            wire.send(reply)

    def listen() -> None:
        for request in chain([first], wire):
            if request["call"] == "prompt":
                prompts.put(request)
            else:
                threading.Thread(target=answer, args=(request,), daemon=True).start()
        os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    while True:
        answer(prompts.get())  # Only the main thread sees Ctrl-C.

"""`Lab`: start everything, drive it, and stop it."""

import os
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any, Self

import requests
from pydantic import ValidationError

from mirrorplane.lab.cpu import CpuMark
from mirrorplane.lab.driver import Driver, Job
from mirrorplane.lab.ocs import Ocs
from mirrorplane.lab.scratch import scratch_folder
from mirrorplane.lab.service import Service, free_udp_port, reserve_port
from netmodel.errors import InputError, explain
from netmodel.fabric.model import Port
from netmodel.formats.fabric_file import load_fabric
from netmodel.routing.deployment import Deployment
from runtime.api import call_api
from runtime.settings import PREFIX, Address, Settings
from runtime.tls import client_session
from topo.errors import TestbedError
from topo.optics.emulated import served_at
from topo.options import Options
from topo.system.devices import Devices

_PYTHON = (sys.executable, "-P")  # -P, so that a user's own `agents.py` is not taken for ours.
OUR_CONTROLLER = (*_PYTHON, "-m", "controller.launcher", str(files("controller") / "app.py"))


@dataclass(frozen=True)
class SecondController:
    """Another controller process on a lab's switches and OCS, with its own ports and journal."""

    settings: Settings
    service: Service
    _http: requests.Session

    def api(self, method: str, path: str, body: Any = None, timeout_s: float = 30) -> Any:
        """As `Lab.api`."""
        return call_api(self._http, method, self.settings.url("http") + path, body, timeout_s)


class Lab:
    """A context manager. Nothing that it starts outlives it, or the process that made it.

    Addresses that `settings` leaves unset become free loopback ports, so that labs can run side by side.
    `controller` is another controller's command, in which `{openflow_port}` is filled in, or None for none.
    With `services` off there is no collector or agent. Logs and the journal go to `folder`, or to a temporary one.
    A `deployment` with no controller has no services, and `api` then gives the status of the switches' agents.
    An `interactive` lab has a `prompt`, and keeps the usual ports, where they are free, and the usual journal.
    `options` are those of `topo.options.Options`. The controller is told how quick the usual optics are, so that its
    first rewire need not be cautious. Any other equipment it must find out about.
    """

    datapath: str
    congestion_control: str

    def __init__(
        self,
        settings: Settings | None = None,
        *,
        controller: Sequence[str] | None = OUR_CONTROLLER,
        services: bool = True,
        folder: Path | None = None,
        interactive: bool = False,
        **options: Any,
    ) -> None:
        self.settings = settings or Settings.model_validate({})
        self.fabric = load_fabric(self.settings.fabric or "paper")
        try:
            self._options = Options(**options)
        except ValidationError as error:
            raise InputError(explain(error)) from None
        if Deployment.of(self.fabric, self.settings):
            controller, services = None, False
        self._command, self._services, self._folder, self._interactive = controller, services, folder, interactive
        self._http = client_session(self.settings)

    def __enter__(self) -> Self:
        Devices.of(self.fabric)  # Refuses a fabric that is too large, before any process starts.
        with ExitStack() as stack:
            stack.enter_context(self._http)
            self.folder = (self._folder or stack.enter_context(scratch_folder())).resolve()
            self.folder.mkdir(parents=True, exist_ok=True)
            self.settings = self._with_addresses(stack)
            self.collector = self._service(stack, "collector", [*_PYTHON, "-m", "collector"], self.settings)
            self.agent = self._service(stack, "agent", [*_PYTHON, "-m", "agents"], self.settings)
            self.controller = self._controller(stack, "controller", self.settings)
            self._driver = Driver(stack, self.folder / "testbed.log", self._interactive)
            self.ocs = Ocs(self._driver, self.fabric)
            if self._services:
                self.collector.start()
            if self._services and self._command:
                self.agent.start()
            if self._command:
                self.controller.start()
            built = self._driver.call(
                "build",
                settings=self.settings.model_dump(mode="json"),
                options=self._options.model_dump(mode="json"),
            )
            self.datapath, self.congestion_control = built["datapath"], built["congestion_control"]
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @property
    def pid(self) -> int:
        """The testbed's process, or the sudo that runs it."""
        return self._driver.pid

    def api(self, method: str, path: str, body: Any = None, timeout_s: float = 30) -> Any:
        """The JSON answer of the controller's HTTP API. A refusal raises `requests.HTTPError`."""
        return call_api(self._http, method, self.settings.url("http") + path, body, timeout_s)

    def journal(self) -> Any:
        return self.api("GET", "/api/journal")

    def wait_ready(self, timeout_s: float = 120, healthy: bool = True) -> None:
        """Until every switch is connected and routed and, if `healthy`, the services answer too."""
        deadline = time.monotonic() + timeout_s
        while True:
            for service in (self.controller, self.agent, self.collector):
                service.check()
            try:
                status = self.api("GET", "/api/status")
                if status["ready"] and (status["healthy"] or not (healthy and self._services)):
                    return
            except requests.RequestException as error:
                status = error
            if time.monotonic() > deadline:
                raise TestbedError(f"the controller is not ready after {timeout_s:g} s: {str(status)[:1500]}")
            time.sleep(0.1)

    def cold_start(self, warm_up_s: float = 4.0) -> float:
        """In a lab made with no controller: start one, give it time to load, and then let all switches connect.

        Returns the monotonic time at which the first connected. Each switch tries once a second.
        """
        for name in self.fabric.index:
            self.set_control(name, False)
        if self._services:
            self.agent.start()
        self.controller.start()
        time.sleep(warm_up_s)
        self._driver.call("restore_controls")
        while not self.connected():
            self.controller.check()
            time.sleep(0.005)
        return time.monotonic()

    def start(self, host: str, argv: Sequence[object], env: Mapping[str, str] | None = None) -> Job:
        """Start a command on a host, as this process's user, in its folder and with its environment."""
        return self._driver.start("start", host, argv, env or {})

    def fork(self, host: str, module: str, arguments: Sequence[object], env: Mapping[str, str] | None = None) -> Job:
        """As `start`, for a Python module with a `main`. It is imported once, however many hosts run it."""
        return self._driver.start("fork", host, [module, *arguments], env or {})

    def preload(self, module: str) -> None:
        """Import a module now, so that its first `fork` is quick too."""
        self._driver.call("preload", module=module, environment=dict(os.environ), user=(os.getuid(), os.getgid()))

    def run(self, host: str, argv: Sequence[object], timeout_s: float = 60) -> Job:
        """Run a command on a host to its end."""
        job = self.start(host, argv)
        try:
            job.wait(timeout_s)
        finally:
            job.stop()
        return job

    def unreachable(
        self, pairs: Iterable[tuple[str, str]] | None = None, timeout_s: float = 1.0
    ) -> list[tuple[str, str]]:
        """Of these pairs of hosts, or of all, those that answered no echo for `timeout_s`."""
        silent = self._driver.call("unreachable", pairs=None if pairs is None else list(pairs), timeout_s=timeout_s)
        return [(source, target) for source, target in silent]

    def set_link(self, port: Port, up: bool) -> None:
        """Pull or replace the cable in a port. Both ends lose carrier, also across a circuit."""
        self._driver.call("set_link", port=port, up=up)

    def set_switch(self, name: str, up: bool) -> None:
        """Cut or restore a switch's power: links, control channel and tables."""
        self._driver.call("set_switch", name=name, up=up)

    def set_control(self, name: str, up: bool) -> None:
        """Cut or restore only a switch's connection to the controller."""
        self._driver.call("set_control", name=name, up=up)

    def set_flow_limit(self, name: str, limit: int | None) -> None:
        """Let each of a switch's tables hold this many rules, or with None any number.

        A full table keeps its rules and lets them be replaced. It refuses a new one with TABLE_FULL.
        """
        if limit is not None and not 0 <= limit < 2**31:
            raise InputError(f"a flow limit is 0 to {2**31 - 1} rules, or None for no limit, not {limit}")
        self._driver.call("set_flow_limit", name=name, limit=limit)

    def set_refusing_flows(self, name: str, refusing: bool) -> None:
        """Make a switch answer every flow change from a controller with TABLE_FULL. Its rules stay as they are."""
        self._driver.call("set_switch_fault", name=name, fault="refuses_flows", present=refusing)

    def set_refusing_groups(self, name: str, refusing: bool) -> None:
        """Make a switch answer group changes and requests for group statistics with errors. Its groups stay."""
        self._driver.call("set_switch_fault", name=name, fault="refuses_groups", present=refusing)

    def set_stalled(self, name: str, stalled: bool) -> None:
        """Make a switch stop answering, while it keeps forwarding and its connection stays open.

        Messages wait until the stall ends. If either side hangs up, the switch reconnects only after the stall.
        """
        self._driver.call("set_switch_fault", name=name, fault="stalled", present=stalled)

    def set_swallowing_probes(self, name: str | None, swallowing: bool) -> None:
        """Make a switch, or with None every switch, discard the controller's probes that arrive on its ports."""
        for each in self.fabric.index if name is None else [name]:
            self._driver.call("set_switch_fault", name=each, fault="swallows_probes", present=swallowing)

    def set_dropping(self, port: Port, dropping: bool) -> None:
        """Make the fixed link or the fibres in a port drop every frame both ways. Both ends keep carrier."""
        self._driver.call("set_dropping", port=port, dropping=dropping)

    def set_sflow(self, name: str, up: bool) -> None:
        """Stop or restore a switch's sFlow: both samples and counters."""
        self._driver.call("set_sflow", name=name, up=up)

    def set_agent(self, name: str | None, running: bool) -> None:
        """With no controller: stop or start the agent of a switch or host, or with None the process of them all."""
        self._driver.call("set_agent", name=name, running=running)

    def capture_hnsas(self, seconds: float) -> dict[str, float]:
        """With no controller: listen on all links, and return the Mbit/s of HNSAs that arrive at each port."""
        return dict(self._driver.call("capture_hnsas", seconds=seconds))

    def set_foreign_drop(self, name: str, present: bool, priority: int = 0) -> None:
        """Add or delete another program's rule in table 0 that drops every packet.

        At priority 0 it replaces the table-miss rule. Deleting it does not put that rule back.
        """
        if not 0 <= priority <= 0xFFFF:
            raise InputError(f"a rule's priority is 0 to 65535, not {priority}")
        if present:
            self._driver.call("cache_exact_flows")  # Or some of its drops could outlive the rule.
            self.ofctl(name, "add-flow", f"table=0,priority={priority},actions=drop")
        else:  # The cookie spares a rule that the controller has since put in the same place.
            self.ofctl(name, "del-flows", "--strict", f"table=0,priority={priority},cookie=0/-1")

    @contextmanager
    def second_controller(self) -> Iterator[SecondController]:
        """Run another controller on the same switches, OCS, collector and agent, until the block ends."""
        with ExitStack() as stack:
            own: dict[str, Any] = {name: str(reserve_port(stack)) for name in ("openflow", "http")}
            settings = self.settings.model_copy(update=own | {"journal": self.folder / "second-journal.sqlite"})
            service = self._controller(stack, "second-controller", settings)
            service.start()
            # Switches that find no listener at first wait up to 8 s between tries.
            service.wait_listening(Address.parse(settings.openflow))
            if self._command in (None, OUR_CONTROLLER):
                service.wait_listening(Address.parse(settings.http))
            self._driver.call("add_controller", address=settings.openflow)
            stack.callback(self._driver.call, "remove_controller", address=settings.openflow)
            yield SecondController(settings, service, self._http)

    def connected(self) -> list[str]:
        """The switches that have a connection to the controller's port."""
        return list(self._driver.call("connected"))

    def ofctl(self, switch: str, *arguments: str) -> str:
        """What `ovs-ofctl COMMAND BRIDGE ...` prints."""
        return str(self._driver.call("ofctl", switch=switch, arguments=arguments))

    def flows(self, switch: str) -> list[str]:
        """A switch's flows, sorted and without counters, so that two dumps can be compared."""
        return sorted(map(str.strip, self.ofctl(switch, "dump-flows", "--no-stats").splitlines()))

    def groups(self, switch: str) -> list[str]:
        return sorted(line.strip() for line in self.ofctl(switch, "dump-groups").splitlines() if "group_id=" in line)

    def cpu(self) -> CpuMark:
        """A reading, to be compared with an earlier one: `lab.cpu().since(mark)`."""
        return CpuMark.now(*self._driver.call("switch_load"))

    def prompt(self) -> None:
        """Give the terminal to the Mininet prompt, until the user leaves it."""
        self._driver.call("prompt")

    def say(self, text: str) -> None:
        """Print a line without disturbing the prompt."""
        self._driver.call("say", text=text)

    def _with_addresses(self, stack: ExitStack) -> Settings:
        own: dict[str, Any] = {"fabric": "paper", "sflow": str(free_udp_port())}
        for name in ("openflow", "http", "ocs", "collector", "agent"):
            usual = Settings.model_fields[name].default if self._interactive else None
            own[name] = str(reserve_port(stack, Address.parse(usual).port if usual else 0))
        more = (str(reserve_port(stack)) for _ in list(self.fabric.ocs)[1:])
        own["ocs"] = [own["ocs"], *more]
        if self._options.usual_optics:
            own["light_s"] = self._options.switching_s
        if not self._interactive:
            own["journal"] = self.folder / "journal.sqlite"
        settings = Settings.model_validate(own | self.settings.model_dump(exclude_defaults=True))
        served = ",".join(map(str, served_at(self.fabric, settings, self._options).values()))
        return settings.model_copy(update={"ocs": served or settings.ocs})

    def _controller(self, stack: ExitStack, name: str, settings: Settings) -> Service:
        port = str(Address.parse(settings.openflow).port)
        command = [word.replace("{openflow_port}", port) for word in self._command or OUR_CONTROLLER]
        return self._service(stack, name, command, settings)

    def _service(self, stack: ExitStack, name: str, argv: Sequence[str], settings: Settings) -> Service:
        inherited = {key: value for key, value in os.environ.items() if not key.startswith(PREFIX)}
        service = Service(name, argv, inherited | settings.environment(), self.folder / f"{name}.log")
        stack.callback(service.stop)
        return service

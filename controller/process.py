"""The controller process, whatever framework hosts it: the journal, the agent, the HTTP side and the driver."""

import logging
from collections.abc import Callable

from controller.agent.client import AgentClient
from controller.agent.process import AgentProcess
from controller.driver import Controller
from controller.journal import Journal, default_path
from controller.openflow.channel import Channel
from controller.web.server import WebServer
from netmodel.errors import InputError
from netmodel.fabric.builtin import builtin
from netmodel.fabric.model import Fabric
from netmodel.formats.fabric_file import load_fabric
from runtime.settings import Address, Settings

log = logging.getLogger(__name__)

TESTBED_MARK = "mirrorplane "
"""The testbed's switches describe themselves, over OpenFlow, as this and the fabric's name."""


class ControllerProcess:
    def __init__(self, settings: Settings, give_up: Callable[[str], None]) -> None:
        """`give_up` is called, from any thread, if the settings turn out to name a model that cannot run."""
        if settings.deployment != "controller":
            raise InputError(f"the deployment {settings.deployment} has no controller; start only the testbed")
        fabric = load_fabric(settings.fabric or "paper")
        self.settings = settings
        self.journal = Journal(
            settings.journal or default_path(), lambda fault: self.controller.status.report("journal", fault)
        )
        self.web = WebServer(settings, lambda: self.controller)
        self._give_up = give_up
        self._process = None if settings.agent else AgentProcess(settings)
        if self._process:
            self._agent = self._process.client
        else:
            self._agent = AgentClient(Address.parse(str(settings.agent)), settings.curve_keys)
        self._complaint = ""
        self.controller = self._build(fabric)
        """Replaced if a testbed with another fabric connects."""

    def start(self) -> None:
        self.controller.start()
        self.web.start()

    def stop(self) -> None:
        """The switches keep their rules, and so keep forwarding."""
        self.controller.stop()
        if self._process:
            self._process.stop()

    def connect(self, channel: Channel) -> None:
        description, ours = channel.description or "", self.controller.fabric.name
        theirs = description.removeprefix(TESTBED_MARK) if description.startswith(TESTBED_MARK) else ours
        if theirs != ours:
            try:
                self._follow(theirs)
            except InputError as error:
                if str(error) != self._complaint:
                    log.error("%s", error)
                self._complaint = str(error)
                return
        self.controller.connections.connect(channel)

    def _follow(self, name: str) -> None:
        fabric = builtin(name)
        if self.settings.fabric is None and fabric:
            log.info("the testbed runs %s, and so will the controller", name)
            self.controller, old = self._build(fabric), self.controller
            old.stop()
            self.controller.start()
        elif self.settings.fabric is None or (fabric and builtin(self.settings.fabric)):
            ours = self.controller.fabric.name
            raise InputError(f"the testbed runs {name}, not {ours}: give the controller the same --fabric")

    def _build(self, fabric: Fabric) -> Controller:
        def refused(reason: str) -> None:
            # With no fabric set, the model may yet fit the one that the testbed announces.
            if self.settings.fabric or reason.startswith("unknown"):
                self._give_up(reason)

        return Controller(fabric, self.settings, self.journal, self._agent, refused)

"""Asks for routes and plans, and checks them. `ksp` and `ecmp` run here, so they need no agent."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from controller.agent.client import AgentClient, AgentError, AgentRefusal, Reply
from controller.status import Status
from controller.worker import Worker
from netmodel.control.automation.advisor import Advice, NotNow
from netmodel.control.health import STARTING
from netmodel.control.observations import Availability, RouterSeen
from netmodel.fabric.circuits import Planned
from netmodel.fabric.learning import without_learned
from netmodel.fabric.model import Fabric
from netmodel.fabric.topology import Topology
from netmodel.routing.placement import place
from netmodel.routing.repair import repair, repair_table, valid_pins, valid_splits
from netmodel.routing.routes import Routes
from netmodel.routing.shortest import Ecmp, Ksp
from netmodel.traffic.flows import Flow, Key, route_keys
from netmodel.traffic.tracker import Traffic
from runtime.messages import (
    AskPlacement,
    AskPlan,
    AskTables,
    Offer,
    PlanMessage,
    Prepare,
    Question,
    RoutesMessage,
    TopologyMessage,
)
from runtime.settings import Settings

_CHECK_S = 0.5
_PLANNING_SHARE = 0.75  # Of `agent_timeout_s`. The rest is for the messages.


def _listed(topology: Topology) -> TopologyMessage:
    """A distilled router knows only the hosts that it was trained for, so learned ones fall back to `ksp`."""
    return TopologyMessage.of(replace(topology, fabric=without_learned(topology.fabric)))


class AgentAdvisor:
    def __init__(
        self,
        fabric: Fabric,
        settings: Settings,
        client: AgentClient,
        status: Status,
        refused: Callable[[str], None],
        tell: Callable[[RouterSeen], None],
    ) -> None:
        self.offer: Offer | None = None
        """What the agent can do. None until it first answers."""
        self.available = False
        self.worker = Worker("agent watch", self._watch)
        self._settings = settings
        self._client = client
        self._plan_client = client.another()  # So that no route waits for a plan.
        self._tell = tell
        self._status = status
        self._refused = refused
        self._router_faults: dict[str, str] = {}  # By kind of question, until the router next answers one.
        self._ksp = Ksp(settings.k)
        self._local = {"ksp": self._ksp, "ecmp": Ecmp()}.get(settings.router)
        network = TopologyMessage.of(Topology.initial(fabric))
        self._prepare = Prepare(network=network, router=settings.router, planner=settings.planner)
        status.report("agent", STARTING)
        self._announce("starting")

    @property
    def routing(self) -> bool:
        """Whether the chosen router can be asked."""
        return self._local is not None or self.available

    @property
    def reshapes_tables(self) -> bool:
        """Whether the router moves traffic by changing tables, not by pinning flows. Assumed until it has said."""
        return self._local is None and (self.offer is None or self.offer.splits)

    @property
    def pins_flows(self) -> bool:
        return self._local.adapts if self._local else not self.reshapes_tables

    def tables(self, topology: Topology) -> Advice:
        if self._local:
            return Advice(Routes(self._local.idle_tables(topology)))
        try:
            answer = self._ask(AskTables(network=_listed(topology), router=self._settings.router), RoutesMessage)
        except AgentError:
            return Advice(*repair(topology, Routes()))
        return Advice(*repair(topology, Routes(answer.tables)))

    def place(
        self, topology: Topology, traffic: Traffic, routes: Routes, only: Collection[Key] | None = None
    ) -> Advice:
        if not self._local:
            host = topology.fabric.host
            listed = tuple(flow for flow in traffic.flows if not (host[flow.src].learned or host[flow.dst].learned))
            traffic = replace(traffic, flows=listed)
        if self._local or not traffic.flows:
            return Advice(*place(self._local or self._ksp, topology, traffic.light, traffic.flows, routes, only))
        hosts = {flow.dst for flow in traffic.flows}
        question = AskPlacement(
            network=_listed(topology),
            router=self._settings.router,
            utilization=list(traffic.light.items()),
            flows=list(traffic.flows),
            current=RoutesMessage.of(Routes({host: routes.tables[host] for host in hosts}, routes.pins, routes.splits)),
        )
        try:
            answer = self._ask(question, RoutesMessage)
        except AgentError:
            placed, _ = place(self._ksp, topology, traffic.light, traffic.flows, routes)
            return Advice(placed, len(placed.pins.items() - routes.pins.items()))
        keys = route_keys(traffic.flows)
        pins = valid_pins(topology, {key: path for key, path in answer.pins if key in keys})
        mended = {host: repair_table(topology, answer.tables.get(host, {}), host) for host in hosts}
        tables = {**routes.tables, **{host: table for host, (table, _) in mended.items()}}
        unsound = len(answer.pins) - len(pins) + sum(count for _, count in mended.values())
        splits = valid_splits(topology, {key: table for key, table in answer.splits if key in keys})
        return Advice(Routes(tables, pins, {**routes.splits, **splits}), answer.fallbacks + unsound)

    def plan(self, topology: Topology, flows: Sequence[Flow], planner: str) -> Planned:
        """The planner's circuits, unchecked."""
        protected = frozenset(self._settings.protect)
        time_s = _PLANNING_SHARE * self._settings.agent_timeout_s
        question = AskPlan(
            network=TopologyMessage.of(topology),
            planner=planner,
            flows=list(flows),
            protected=protected,
            time_s=time_s,
            router=self._settings.router,
            k=self._settings.k,
        )
        if not self.available:
            raise NotNow(f"there is no plan: the agent is unavailable: {self._status.health['agent']}")
        try:
            return self._plan_client.ask(question, PlanMessage, self._settings.agent_timeout_s).circuits
        except AgentError as error:
            self.worker.wake()  # The router may be well, if only the planner is slow.
            raise NotNow(f"there is no plan: {error}") from None

    def _ask(self, question: Question, expected: type[Reply]) -> Reply:
        if not self.available:
            raise AgentError(f"the agent is unavailable: {self._status.health['agent']}")
        try:
            answer = self._client.ask(question, expected, self._settings.agent_timeout_s)
        except AgentRefusal as error:
            self._router_faults[question.ask] = f"ksp stands in for the router: {error}"
            self.worker.wake()
            raise
        except AgentError as error:
            self._lost(error)
            raise
        self._router_faults.pop(question.ask, None)
        return answer

    def _lost(self, error: AgentError) -> None:
        self.available = False
        self._status.report("agent", str(error))
        self._announce("lost")

    def _announce(self, agent: Availability) -> None:
        self._tell(RouterSeen("ready" if self._local else agent))

    def _watch(self) -> float:
        """Looks for a lost agent here, so that rerouting waits for one at most once."""
        try:
            timeout_s = self._settings.agent_timeout_s  # The first answer waits for torch to load.
            self.offer = self._client.ask(self._prepare, Offer, timeout_s if self.offer else 10 * timeout_s)
        except AgentError as error:
            if isinstance(error, AgentRefusal) and self.offer is None:
                self._refused(str(error))
            self._lost(error)
            return _CHECK_S
        self.available, faults = True, list(self._router_faults.copy().values())
        if self.offer.planning_s > _PLANNING_SHARE * timeout_s + _CHECK_S:
            faults.append("the planner hangs, so there are no plans until the agent has started itself anew")
        self._status.report("agent", max(faults, default=None))
        self._announce("ready")
        return _CHECK_S if self.offer.planning_s else 4 * _CHECK_S

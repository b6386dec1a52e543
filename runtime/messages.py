"""What the controller and the agent say to each other. Each message is one JSON document."""

from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from netmodel.fabric.model import Circuit, Fabric, Pair, Port
from netmodel.fabric.topology import Topology
from netmodel.formats.documents import Strict
from netmodel.routing.routes import Path, Routes
from netmodel.traffic.flows import Flow, FlowKey, Key

MAX_MESSAGE_BYTES = 64 * 2**20

_Share = Annotated[float, Field(ge=0, le=1.001)]


class TopologyMessage(Strict):
    fabric: Fabric
    circuits: frozenset[Circuit]
    down: frozenset[Port]

    @classmethod
    def of(cls, topology: Topology) -> "TopologyMessage":
        return cls.model_construct(fabric=topology.fabric, circuits=topology.circuits, down=topology.down)

    def topology(self) -> Topology:
        return Topology(self.fabric, self.circuits, self.down)


class RoutesMessage(Strict):
    """Routes, in a form that JSON can hold."""

    tables: dict[str, dict[str, dict[int, _Share]]]
    pins: list[tuple[Key, Path]]
    splits: list[tuple[FlowKey, dict[str, dict[int, _Share]]]] = Field(default_factory=list)
    fallbacks: int = Field(default=0, ge=0)

    @classmethod
    def of(cls, routes: Routes, fallbacks: int = 0) -> "RoutesMessage":
        own = {"pins": routes.pins.items(), "splits": routes.splits.items()}
        return cls.model_validate({"tables": routes.tables, "fallbacks": fallbacks} | own)

    def routes(self) -> Routes:
        return Routes(self.tables, dict(self.pins), dict(self.splits))


class Prepare(Strict):
    """Load these models, so that the first real question is answered quickly. Answered by `Offer`."""

    ask: Literal["prepare"] = "prepare"
    network: TopologyMessage
    router: str
    planner: str


class Offer(Strict):
    routers: list[str]
    planners: list[str]
    splits: bool
    """Whether the router that was named splits traffic."""
    planning_s: float = 0.0
    """For how long the planner has been at its present question."""


class AskTables(Strict):
    """The tables of the idle network. Answered by `RoutesMessage`."""

    ask: Literal["tables"] = "tables"
    network: TopologyMessage
    router: str


class AskPlacement(Strict):
    """Where these flows should go, given the load that other traffic puts on the links. Answered by `RoutesMessage`."""

    ask: Literal["placement"] = "placement"
    network: TopologyMessage
    router: str
    utilization: list[tuple[Port, _Share]]
    flows: list[Flow]
    current: RoutesMessage


class AskPlan(Strict):
    """Answered by `PlanMessage`."""

    ask: Literal["plan"] = "plan"
    network: TopologyMessage
    planner: str
    flows: list[Flow]
    protected: frozenset[str]
    time_s: float | None = Field(default=None, gt=0)
    """How long the planner may take."""
    router: str = "ksp"
    k: int = Field(default=5, ge=1)


class PlanMessage(Strict):
    circuits: list[Pair | Circuit]


class Refusal(Strict):
    """The answer to any question that could not be answered."""

    error: str
    bad_input: bool


Question = Prepare | AskTables | AskPlacement | AskPlan
QUESTION: TypeAdapter[Question] = TypeAdapter(Annotated[Question, Field(discriminator="ask")])

"""What the JSON API takes and gives. The OpenAPI description is made from these."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from controller.journal import KINDS
from netmodel.control.automation.jobs import JobState
from netmodel.fabric.model import Pair
from netmodel.formats.documents import Checked
from netmodel.jobs.announcement import Library, Transport
from netmodel.traffic.flows import Protocol

PortName = Annotated[str, Field(description="A node and its port; a host's is 0", examples=["s1:2"])]
CircuitName = Annotated[str, Field(description="The two uplinks of a circuit", examples=["s1:1-s3:1"])]
Time = Annotated[float, Field(description="Seconds since the epoch")]


class Documented(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True, frozen=True)


class ErrorReply(Documented):
    error: str


class PauseBody(Checked):
    paused: bool = True


class RewireBody(Checked):
    circuits: list[Pair] = Field(description="All circuits that there should be, each as two switches")
    reason: str = Field(default="", max_length=200, description='For the journal. It follows the word "since"')


class PreviewBody(Checked):
    planner: str | None = Field(default=None, description="One of the status's `planners`. Unset: the one in use")
    circuits: list[Pair] | None = Field(default=None, description="Circuits of your own, in place of a planner's")


class RingView(Documented):
    group: int
    """Its place among the job's groups."""
    ranks: list[int]
    """Each sends to the next."""
    hosts: list[str]
    """Of those ranks, each once."""
    share: float
    """Of the group's bytes."""


class JobView(Documented):
    name: str
    hosts: list[str]
    """By rank."""
    state: JobState
    """`waiting` until it sends, `idle` after a long silence, `contradicted` if its traffic is not as announced."""
    library: Library
    transport: Transport
    """Both are as announced or guessed, until its traffic shows otherwise."""
    rings: list[RingView]
    predicted_step_s: float | None
    """On the present routes, beside the other traffic. Null while it is contradicted."""
    measured_step_s: float | None
    """How long it has lately taken to send what it announced for one step. Null while traffic is not measured."""
    slowdown: float | None
    """Its measured step, or else its predicted one, over the best that its hosts and racks allow."""


class WatchedJobView(Documented):
    name: str
    """Made from that of one of its hosts."""
    hosts: list[str]
    predicted_step_s: float | None
    measured_step_s: float | None
    """Both are null unless its traffic shows steps."""
    slowdown: float | None
    """As predicted on the present routes."""


class UndoView(Documented):
    action: Literal["undo", "redo"]
    """`redo` if the last rewire took another back."""
    removed: list[CircuitName]
    added: list[CircuitName]


class ReadyView(Documented):
    name: str
    hosts: list[str]
    """By rank. With several ranks on a host, they are consecutive."""
    predicted_step_s: float
    rewired: bool
    remark: str
    """Why the network is less ready than it might be, or empty."""
    digest: str
    """Of the announcement, for `If-Match`."""
    rings: list[RingView]
    """How a flexible job is to run its ring groups."""


class AbilitiesView(Documented):
    tables: list[int]
    """The one table in use, or the one that packets enter and the one for routes."""
    groups: bool
    arp_match: bool
    max_rules: int | None
    losses: list[str]
    """What is lost through what it lacks."""


class StatusView(Documented):
    ready: bool
    """Every switch is connected and holds its routes."""
    healthy: bool
    """Ready, and nothing is degraded."""
    degraded: dict[str, str]
    """Each part that is not well, with the reason."""
    health: dict[str, str | None]
    """Every part, with what is wrong with it or null."""
    unknown: list[str]
    """The parts that cannot be checked now. For them, null in `health` does not mean that they are well."""
    measured: bool
    """Whether the traffic is known. If not, neither are contention and the jobs' states and steps."""
    last_measured: Time | None
    paused: bool
    advise_only: bool
    started: Time
    run: Time
    """When this run began: the controller started, or switches connected after all had gone."""
    fabric: str
    optical: bool
    """Whether the fabric has an OCS."""
    router: str
    planner: str
    planners: list[str]
    """Those that a preview may name, plugins included."""
    counters: dict[str, int]
    circuits: list[Pair]
    """The circuits that probes have crossed."""
    circuit_ports: list[CircuitName]
    desired_ports: list[CircuitName]
    contention: list[PortName]
    """Links on which measured traffic is slowed or lost."""
    contended_links: list[str]
    """The same, each as its two ends, such as `s1>s3`."""
    expected_contention: list[PortName]
    """Further links that will be contended once the announced jobs send."""
    failed_links: list[str]
    """Each as its two ends, such as `s1-s3`."""
    left_alone: str | None
    """Where there is congestion that the controller is not acting on, and why."""
    in_step: bool
    """The tables and the circuits are as desired."""
    rewiring: bool
    judging: bool
    """The last rewire's verdict is still to come."""
    can_undo: bool
    undo: UndoView | None
    """What `/api/undo` would do."""
    obstacle: str | None
    """Why a rewire or an undo would be refused now."""
    turn_ms: float
    """The last turn of the control loop, without the planner."""
    jobs: list[JobView]
    watched_jobs: list[WatchedJobView]
    """Jobs that nobody announced, recognized by flows that share hosts."""
    abilities: dict[str, AbilitiesView]
    """What each connected switch can do."""
    light_s: float | None
    """How long circuits have lately taken to light. Null until that has been measured."""
    light_timeout_s: float
    """How long a new circuit is waited for."""
    learned_hosts: dict[str, PortName]
    """By address."""


class SwitchView(Documented):
    name: str
    dpid: int
    uplinks: int
    """How many of its ports are cabled to the OCS."""
    tier: int
    """Fixed links between it and the nearest ToR."""


class HostView(Documented):
    name: str
    ip: str
    switch: str


class FabricView(Documented):
    name: str
    switches: list[SwitchView]
    hosts: list[HostView]


class LinkView(Documented):
    a: PortName
    b: PortName
    kind: Literal["host", "fixed", "circuit"]
    up: bool
    rate_mbps: float
    mbps: tuple[float, float]
    """What it carries from a to b, and from b to a."""
    measured: tuple[bool, bool]
    """False where a rate is 0 only because it is not known."""


class FlowView(Documented):
    src: str
    dst: str
    protocol: Protocol
    carried_mbps: float
    """What arrives."""
    sent_mbps: float
    demand_mbps: float
    """What it would take if it could, while it sends."""
    connections: int
    """How many large ones it has. Past 12 the count is rough."""
    job: str | None
    """The announced or watched job that it belongs to."""
    shares: dict[PortName, float]
    """The part of it that leaves by each port."""


class DemandView(Documented):
    src: str
    dst: str
    mbps: float


class PhaseView(Documented):
    time: Time
    phase: Literal["drain", "switch", "undrain", "done", "failed"]
    """What began then. It lasts until the next one's time; `done` and `failed` end a change."""
    remove: list[CircuitName]
    add: list[CircuitName]


class NetworkView(Documented):
    measured: bool
    """False while the collector cannot be trusted. All rates are then 0."""
    absent: list[str]
    """Switches that are not connected."""
    silent: list[str]
    """Switches that send no sFlow."""
    links: list[LinkView]
    flows: list[FlowView]
    """The heavy flows."""
    expected: list[FlowView]
    """Flows of announced jobs that are silent just now. Room is kept for them."""
    demand: list[DemandView]
    """The heavy flows' demand from ToR to ToR."""
    phases: list[PhaseView]
    """The latest phases of changes of circuits, oldest first."""


class SampleView(Documented):
    time: Time
    tcp_mbps: float | None
    """What all heavy TCP flows carry together; null while it is not known."""
    udp_mbps: float | None
    contended_links: int


class HopView(Documented):
    port: PortName
    to: PortName
    share: float
    """The part of the flow that takes this link."""


class PathView(Documented):
    nodes: list[str]
    share: float


class RouteView(Documented):
    paths: list[PathView]
    """Largest first. Paths through the same switches count as one."""
    hops: list[HopView]
    """Empty if the traffic would be lost."""
    pinned: bool
    """Whether the flow has a route of its own, in place of its destination's table."""


class RuleView(Documented):
    switch: str
    dst: str
    prefix: str | None
    """Set if the switch knows `dst` only by its rack's prefix. That one rule is listed for each of its hosts."""
    src: str | None
    """With `protocol`, set for a pinned flow. Otherwise the rule is for all traffic to `dst`."""
    protocol: Protocol | None
    ports: tuple[int, int] | None
    """Source and destination port, if the rule is for one connection."""
    slots: dict[int, int]
    """Each output port with its share, in sixteenths."""


class StageView(Documented):
    remove: list[CircuitName]
    add: list[CircuitName]


class PlanView(Documented):
    circuits: list[Pair]
    """All circuits afterwards, as `/api/rewire` takes them."""
    removed: list[CircuitName]
    added: list[CircuitName]
    stages: list[StageView]
    overloads: bool
    """Whether UDP that fits now will not fit during some stage."""
    hitless: bool
    """Whether the fabric stays connected throughout."""
    speed_before: float
    """How near the traffic comes to what it wants, 0..1, in the simulator."""
    speed_after: float
    remark: str
    """Of a preview: that the pause holds its speed back, if it does."""


class EntryView(Documented):
    id: int
    time: Time
    fabric: str
    kind: str = Field(description=" ".join(f"`{kind}`: {meaning}." for kind, meaning in KINDS.items()))
    run: Time | None
    """When its run began, as in the status. Null if an older release wrote it."""
    summary: str
    details: dict[str, Any]

"""All that the core can be told. An answer to an action repeats that action's `request`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from netmodel.control.actions import Intent
from netmodel.control.automation.admission import Admission
from netmodel.control.automation.proposal import Proposal
from netmodel.control.automation.routing import RoutingState
from netmodel.control.forwarding.abilities import Abilities
from netmodel.control.optics.patch import Patch
from netmodel.fabric.model import Pair, Port
from netmodel.jobs.job import AnnouncedJob
from netmodel.routing.rules import Match, Outputs
from netmodel.traffic.tracker import Rates, Traffic

Availability = Literal["starting", "ready", "lost"]


class Seniority(NamedTuple):
    """Of two controllers on the same switches, the one with the lower value stays in charge."""

    starting: bool
    started_ms: int
    run: int


@dataclass(frozen=True)
class Connected:
    switch: str
    ports_up: frozenset[int]


@dataclass(frozen=True)
class Disconnected:
    switch: str


@dataclass(frozen=True)
class PortChanged:
    port: Port
    up: bool


@dataclass(frozen=True)
class ProbeHeard:
    sender: Port
    request: int
    receiver: Port


@dataclass(frozen=True)
class HostHeard:
    """ARP from this address came in at this port."""

    ip: str
    port: Port


@dataclass(frozen=True)
class RivalHeard:
    """A switch passed on another controller's beat or probe."""

    seniority: Seniority


@dataclass(frozen=True)
class IntentHeard:
    """That of the controller in charge. None if it has a newer one, which has not arrived."""

    intent: Intent | None


@dataclass(frozen=True)
class TablesRead:
    switch: str
    request: int
    rules: Mapping[Match, Outputs]
    groups: bool = True
    """Whether the switch can divide traffic between ports."""
    prepared: bool = True
    """Whether it has the fixed rules, which pass probes to us and all other packets to our table."""
    foreign: tuple[str, ...] = ()
    """Other people's rules that take traffic away from ours."""
    abilities: Abilities = Abilities()  # noqa: RUF009
    room: int | None = None
    """How many flows and connections can have a rule of their own. None if no limit is known."""
    bypassed: bool = False


@dataclass(frozen=True)
class PacketsCounted:
    switch: str
    request: int
    packets: Mapping[Port, int]
    """What each port has sent."""


@dataclass(frozen=True)
class Confirmed:
    """The switch passed a barrier behind the request, with no error for any of its messages."""

    switch: str
    request: int


@dataclass(frozen=True)
class Refused:
    switch: str
    request: int
    reason: str
    group: bool = False
    """Whether it was a group that the switch would not take."""
    full: bool = False
    """Whether it has no place for a rule."""
    adapted: bool = False
    """Whether the refusal showed what the switch lacks, so that the same rules will be put to it in another way."""


@dataclass(frozen=True)
class RuleRemoved:
    """One of our rules has left a switch. With no match, any of them may have changed."""

    switch: str
    match: Match | None = None


@dataclass(frozen=True)
class OcsRead:
    """Drivers report each OCS at every turn, and after each change that the core asked for."""

    ocs: str
    patch: Patch | None
    fault: str | None = None
    request: int | None = None


@dataclass(frozen=True)
class TrafficMeasured:
    """Drivers measure every `interval_s`, and each measurement is a turn of the loop."""

    traffic: Rates | Traffic | None
    """The collector's rates, or the traffic itself where a trace gives it. None if the collector cannot be trusted."""
    begun_s: float


@dataclass(frozen=True)
class RouterSeen:
    availability: Availability


@dataclass(frozen=True)
class RoutesFound:
    request: int
    routing: RoutingState | None
    """None if the work failed."""


@dataclass(frozen=True)
class ProposalMade:
    request: int
    proposal: Proposal | None
    error: str = ""
    unsafe: bool = False
    """Whether there was a plan, which failed the controller's check."""


@dataclass(frozen=True)
class AdmissionPlanned:
    request: int
    admission: Admission | None
    """None if the work failed."""


@dataclass(frozen=True)
class JobAnnounced:
    ticket: int
    job: AnnouncedJob
    replacing: bool = False
    """Whether it takes the place of a job of that name, or renews it if it is the same."""


@dataclass(frozen=True)
class JobRequest:
    """About a job that is announced already."""

    ticket: int
    name: str
    owner: str = ""
    digest: str = ""
    """If given, these two must be the job's."""


@dataclass(frozen=True)
class JobWithdrawn(JobRequest):
    pass


@dataclass(frozen=True)
class JobRenewed(JobRequest):
    pass


@dataclass(frozen=True)
class PauseRequested:
    ticket: int
    paused: bool


@dataclass(frozen=True)
class RewireRequested:
    ticket: int
    pairs: tuple[Pair, ...] | None
    """None asks to undo the last rewire."""
    reason: str = ""


SwitchAnswer = TablesRead | PacketsCounted | Confirmed | Refused

Observation = (
    Connected
    | Disconnected
    | PortChanged
    | ProbeHeard
    | HostHeard
    | RivalHeard
    | IntentHeard
    | SwitchAnswer
    | RuleRemoved
    | OcsRead
    | TrafficMeasured
    | RouterSeen
    | RoutesFound
    | ProposalMade
    | AdmissionPlanned
    | JobAnnounced
    | JobRenewed
    | JobWithdrawn
    | PauseRequested
    | RewireRequested
)

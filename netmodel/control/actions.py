"""All that the core can ask for. A driver starts the actions in order, and waits for none of them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from netmodel.control.automation.admission import AdmissionQuestion
from netmodel.control.automation.proposal import Proposal, ProposalQuestion
from netmodel.control.automation.routing import RoutesQuestion
from netmodel.control.forwarding.bypass import Bypass
from netmodel.fabric.learning import Sighting
from netmodel.fabric.model import Circuit, Port
from netmodel.jobs.job import AnnouncedJob
from netmodel.routing.rules import Match, Outputs

Denial = Literal["missing", "foreign", "replaced"]
"""Why a request cannot touch the job that it names."""


@dataclass(frozen=True)
class ReadTables:
    """Answered by `TablesRead` or `Refused`."""

    switch: str
    request: int


@dataclass(frozen=True)
class WriteRules:
    """Answered by `Confirmed` or `Refused`."""

    switch: str
    request: int
    rules: Mapping[Match, Outputs | None]
    """None removes a rule."""
    prepare: bool = False
    """Whether to write the fixed rules too."""
    bypass: Bypass | None = None
    """To take the place of the one that the switch has."""


@dataclass(frozen=True)
class SendProbes:
    """Answered by `Confirmed`, and by a `ProbeHeard` for each probe that arrives. With no ports it is a ping."""

    switch: str
    request: int
    ports: tuple[int, ...]


@dataclass(frozen=True)
class CountPackets:
    """Answered by `PacketsCounted` or `Refused`."""

    switch: str
    request: int
    ports: tuple[int, ...]


@dataclass(frozen=True)
class HangUp:
    switch: str


@dataclass(frozen=True)
class MoveMirrors:
    """Break our connections on these uplinks of one OCS, and make these circuits. Answered by `OcsRead`."""

    request: int
    ports: frozenset[Port]
    circuits: tuple[Circuit, ...]
    ocs: str


@dataclass(frozen=True)
class AskRoutes:
    """Answered by `RoutesFound`, with the result of `update_routes`."""

    request: int
    question: RoutesQuestion


@dataclass(frozen=True)
class AskProposal:
    """Answered by `ProposalMade`, with the result of `make_proposal`."""

    request: int
    question: ProposalQuestion


@dataclass(frozen=True)
class AskAdmission:
    """Answered by `AdmissionPlanned`, with the result of `plan_admission`."""

    request: int
    question: AdmissionQuestion


@dataclass(frozen=True)
class Intent:
    """What cannot be read back from the equipment. As an action: store it, before any later action takes effect."""

    paused: bool = False
    circuits: frozenset[Circuit] | None = None
    """The desired ones."""
    unfinished: bool = False
    """Whether a rewire was still on its way to them."""
    jobs: tuple[AnnouncedJob, ...] = ()
    light_s: tuple[float, ...] = ()
    """How long the latest stages took to light."""
    hosts: tuple[Sighting, ...] = ()
    """The learned ones."""


@dataclass(frozen=True)
class Note:
    """An entry for the journal."""

    kind: str
    summary: str
    details: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class JobReady:
    job: AnnouncedJob
    predicted_step_s: float
    rewired: bool
    remark: str
    """Why the network is less ready than it might be, if it is."""


@dataclass(frozen=True)
class Respond:
    """The end of a user's request."""

    ticket: int
    proposal: Proposal | None = None
    error: str = ""
    bad_input: bool = False
    ready: JobReady | None = None
    denied: Denial | None = None


SwitchAction = ReadTables | WriteRules | SendProbes | CountPackets | HangUp

Ask = AskRoutes | AskProposal | AskAdmission

Action = SwitchAction | MoveMirrors | Ask | Intent | Note | Respond

"""Recordings of a run: what the core was told and what it did, as lines of JSON, and their replay.

A run starts with a line that has `format`, `setup` and `fields`, which names each class's values. So classes can gain,
lose or move fields. Each further line is one step: its time, its observations, and a digest of its actions.
A restarted controller appends another run.
"""

import dataclasses
import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, get_args, get_type_hints

from netmodel.control.actions import Action
from netmodel.control.core import Setup, State, step
from netmodel.control.observations import Observation
from netmodel.control.settings import ControlSettings
from netmodel.errors import InputError
from netmodel.fabric.model import Fabric

FORMAT = 2

_FORMAT_1 = """
Setup(fabric settings intent seniority periodic_checks)
Fabric(name switches hosts links uplinks circuits ocs_size circuit_switches mtu)
Switch(name dpid address pipeline sflow) PipelineOverride(tables groups arp_match max_rules counter_cache_s)
SflowIdentity(agent ifindex_offset ifindexes) Host(name ip port rate_mbps server) Port(node number) Link(a b rate_mbps)
Uplink(port ingress egress rate_mbps ocs) Circuit(a b) CircuitSwitch(name ingresses egresses)
Intent(paused circuits unfinished jobs light_s hosts) AnnouncedJob(name size hosts reorder compute_s transfers roce)
Transfer(src dst connections megabits) Seniority(starting started_ms run) Connected(switch ports_up)
Disconnected(switch) PortChanged(port up) ProbeHeard(sender request receiver) HostHeard(ip port) RivalHeard(seniority)
TablesRead(switch request rules groups prepared foreign abilities room) FlowKey(src dst protocol)
ConnectionKey(src dst protocol src_port dst_port) Abilities(tables groups arp_match max_rules counter_cache_s)
PacketsCounted(switch request packets) Confirmed(switch request) Refused(switch request reason group full adapted)
RuleRemoved(switch match) OcsRead(ocs patch fault request) Patch(connections unusable) TrafficMeasured(traffic begun_s)
Traffic(flows carried_mbps sent_mbps peak_mbps light silent unproven remaining_s steps_s slowness)
Flow(src dst mbps protocol ports connections roce sending) Sending(job megabits compute_s) RouterSeen(availability)
RoutesFound(request routing)
RoutingState(topology traffic idle routes speed contended by_router placed moved fallbacks rounds_left steps_s)
Topology(fabric circuits down) Routes(tables pins splits) ProposalMade(request proposal error unsafe)
Proposal(before staging after) Staging(stages hitless overloads) Stage(remove add) AdmissionPlanned(request admission)
Admission(job proposal remark) JobAnnounced(ticket job) JobWithdrawn(ticket name) PauseRequested(ticket paused)
RewireRequested(ticket pairs) ReadTables(switch request) WriteRules(switch request rules prepare)
SendProbes(switch request ports) CountPackets(switch request ports) HangUp(switch)
MoveMirrors(request ports circuits ocs) AskRoutes(request question)
RoutesQuestion(topology traffic current move protected last keep_tables history) AskProposal(request question)
ProposalQuestion(present suspect source away) AskAdmission(request question)
AdmissionQuestion(network job pool settings may_rewire light_s) Note(kind summary details)
Respond(ticket proposal error bad_input ready) JobReady(job predicted_step_s rewired remark)
settings(router planner k protect deployment mistill_pods hnsa_period_s max_learned_hosts reroute multipath advise_only
    staged interval_s min_gain patience_s horizon_s cooldown_s drain_s light_timeout_s light_s quarantine_s
    agent_timeout_s)
"""
"""The `fields` that a recording of format 1 leaves unsaid."""


def _field_names(kind: Any) -> Sequence[str]:
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind) if field.init]
    return getattr(kind, "_fields", ())


def _classes_in(annotation: Any, found: dict[str, Any]) -> dict[str, Any]:
    """Adds the dataclasses and named tuples that a value of this type can hold."""
    parts = get_args(annotation)
    if isinstance(annotation, type) and _field_names(annotation) and annotation.__name__ not in found:
        found[annotation.__name__], hints = annotation, get_type_hints(annotation)
        parts = tuple(hints[name] for name in _field_names(annotation))
    for part in parts:
        _classes_in(part, found)
    return found


_CLASSES = _classes_in(Setup | Observation | Action, {})
"""All that a recording can make when it is read."""

FIELDS = {name: _field_names(kind) for name, kind in _CLASSES.items()} | {"settings": [*ControlSettings.model_fields]}


class Codec(NamedTuple):
    """Between values and JSON, where a sequence is a list, and anything else of several parts is `{type: parts}`."""

    fields: Mapping[str, Sequence[str]]
    fabric: Fabric | None = None
    """The setup's, which is written only once."""

    def plain(self, value: Any) -> Any:
        if value is None or isinstance(value, str | int | float):
            return value
        if type(value) in (tuple, list):
            return [self.plain(part) for part in value]
        if value is self.fabric:
            return {"fabric": None}
        if isinstance(value, ControlSettings):
            return {"settings": {name: getattr(value, name, None) for name in self.fields["settings"]}}
        if isinstance(value, Mapping):
            return {"dict": [self.plain(item) for item in value.items()]}
        if isinstance(value, frozenset | set):
            return {"set": self.plain(sorted(value))}
        kind = type(value).__name__
        return {kind: [self.plain(getattr(value, name, None)) for name in self.fields.get(kind) or FIELDS[kind]]}

    def rich(self, value: Any) -> Any:
        """A field that was not recorded takes its default, and one that its class has lost is left out."""
        if isinstance(value, list):
            return tuple(self.rich(part) for part in value)
        if not isinstance(value, dict):
            return value
        [(kind, parts)] = value.items()
        match kind:
            case "fabric":
                return self.fabric
            case "settings":
                return ControlSettings.model_validate(parts)
            case "dict":
                return dict(self.rich(parts))
            case "set":
                return frozenset(self.rich(parts))
        named = zip(self.fields[kind], parts, strict=True)
        return _CLASSES[kind](**{name: self.rich(part) for name, part in named if name in FIELDS[kind]})

    def digest(self, actions: Sequence[Action]) -> str:
        """Of the recorded fields alone, so that a field that was added since is no difference."""
        return hashlib.sha256(json.dumps(self.plain(actions)).encode()).hexdigest()[:16] if actions else ""


class ReplayedStep(NamedTuple):
    line: int
    time_s: float
    """Since the run's first step."""
    observations: Sequence[Observation]
    actions: list[Action]
    as_recorded: bool


def first_line(setup: Setup) -> str:
    return json.dumps({"format": FORMAT, "setup": Codec(FIELDS).plain(setup), "fields": FIELDS})


def step_line(fabric: Fabric, now_s: float, observations: Sequence[Observation], actions: Sequence[Action]) -> str:
    codec = Codec(FIELDS, fabric)
    line = {"time_s": now_s, "observed": codec.plain(observations), "did": codec.digest(actions)}
    return json.dumps(line, separators=(",", ":"))


def replay(lines: Iterable[str]) -> Iterator[ReplayedStep]:
    """Feed the recorded observations to the core. A step that a kill cut short is left out.

    Once the core has decided otherwise, the rest of that run is only read: it answers questions that were not asked.
    """
    state, first_s, cut = None, None, None
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            entry = json.loads(line)
        except ValueError:
            if cut or not state:
                raise InputError(f"line {cut or number} is not part of a recording") from None
            cut = number
            continue
        try:
            if "format" in entry:
                fields = _recorded_fields(entry)
                state, first_s, cut = State(Codec(fields).rich(entry["setup"])), None, None
                codec, same = Codec(fields, state.setup.fabric), True
                continue
            if cut or not state:
                raise InputError(f"line {cut or number} is not part of a recording")
            now_s, observed, did = float(entry["time_s"]), codec.rich(entry["observed"]), entry["did"]
            state, actions = step(state, observed, now_s) if same else (state, [])
            same = same and codec.digest(actions) == did
        except InputError:
            raise
        except (TypeError, LookupError, ValueError, AttributeError, ArithmeticError) as error:
            raise InputError(f"line {number} is not part of a recording: {error!r:.80}") from None
        first_s = now_s if first_s is None else first_s
        yield ReplayedStep(number, now_s - first_s, observed, actions, same)
    if not state:
        raise InputError("it holds no recording")


def _recorded_fields(entry: Mapping[str, Any]) -> Mapping[str, Sequence[str]]:
    if entry["format"] > FORMAT:
        raise InputError(f"it has format {entry['format']}, and this release reads up to {FORMAT}; upgrade Mirrorplane")
    if entry["format"] == 1:
        return {kind: names.split() for kind, names in re.findall(r"(\w+)\(([^)]*)\)", _FORMAT_1)}
    return entry["fields"]

"""Recordings of a run: what the core was told and what it did, as lines of JSON, and their replay.

A run starts with a line that has `format` and `setup`. Each further line is one step: its time, its observations, and
a digest of its actions. A restarted controller appends another run.
"""

import dataclasses
import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, get_args

from netmodel.control.actions import Action, Intent
from netmodel.control.automation.admission import Admission
from netmodel.control.automation.proposal import Proposal
from netmodel.control.automation.routing import RoutingState
from netmodel.control.core import Setup, State, step
from netmodel.control.forwarding.abilities import Abilities
from netmodel.control.observations import Observation, Seniority
from netmodel.control.optics.patch import Patch
from netmodel.control.settings import ControlSettings
from netmodel.errors import InputError
from netmodel.fabric.model import (
    Circuit,
    CircuitSwitch,
    Fabric,
    Host,
    Link,
    PipelineOverride,
    Port,
    SflowIdentity,
    Switch,
    Uplink,
)
from netmodel.fabric.topology import Topology
from netmodel.jobs.job import AnnouncedJob, Transfer
from netmodel.planning.staging import Stage, Staging
from netmodel.routing.routes import Routes
from netmodel.traffic.flows import ConnectionKey, Flow, FlowKey, Sending
from netmodel.traffic.tracker import Traffic

FORMAT = 1

_NETWORK = (Fabric, Switch, Host, Link, Uplink, Port, Circuit, Topology, Patch, Routes)
_EQUIPMENT = (CircuitSwitch, PipelineOverride, SflowIdentity, Abilities)
_TRAFFIC = (Flow, FlowKey, ConnectionKey, Sending, Traffic, AnnouncedJob, Transfer)
_CONTROL = (Setup, Intent, Seniority, RoutingState, Proposal, Admission, Staging, Stage)
_TYPES: dict[str, Any] = {
    kind.__name__: kind for kind in (*_NETWORK, *_EQUIPMENT, *_TRAFFIC, *_CONTROL, *get_args(Observation))
}
"""All that a recording can make when it is read."""


class ReplayedStep(NamedTuple):
    line: int
    time_s: float
    """Since the run's first step."""
    actions: list[Action]
    as_recorded: bool


def first_line(setup: Setup) -> str:
    return json.dumps({"format": FORMAT, "setup": _plain(setup, None)})


def step_line(fabric: Fabric, now_s: float, observations: Sequence[Observation], actions: Sequence[Action]) -> str:
    line = {"time_s": now_s, "observed": _plain(observations, fabric), "did": _digest(actions, fabric)}
    return json.dumps(line, separators=(",", ":"))


def replay(lines: Iterable[str]) -> Iterator[ReplayedStep]:
    """Feed the recorded observations to the core. A step that a kill cut short is left out."""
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
                state, first_s, cut = State(_setup(entry)), None, None
                continue
            if cut or not state:
                raise InputError(f"line {cut or number} is not part of a recording")
            fabric, now_s = state.setup.fabric, float(entry["time_s"])
            observed, did = _rich(entry["observed"], fabric), entry["did"]
            state, actions = step(state, observed, now_s)
        except InputError:
            raise
        except (TypeError, LookupError, ValueError, AttributeError) as error:
            raise InputError(f"line {number} is not part of a recording: {error!r:.80}") from None
        first_s = now_s if first_s is None else first_s
        yield ReplayedStep(number, now_s - first_s, actions, _digest(actions, fabric) == did)
    if not state:
        raise InputError("it holds no recording")


def _setup(entry: Mapping[str, Any]) -> Setup:
    if entry["format"] > FORMAT:
        raise InputError(f"it has format {entry['format']}, and this release reads up to {FORMAT}; upgrade Mirrorplane")
    return _rich(entry["setup"], None)


def _digest(actions: Sequence[Action], fabric: Fabric) -> str:
    return hashlib.sha256(json.dumps(_plain(actions, fabric)).encode()).hexdigest()[:16] if actions else ""


def _plain(value: Any, fabric: Fabric | None) -> Any:
    """As JSON can hold it: a sequence is a list, and anything else of several parts is `{type: parts}`."""
    if value is None or isinstance(value, str | int | float):
        return value
    if value is fabric:
        return {"fabric": None}
    if isinstance(value, ControlSettings):
        return {"settings": value.model_dump(include=set(ControlSettings.model_fields))}
    if isinstance(value, Mapping):
        return {"dict": [_plain(item, fabric) for item in value.items()]}
    if isinstance(value, frozenset | set):
        return {"set": _plain(sorted(value), fabric)}
    if dataclasses.is_dataclass(value):
        parts = [getattr(value, field.name) for field in dataclasses.fields(value) if field.init]
        return {type(value).__name__: _plain(parts, fabric)}
    parts = [_plain(part, fabric) for part in value]
    return parts if type(value) in (tuple, list) else {type(value).__name__: parts}


def _rich(value: Any, fabric: Fabric | None) -> Any:
    if isinstance(value, list):
        return tuple(_rich(part, fabric) for part in value)
    if not isinstance(value, dict):
        return value
    [(kind, parts)] = value.items()
    match kind:
        case "fabric":
            return fabric
        case "settings":
            return ControlSettings.model_validate(parts)
        case "dict":
            return dict(_rich(parts, fabric))
        case "set":
            return frozenset(_rich(parts, fabric))
    return _TYPES[kind](*_rich(parts, fabric))

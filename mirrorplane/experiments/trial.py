"""A trial: one arm of a scenario with everything drawn from one seed. Arms of one seed meet the same draws."""

import random
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import permutations

from agents.catalogue import planners, routers
from mirrorplane.experiments.disruptions import Disruption, draw_disruptions
from mirrorplane.experiments.scenario import JobSpec, Scenario, Timed, TrafficSpec
from mirrorplane.experiments.schedule import Start
from netmodel.errors import InputError, unknown
from netmodel.fabric.model import Fabric, Pair
from netmodel.fabric.topology import Topology
from netmodel.formats.documents import DocumentError, Location
from netmodel.formats.names import names_file
from netmodel.planning.proposal import prepare
from runtime.settings import Settings

MAX_PAIRS = 20_000
MAX_DISRUPTIONS = 10_000
MAX_STREAMS = 2000


@dataclass(frozen=True, eq=False)
class PlacedJob:
    start: Start
    job: JobSpec
    hosts: tuple[str, ...]
    steps: int


@dataclass(frozen=True, eq=False)
class Stream:
    """An entry under `traffic`, between known hosts."""

    start: Start
    traffic: TrafficSpec
    pairs: tuple[tuple[str, str], ...]
    mbps: float | None


@dataclass(frozen=True)
class Trial:
    scenario: Scenario
    fabric: Fabric
    arm: str
    seed: int
    steps: int
    settings: Settings
    circuits: tuple[Pair, ...]
    """The circuits to start from, if they are not the fabric's own."""
    jobs: tuple[PlacedJob, ...]
    streams: tuple[Stream, ...]
    disruptions: tuple[Disruption, ...]

    @property
    def least_s(self) -> float:
        """How long the run lasts at least. Where nothing else counts steps, a step is a second."""
        counted = any(fault.count == "steps" for fault in self.scenario.faults)
        timed = all(stream.traffic.seconds for stream in self.streams)
        return 0 if self.jobs or self.scenario.driver or counted or timed else self.steps


def draw_trial(scenario: Scenario, fabric: Fabric, arm: str, seed: int, rehearsal: bool = False) -> Trial:
    """The trial, or an error that says which entry does not fit. A `rehearsal` draws each fault only once."""
    own = scenario.arms[arm]
    steps = own.steps or scenario.steps
    hosts = {name.lower(): name for name in fabric.host}
    switches = {name.lower(): name for name in fabric.index}
    for location, given in ((("settings",), scenario.settings), (("arms", arm, "settings"), own.settings)):
        with _blaming(location):
            _check_settings(given, hosts)
    values = scenario.settings.model_dump(exclude_unset=True) | own.settings.model_dump(exclude_unset=True)
    values |= {"fabric": scenario.fabric, "protect": _resolve("host", values.get("protect", ()), hosts)}
    with _blaming(("arms", arm, "circuits")):
        circuits = _pairs("switch", own.circuits, switches)
        topology = Topology.initial(fabric)
        topology = topology.rewired(prepare(topology, circuits)[0]) if circuits else topology

    jobs: dict[str, PlacedJob] = {}
    streams: list[Stream] = []
    disruptions: list[Disruption] = []
    for i, job in enumerate(scenario.jobs):
        with _blaming(("jobs", i)):
            start = _start(job, jobs)
            rng = random.Random(f"{seed} job {i}")
            placed = _place(job.hosts, fabric, _claims(start, jobs), rng, hosts)
            changes = own.model_dump(include={"announce", "reorder", "choose_hosts"}, exclude_none=True)
            job = job.model_copy(update=changes if job.kind else {})
            jobs[job.name] = PlacedJob(start, job, placed, own.steps or job.steps or steps)
    for i, traffic in enumerate(scenario.traffic):
        with _blaming(("traffic", i)):
            if len(streams) + traffic.count > MAX_STREAMS:
                raise InputError(f"past the limit of {MAX_STREAMS:,} bursts of traffic a run")
            link_mbps = min(fabric.rate_mbps[port] for port in fabric.trunks or fabric.rate_mbps)
            mbps = traffic.load * link_mbps if traffic.load else traffic.mbps
            rng, first = random.Random(f"{seed} traffic {i}"), _start(traffic, jobs)
            for burst in range(1 if rehearsal else traffic.count):
                pairs, delay_s = _between(traffic.pairs, fabric, rng, hosts), first.delay_s + burst * traffic.every_s
                if own.background or traffic.kind == "probes":
                    streams.append(Stream(replace(first, delay_s=delay_s), traffic, pairs, mbps))
    for i, fault in enumerate(scenario.faults):
        with _blaming(("faults", i)):
            count = steps if fault.count == "steps" else fault.count
            if len(disruptions) + count > MAX_DISRUPTIONS:
                raise InputError(f"past the limit of {MAX_DISRUPTIONS:,} faults a run")
            target = _resolve("name", fault.target, switches | (hosts if fault.kind == "link" else {}))
            named = fault.model_copy(update={"target": target, "circuits": _pairs("switch", fault.circuits, switches)})
            rng = random.Random(f"{seed} fault {i}")
            disruptions += draw_disruptions(named, _start(fault, jobs), 1 if rehearsal else count, topology, rng)
    parts = tuple(jobs.values()), tuple(streams), tuple(disruptions)
    return Trial(scenario, fabric, arm, seed, steps, Settings.model_validate(values), circuits, *parts)


@contextmanager
def _blaming(location: Location) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise DocumentError(location, f"{'.'.join(map(str, location))}: {error}") from None


def _check_settings(settings: Settings, hosts: Mapping[str, str]) -> None:
    _resolve("host", settings.protect, hosts)
    for key, known in (("router", routers), ("planner", planners)):
        name = getattr(settings, key)
        if key in settings.model_fields_set and not names_file(name) and name not in known():
            raise unknown(key, name, known())


def _resolve(kind: str, names: Iterable[str], known: Mapping[str, str]) -> tuple[str, ...]:
    """The names as the fabric spells them."""
    for name in names:
        if name.lower() not in known:
            raise unknown(kind, name, known.values())
    return tuple(known[name.lower()] for name in names)


def _pairs(kind: str, pairs: Iterable[Pair], known: Mapping[str, str]) -> tuple[Pair, ...]:
    return tuple((a, b) for a, b in (_resolve(kind, pair, known) for pair in pairs))


def _start(entry: Timed, jobs: Mapping[str, PlacedJob]) -> Start:
    if entry.after_step and not jobs:
        return Start(entry.after_step + entry.at_s)
    names = entry.after or (list(jobs)[:1] if entry.after_step else [])
    for name in names:
        if entry.after_step and entry.after_step > jobs[name].steps:
            raise InputError(f"after_step {entry.after_step} never comes: {name} has {jobs[name].steps} steps")
    return Start(entry.at_s, tuple(names), entry.after_step)


def _claims(start: Start, jobs: Mapping[str, PlacedJob]) -> Counter[str]:
    """How many earlier jobs may still be running on each host at that start, or -1 if one has just freed it."""
    finished, waited_for = set[str](), [start]
    while waited_for:
        if (link := waited_for.pop()).step is None:
            waited_for += [jobs[name].start for name in link.jobs if name not in finished]
            finished.update(link.jobs)
    busy = Counter(host for name, job in jobs.items() if name not in finished for host in job.hosts)
    return Counter({host: -1 for name in finished for host in jobs[name].hosts} | busy)


def _place(
    wanted: int | Sequence[str], fabric: Fabric, busy: Counter[str], rng: random.Random, hosts: Mapping[str, str]
) -> tuple[str, ...]:
    """Workers in random order: on the least busy hosts and, among those, in different racks."""
    if not isinstance(wanted, int):
        named = _resolve("host", wanted, hosts)
        if len(set(named)) < len(named):
            raise InputError("a job has one worker a host, but a host is listed twice")
        return named
    if wanted > len(fabric.hosts):
        raise InputError(f"{wanted} hosts are wanted, but {fabric.name} has {len(fabric.hosts)}")
    in_rack = Counter[str]()
    rank = {}
    for host in sorted(rng.sample(fabric.hosts, len(fabric.hosts)), key=lambda host: busy[host.name]):
        rank[host.name] = busy[host.name], in_rack[host.switch]
        in_rack[host.switch] += 1
    return tuple(rng.sample(sorted(rank, key=rank.__getitem__)[:wanted], wanted))


def _between(
    wanted: str | Sequence[Pair], fabric: Fabric, rng: random.Random, hosts: Mapping[str, str]
) -> tuple[Pair, ...]:
    if not isinstance(wanted, str):
        pairs = _pairs("host", wanted, hosts)
        if not pairs or len(set(pairs)) < len(pairs) or any(src == dst for src, dst in pairs):
            raise InputError("pairs lists senders with receivers: each pair once, and of two different hosts")
        return pairs
    names = list(fabric.host)
    if wanted == "racks":
        names = sorted({host.switch: host.name for host in reversed(fabric.hosts)}.values(), key=names.index)
    if len(names) < 2:
        raise InputError(f"{fabric.name} has too few hosts or racks for pairs: {wanted}")
    if wanted == "permutation":
        while True:
            pairs = tuple(zip(names, rng.sample(names, len(names)), strict=True))
            if all(src != dst for src, dst in pairs):
                return pairs
    if len(names) * (len(names) - 1) > MAX_PAIRS:
        raise InputError(f"pairs: {wanted} is past the limit of {MAX_PAIRS:,} pairs on {fabric.name}")
    return tuple(permutations(names, 2))

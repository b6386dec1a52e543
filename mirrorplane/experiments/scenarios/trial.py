"""A trial: one arm of a scenario with everything drawn from one seed. Arms of one seed meet the same draws."""

import random
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import permutations
from pathlib import Path

from agents.catalogue import planners, routers
from mirrorplane.experiments.record import Record
from mirrorplane.experiments.scenarios.announcements import announcement_of
from mirrorplane.experiments.scenarios.arm_fabric import arm_fabric, link_mbps, sprayed
from mirrorplane.experiments.scenarios.disruptions import Disruption, draw_disruptions
from mirrorplane.experiments.scenarios.scenario import MAX_ENTRIES, JobSpec, Scenario, Timed, TrafficSpec
from mirrorplane.experiments.scenarios.schedule import Start
from netmodel.errors import InputError, unknown
from netmodel.fabric.model import Fabric, Pair
from netmodel.fabric.topology import Topology
from netmodel.formats.documents import DocumentError, Location
from netmodel.formats.job_file import WORKLOAD_KEYS
from netmodel.formats.names import names_file
from netmodel.jobs.announcement import Announcement
from netmodel.jobs.job import Ring, job_on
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
    rings: tuple[Ring, ...] = ()

    @property
    def announcement(self) -> Announcement:
        """For the controller, which may be left to choose other hosts."""
        return announcement_of(self.job, len(self.hosts) if self.job.choose_hosts else self.hosts)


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

    def progress(self, record: Record, now_s: float, waiting: int) -> tuple[float, float]:
        """How much of a run is done, and how much there is. `waiting` counts what is still on its schedule."""
        if self.jobs:
            return sum(len(job.step_ends_s) for job in record.jobs.values()), sum(job.steps for job in self.jobs)
        events = len(self.streams) + len(self.disruptions)
        return (now_s, self.least_s) if self.least_s else (max(events - waiting, 0), events)


def draw_trial(scenario: Scenario, fabric: Fabric, arm: str, seed: int, rehearsal: bool = False) -> Trial:
    """The trial, or an error that says which entry does not fit. A `rehearsal` draws each fault only once.

    Jobs and traffic are drawn on `fabric`, the scenario's, so they are the same in an arm that has its own.
    """
    own = scenario.arms[arm]
    with _blaming(("arms", arm, "fabric")):
        fabric_name, own_fabric = arm_fabric(scenario, fabric, arm)
        if own.spray:
            fabric_name, own_fabric = sprayed(own_fabric, scenario)
    steps = own.steps or scenario.steps
    hosts = {name.lower(): name for name in fabric.host}
    switches = {name.lower(): name for name in own_fabric.index}
    for location, given in ((("settings",), scenario.settings), (("arms", arm, "settings"), own.settings)):
        with _blaming(location):
            _check_settings(given, hosts)
    values = scenario.settings_of(arm)
    values |= {"fabric": fabric_name, "protect": _resolve("host", values.get("protect", ()), hosts)}
    with _blaming(("arms", arm, "circuits")):
        circuits = _pairs("switch", own.circuits, switches)
        topology = Topology.initial(own_fabric)
        topology = topology.rewired(prepare(topology, circuits)[0]) if circuits else topology

    jobs: dict[str, PlacedJob] = {}
    copies: dict[str, list[str]] = {}
    streams: list[Stream] = []
    disruptions: list[Disruption] = []
    for i, job in enumerate(scenario.jobs):
        with _blaming(("jobs", i)):
            start = _start(job, jobs, copies)
            if job.workload:
                job = JobSpec.model_validate(
                    job.model_dump(exclude=set(WORKLOAD_KEYS)) | job.workload_keys(Path()).keys
                )
            rng = random.Random(f"{seed} job {i}")
            changes = own.model_dump(include={"announce", "reorder", "choose_hosts", "flexible"}, exclude_none=True)
            copies[job.name] = _copies(job, fabric, _claims(start, jobs))
            for name in copies[job.name]:
                if name in jobs or len(jobs) == MAX_ENTRIES:
                    raise InputError(f"with all copies, jobs need names of their own and are at most {MAX_ENTRIES:,}")
                placed = _place(job, fabric, _claims(start, jobs), rng, hosts)
                one = job.model_copy(update={"name": name} | (changes if job.described else {}))
                one = one.model_copy(update={"announce": one.announce or one.flexible})
                jobs[name] = PlacedJob(start, one, placed, own.steps or job.steps or steps)
            if job.described and rehearsal:
                job_on(own_fabric, announcement_of(job, placed))
    for i, traffic in enumerate(scenario.traffic):
        with _blaming(("traffic", i)):
            if len(streams) + traffic.count > MAX_STREAMS:
                raise InputError(f"past the limit of {MAX_STREAMS:,} bursts of traffic a run")
            mbps = traffic.load * link_mbps(fabric) if traffic.load else traffic.mbps
            rng, first = random.Random(f"{seed} traffic {i}"), _start(traffic, jobs, copies)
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
            start = _start(fault, jobs, copies)
            disruptions += draw_disruptions(named, start, 1 if rehearsal else count, topology, rng)
    parts = tuple(jobs.values()), tuple(streams), tuple(disruptions)
    return Trial(scenario, own_fabric, arm, seed, steps, Settings.model_validate(values), circuits, *parts)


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


def _copies(job: JobSpec, fabric: Fabric, busy: Counter[str]) -> list[str]:
    """The names of the jobs that the entry stands for."""
    if job.copies == 1 or not isinstance(job.hosts, int):
        return [job.name]
    free = sum(busy[host] <= 0 for host in fabric.servers)
    return [f"{job.name}-{i + 1}" for i in range(max(1, free // job.hosts) if job.copies == "fill" else job.copies)]


def _start(entry: Timed, jobs: Mapping[str, PlacedJob], copies: Mapping[str, list[str]]) -> Start:
    if entry.after_step and not jobs:
        return Start(entry.after_step + entry.at_s)
    names = [copy for name in entry.after for copy in copies[name]] or (list(jobs)[:1] if entry.after_step else [])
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
    job: JobSpec, fabric: Fabric, busy: Counter[str], rng: random.Random, hosts: Mapping[str, str]
) -> tuple[str, ...]:
    """Workers in random order: on the least busy hosts and, among those, in different racks, unless `packed`."""
    if not isinstance(wanted := job.hosts, int):
        named = _resolve("host", wanted, hosts)
        if len(set(named)) < len(named):
            raise InputError("a job has one worker a host, but a host is listed twice")
        return named
    servers = [nics[0] for nics in fabric.servers.values()]
    if wanted > len(servers):
        raise InputError(f"{wanted} hosts are wanted, but {fabric.name} has {len(servers)}")
    if job.packed:
        order = {rack: i for i, rack in enumerate(rng.sample(fabric.tors, len(fabric.tors)))}
        return tuple(sorted(fabric.servers, key=lambda name: (busy[name], order[fabric.host[name].switch]))[:wanted])
    in_rack = Counter[str]()
    rank = {}
    for host in sorted(rng.sample(servers, len(servers)), key=lambda host: busy[host.name]):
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

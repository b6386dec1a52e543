"""The scenario file: a fabric, what runs on it, what goes wrong, and the arms to compare."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from mirrorplane.experiments.costs import Prices
from netmodel.control.settings import ControlSettings
from netmodel.errors import InputError, unknown
from netmodel.fabric.builtin import KINDS
from netmodel.formats.documents import DocumentError, Location, Strict, check_format, words
from netmodel.formats.job_file import JobSource
from runtime.settings import Settings
from topo.options import EquipmentOptions

FORMAT = 1
MAX_STEPS = 100_000
MAX_REPEATS = 1000
MAX_ENTRIES = 1000
MAX_SECONDS = 86_400

DECISIONS = frozenset(ControlSettings.model_fields)
"""The settings that a scenario may give. The rest, such as addresses, belong to the lab that it runs in."""

SECTIONS = ("jobs", "traffic", "faults")
SERVICES = ("controller", "agent", "collector", "ocs")


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def names_in(text: str, known: Collection[str]) -> list[str]:
    """The names in a list that is written as text. Commas and spaces part them, but not inside a known name."""
    if text.strip() in known:
        return [text.strip()]
    return [name for part in text.split(",") for name in ([part.strip()] if part.strip() in known else part.split())]


def named_values(values: Sequence[Any] | Mapping[str, Any]) -> Mapping[str, Any]:
    """The values of a swept key. One that was given no name is named by its text, or else by its number."""
    if isinstance(values, Mapping):
        return values
    return {str(i if isinstance(value, list | dict) else value): value for i, value in enumerate(values, 1)}


def _argv(value: Any) -> Any:
    return ("sh", "-c", value) if isinstance(value, str) else value


def _decisions_only(settings: Settings) -> Settings:
    for key in sorted(settings.model_fields_set - DECISIONS):
        raise InputError(f"{key} cannot be set here; choose from {', '.join(sorted(DECISIONS))}")
    return settings


AnyCase = BeforeValidator(_lower)
Names = Annotated[tuple[str, ...], BeforeValidator(words)]
Two = Annotated[tuple[str, str], BeforeValidator(words)]
Steps = Annotated[int, Field(ge=1, le=MAX_STEPS)]
Seconds = Annotated[float, Field(gt=0, le=MAX_SECONDS)]
Connections = Annotated[int, Field(ge=1, le=64)]
Decisions = Annotated[Settings, AfterValidator(_decisions_only)]


class Timed(Strict):
    """Begins `at_s` after the run does, or after the jobs named in `after` finish or pass `after_step`."""

    at_s: float = Field(0.0, ge=0, le=MAX_SECONDS)
    after: Names = ()
    after_step: int | None = Field(None, ge=1)


class JobSpec(Timed, JobSource):
    """It takes every key of a job file. A number of `hosts` is how many to draw from the seed."""

    name: str = Field("job", min_length=1)
    kind: Annotated[Literal["dml", "llm", "ring", "tree", "broadcast", "pipeline", "all-to-all"] | None, AnyCase] = None
    """With a `command`, this only tells the simulator what the command is like."""
    command: Annotated[tuple[str, ...], BeforeValidator(_argv)] = ()
    copies: Annotated[Annotated[int, Field(ge=1, le=MAX_ENTRIES)] | Literal["fill"], AnyCase] = 1
    """How many such jobs run side by side. `fill` is as many as the fabric has hosts for."""
    packed: bool = False
    """Whether drawn hosts fill whole racks, with neighbouring ranks in one rack. Otherwise they are scattered."""
    steps: Steps | None = None
    megabytes: float = Field(0.5, gt=0, le=1e9)
    data: str | None = None
    announce: bool = False
    choose_hosts: bool = False
    """This and `reorder` say what the controller may do with a job that is announced."""

    @property
    def described(self) -> bool:
        """Whether it says what it sends."""
        return bool(self.kind or self.groups or self.parallel or self.workload)

    @property
    def trains(self) -> bool:
        """Whether a live run trains a model over gloo. Other jobs only send their bytes."""
        on_gloo = self.library != "nccl" and self.transport != "roce" and self.local_ranks == 1 and not self.overlap_s
        return self.kind in ("dml", "llm") and on_gloo and not self.command and not self.flexible

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if not self.described and not self.command:
            raise InputError("a job needs a kind, such as ring, or groups, parallel and model, a workload or a command")
        if self.kind not in (None, "llm") and self.size * self.local_ranks < 2:
            raise InputError("a job needs at least two hosts, or one if it is only a command")
        if (self.copies != 1 or self.packed) and not isinstance(self.hosts, int):
            raise InputError("copies and packed are for hosts that are drawn, so give their number and not their names")
        if self.data and self.kind != "dml":
            raise InputError("only a dml job reads data")
        if self.kind == "dml" and self.connections > 1:
            raise InputError("a dml job has one connection between two workers")
        if self.kind and not (self.kind == "llm") == bool(self.parallel) == bool(self.model):
            raise InputError("an llm job takes parallel and model, and the other kinds take neither")
        if self.kind and (self.groups or self.workload):
            raise InputError("groups or a workload stand for a kind; give only one or the other")
        if (self.announce or self.flexible) and not self.described:
            raise InputError("to announce a command, give the job a kind that is like it")
        return self


class TrafficSpec(Timed):
    kind: Annotated[Literal["udp", "tcp", "probes"], AnyCase]
    pairs: Annotated[tuple[Two, ...] | Literal["all", "racks", "permutation"], AnyCase] = "racks"
    mbps: float | None = Field(None, gt=0, le=10_000)
    load: float | None = Field(None, gt=0, le=10)
    """The rate as a part of a link between switches. TCP that is given a rate is paced."""
    connections: Connections = 1
    interval_ms: float = Field(5.0, ge=1, le=10_000)
    seconds: Seconds | None = None
    count: int = Field(1, ge=1, le=MAX_ENTRIES)
    every_s: Seconds = 1.0

    @model_validator(mode="after")
    def _one_rate(self) -> Self:
        rates = (self.mbps is not None) + (self.load is not None)
        if rates not in {"udp": (1,), "tcp": (0, 1), "probes": (0,)}[self.kind]:
            raise InputError("udp takes either mbps or load, tcp may take one of them, and probes take neither")
        if self.kind == "probes" and self.connections > 1:
            raise InputError("probes take no connections")
        if self.count > 1 and (self.seconds or MAX_SECONDS) > self.every_s:
            raise InputError("traffic that recurs needs seconds, and no more than every_s")
        return self


class FaultSpec(Timed):
    """An entry under `faults`. What it leaves open is drawn from the seed, anew for each of its `count`."""

    kind: Annotated[Literal["link", "switch", "rewire", "controller", "agent", "collector", "ocs"], AnyCase]
    target: Names = ()
    circuits: tuple[Two, ...] = ()
    seconds: Seconds | None = None
    count: Annotated[Steps | Literal["steps"], AnyCase] = 1
    every_s: Seconds = 1.0

    @model_validator(mode="after")
    def _fitting(self) -> Self:
        if self.target and len(self.target) != {"link": 2, "switch": 1}.get(self.kind):
            raise InputError("a link's target is its two ends, a switch's its name; other kinds have none")
        if (self.circuits and self.kind != "rewire") or (self.seconds and self.kind == "rewire"):
            raise InputError("only a rewire takes circuits, and it takes no seconds")
        if self.count != 1 and self.kind != "rewire" and (self.seconds or MAX_SECONDS) >= self.every_s:
            raise InputError("a fault that recurs needs seconds, and fewer than every_s")
        return self


class Arm(Strict):
    fabric: str | None = None
    """In place of the scenario's. A kind alone, such as `leafspine`, has as many racks and uplinks as that."""
    equal_cost: bool = False
    """Whether that kind has the fewest uplinks with which it costs no less than the scenario's fabric."""
    spray: bool = False
    """Whether a leaf-spine or fat tree spreads every flow evenly over all uplinks, which no routing can better."""
    settings: Decisions = Settings.model_validate({})
    equipment: EquipmentOptions = EquipmentOptions()
    circuits: tuple[Two, ...] = ()
    background: bool = True
    """Whether the UDP and bulk TCP traffic runs."""
    steps: Steps | None = None
    announce: bool | None = None
    reorder: bool | None = None
    choose_hosts: bool | None = None
    flexible: bool | None = None
    """If set, these four hold for every job that says what it sends."""
    description: str = ""

    @model_validator(mode="after")
    def _sized_once(self) -> Self:
        if self.equal_cost and _lower(self.fabric) not in KINDS:
            raise InputError(f"equal_cost chooses the fabric's size, so give only its kind: {', '.join(KINDS)}")
        return self


class Scenario(Strict):
    format: Annotated[int, check_format(FORMAT)] = FORMAT
    name: str = ""
    description: str = ""
    fabric: str = "paper"
    prices: str | Prices = "400g"
    """A built-in price list, a file, or the prices themselves."""
    seed: int = Field(0, ge=0)
    repeats: int = Field(1, ge=1, le=MAX_REPEATS)
    steps: Steps = 20
    """Of each job. With no jobs: how often faults recur, or else the seconds that a run lasts."""
    limit_s: Seconds = 3600
    congestion_control: Annotated[str | None, AnyCase] = Field(None, pattern=r"^\w{1,15}$")
    settings: Decisions = Settings.model_validate({})
    equipment: EquipmentOptions = EquipmentOptions()
    jobs: tuple[JobSpec, ...] = Field((), max_length=MAX_ENTRIES)
    traffic: tuple[TrafficSpec, ...] = Field((), max_length=MAX_ENTRIES)
    faults: tuple[FaultSpec, ...] = Field((), max_length=MAX_ENTRIES)
    arms: dict[str, Annotated[Arm, BeforeValidator(lambda arm: arm or {})]] = Field(
        {"default": Arm()}, min_length=1, max_length=MAX_ENTRIES
    )
    baseline: str | None = None
    """The arm that the others are compared with. Unset: the first."""
    decide_by: Annotated[Literal["step_s", "job_s", "tcp_mbps", "udp_mbps", "gap_ms", "loss_pct"] | None, AnyCase] = (
        None
    )
    """The metric that names the winner. Unset: the one that suits what runs."""
    predict: bool = False
    """Whether each live run is also simulated, to measure the simulator's error."""
    driver: str | None = Field(None, pattern=r"^[\w.]+:\w+$")
    sweep: dict[str, Annotated[list[Any] | dict[str, Any], BeforeValidator(words), Field(min_length=1)]] = Field({})
    """For each key, its values, which may have names. The scenario is run for every combination."""

    @model_validator(mode="before")
    @classmethod
    def _whole_names(cls, given: Any) -> Any:
        """`after` may name a job whose name has spaces."""
        if not isinstance(given, dict) or not isinstance(jobs := given.get("jobs"), list | tuple):
            return given
        known = [str(job.get("name")) if isinstance(job, dict) else getattr(job, "name", "") for job in jobs]

        def whole(entry: Any) -> Any:
            as_text = isinstance(entry, dict) and isinstance(entry.get("after"), str)
            return entry | {"after": names_in(entry["after"], known)} if as_text else entry

        return given | {
            key: list(map(whole, given[key])) for key in SECTIONS if isinstance(given.get(key), list | tuple)
        }

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not (self.jobs or self.traffic or self.driver or self.sweep.keys() & {"jobs", "traffic"}):
            raise InputError("nothing to run: give jobs or traffic")
        if self.baseline is not None and self.baseline not in self.arms:
            raise DocumentError(("baseline",), str(unknown("arm", self.baseline, self.arms)))
        earlier: dict[str, JobSpec] = {}
        for location, entry in self.entries():
            for name in entry.after:
                if name not in earlier:
                    raise DocumentError((*location, "after"), str(unknown("earlier job", name, earlier)))
            if isinstance(entry, JobSpec):
                if entry.name in earlier:
                    raise DocumentError(location, f"two jobs are named {entry.name!r}; give each a name of its own")
                if entry.after_step and not earlier:
                    raise DocumentError((*location, "after_step"), "the first job has no other job's step to wait for")
                earlier[entry.name] = entry
        return self

    def equipment_of(self, arm: str) -> EquipmentOptions:
        given = (one.model_dump(exclude_unset=True) for one in (self.equipment, self.arms[arm].equipment))
        return EquipmentOptions(**next(given) | next(given))

    def settings_of(self, arm: str) -> dict[str, Any]:
        """Those that are given. The arm's prevail."""
        return self.settings.model_dump(exclude_unset=True) | self.arms[arm].settings.model_dump(exclude_unset=True)

    def entries(self) -> Iterator[tuple[Location, Timed]]:
        for section in SECTIONS:
            yield from (((section, i), entry) for i, entry in enumerate(getattr(self, section)))

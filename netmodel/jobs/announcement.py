"""What a job says about itself: the body of `POST /api/jobs`."""

import re
from collections import Counter
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from mirrorplane_client.host_lists import expand
from netmodel.errors import InputError
from netmodel.fabric.model import MAX_NICS
from netmodel.formats.documents import Checked, words

MAX_RANKS = 16_384
MAX_GROUPS = 16_384
MAX_CONNECTIONS = 1024
MAX_RINGS = 32

Count = Annotated[int, Field(ge=1, le=MAX_RANKS)]
Connections = Annotated[int, Field(ge=1, le=MAX_CONNECTIONS)]
Pattern = Literal["ring", "tree", "broadcast", "pipeline", "send", "all-to-all"]
Library = Literal["nccl", "gloo"]
Transport = Literal["tcp", "roce"]

_SUFFIXES = {"k": 1e3, "m": 1e6, "b": 1e9, "g": 1e9, "t": 1e12}


def _hosts(value: Any) -> Any:
    if isinstance(value, bool):
        raise InputError("give a list of hosts, or how many to choose")
    if isinstance(value, list | tuple) and any(isinstance(item, str) and "[" in item for item in value):
        value = ",".join(map(str, value))
    if not isinstance(value, str):
        return value
    return int(value) if value.strip().isdecimal() else expand(value)


def _keyword(value: Any) -> Any:
    return "-".join(value.lower().replace("_", " ").split()) if isinstance(value, str) else value


def _abbreviated(value: Any) -> Any:
    """7B is seven thousand million."""
    found = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*([kmbgt])\s*", value.lower()) if isinstance(value, str) else None
    return float(found[1]) * _SUFFIXES[found[2]] if found else value


def _printable(name: str) -> str:
    if not name.isprintable() or not name.strip(". "):
        raise InputError("a job's name must be printable, and more than dots and spaces")
    return name


def _refuse_repeats(kind: str, items: tuple[object, ...], advice: str = "") -> None:
    for item, count in Counter(items).items():
        if count > 1:
            raise InputError(f"{kind} {item} is repeated{advice}")


Hosts = Annotated[int | tuple[str, ...], BeforeValidator(_hosts)]
_Port = Annotated[int, Field(ge=1, le=65_535)]
_Parameters = Annotated[float, BeforeValidator(_abbreviated), Field(ge=0, le=1e15)]


class Group(Checked):
    """One collective operation of each step, or several of one kind added up."""

    kind: Annotated[Pattern, BeforeValidator(_keyword)]
    ranks: Annotated[tuple[Annotated[int, Field(ge=0, lt=MAX_RANKS)], ...], BeforeValidator(words)] = Field(
        min_length=2, max_length=MAX_RANKS, description="As in the process group. A send or broadcast leaves the first"
    )
    megabytes: float = Field(gt=0, le=1e9, description="The tensor that is reduced, passed on, or dealt out")
    phase: str = Field(default="0", max_length=64, description="Groups of one phase send at once. Phases take turns")
    connections: Connections | None = Field(default=None, description="Unset: the job's")
    flexible: bool | None = Field(default=None, description="For a ring. Unset: as the job is")
    ports: tuple[tuple[tuple[int, int, _Port, _Port], ...], ...] = Field(
        default=(), max_length=MAX_RINGS, description="For its kth ring: senders and receivers, each with their ports"
    )

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        _refuse_repeats("rank", self.ranks)
        if self.flexible and self.kind != "ring":
            raise InputError(f"only a ring can be flexible, and this is a {self.kind}")
        if self.kind == "send" and len(self.ranks) != 2:
            raise InputError(f"a send has two ranks, its sender and its receiver, not {len(self.ranks)}")
        return self


class Parallelism(Checked):
    """Ranks are numbered as in Megatron: tensor parallelism fastest, then context, data, and the pipeline's stages."""

    dp: Count = 1
    pp: Count = 1
    tp: Count = 1
    cp: Count = 1
    ep: Count = Field(default=1, description="A stage's experts are spread over this many of its ranks")
    etp: Count | None = Field(default=None, description="Each expert is split over this many. Unset: tp, if that fits")
    vpp: Count = Field(default=1, description="The virtual stages of each rank, in an interleaved schedule")
    sequence_parallel: bool | None = Field(default=None, description="Unset: only with experts, which need it")
    distributed_optimizer: bool = Field(default=True, description="Gradients are scattered, and weights gathered")

    @property
    def ranks(self) -> int:
        return self.stage_ranks * self.pp

    @property
    def stage_ranks(self) -> int:
        return self.dp * self.cp * self.tp

    @property
    def splits_sequences(self) -> bool:
        """Whether each rank of a tp group holds only its share of the tokens between layers."""
        return self.ep > 1 if self.sequence_parallel is None else self.sequence_parallel

    @property
    def expert_tp(self) -> int:
        return self.etp or (1 if self.dp * self.cp % self.ep else self.tp)

    @model_validator(mode="after")
    def _fitting(self) -> Self:
        if self.stage_ranks % (self.ep * self.expert_tp):
            sizes = f"ep {self.ep}" + (f" by etp {self.etp}" if self.etp else "")
            raise InputError(f"{sizes} does not divide the {self.stage_ranks:,} ranks of a pipeline stage")
        if self.ranks > MAX_RANKS:
            raise InputError(f"{self.ranks:,} ranks are past the limit of {MAX_RANKS:,}")
        return self


class ModelSizes(Checked):
    """A transformer, as far as its traffic depends on it."""

    parameters: _Parameters = Field(gt=0, description="All of them, the experts' too. 7B is 7e9")
    hidden: int = Field(ge=1, le=10**7)
    layers: int = Field(ge=1, le=10**5)
    sequence: int = Field(ge=1, le=10**9)
    microbatch: int = Field(default=1, ge=1, le=10**7, description="Sequences in one microbatch")
    microbatches: int = Field(default=1, ge=1, le=10**6, description="Of each replica in one step")
    top_k: int = Field(default=1, ge=1, le=1024, description="Experts that each token visits")
    bytes_per_value: float = Field(default=2, gt=0, le=16)
    gradient_bytes: float = Field(default=4, gt=0, le=16, description="Of a gradient's value as it is reduced")
    expert_parameters: _Parameters | None = Field(default=None, description="Unset: with ep, all but the attention's")
    kv_hidden: int | None = Field(default=None, ge=1, le=10**7, description="The width of the keys. Unset: hidden")

    @model_validator(mode="after")
    def _within_the_whole(self) -> Self:
        if (self.expert_parameters or 0) > self.parameters:
            raise InputError("expert_parameters are among the parameters, so they cannot be more")
        return self


class JobKeys(Checked):
    """What announcements, job files and scenarios all say of a job."""

    hosts: Hosts = Field(description="Servers by rank, or how many to choose")
    reorder: bool = Field(default=False, description="Whether ranks may be reassigned among those hosts")
    compute_s: float = Field(default=0.0, ge=0, le=86_400, description="The part of a step in which nothing is sent")
    overlap_s: float = Field(default=0.0, ge=0, le=86_400, description="Computing that goes on while it sends")
    groups: tuple[Group, ...] = Field(default=(), max_length=MAX_GROUPS)
    parallel: Parallelism | None = Field(default=None, description="With `model`, it stands for `groups`")
    model: ModelSizes | None = None
    ranks_per_host: Count | None = Field(default=None, description="Unset: 1, or what `parallel` implies")
    nics: int | None = Field(default=None, ge=1, le=MAX_NICS, description="That it uses on each host. Unset: all")
    connections: Connections = Field(default=1, description="From each sender to each receiver")
    library: Annotated[Library | None, BeforeValidator(_keyword)] = None
    transport: Annotated[Transport | None, BeforeValidator(_keyword)] = None
    flexible: bool = Field(default=False, description="Whether the controller chooses how its rings run")
    max_rings: int = Field(default=MAX_RINGS, ge=1, le=MAX_RINGS, description="For each flexible group")
    keeps_rings: bool = Field(default=False, description="Whether it cannot change its rings once it has started")
    lease_s: float | None = Field(default=None, ge=1, le=86_400, description="It is withdrawn if not renewed by then")

    @property
    def size(self) -> int:
        """The number of hosts."""
        return self.hosts if isinstance(self.hosts, int) else len(self.hosts)

    @property
    def local_ranks(self) -> int:
        """How many consecutive ranks share a host."""
        return self.ranks_per_host or (max(1, self.parallel.ranks // self.size) if self.parallel else 1)


class Announcement(JobKeys):
    name: Annotated[str, AfterValidator(_printable)] = Field(min_length=1, max_length=200)
    aliases: dict[str, tuple[str, ...]] = Field(
        default={}, description="Other names and addresses of hosts, to try where the fabric does not know the first"
    )

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if not 1 <= self.size <= MAX_RANKS:
            raise InputError(f"a job has 1 to {MAX_RANKS:,} hosts, not {self.size:,}")
        if not isinstance(self.hosts, int):
            _refuse_repeats("host", self.hosts, "; for several ranks on a host, set ranks_per_host")
        if bool(self.groups) == bool(self.parallel) or bool(self.parallel) != bool(self.model):
            raise InputError("give either groups, or parallel and model")
        ranks = self.size * self.local_ranks
        if self.parallel and self.parallel.ranks != ranks:
            raise InputError(f"the {self.parallel.ranks} ranks of parallel do not fill {self.size} hosts evenly")
        highest = max((max(group.ranks) for group in self.groups), default=0)
        if highest >= ranks:
            raise InputError(f"there is no rank {highest}: {self.size} hosts hold ranks 0 to {ranks - 1}")
        return self

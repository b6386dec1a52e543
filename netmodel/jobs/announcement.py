"""What a job says about itself: the body of `POST /api/jobs`."""

from collections import Counter
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from netmodel.errors import InputError
from netmodel.formats.documents import Strict

MAX_RANKS = 16_384
MAX_GROUPS = 16_384
MAX_CONNECTIONS = 1024

Count = Annotated[int, Field(ge=1, le=MAX_RANKS)]
Pattern = Literal["ring", "pipeline", "all-to-all"]


def _listed(value: Any) -> Any:
    return value.replace(",", " ").split() if isinstance(value, str) else value


def _hosts(value: Any) -> Any:
    if isinstance(value, bool):
        raise InputError("give a list of hosts, or how many to choose")
    return int(value) if isinstance(value, str) and value.strip().isdecimal() else _listed(value)


def _keyword(value: Any) -> Any:
    return "-".join(value.lower().replace("_", " ").split()) if isinstance(value, str) else value


def _printable(name: str) -> str:
    if not name.isprintable() or not name.strip(". "):
        raise InputError("a job's name must be printable, and more than dots and spaces")
    return name


def _refuse_repeats(kind: str, items: tuple[object, ...], advice: str = "") -> None:
    for item, count in Counter(items).items():
        if count > 1:
            raise InputError(f"{kind} {item} is repeated{advice}")


class Group(Strict):
    """One collective operation of each step, or several of one kind added up."""

    kind: Annotated[Pattern, BeforeValidator(_keyword)]
    ranks: Annotated[tuple[Annotated[int, Field(ge=0, lt=MAX_RANKS)], ...], BeforeValidator(_listed)] = Field(
        min_length=2, max_length=MAX_RANKS, description="In a ring, each sends to the one before it, as in gloo"
    )
    megabytes: float = Field(gt=0, le=1e9, description="The tensor that is reduced, passed each way, or dealt out")
    phase: str = Field(default="0", max_length=64, description="Groups of one phase send at once. Phases take turns")
    connections: int = Field(default=1, ge=1, le=MAX_CONNECTIONS, description="From each sender to each receiver")

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        _refuse_repeats("rank", self.ranks)
        return self


class Parallelism(Strict):
    """Ranks are numbered as in Megatron: tensor parallelism fastest, then data, then the pipeline's stages."""

    dp: Count = 1
    pp: Count = 1
    tp: Count = 1
    ep: Count = Field(default=1, description="Experts are spread over this many of the data-parallel ranks")

    @property
    def ranks(self) -> int:
        return self.dp * self.pp * self.tp

    @model_validator(mode="after")
    def _fitting(self) -> Self:
        if self.dp % self.ep:
            raise InputError(f"ep must divide dp, since experts reuse its ranks: {self.ep} does not divide {self.dp}")
        if self.ranks > MAX_RANKS:
            raise InputError(f"{self.ranks:,} ranks are past the limit of {MAX_RANKS:,}")
        return self


class ModelSizes(Strict):
    """A transformer, as far as its traffic depends on it."""

    parameters: float = Field(gt=0, le=1e15, description="Those whose gradients are reduced over all of dp")
    hidden: int = Field(ge=1, le=10**7)
    layers: int = Field(ge=1, le=10**5)
    sequence: int = Field(ge=1, le=10**9)
    microbatch: int = Field(default=1, ge=1, le=10**7, description="Sequences in one microbatch")
    microbatches: int = Field(default=1, ge=1, le=10**6, description="Of each replica in one step")
    top_k: int = Field(default=1, ge=1, le=1024, description="Experts that each token visits")
    bytes_per_value: float = Field(default=2, gt=0, le=16)


class Announcement(Strict):
    name: Annotated[str, AfterValidator(_printable)] = Field(min_length=1, max_length=200)
    hosts: Annotated[int | tuple[str, ...], BeforeValidator(_hosts)] = Field(
        description="By rank, or how many to choose"
    )
    reorder: bool = Field(default=False, description="Whether ranks may be reassigned among those hosts")
    compute_s: float = Field(default=0.0, ge=0, le=86_400, description="The part of a step in which nothing is sent")
    groups: tuple[Group, ...] = Field(default=(), max_length=MAX_GROUPS)
    parallel: Parallelism | None = Field(default=None, description="With `model`, it stands for `groups`")
    model: ModelSizes | None = None
    ranks_per_host: Count | None = Field(default=None, description="Unset: 1, or what `parallel` implies")
    connections: int = Field(default=1, ge=1, le=MAX_CONNECTIONS, description="For the groups of `parallel`")
    transport: Annotated[Literal["tcp", "roce"], BeforeValidator(_keyword)] = "tcp"

    @property
    def size(self) -> int:
        """The number of hosts."""
        return self.hosts if isinstance(self.hosts, int) else len(self.hosts)

    @property
    def local_ranks(self) -> int:
        """How many consecutive ranks share a host."""
        return self.ranks_per_host or (max(1, self.parallel.ranks // self.size) if self.parallel else 1)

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
        if (highest := max((max(group.ranks) for group in self.groups), default=0)) >= ranks:
            raise InputError(f"there is no rank {highest}: {self.size} hosts hold ranks 0 to {ranks - 1}")
        return self

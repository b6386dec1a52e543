"""A job from any source: a job file, a workload file, or profiler traces.

A job file has the keys of an announcement, where a workload file or traces may stand for its groups.
"""

import math
import re
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

from pydantic import Field, ValidationError, model_validator

from netmodel.errors import InputError, explain
from netmodel.formats.documents import check_format, read_document
from netmodel.formats.profiler_traces import Profile, is_profile
from netmodel.formats.workload_files import read_workload
from netmodel.jobs.announcement import MAX_RANKS, Announcement, Count, Hosts, JobKeys

FORMAT = 1

WORKLOAD_KEYS = frozenset({"workload", "scale", "ranks", "ep", "vpp", "dp"})

_WORKLOAD_SUFFIXES = (".csv", ".tsv", ".txt")
_GPUS_PER_SERVER = 8


class WorkloadKeys(NamedTuple):
    keys: dict[str, Any]
    """Of an announcement."""
    measured_step_s: float | None = None
    notes: tuple[str, ...] = ()
    """What had to be inferred."""


class SourcedJob(NamedTuple):
    announcement: Announcement
    measured_step_s: float | None = None
    notes: tuple[str, ...] = ()


class JobSource(JobKeys):
    """A job in a file of its own, or in a scenario."""

    workload: str | None = Field(default=None, pattern=r"^[^\x00]+$")
    scale: float = Field(default=1.0, gt=0, le=1e9)
    ranks: Count | None = None
    ep: Count | None = None
    vpp: Count | None = None
    dp: Count | None = None
    measured_step_s: float | None = Field(default=None, ge=0)
    """Where it was traced. Nothing is worked out from it."""

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        extra = [key for key in sorted(WORKLOAD_KEYS) if getattr(self, key) != JobSource.model_fields[key].default]
        if self.workload is None and extra:
            raise InputError(f"{extra[0]} is only for a workload file or a trace")
        if self.workload and (self.groups or self.parallel or self.model):
            raise InputError("a workload file stands for groups, parallel and model; give only one or the other")
        if self._has_hosts and not 1 <= self.size <= MAX_RANKS:
            raise InputError(f"a job has 1 to {MAX_RANKS:,} hosts, not {self.size:,}")
        return self

    @property
    def _has_hosts(self) -> bool:
        return "hosts" in self.model_fields_set

    def workload_keys(self, folder: Path, usual_ranks_per_host: int | None = None) -> WorkloadKeys:
        """Those that its workload stands for, with the ranks dealt out to the hosts in order."""
        if self.workload is None:
            return WorkloadKeys({}, self.measured_step_s)
        path = folder / self.workload
        if is_profile(path):
            return self._from_traces(path, usual_ranks_per_host)
        if self.dp:
            raise InputError("dp is only for a trace; a workload file has its own")
        filled = self.ranks_per_host * self.size if self.ranks_per_host and self._has_hosts else None
        workload = read_workload(path, self.ranks or filled, self.ep, self.vpp)
        seats, notes = self._seats(workload.ranks, usual_ranks_per_host or _GPUS_PER_SERVER)
        return WorkloadKeys(seats | self._scaled(workload.groups, workload.compute_s, 0.0), notes=notes)

    def _from_traces(self, path: Path, usual_ranks_per_host: int | None) -> WorkloadKeys:
        if self.ep or self.vpp:
            raise InputError("ep and vpp are only for a workload file; a trace shows its own groups")
        profile = Profile(path, self.ranks, self.dp)
        seats, notes = self._seats(profile.ranks, usual_ranks_per_host or profile.usual_ranks_per_host)
        keys = (
            seats | self._scaled(*profile.job(seats["ranks_per_host"])) | {"library": self.library or profile.library}
        )
        return WorkloadKeys(keys, self.scale * round(profile.measured_step_s, 6), (*profile.notes, *notes))

    def _seats(self, ranks: int, usual_ranks_per_host: int) -> tuple[dict[str, Any], tuple[str, ...]]:
        """The keys that say where the ranks are, and a note if that is a guess."""
        if not self._has_hosts:
            each = min(self.ranks_per_host or usual_ranks_per_host, ranks)
            notes = () if self.ranks_per_host else (f"Each host is taken to hold {each} of the {ranks:,} ranks.",)
            return {"hosts": math.ceil(ranks / each), "ranks_per_host": each}, notes
        if self.ranks_per_host and self.ranks_per_host * self.size != ranks:
            raise InputError(f"{ranks:,} ranks are not {self.size:,} hosts of {self.ranks_per_host:,} each")
        if ranks % self.size:
            counts = ", ".join(str(count) for count in range(1, ranks + 1) if ranks % count == 0)
            raise InputError(f"{ranks:,} ranks do not fill {self.size:,} hosts evenly; these would do: {counts}")
        return {"ranks_per_host": ranks // self.size}, ()

    def _scaled(self, groups: tuple[Any, ...], compute_s: float, overlap_s: float) -> dict[str, Any]:
        """The file's own times replace the workload's."""
        times = {"compute_s": compute_s, "overlap_s": overlap_s}
        times |= {key: getattr(self, key) for key in times if key in self.model_fields_set}
        scaled = [dict(group) | {"megabytes": self.scale * group.megabytes} for group in groups]
        return {key: self.scale * seconds for key, seconds in times.items()} | {"groups": scaled}


class _JobFile(JobSource):
    format: Annotated[int, check_format(FORMAT)] = FORMAT
    name: str = ""
    hosts: Hosts = 0

    @model_validator(mode="after")
    def _described(self) -> Self:
        if not (self.groups or self.parallel or self.model or self.workload):
            raise InputError("give groups, or parallel and model, or a workload file")
        if not self.workload and not self._has_hosts:
            raise InputError("hosts is missing")
        return self


def read_job(path: Path, **keys: Any) -> Announcement:
    """The job in a file or a folder of traces. Keys such as `hosts` replace the file's own, unless they are None."""
    return read_source(Path(path), **keys).announcement


def read_source(path: Path, usual_ranks_per_host: int | None = None, **keys: Any) -> SourcedJob:
    """`usual_ranks_per_host` is for a workload or a trace whose hosts are not given."""
    if path.suffix.lower() in _WORKLOAD_SUFFIXES or is_profile(path):
        own, folder = {"workload": str(path)}, Path()
    else:
        written = read_document(path, _JobFile)
        own, folder = {key: getattr(written, key) for key in written.model_fields_set}, path.parent
    try:
        file = _JobFile.model_validate(own | {key: value for key, value in keys.items() if value is not None})
        workload = file.workload_keys(folder, usual_ranks_per_host)
        given = {key: getattr(file, key) for key in JobKeys.model_fields if key in file.model_fields_set}
        announcement = Announcement.model_validate(given | workload.keys | {"name": file.name or _name(path)})
    except (InputError, ValidationError) as error:
        cause = explain(error) if isinstance(error, ValidationError) else str(error)
        raise InputError(cause if cause.startswith(str(path)) else f"{path}: {cause}") from None
    return SourcedJob(announcement, workload.measured_step_s, workload.notes)


def keys_for(path: Path, keys: dict[str, Any]) -> dict[str, Any]:
    """Those of `ranks`, `ep` and `dp` that this kind of source takes."""
    taken = ("ranks", "ep") if path.suffix.lower() in _WORKLOAD_SUFFIXES else ("dp",) if is_profile(path) else ()
    return {key: value for key, value in keys.items() if key in taken}


def _name(path: Path) -> str:
    if path.is_dir():
        return path.resolve().name
    return re.sub(r"(\.pt)?(\.trace)?\.json(\.gz)?$|\.[^.]*$", "", path.name, flags=re.IGNORECASE) or path.name

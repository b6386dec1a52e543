"""A job as a YAML file: the keys of an announcement, where a workload file may stand for its groups."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, ValidationError, model_validator

from netmodel.errors import InputError, explain
from netmodel.formats.documents import check_format, read_document
from netmodel.formats.workload_files import read_workload
from netmodel.jobs.announcement import MAX_RANKS, Announcement, Count, JobKeys

FORMAT = 1

WORKLOAD_KEYS = frozenset({"workload", "scale", "ranks", "ep", "vpp"})


class JobSource(JobKeys):
    """A job in a file of its own, or in a scenario."""

    workload: str | None = Field(default=None, pattern=r"^[^\x00]+$")
    scale: float = Field(default=1.0, gt=0, le=1e9)
    ranks: Count | None = None
    ep: Count | None = None
    vpp: Count | None = None

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        extra = [key for key in sorted(WORKLOAD_KEYS) if getattr(self, key) != JobSource.model_fields[key].default]
        if self.workload is None and extra:
            raise InputError(f"{extra[0]} is only for a workload file")
        if self.workload and (self.groups or self.parallel or self.model):
            raise InputError("a workload file stands for groups, parallel and model; give only one or the other")
        if not 1 <= self.size <= MAX_RANKS:
            raise InputError(f"a job has 1 to {MAX_RANKS:,} hosts, not {self.size:,}")
        return self

    def workload_keys(self, folder: Path) -> dict[str, Any]:
        """Those that its workload file stands for, with the ranks dealt out to the hosts in order."""
        if self.workload is None:
            return {}
        filled = self.ranks_per_host and self.ranks_per_host * self.size
        workload = read_workload(folder / self.workload, self.ranks or filled, self.ep, self.vpp)
        if filled and filled != workload.ranks:
            raise InputError(f"{workload.ranks:,} ranks are not {self.size:,} hosts of {self.ranks_per_host:,} each")
        if workload.ranks % self.size:
            counts = ", ".join(str(count) for count in range(1, workload.ranks + 1) if workload.ranks % count == 0)
            raise InputError(
                f"{workload.ranks:,} ranks do not fill {self.size:,} hosts evenly; these would do: {counts}"
            )
        compute_s = self.compute_s if "compute_s" in self.model_fields_set else workload.compute_s
        return {
            "compute_s": self.scale * compute_s,
            "overlap_s": self.scale * self.overlap_s,
            "ranks_per_host": workload.ranks // self.size,
            "groups": [dict(group) | {"megabytes": self.scale * group.megabytes} for group in workload.groups],
        }


class _JobFile(JobSource):
    format: Annotated[int, check_format(FORMAT)] = FORMAT
    name: str = ""

    @model_validator(mode="after")
    def _described(self) -> Self:
        if not (self.groups or self.parallel or self.model or self.workload):
            raise InputError("give groups, or parallel and model, or a workload file")
        return self


def read_job(path: Path, **keys: Any) -> Announcement:
    """The job in a YAML file. Keys such as `hosts` and `scale` replace the file's own, unless they are None."""
    file = read_document(path, _JobFile)
    own = {key: getattr(file, key) for key in file.model_fields_set}
    try:
        return _announcement(own, keys, path)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def workload_job(path: Path, **keys: Any) -> Announcement:
    """The job in a workload file, with these keys of a job file."""
    return _announcement({"workload": path.name}, keys, path)


def _announcement(own: dict[str, Any], given: dict[str, Any], path: Path) -> Announcement:
    try:
        file = _JobFile.model_validate(own | {key: value for key, value in given.items() if value is not None})
        keys = {key: getattr(file, key) for key in JobKeys.model_fields}
        return Announcement.model_validate(keys | file.workload_keys(path.parent) | {"name": file.name or path.stem})
    except ValidationError as error:
        raise InputError(explain(error)) from None

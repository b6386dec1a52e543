"""A job as a YAML file: the keys of an announcement, where a workload file may stand for its groups."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, ValidationError, model_validator

from netmodel.errors import InputError, explain
from netmodel.formats.documents import check_format, read_document
from netmodel.formats.workload_files import read_workload
from netmodel.jobs.announcement import MAX_RANKS, Announcement, Count

FORMAT = 1

Hosts = int | str | Sequence[str]
"""How many to choose, or their names, as a list or with commas."""


class _JobFile(Announcement):
    format: Annotated[int, check_format(FORMAT)] = FORMAT
    name: str = ""
    workload: str | None = Field(default=None, pattern=r"^[^\x00]+$")
    scale: float = Field(default=1.0, gt=0, le=1e9)
    ranks: Count | None = None

    @model_validator(mode="after")
    def _complete(self) -> Self:
        """Replaces an announcement's check, which has to wait until the workload has been read."""
        if self.workload is None:
            if extra := sorted(self.model_fields_set & {"scale", "ranks"}):
                raise InputError(f"{extra[0]} is only for a workload file")
            if not (self.groups or self.parallel or self.model):
                raise InputError("give groups, or parallel and model, or a workload file")
        elif self.groups or self.parallel or self.model:
            raise InputError("a workload file stands for groups, parallel and model; give only one or the other")
        if not 1 <= self.size <= MAX_RANKS:
            raise InputError(f"a job has 1 to {MAX_RANKS:,} hosts, not {self.size:,}")
        return self


def read_job(
    path: Path, *, hosts: Hosts | None = None, scale: float | None = None, ranks: int | None = None
) -> Announcement:
    """The job in a YAML file. `hosts`, `scale` and `ranks` replace the file's own."""
    file = read_document(path, _JobFile)
    keys = {key: getattr(file, key) for key in file.model_fields_set}
    given = {"hosts": hosts, "scale": scale, "ranks": ranks}
    replaced = {key: value for key, value in given.items() if value is not None}
    try:
        return _announcement(keys | replaced, path)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def workload_job(
    path: Path, hosts: Hosts, scale: float = 1.0, ranks: int | None = None, name: str | None = None
) -> Announcement:
    """The job in a workload file, with its ranks dealt out to the hosts in order."""
    keys = {"workload": path.name, "hosts": hosts, "scale": scale, "ranks": ranks, "name": name or ""}
    return _announcement(keys, path)


def _announcement(keys: dict[str, Any], path: Path) -> Announcement:
    try:
        file = _JobFile.model_validate(keys)
        fields = {key: getattr(file, key) for key in Announcement.model_fields} | {"name": file.name or path.stem}
        if file.workload is not None:
            fields |= _from_workload(file, path.parent / file.workload)
        return Announcement.model_validate(fields)
    except ValidationError as error:
        raise InputError(explain(error)) from None


def _from_workload(file: _JobFile, path: Path) -> dict[str, Any]:
    filled = file.ranks_per_host and file.ranks_per_host * file.size
    workload = read_workload(path, file.ranks or filled)
    if filled and filled != workload.ranks:
        raise InputError(f"{workload.ranks:,} ranks are not {file.size:,} hosts of {file.ranks_per_host:,} each")
    if workload.ranks % file.size:
        counts = ", ".join(str(count) for count in range(1, workload.ranks + 1) if workload.ranks % count == 0)
        raise InputError(f"{workload.ranks:,} ranks do not fill {file.size:,} hosts evenly; these would do: {counts}")
    compute_s = file.compute_s if "compute_s" in file.model_fields_set else workload.compute_s
    return {
        "compute_s": file.scale * compute_s,
        "ranks_per_host": workload.ranks // file.size,
        "groups": [
            dict(group) | {"megabytes": file.scale * group.megabytes, "connections": file.connections}
            for group in workload.groups
        ],
    }

"""A job written out as a job file, with every group spelled out: `mirrorplane job show`."""

import json
import textwrap
from collections import defaultdict
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any

from netmodel.formats.job_file import FORMAT, SourcedJob
from netmodel.jobs.announcement import Group
from netmodel.jobs.layout import groups_of

_WIDTH = 116


def job_document(source: SourcedJob) -> dict[str, Any]:
    job = source.announcement
    keys = job.model_dump(mode="json", exclude_defaults=True, exclude={"groups", "parallel", "model", "aliases"})
    document = {"format": FORMAT, "name": job.name, "hosts": keys["hosts"], "ranks_per_host": job.local_ranks}
    document |= {"compute_s": job.compute_s, "overlap_s": job.overlap_s} | keys
    if "flexible" in job.model_fields_set:
        document["flexible"] = job.flexible
    if source.measured_step_s is not None:
        document["measured_step_s"] = source.measured_step_s
    return document | {"groups": [_group_keys(group, job.flexible) for group in groups_of(job)]}


def _group_keys(group: Group, job_is_flexible: bool) -> dict[str, Any]:
    keys = group.model_dump(mode="json", exclude_defaults=True) | {"phase": group.phase}
    keys["megabytes"] = float(f"{group.megabytes:.9g}")
    if job_is_flexible and group.kind == "ring":
        keys["flexible"] = bool(group.flexible)
    return keys


def job_text(source: SourcedJob) -> str:
    """YAML. What was inferred, and the table of phases, are comments at its top."""
    comments = [line for note in source.notes for line in textwrap.wrap(note, _WIDTH)]
    comments += [""] * bool(comments) + list(_phase_table(groups_of(source.announcement)))
    document = job_document(source)
    groups = document.pop("groups")
    lines = [f"# {comment}".rstrip() for comment in comments]
    lines += [f"{key}: {_value(value)}" for key, value in document.items()]
    lines += ["groups:", *(f"  - {_value(group)}" for group in groups)]
    return "\n".join(lines)


def _value(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_value(each)}" for key, each in value.items()) + "}"
    if isinstance(value, float):  # YAML 1.1 would read 1e-05 as text.
        return format(Decimal(repr(value)), "f")
    return json.dumps(value, ensure_ascii=not str(value).isprintable())


def _phase_table(groups: Sequence[Group]) -> Iterator[str]:
    phases = defaultdict(list)
    for group in groups:
        phases[group.phase, group.kind].append(group)
    rows = [("Phase", "Kind", "Groups", "Ranks in each", "Megabytes of each")]
    for (phase, kind), own in phases.items():
        name = phase if phase.isprintable() else ascii(phase)
        sizes, megabytes = _span([len(group.ranks) for group in own]), _span([group.megabytes for group in own])
        rows.append((name, kind, f"{len(own):,}", sizes, megabytes))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True))


def _span(values: Sequence[float]) -> str:
    return " to ".join(dict.fromkeys(f"{value:,.7g}" for value in (min(values), max(values))))

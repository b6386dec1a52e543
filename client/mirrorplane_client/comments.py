"""A job's description in its Slurm comment.

The comment is written by the job's owner, and read as SlurmUser. It is data for the controller, and never names a file,
a program, a host or another job.
"""

from __future__ import annotations

import json
import re
from typing import Any

MAX_RANKS = 16_384

PATTERNS = ("ring", "tree", "broadcast", "pipeline", "all-to-all")
PARALLEL = ("dp", "pp", "tp", "cp", "ep", "etp", "vpp", "sequence_parallel", "distributed_optimizer")
MODEL = (
    "parameters",
    "hidden",
    "layers",
    "sequence",
    "microbatch",
    "microbatches",
    "top_k",
    "bytes_per_value",
    "gradient_bytes",
    "expert_parameters",
    "kv_hidden",
)
PLAIN = ("compute_s", "overlap_s", "ranks_per_host", "nics", "connections", "library", "transport", "launcher")
# The name, the hosts and their order are Slurm's to give.
JSON_KEYS = ("groups", "parallel", "model", *PLAIN)

_MARK = re.compile(r"(?:^|[\s;,])mirrorplane\s*:", re.IGNORECASE)
_JSON_MARK = re.compile(r'"mirrorplane"\s*:', re.IGNORECASE)


def description_in(comment: str) -> str | None:
    """What follows `mirrorplane:`, or the key "mirrorplane" of a comment that is all JSON."""
    mark = _JSON_MARK.search(comment) or _MARK.search(comment)
    return comment[mark.end() :] if mark else None


def describe(text: str, nodes: int) -> dict[str, Any]:
    """The announcement, less its name and hosts."""
    if not text.lstrip().startswith(("{", '"')):
        return _short_form(text.partition(";")[0], nodes)
    try:
        body, _ = json.JSONDecoder().raw_decode(text.lstrip())
    except ValueError as error:
        raise ValueError(f"the comment is not valid JSON: {error}") from None
    except RecursionError:
        raise ValueError("the comment's JSON is nested too deeply") from None
    if isinstance(body, str):
        return _short_form(body, nodes)
    if unknown := body.keys() - set(JSON_KEYS):
        raise ValueError(f"the comment may not set {min(unknown)!r:.40}; choose from {', '.join(JSON_KEYS)}")
    return dict(body)


def _short_form(text: str, nodes: int) -> dict[str, Any]:
    """Values stay text, for the controller to read as it reads a job file's."""
    known = (*PATTERNS, *PARALLEL, *MODEL, *PLAIN)
    values: dict[str, str] = {}
    for word in re.findall(r"[^\s,]+", re.sub(r"\s*=\s*", "=", text.lower())):
        key, _, value = word.partition("=")
        key = key.replace("all_to_all", "all-to-all")
        if key not in known:
            raise ValueError(f"unknown key {key!r:.40} in the comment; choose from {', '.join(known)}")
        if key in values:
            raise ValueError(f"the comment gives {key} twice")
        values[key] = value
    body: dict[str, Any] = {key: values[key] for key in PLAIN if key in values}
    for part, keys in (("parallel", PARALLEL), ("model", MODEL)):
        if given := {key: values[key] for key in keys if key in values}:
            body[part] = given
    per_host = values.get("ranks_per_host", "1")
    if not per_host.isdecimal() or nodes * int(per_host) > MAX_RANKS:
        raise ValueError(f"ranks_per_host must be a whole number, and a job has at most {MAX_RANKS:,} ranks")
    ranks = list(range(nodes * int(per_host)))
    kinds = [kind for kind in PATTERNS if kind in values]
    body["groups"] = [{"kind": kind, "phase": kind, "megabytes": values[kind], "ranks": ranks} for kind in kinds]
    return body

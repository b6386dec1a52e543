"""Announces a Slurm job to Mirrorplane before it starts, and withdraws it when it ends.

This runs as SlurmUser on the head node, so it needs only Python's standard library. A job's comment is written by
its owner: it is parsed as data and sent to the controller, and never names a file, a program, a host or another job.
"""

from __future__ import annotations

import configparser
import http.client
import itertools
import json
import math
import os
import re
import sys
import threading
import time
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote

MARK = re.compile(r"(?:^|[\s;,])mirrorplane:", re.IGNORECASE)
MAX_RANKS = 16_384
BUSY = (409, 429, 503)
RETRY_S = 0.25

PATTERNS = ("ring", "pipeline", "all-to-all")
PARALLEL = ("dp", "pp", "tp", "ep")
MODEL = ("parameters", "hidden", "layers", "sequence", "microbatch", "microbatches", "top_k", "bytes_per_value")
PLAIN = ("compute_s", "ranks_per_host", "connections")
# The name, the hosts and their order are Slurm's to give.
JSON_KEYS = ("groups", "parallel", "model", "transport", *PLAIN)


@dataclass(frozen=True)
class HookSettings:
    address: str = "127.0.0.1:8080"
    token: str = ""
    timeout_s: float = 20
    prefix: str = "slurm-"
    log: str = ""
    hosts: Mapping[str, str] = field(default_factory=dict)


def read_settings(path: Path) -> HookSettings:
    parser = configparser.ConfigParser(interpolation=None, inline_comment_prefixes=("#",))
    parser.optionxform = str  # type: ignore[assignment,method-assign]  # Nodes' names keep their case.
    parser.read_string(path.read_text(encoding="utf-8-sig"), str(path))
    if unknown := set(parser.sections()) - {"controller", "hosts"}:
        raise ValueError(f"unknown section [{min(unknown)}]; there are [controller] and [hosts]")
    given = {key.lower(): value for key, value in parser.items("controller")}
    if unknown := given.keys() - {"address", "token", "timeout_s", "prefix", "log"}:
        raise ValueError(f"unknown key {min(unknown)!r}")
    if not 0 < (timeout_s := float(given.pop("timeout_s", HookSettings.timeout_s))) <= 3600:
        raise ValueError("timeout_s must be above 0, and at most 3600")
    hosts = dict(parser.items("hosts")) if parser.has_section("hosts") else {}
    return HookSettings(**given, timeout_s=timeout_s, hosts=hosts)


def expand(host_list: str) -> list[str]:
    """The nodes of a Slurm host list, such as `r[1-2]n[01-04,7],login`, in its order."""
    name = r"(?:[\w.-]|\[\d+(?:-\d+)?(?:,\d+(?:-\d+)?)*\])+"
    if not re.fullmatch(rf"{name}(?:,{name})*", host_list):
        raise ValueError(f"{host_list!r:.80} is not a host list")
    nodes: list[str] = []
    for pattern in re.findall(name, host_list):
        parts = [_numbers(part) if i % 2 else [part] for i, part in enumerate(re.split(r"[][]", pattern))]
        _check_size(len(nodes) + math.prod(map(len, parts)))
        nodes += map("".join, itertools.product(*parts))
    return nodes


def _numbers(ranges: str) -> list[str]:
    numbers: list[str] = []
    for first, last in re.findall(r"(\d+)(?:-(\d+))?", ranges):
        _check_size(len(numbers) + int(last or first) - int(first) + 1)
        numbers += (str(number).zfill(len(first)) for number in range(int(first), int(last or first) + 1))
    return numbers


def _check_size(count: float) -> None:
    if count > MAX_RANKS:
        raise ValueError(f"a job has at most {MAX_RANKS:,} nodes or ranks")


def describe(text: str, nodes: int) -> dict[str, Any]:
    """The announcement, less its name and hosts, from what follows `mirrorplane:` in a comment."""
    if not text.lstrip().startswith("{"):
        return _short_form(text.partition(";")[0], nodes)
    try:
        body, _ = json.JSONDecoder().raw_decode(text.lstrip())
    except ValueError as error:
        raise ValueError(f"the comment is not valid JSON: {error}") from None
    except RecursionError:
        raise ValueError("the comment's JSON is nested too deeply") from None
    if unknown := body.keys() - set(JSON_KEYS):
        raise ValueError(f"the comment may not set {min(unknown)!r:.40}; choose from {', '.join(JSON_KEYS)}")
    return dict(body)


def _short_form(text: str, nodes: int) -> dict[str, Any]:
    known = (*PATTERNS, *PARALLEL, *MODEL, *PLAIN)
    values: dict[str, float] = {}
    for word in re.findall(r"[^\s,]+", re.sub(r"\s*=\s*", "=", text.lower())):
        key, _, value = word.partition("=")
        key = key.replace("all_to_all", "all-to-all")
        if key not in known:
            raise ValueError(f"unknown key {key!r:.40} in the comment; choose from {', '.join(known)}")
        if key in values:
            raise ValueError(f"the comment gives {key} twice")
        if not re.fullmatch(r"(\d+\.?\d*|\.\d+)(e[+-]?\d\d?)?", value):
            raise ValueError(f"{key} must be a number, not {value!r:.40}")
        values[key] = float(value)
    _check_size(ranks := nodes * values.get("ranks_per_host", 1))
    body: dict[str, Any] = {key: values[key] for key in PLAIN if key in values}
    for part, keys in (("parallel", PARALLEL), ("model", MODEL)):
        if given := {key: values[key] for key in keys if key in values}:
            body[part] = given
    everyone = {"ranks": list(range(int(ranks))), "connections": values.get("connections", 1)}
    body["groups"] = [{"kind": k, "phase": k, "megabytes": values[k], **everyone} for k in PATTERNS if k in values]
    return body


def call(settings: HookSettings, name: str, method: str, path: str, body: object = None) -> tuple[int, dict[str, Any]]:
    """Asks again for as long as the controller is busy. `main` keeps the time."""
    headers = {"Content-Type": "application/json"}
    if settings.token:
        headers["Authorization"] = f"Bearer {settings.token}"
    address = settings.address.removeprefix("http://").rstrip("/")
    waiting = False
    while True:
        with closing(http.client.HTTPConnection(address)) as connection:
            connection.request(method, path, None if body is None else json.dumps(body), headers)
            reply = connection.getresponse()
            status, text = reply.status, reply.read().decode(errors="replace")
        if status not in BUSY:
            try:
                return status, dict(json.loads(text))
            except (ValueError, TypeError):
                return status, {"error": text}
        if not waiting:
            report(settings, name, f"waiting, since the controller answered {status}: {text}")
        waiting = True
        time.sleep(RETRY_S)


def withdraw(settings: HookSettings, name: str, job: Mapping[str, str]) -> str | None:
    """Whatever the comment says now, since its owner may have changed it while the job ran."""
    status, reply = call(settings, name, "DELETE", f"/api/jobs/{quote(name, safe='')}")
    if status not in (200, 404):
        raise ValueError(f"the controller answered {status}: {reply.get('error')}")
    return "withdrawn" if status == 200 else None


def announce(settings: HookSettings, name: str, job: Mapping[str, str]) -> str | None:
    comment = job.get("SLURM_JOB_COMMENT", "")
    if not (mark := MARK.search(comment)):
        return None
    hosts = [settings.hosts.get(node, node) for node in expand(job.get("SLURM_JOB_NODELIST", ""))]
    if len(hosts) < 2:
        return "not announced: one node sends nothing through the fabric"
    body = describe(comment[mark.end() :], len(hosts)) | {"name": name, "hosts": hosts}
    # A requeued job keeps its id, and the controller may have been away when the earlier run ended.
    withdraw(settings, name, job)
    status, reply = call(settings, name, "POST", "/api/jobs", body)
    if status != 200:
        raise ValueError(f"the controller answered {status}: {reply.get('error')}")
    return f"announced on {len(hosts)} hosts, predicted_step_s {reply.get('predicted_step_s')}"


def report(settings: HookSettings, name: str, message: str) -> None:
    # Messages quote the comment, which must not be able to forge a line of the log.
    printable = "".join(letter if letter.isprintable() else " " for letter in f"{name}: {message}"[:1000])
    line = f"{time.strftime('%Y-%m-%dT%H:%M:%S')} {printable}"
    if settings.log:
        with suppress(OSError), open(settings.log, "a", encoding="utf-8") as log:
            print(line, file=log)
    print(line, file=sys.stderr)


def main(verb: str) -> None:
    action, done = {"announce": (announce, "announced"), "withdraw": (withdraw, "withdrawn")}[verb]
    path = Path(__file__).with_name("hook.conf")
    try:
        settings = read_settings(path)
    except (OSError, ValueError, configparser.Error) as error:
        report(HookSettings(), str(path), str(error))
        return
    name = settings.prefix + os.environ.get("SLURM_JOB_ID", "")

    def work() -> None:
        try:
            if name == settings.prefix:
                raise ValueError("SLURM_JOB_ID is not set")
            if message := action(settings, name, os.environ):
                report(settings, name, message)
        except (OSError, http.client.HTTPException) as error:
            report(settings, name, f"not {done}: no answer from {settings.address}: {error}")
        except ValueError as error:
            report(settings, name, f"not {done}: {error}")

    # A socket's timeout would cover neither the look-up of a name nor an answer that trickles in.
    worker = threading.Thread(target=work, daemon=True)
    worker.start()
    worker.join(settings.timeout_s)
    if worker.is_alive():
        report(settings, name, f"gave up on {settings.address} after {settings.timeout_s:g} s")


if __name__ == "__main__":
    main(sys.argv[1])

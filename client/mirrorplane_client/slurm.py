"""Announces a Slurm job before it starts, and withdraws it when it ends: `python -m mirrorplane_client.slurm`."""

from __future__ import annotations

import configparser
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mirrorplane_client.api import JobsClient, RefusedError
from mirrorplane_client.comments import describe, description_in
from mirrorplane_client.host_lists import expand

BUSY = (409, 429, 503)
RETRY_S = 0.25


@dataclass(frozen=True)
class HookSettings:
    address: str = "127.0.0.1:8080"
    token: str = ""
    ca: str = ""
    timeout_s: float = 20
    prefix: str = "slurm-"
    log: str = ""
    scontrol: str = "/usr/bin/scontrol"
    hosts: Mapping[str, str] = field(default_factory=dict)


def read_settings(path: Path) -> HookSettings:
    parser = configparser.ConfigParser(interpolation=None, inline_comment_prefixes=("#",))
    parser.optionxform = str  # type: ignore[assignment,method-assign]  # Nodes' names keep their case.
    try:
        parser.read_string(path.read_text(encoding="utf-8-sig"), str(path))
    except configparser.ParsingError as error:  # Its message quotes the line, which may hold the token.
        line = getattr(error, "lineno", None) or error.errors[0][0]
        raise ValueError(f"line {line} is not `key = value` under [controller] or [hosts]") from None
    if unknown := set(parser.sections()) - {"controller", "hosts"}:
        raise ValueError(f"unknown section [{min(unknown)}]; there are [controller] and [hosts]")
    given = {key.lower(): value for key, value in parser.items("controller")}
    if unknown := given.keys() - {"address", "token", "ca", "timeout_s", "prefix", "log", "scontrol"}:
        raise ValueError(f"unknown key {min(unknown).split()[0]!r}")
    timeout_s = float(given.pop("timeout_s", HookSettings.timeout_s))
    if not 0 < timeout_s <= 3600:
        raise ValueError("timeout_s must be above 0, and at most 3600")
    hosts = dict(parser.items("hosts")) if parser.has_section("hosts") else {}
    return HookSettings(**given, timeout_s=timeout_s, hosts=hosts)


class Hook:
    """One call by Slurm, with the job's variables."""

    def __init__(self, settings: HookSettings, job: Mapping[str, str]) -> None:
        self._settings, self._job = settings, job
        self._name = settings.prefix + job.get("SLURM_JOB_ID", "")
        self._deadline_s = time.monotonic() + settings.timeout_s

    def run(self, verb: str) -> None:
        action, done = {"announce": (self._announce, "announced"), "withdraw": (self._withdraw, "withdrawn")}[verb]
        try:
            if "SLURM_JOB_ID" not in self._job:
                raise ValueError("SLURM_JOB_ID is not set")
            action(JobsClient(self._settings.address, self._settings.token, self._settings.ca))
        except (RuntimeError, ValueError, OSError, subprocess.SubprocessError) as error:
            self.report(f"not {done}: {error}")

    def report(self, message: str) -> None:
        # Messages quote the comment, which must not be able to forge a line of the log.
        printable = "".join(letter if letter.isprintable() else " " for letter in f"{self._name}: {message}"[:1000])
        line = f"{time.strftime('%Y-%m-%dT%H:%M:%S')} {printable}"
        if self._settings.log:
            with suppress(OSError), open(self._settings.log, "a", encoding="utf-8") as log:
                print(line, file=log)
        print(line, file=sys.stderr)

    def _withdraw(self, client: JobsClient) -> None:
        """Whatever the comment says now, since its owner may have changed it while the job ran."""
        if self._patiently(lambda: client.delete(self._name, self._left_s())):
            self.report("withdrawn")

    def _announce(self, client: JobsClient) -> None:
        """A requeued job keeps its id, and replaces what an earlier run may have left."""
        text = description_in(self._job.get("SLURM_JOB_COMMENT", ""))
        if text is None or self._job.get("SLURM_HET_JOB_OFFSET", "0") != "0":
            return
        parts = self._parts()
        count = sum(map(len, parts))
        if count < 2:
            self.report("not announced: one node sends nothing through the fabric")
            return
        body = describe(text, count)
        nodes = self._by_rank(parts, str(body.pop("launcher", "srun")).lower())
        body["hosts"] = [self._settings.hosts.get(node, node) for node in nodes]
        reply = self._patiently(lambda: client.put(self._name, body, self._left_s()))
        self.report(f"announced on {count} hosts, predicted_step_s {reply.get('predicted_step_s')}")

    def _parts(self) -> list[list[str]]:
        """The nodes of each part of a heterogeneous job. Its variables have only the first's, and all in one heap."""
        if "SLURM_HET_JOB_ID" not in self._job:
            return [expand(self._job.get("SLURM_JOB_NODELIST", ""))]
        shown = self._show("job", self._job["SLURM_HET_JOB_ID"])
        parts = [expand(nodes) for nodes in re.findall(r"^ +NodeList=(\S+)$", shown, re.MULTILINE)]
        allocated = expand(self._job.get("SLURM_HET_JOB_NODELIST", ""))
        if {node for part in parts for node in part} != set(allocated):
            raise ValueError("scontrol does not show the nodes that the heterogeneous job was given")
        return parts

    def _by_rank(self, parts: list[list[str]], launcher: str) -> list[str]:
        if launcher == "torchrun":  # Its c10d rendezvous sorts the nodes' names as text: n10 comes before n2.
            return sorted(node for part in parts for node in part)
        if launcher != "srun":
            raise ValueError(f"launcher is srun or torchrun, not {launcher!r:.40}")
        try:
            place = {node: number for number, node in enumerate(self._topology_order())}
        except subprocess.SubprocessError as error:
            self.report(f"ranks are taken to follow the node list: {error}")
            place = {}
        return [node for part in parts for node in sorted(part, key=lambda node: place.get(node, len(place)))]

    def _topology_order(self) -> list[str]:
        """Empty unless Slurm ranks nodes by their leaf switch or block, whatever the order of a job's node list."""
        if not os.path.exists(self._settings.scontrol):
            return []
        if not re.search(r"^TopologyParam\s*=.*AsNodeRank", self._show("config"), re.MULTILINE | re.IGNORECASE):
            return []
        leaves = re.findall(
            r"^(?:SwitchName=\S+ Level=0 |BlockName=).*?Nodes=(\S+)", self._show("topology"), re.MULTILINE
        )
        return list(dict.fromkeys(node for nodes in leaves for node in expand(nodes)))

    def _show(self, *what: str) -> str:
        command = [self._settings.scontrol, "show", *what]
        return subprocess.run(command, capture_output=True, text=True, check=True, timeout=self._left_s() / 3).stdout

    def _patiently(self, request: Callable[[], Any]) -> Any:
        """Asks again for as long as the controller is busy."""
        waiting = False
        while True:
            try:
                return request()
            except RefusedError as error:
                if error.status not in BUSY or self._left_s() < 2 * RETRY_S:
                    raise
                if not waiting:
                    self.report(f"waiting, since {error}")
            waiting = True
            time.sleep(RETRY_S)

    def _left_s(self) -> float:
        return max(round(self._deadline_s - time.monotonic(), 2), 0.01)


def main(verb: str, settings_file: str) -> None:
    try:
        settings = read_settings(Path(settings_file))
    except (OSError, ValueError, configparser.Error) as error:
        Hook(HookSettings(), os.environ).report(f"{settings_file}: {error}")
        return
    Hook(settings, os.environ).run(verb)


if __name__ == "__main__":
    main(*sys.argv[1:])

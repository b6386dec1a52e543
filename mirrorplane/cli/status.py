"""`mirrorplane status`"""

import time
from typing import Any

import typer

from mirrorplane.cli.options import Config, Http, Json, print_json

_DECISIONS = 5


def command(http: Http = None, config: Config = None, as_json: Json = False) -> None:
    """Show health, circuits, jobs and last decisions, or the switches' agents. Exits with 1 unless healthy."""
    from mirrorplane.api_client import ApiClient, agent_lines, job_line

    with ApiClient.of(http, config) as api:
        status = api.call("GET", "status") | {"decisions": api.call("GET", f"journal?limit={_DECISIONS}")}
        alone = "agents" in status
        lines = agent_lines(status) if alone else _lines(status, [job_line(job) for job in _jobs(status)])
    if as_json:
        print_json(status)
    elif alone:
        print(*lines, sep="\n")
    else:
        print(*lines, f"Dashboard   {api.url}/", sep="\n")
    raise typer.Exit(0 if status["healthy"] else 1)


def _jobs(status: dict[str, Any]) -> list[dict[str, Any]]:
    doubt = "" if status["measured"] else "last seen "
    announced = [job | {"state": doubt + job["state"]} for job in status["jobs"]]
    return announced + [job | {"state": "watched"} for job in status["watched_jobs"]]


def _lines(status: dict[str, Any], jobs: list[str]) -> list[str]:
    state = "healthy" if status["healthy"] else "degraded" if status["ready"] else "not ready"
    automation = "paused" if status["paused"] else "advises only" if status["advise_only"] else "on"
    counts = [f"{name.replace('_', ' ')} {count}" for name, count in status["counters"].items() if count]
    planner = f" and planner {status['planner']}" if status["optical"] else ""
    sections = {
        "State": [state + (", rewiring" if status["rewiring"] else "")],
        "Degraded": [f"{part}: {fault}" for part, fault in status["degraded"].items()],
        "Unknown": [", ".join(status["unknown"])] if status["unknown"] else [],
        "Fabric": [f"{status['fabric']}, with router {status['router']}{planner}"],
        "Automation": [f"{automation}; the last turn took {status['turn_ms']:.0f} ms"],
        "Circuits": _rows(["-".join(pair) for pair in status["circuits"]]),
        "Light": [f"circuits take {status['light_s']:.2g} s"] if status["light_s"] else [],
        "Learned": _rows([f"{ip}@{port}" for ip, port in status["learned_hosts"].items()]),
        "Failed": _rows(status["failed_links"]),
        "Contention": _contention(status),
        "Left alone": [status["left_alone"]] if status["left_alone"] else [],
        "Jobs": jobs,
        "Counts": [", ".join(counts)] if counts else [],
        "Decisions": [_decision(entry, status["run"]) for entry in status["decisions"]],
    }
    return [f"{'' if i else title:<12}{row}" for title, rows in sections.items() for i, row in enumerate(rows)]


def _contention(status: dict[str, Any]) -> list[str]:
    if status["measured"]:
        return _rows(status["contended_links"])
    return [f"not measured since {_clock(since)}" if (since := status["last_measured"]) else "not measured"]


def _decision(entry: dict[str, Any], run: float) -> str:
    return f"{_clock(entry['time'])}{' (earlier run)' * (entry['time'] < run)} {entry['kind']}: {entry['summary']}"


def _clock(epoch_s: float) -> str:
    return time.strftime("%b %d %H:%M:%S", time.localtime(epoch_s))


def _rows(words: list[str]) -> list[str]:
    return [" ".join(words[i : i + 10]) for i in range(0, len(words), 10)]

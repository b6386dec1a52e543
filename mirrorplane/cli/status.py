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
        lines = agent_lines(status) if alone else _lines(status, [job_line(job) for job in status.get("jobs", ())])
    if as_json:
        print_json(status)
    elif alone:
        print(*lines, sep="\n")
    else:
        print(*lines, f"Dashboard   http://{api.address}/", sep="\n")
    raise typer.Exit(0 if status["healthy"] else 1)


def _lines(status: dict[str, Any], jobs: list[str]) -> list[str]:
    state = "healthy" if status["healthy"] else "degraded" if status["ready"] else "not ready"
    automation = "paused" if status["paused"] else "advises only" if status["advise_only"] else "on"
    counts = [f"{name.replace('_', ' ')} {count}" for name, count in status["counters"].items() if count]
    sections = {
        "State": [state + (", rewiring" if status["rewiring"] else "")],
        "Degraded": [f"{part}: {fault}" for part, fault in status["degraded"].items()],
        "Fabric": [f"{status['fabric']}, with router {status['router']} and planner {status['planner']}"],
        "Automation": [f"{automation}; the last turn took {status['turn_ms']:.0f} ms"],
        "Circuits": _rows(["-".join(pair) for pair in status["circuits"]]),
        "Light": [f"circuits take {status['light_s']:.2g} s"] if status.get("light_s") else [],
        "Learned": _rows([f"{ip}@{port}" for ip, port in status.get("learned_hosts", {}).items()]),
        "Contention": _rows(status["contention"]),
        "Jobs": jobs,
        "Counts": [", ".join(counts)] if counts else [],
        "Decisions": [
            f"{time.strftime('%b %d %H:%M:%S', time.localtime(entry['time']))} {entry['kind']}: {entry['summary']}"
            for entry in status["decisions"]
        ],
    }
    return [f"{'' if i else title:<12}{row}" for title, rows in sections.items() for i, row in enumerate(rows)]


def _rows(words: list[str]) -> list[str]:
    return [" ".join(words[i : i + 10]) for i in range(0, len(words), 10)]

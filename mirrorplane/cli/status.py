"""`mirrorplane status`"""

import time
from typing import Annotated, Any

import typer

from mirrorplane.cli.options import Config, Json, print_json

_DECISIONS = 5
_TIMEOUT_S = 5.0


def command(
    http: Annotated[str | None, typer.Option(help="The controller's dashboard: host:port, a port or its URL.")] = None,
    config: Config = None,
    as_json: Json = False,
) -> None:
    """Show a running controller's health, circuits and last decisions. Exits with 1 unless it is healthy."""
    import requests

    from netmodel.errors import InputError
    from runtime.settings import Address, load_settings

    settings = load_settings(config, http=http and http.removeprefix("http://").rstrip("/"))
    address = Address.parse(settings.http).dialled
    with requests.Session() as session:
        session.trust_env = False
        if settings.token:
            session.headers["Authorization"] = f"Bearer {settings.token}"

        def get(path: str) -> Any:
            reply = session.get(f"http://{address}/api/{path}", timeout=_TIMEOUT_S, allow_redirects=False)
            if reply.status_code in (401, 403):
                raise InputError(f"the controller at {address} needs its token: set MIRRORPLANE_TOKEN")
            reply.raise_for_status()
            return reply.json()

        try:
            status = get("status") | {"decisions": get(f"journal?limit={_DECISIONS}")}
            lines = _lines(status)
        except (requests.ConnectionError, requests.Timeout):
            raise InputError(f"no controller answers at {address}; start one, or give its address as --http") from None
        except (requests.RequestException, LookupError, TypeError) as error:
            raise InputError(f"the answer from {address} is not a controller's status: {error}") from None
    if as_json:
        print_json(status)
    else:
        print(*lines, f"Dashboard   http://{address}/", sep="\n")
    raise typer.Exit(0 if status["healthy"] else 1)


def _lines(status: dict[str, Any]) -> list[str]:
    state = "healthy" if status["healthy"] else "degraded" if status["ready"] else "not ready"
    automation = "paused" if status["paused"] else "advises only" if status["advise_only"] else "on"
    counts = [f"{name.replace('_', ' ')} {count}" for name, count in status["counters"].items() if count]
    sections = {
        "State": [state + (", rewiring" if status["rewiring"] else "")],
        "Degraded": [f"{part}: {fault}" for part, fault in status["degraded"].items()],
        "Fabric": [f"{status['fabric']}, with router {status['router']} and planner {status['planner']}"],
        "Automation": [f"{automation}; the last turn took {status['turn_ms']:.0f} ms"],
        "Circuits": _rows(["-".join(pair) for pair in status["circuits"]]),
        "Contention": _rows(status["contention"]),
        "Counts": [", ".join(counts)] if counts else [],
        "Decisions": [
            f"{time.strftime('%b %d %H:%M:%S', time.localtime(entry['time']))} {entry['kind']}: {entry['summary']}"
            for entry in status["decisions"]
        ],
    }
    return [f"{'' if i else title:<12}{row}" for title, rows in sections.items() for i, row in enumerate(rows)]


def _rows(words: list[str]) -> list[str]:
    return [" ".join(words[i : i + 10]) for i in range(0, len(words), 10)]

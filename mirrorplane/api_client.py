"""A running controller's HTTP API, for the command line. Every failure becomes a message for the user."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import requests

from netmodel.errors import InputError
from runtime.settings import Address, load_settings


class ApiClient:
    def __init__(self, session: requests.Session, address: Address) -> None:
        self.address, self._session = address, session

    @classmethod
    @contextmanager
    def of(cls, http: str | None, config: Path | None) -> Iterator["ApiClient"]:
        """An answer that lacks what the caller looks for, inside this block, is reported as not a controller's."""
        settings = load_settings(config, http=http and http.removeprefix("http://").rstrip("/"))
        address = Address.parse(settings.http).dialled
        with requests.Session() as session:
            session.headers["Connection"] = "close"  # The controller ends idle connections.
            session.trust_env = False
            if settings.token:
                session.headers["Authorization"] = f"Bearer {settings.token}"
            try:
                yield cls(session, address)
            except (requests.ConnectionError, requests.Timeout):
                raise InputError(
                    f"no controller answers at {address}; start one, or give its address as --http"
                ) from None
            except (requests.RequestException, LookupError, TypeError) as error:
                raise InputError(f"the answer from {address} is not a controller's status or reply: {error}") from None

    def call(self, method: str, path: str, body: Any = None, timeout_s: float = 5.0) -> Any:
        url = f"http://{self.address}/api/{path}"
        reply = self._session.request(method, url, json=body, timeout=timeout_s, allow_redirects=False)
        if reply.status_code == 403 and "Authorization" in self._session.headers:
            raise InputError(reply.json()["error"])
        if reply.status_code in (401, 403):
            raise InputError(f"the controller at {self.address} needs its token: set MIRRORPLANE_TOKEN")
        if not reply.ok and method != "GET":
            raise InputError(reply.json()["error"])
        reply.raise_for_status()
        return reply.json()


def job_line(job: Mapping[str, Any]) -> str:
    steps = (f"{kind} step {seconds:.3g} s" for kind in ("predicted", "measured") if (seconds := job[f"{kind}_step_s"]))
    return ", ".join([f"{job['name']}: {job['state']} on {' '.join(job['hosts'])}", *steps])


def agent_lines(status: Mapping[str, Any]) -> list[str]:
    """Where there is no controller: each agent's state, and the ages of the messages that it holds."""
    state = "healthy" if status["healthy"] else "degraded" if status["ready"] else "not ready"
    lines = [f"State       {state}", *(f"Degraded    {part}: {fault}" for part, fault in status["degraded"].items())]
    lines += [
        f"Fabric      {status['fabric']}, with {status['router']} at the {status['deployment']} and no controller",
        f"Messages    every {status['period_s']:g} s",
        f"{'AGENT':<7}{'STATE':<9}{'FLOWS':>6}{'FALLBACKS':>10}{'HEARD':>6}  AGES",
    ]
    for name, agent in status["agents"].items():
        ages_s = sorted(agent.get("ages_s", {}).values())
        ages = f"{1000 * ages_s[0]:.0f} to {1000 * ages_s[-1]:.0f} ms" if ages_s else "-"
        expired = f"; expired: {' '.join(agent['expired'])}" if agent.get("expired") else ""
        counts = f"{agent.get('flows', '-'):>6}{agent.get('fallbacks', 0):>10}{len(ages_s):>6}"
        lines.append(f"{name:<7}{agent['state']:<9}{counts}  {ages}{expired}")
    return lines

"""A running controller's HTTP API, for the command line. Every failure becomes a message for the user."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import requests

from netmodel.errors import InputError
from runtime.api import call_api
from runtime.settings import Address, load_settings
from runtime.tls import client_session


class ApiClient:
    def __init__(self, session: requests.Session, url: str) -> None:
        self.url, self.address, self._session = url, url.partition("://")[2], session

    @classmethod
    @contextmanager
    def of(cls, http: str | None, config: Path | None) -> Iterator["ApiClient"]:
        """An answer that lacks what the caller looks for, inside this block, is reported as not a controller's."""
        scheme, _, given = (http or "").rstrip("/").rpartition("://")
        settings = load_settings(config, http=given or None)
        address = Address.parse(settings.http).dialled
        with client_session(settings) as session:
            try:
                yield cls(session, f"{scheme}://{address}" if scheme else settings.url("http"))
            except requests.exceptions.SSLError:
                raise InputError(
                    f"{address} has no certificate that is trusted for that name: set MIRRORPLANE_HTTP_CA to the "
                    "ca.pem of `mirrorplane keys`. For a controller without TLS, give --http as http://HOST:PORT"
                ) from None
            except (requests.ConnectionError, requests.Timeout):
                raise InputError(
                    f"no controller answers at {address}; start one, or give its address as --http"
                ) from None
            except (requests.RequestException, LookupError, TypeError) as error:
                raise InputError(f"the answer from {address} is not a controller's status or reply: {error}") from None

    def call(self, method: str, path: str, body: Any = None, timeout_s: float = 5.0) -> Any:
        try:
            return call_api(self._session, method, f"{self.url}/api/{path}", body, timeout_s)
        except requests.HTTPError as error:
            reply = error.response
            assert reply is not None
            has_token = "Authorization" in self._session.headers
            if reply.status_code == 401 or (reply.status_code == 403 and not has_token):
                raise InputError(f"the controller at {self.address} needs its token: set MIRRORPLANE_TOKEN") from None
            if reply.status_code == 403 or method != "GET":
                raise InputError(reply.json()["error"]) from None
            raise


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

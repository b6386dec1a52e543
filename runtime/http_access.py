"""HTTP access control. The collector and the controller apply it to every request.

- Loopback clients need no token. Others send `Authorization: Bearer TOKEN`, or the token as a Basic password.
- Without the token, the Host header must be `localhost` or an IP address. This stops DNS rebinding: a page
  that has pointed its own DNS name at this machine still sends that name.
- A page from another origin cannot change anything, with or without the token.
- A node token can announce jobs, and renew, replace or withdraw its own. It can do nothing else, even on loopback.
- Accepted requests share one rate limit.
"""

import base64
import hmac
import ipaddress
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import urlsplit

from netmodel.errors import InputError
from runtime.settings import Address

MAX_CONNECTIONS = 128
CROWDED = b"HTTP/1.1 503 Too Many Connections\r\nConnection: close\r\nContent-Length: 0\r\n\r\n"
REQUESTS_PER_S = 500
BURST = 2000

_NODE_NAME = re.compile(r"[\w.-]{1,63}", re.ASCII)
_READS = frozenset({"GET", "HEAD", "OPTIONS"})


@dataclass(frozen=True)
class HttpRefusal:
    status: int
    reason: str

    @property
    def headers(self) -> dict[str, str]:
        """Response headers. On a 401, they make a browser prompt for the token."""
        return {"WWW-Authenticate": 'Basic realm="Mirrorplane"'} if self.status == 401 else {}


class RateLimiter:
    """A token bucket. Check it after the access check, so that rejected requests do not drain it."""

    def __init__(self) -> None:
        self._full_s = 0.0  # The time at which the bucket will be full again.

    def refusal(self) -> HttpRefusal | None:
        now_s = time.monotonic()
        owed_s = max(self._full_s - now_s, 0) + 1 / REQUESTS_PER_S
        if owed_s > BURST / REQUESTS_PER_S:
            return HttpRefusal(429, f"past the limit of {REQUESTS_PER_S} requests a second")
        self._full_s = now_s + owed_s
        return None


def check_listener(address: Address, token: str | None) -> None:
    if not address.loopback and not token:
        raise InputError(f"listening on {address} needs a token: set MIRRORPLANE_TOKEN (16 characters or more)")


def refusal(method: str, peer: str, headers: Mapping[str, str], token: str | None) -> HttpRefusal | None:
    """Why a request from the IP address `peer` is rejected, or None if it is allowed."""
    given = {name.lower(): value.strip() for name, value in headers.items()}
    host = given.get("host", "localhost").lower()
    if not (token and hmac.compare_digest(_credential(given.get("authorization", "")), token.encode())):
        if not _is_loopback(peer):
            return HttpRefusal(401 if token else 403, "requests from a non-loopback address need the token")
        if not _cannot_be_rebound(host):
            return HttpRefusal(401 if token else 403, "without the token, Host must be localhost or an IP address")
    if method.upper() not in _READS:
        own_origin = given.get("origin", f"http://{host}").lower() in (f"http://{host}", f"https://{host}")
        if not own_origin or given.get("sec-fetch-site", "none") not in ("none", "same-origin"):
            return HttpRefusal(403, "a page from another origin cannot change anything")
    return None


def node_token(token: str, name: str) -> str:
    """Signed with the controller's own token, so that the controller need keep no list of them."""
    if not _NODE_NAME.fullmatch(name):
        raise InputError(
            f"{name!r:.80} is not a name: use up to 63 ASCII letters, digits, dots, dashes and underscores"
        )
    return f"node.{name}.{hmac.new(token.encode(), f'node {name}'.encode(), 'sha256').hexdigest()[:32]}"


def node_of(headers: Mapping[str, str], token: str | None) -> str:
    """The name in the request's node token. Empty if it has no valid one."""
    given = _credential(headers.get("authorization", "").strip())
    name = given.decode(errors="replace").removeprefix("node.").rpartition(".")[0]
    if token and _NODE_NAME.fullmatch(name) and hmac.compare_digest(given, node_token(token, name).encode()):
        return name
    return ""


def node_refusal(method: str, path: str) -> HttpRefusal | None:
    if (method, path) == ("POST", "/api/jobs") or (method in ("PUT", "DELETE") and path.startswith("/api/jobs/")):
        return None
    return HttpRefusal(403, "a node token can only announce jobs, and withdraw its own")


def _credential(authorization: str) -> bytes:
    scheme, _, value = authorization.partition(" ")
    try:
        if scheme.lower() == "basic":
            return base64.b64decode(value).partition(b":")[2]
        return value.strip().encode() if scheme.lower() == "bearer" else b""
    except ValueError:
        return b""


def _is_loopback(peer: str) -> bool:
    try:
        address = ipaddress.ip_address(peer)
    except ValueError:
        return False
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def _cannot_be_rebound(host: str) -> bool:
    try:
        name = urlsplit(f"//{host}").hostname or ""
        return "@" not in host and (name == "localhost" or bool(ipaddress.ip_address(name)))
    except ValueError:
        return False

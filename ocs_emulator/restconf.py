"""The switch's RESTCONF interface, in JSON, as labs' public scripts use it on Polatis switches (RFC 8040)."""

import base64
import hmac
import json
import re
import socket
from collections.abc import Mapping
from http.server import BaseHTTPRequestHandler
from typing import Any
from urllib.parse import unquote

from netmodel.errors import InputError
from ocs_emulator.server import Server
from ocs_emulator.session import Session
from ocs_emulator.switch import OpticalSwitch
from runtime.http_access import refusal
from runtime.settings import Address

MAX_BODY_BYTES = 2**20

_JSON = "application/yang-data+json"
_MODULE = "optical-switch"
_PATH = re.compile(rf"/api/data/{_MODULE}:([\w-]+)(?:/pair=(\d{{1,9}}))?/?")

_Reply = tuple[int, Any]


class RestconfServer(Server):
    """With no `login`, it asks for none."""

    def __init__(self, switch: OpticalSwitch, address: Address, login: tuple[str, str] | None = None) -> None:
        super().__init__(switch, address)
        self.login = login

    def converse(self, client: socket.socket, session: Session) -> None:
        _Requests(client, client.getpeername(), self)  # type: ignore[arg-type]


class _Requests(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: RestconfServer  # type: ignore[assignment]

    def do_GET(self) -> None:
        length = self.headers.get("Content-Length", "0")
        if not re.fullmatch(r"\d{1,9}", length) or int(length) > MAX_BODY_BYTES:
            self.close_connection = True
            status, body = _error(413, "too-big", f"a body has at most {MAX_BODY_BYTES} bytes")
        else:
            sent = self.rfile.read(int(length))
            status, body = self._refused(sent) or answer(self.server.switch, self.command, self.path, sent)
        text = b"" if body is None else json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", _JSON)
        self.send_header("Content-Length", str(len(text)))
        if status == 401:
            self.send_header("WWW-Authenticate", 'Basic realm="restconf"')
        self.end_headers()
        self.wfile.write(text)

    do_PUT = do_POST = do_PATCH = do_DELETE = do_GET

    def log_message(self, *_: Any) -> None:
        """Quiet."""

    def _refused(self, body: bytes) -> _Reply | None:
        if login := self.server.login:
            expected = b"Basic " + base64.b64encode(":".join(login).encode())
            if not hmac.compare_digest(self.headers.get("Authorization", "").encode(), expected):
                return _error(401, "access-denied", "wrong user or password")
        if refused := refusal(self.command, self.client_address[0], dict(self.headers), login and login[1]):
            return _error(refused.status, "access-denied", refused.reason)
        if body and "json" not in self.headers.get("Content-Type", ""):
            return _error(415, "invalid-value", f"send {_JSON}")
        return None


def answer(switch: OpticalSwitch, method: str, target: str, body: bytes) -> _Reply:
    """Carry out one request. A bad one changes nothing."""
    path = unquote(target.partition("?")[0])
    if path.rstrip("/") == "/api" and method == "GET":
        return 200, {"ietf-restconf:restconf": {"data": {}, "operations": {}}}
    node, key = found.groups() if (found := _PATH.fullmatch(path)) else (None, None)
    try:
        with switch.held():
            if node == "cross-connects":
                return _all_pairs(switch, method, body) if key is None else _one_pair(switch, method, int(key), body)
            if node in ("port-config", "product-information") and key is None:
                described = _ports(switch) if node == "port-config" else _product(switch)
                return (200, {f"{_MODULE}:{node}": described}) if method == "GET" else _unsupported(method)
    except InputError as error:
        return _error(400, "invalid-value", str(error))
    return _error(404, "invalid-value", "no such resource")


def _all_pairs(switch: OpticalSwitch, method: str, body: bytes) -> _Reply:
    present = switch.connections()
    if method == "GET":
        return (200, {f"{_MODULE}:cross-connects": {"pair": _listed(present)}}) if present else (204, None)
    pairs = {} if method == "DELETE" else _pairs(body)
    if method in ("PUT", "DELETE"):
        switch.replace(pairs, wait=False)
        return 204, None
    kept = present if method == "POST" else {i: e for i, e in present.items() if i not in pairs}
    return _add(switch, pairs, kept, 201 if method == "POST" else 204)


def _one_pair(switch: OpticalSwitch, method: str, ingress: int, body: bytes) -> _Reply:
    present = switch.connections()
    egress = present.pop(ingress, None)
    if method == "GET":
        return (200, {f"{_MODULE}:pair": {"ingress": ingress, "egress": egress}}) if egress else (204, None)
    if method == "DELETE":
        if not egress:
            return _error(404, "invalid-value", "no such pair")
        switch.change(remove=[ingress], wait=False)
        return 204, None
    if method != "PUT":
        return _unsupported(method)
    if (pairs := _pairs(body)).keys() != {ingress}:
        raise InputError(f"the body must have one pair, with the ingress {ingress}")
    return _add(switch, pairs, present, 204 if egress else 201)


def _add(switch: OpticalSwitch, pairs: Mapping[int, int], kept: Mapping[int, int], status: int) -> _Reply:
    if used := sorted({*kept, *kept.values()} & {*pairs, *pairs.values()}):
        return _error(409, "in-use", f"ports {used} are in use")
    switch.change(add=pairs, wait=False)
    return status, None


def _pairs(body: bytes) -> dict[int, int]:
    """Scripts send the container, a list of pairs or one pair, with or without the module's name."""
    try:
        value = json.loads(body)
        for node in ("cross-connects", "pair"):
            value = value.get(f"{_MODULE}:{node}", value.get(node, value))
        listed = value if isinstance(value, list) else [value] * bool(value)
        pairs = {int(pair["ingress"]): int(pair["egress"]) for pair in listed}
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError, OverflowError):
        raise InputError("the body must be JSON with pairs of an ingress and an egress") from None
    if len(pairs) < len(listed):
        raise InputError("an ingress is given twice")
    return pairs


def _listed(connections: Mapping[int, int]) -> list[dict[str, int]]:
    return [{"ingress": ingress, "egress": egress} for ingress, egress in connections.items()]


def _ports(switch: OpticalSwitch) -> dict[str, Any]:
    states = dict.fromkeys(switch.disabled(), "DISABLED") | dict.fromkeys(switch.failed(), "FAILED")
    return {"port": [{"port-id": port, "status": states.get(port, "ENABLED")} for port in switch.ports]}


def _product(switch: OpticalSwitch) -> dict[str, str]:
    return dict(zip(("manufacturer", "model-name", "serial-number", "software-version"), switch.identity, strict=True))


def _unsupported(method: str) -> _Reply:
    return _error(405, "operation-not-supported", f"{method} is not supported here")


def _error(status: int, tag: str, message: str) -> _Reply:
    error = {"error-type": "application", "error-tag": tag, "error-message": message}
    return status, {"ietf-restconf:errors": {"error": [error]}}

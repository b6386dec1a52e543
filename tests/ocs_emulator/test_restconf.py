"""The requests of labs' public scripts."""

import pytest
import requests

from ocs_emulator.restconf import RestconfServer
from ocs_emulator.switch import OpticalSwitch
from runtime.settings import Address

PAIRS = "optical-switch:cross-connects"


@pytest.fixture
def ask():
    switch = OpticalSwitch(8, switching_s=0)
    with RestconfServer(switch, Address("127.0.0.1", 0), ("admin", "root")) as server, requests.Session() as http:
        http.trust_env, http.auth = False, ("admin", "root")
        http.headers["Content-Type"] = "application/yang-data+json"

        def ask(method, path="", **options):
            reply = http.request(method, f"http://{server.address}/api/data/{PAIRS}{path}", timeout=20, **options)
            return reply.status_code, reply.json() if reply.status_code == 200 else switch.connections()

        yield ask


def test_pairs_are_added_read_and_removed_and_a_put_of_all_replaces_everyones(ask):
    assert ask("GET") == (204, {})
    assert ask("POST", json={"optical-switch:pair": [{"ingress": 1, "egress": 9}]}) == (201, {1: 9})
    assert ask("POST", json={"pair": {"ingress": 2, "egress": 9}}) == (409, {1: 9})
    assert ask("PUT", "/pair=2", json={"pair": {"ingress": 2, "egress": 10}}) == (201, {1: 9, 2: 10})
    assert ask("GET", "/pair=2") == (200, {"optical-switch:pair": {"ingress": 2, "egress": 10}})
    assert [ask("DELETE", "/pair=2") for _ in range(2)] == [(204, {1: 9}), (404, {1: 9})]
    body = {PAIRS: {"pair": [{"ingress": 5, "egress": 13}]}}
    assert (ask("PUT", json=body), ask("GET")) == ((204, {5: 13}), (200, body))


@pytest.mark.parametrize(
    ("options", "status"),
    [
        ({"data": "{"}, 400),
        ({"data": "[" * 100_000}, 400),
        ({"json": {"pair": [{"ingress": 9, "egress": 1}]}}, 400),
        ({"json": {"pair": [{"ingress": 2, "egress": 10}, {"ingress": 3, "egress": 10}]}}, 400),
        ({"data": "<pair/>", "headers": {"Content-Type": "application/yang-data+xml"}}, 415),
        ({"json": {"pair": []}, "auth": ("admin", "wrong")}, 401),
        ({"json": {"pair": []}, "headers": {"Origin": "http://elsewhere.invalid"}}, 403),
    ],
)
def test_a_bad_request_changes_nothing(ask, options, status):
    ask("POST", json={"pair": {"ingress": 1, "egress": 9}})
    assert ask("PUT", **options) == (status, {1: 9})

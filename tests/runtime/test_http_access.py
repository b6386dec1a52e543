import base64

import pytest

from netmodel.errors import InputError
from runtime.http_access import check_listener, refusal
from runtime.settings import Address

TOKEN = "0123456789abcdef"
BEARER = {"Authorization": f"Bearer {TOKEN}"}
BASIC = {"authorization": "Basic " + base64.b64encode(f"anyone:{TOKEN}".encode()).decode()}
HERE, AWAY = "127.0.0.1", "192.0.2.7"


@pytest.mark.parametrize(
    ("method", "peer", "headers", "status"),
    [
        ("PUT", HERE, {"Host": "localhost:8008"}, None),
        ("PUT", "::1", {"Host": "[::1]:8008", "Origin": "http://[::1]:8008"}, None),
        ("GET", "::ffff:127.0.0.1", {}, None),
        ("GET", AWAY, {"Host": "localhost"}, 401),
        ("GET", AWAY, {"Authorization": "Bearer 0123456789abcdeé"}, 401),
        ("GET", AWAY, {"Authorization": "Basic é"}, 401),
        ("GET", AWAY, {"X-Forwarded-For": HERE}, 401),
        ("PUT", AWAY, {"Host": "lab.example", **BEARER}, None),
        ("PUT", AWAY, {"Host": "lab.example", "Origin": "https://lab.example", **BASIC}, None),
        ("PUT", AWAY, {"Host": "lab.example", "Origin": "https://other.example", **BASIC}, 403),
        ("POST", HERE, {"Host": "localhost:8080", "Origin": "http://localhost:3000"}, 403),
        ("POST", HERE, {"Host": "localhost", "Origin": "null"}, 403),
        ("DELETE", HERE, {"Host": "localhost", "Sec-Fetch-Site": "cross-site"}, 403),
        ("GET", HERE, {"Host": "localhost", "Sec-Fetch-Site": "cross-site"}, None),
        ("PUT", HERE, {"Host": "rebound.example", "Origin": "http://rebound.example"}, 401),
        ("GET", HERE, {"Host": "127.0.0.1.rebound.example"}, 401),
        ("GET", HERE, {"Host": "[bad"}, 401),
    ],
)
def test_who_gets_in(method, peer, headers, status):
    refused = refusal(method, peer, headers, TOKEN)
    assert (refused and refused.status) == status


def test_with_no_token_only_loopback_is_served():
    assert refusal("GET", AWAY, {"Authorization": "Bearer "}, None).status == 403
    check_listener(Address("localhost", 1), None)
    with pytest.raises(InputError, match="MIRRORPLANE_TOKEN"):
        check_listener(Address("0.0.0.0", 8008), None)

"""The routes of the controller and the collector, and the Prometheus metrics."""

import socket

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.release.record import CHECKOUT, FILES, assert_kept, released, shape

pytestmark = pytest.mark.xdist_group("release")


def operations(api):
    """Each route's facts, by JSON path, since the names of schemas are no part of the interface."""

    def fields(schema, path):
        if "$ref" in schema:
            schema = api["components"]["schemas"][schema["$ref"].rpartition("/")[2]]
        if schema.get("type", "null") != "null":
            yield f"{path}: {schema['type']}"
        yield from (f"{path} may be {value}" for value in schema.get("enum", ()))
        if path.startswith("body"):
            yield from (f"requires {path}.{name}" for name in schema.get("required", ()))
        inner = [(option, path) for option in schema.get("anyOf", ())]
        inner += [(field, f"{path}.{name}") for name, field in schema.get("properties", {}).items()]
        inner += [(item, f"{path}[]") for item in (schema.get("items"), *schema.get("prefixItems", ()))]
        inner += [(schema.get("additionalProperties"), f"{path}.*")]
        for part, where in inner:
            if isinstance(part, dict):
                yield from fields(part, where)

    def facts(operation):
        for parameter in operation.get("parameters", ()):
            name = f"{parameter['in']} {parameter['name']}"
            yield from fields(parameter["schema"], name)
            if parameter["required"]:
                yield f"requires {name}"
        body = operation.get("requestBody", {})
        if body.get("required"):
            yield "requires body"
        for name, message in (("body", body), ("reply", operation["responses"].get("200", {}))):
            yield from fields(message.get("content", {}).get("application/json", {}).get("schema", {}), name)

    return {
        f"{method.upper()} {path}": list(dict.fromkeys(facts(operation)))
        for path, methods in api["paths"].items()
        for method, operation in methods.items()
    }


def test_every_route_keeps_its_parameters_and_fields(running):
    assert_kept("routes", operations(running.controller("GET /openapi.json").json()))


def test_a_controller_with_no_switches_answers(running):
    status = running.controller("GET /api/status").json()
    assert (status["fabric"], status["router"], status["planner"]) == ("paper", "ksp", "static")
    assert (status["ready"], status["healthy"], status["paused"]) == (False, False, False)
    assert "switches" in status["degraded"]
    assert {"name": "h5", "ip": "10.0.0.5", "switch": "s1"}.items() <= (
        running.controller("GET /api/fabric").json()["hosts"][4].items()
    )
    assert running.controller("GET /stats/switches").json() == []
    assert "text/html" in running.controller("GET /").headers["Content-Type"]


@pytest.mark.parametrize(
    ("request_line", "body", "status"),
    [("GET /api/route?src=h1&dst=h99", None, 400), ("POST /api/rewire", {}, 400), ("POST /api/undo", None, 409)],
)
def test_a_refusal_has_a_status_and_a_reason(running, request_line, body, status):
    reply = running.controller(request_line, body)
    assert reply.status_code == status
    assert isinstance(reply.json()["error"], str)


def test_metrics_keep_their_names_types_and_labels(running):
    present = {}
    for family in text_string_to_metric_families(running.controller("GET /metrics").text):
        for sample in family.samples:
            present.setdefault(f"{family.type} {sample.name}", set()).update(f"label {key}" for key in sample.labels)
    assert_kept("metrics", present)


@pytest.mark.parametrize(
    "name", ["heavy_flows", "demand_bytes_per_second", "carried_bytes_per_second", "link_utilization_ratio"]
)
def test_metrics_of_traffic_keep_their_names(name):
    """They are served only while switches report traffic, so the source stands in for a scrape."""
    sources = [path.read_text() for path in (CHECKOUT / "controller").rglob("*.py")]
    assert any(f'{name}"' in source for source in sources if "prometheus_client" in source)


def test_the_collector_keeps_its_routes_and_fields(running):
    ask = running.collector
    definition = {"keys": "ipsource,ipdestination", "value": "bytes", "filter": "ipprotocol=17", "t": 60, "n": 10}
    definition |= {"fs": ",", "log": True, "flowStart": True, "activeTimeout": 30}
    assert ask("PUT /flow/pair/json", definition).status_code == 204
    with socket.socket(type=socket.SOCK_DGRAM) as switch:
        for sent, datagram in enumerate((FILES / "sflow.hex").read_text().split("\n\n"), 1):
            switch.sendto(bytes.fromhex(datagram), ("127.0.0.1", running.ports["sflow"]))
            running.until(lambda sent=sent: ask("GET /analyzer/json").json()["sFlowDatagramsReceived"] == sent)
    running.until(lambda: ask("GET /activeflows/ALL/pair/json").json())

    assert_kept("collector", {request: shape(ask(request).json()) for request in released("collector")})
    assert ask("GET /version").text.startswith("3.0")
    assert definition.items() <= ask("GET /flow/json").json()["pair"].items()
    assert [flow["key"] for flow in ask("GET /activeflows/ALL/pair/json").json()] == ["10.0.0.1,10.0.0.2"]
    assert ask("DELETE /flow/pair/json").status_code == 204
    assert ask("GET /flow/pair/json").status_code == 404

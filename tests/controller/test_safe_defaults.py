"""Errors in the core, large requests, TLS and the bypass, through the real driver and real sockets."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import requests
import yaml
from pydantic import ValidationError
from typer.testing import CliRunner

from collector.server import Collector
from controller import driver
from controller.charge import Charge
from controller.ocs.driver import load_driver
from controller.openflow import listener
from controller.telemetry.monitor import sflow_client
from controller.telemetry.sflow_client import SflowError
from controller.web.server import WebServer
from mirrorplane import Announcement, InputError, Port, Settings, load_fabric
from mirrorplane.cli import build
from mirrorplane_client.api import JobsClient
from netmodel.control.automation.advisor import NotNow
from netmodel.control.observations import AdmissionPlanned, PauseRequested
from runtime.settings import Address, OcsAddress
from runtime.tls import server_context
from tests.controller.rig import Rig, until
from tests.controller.web.site import BEST_RING, refused, served

TOKEN = "sixteen-letters-or-more"
JOB = {"name": "a", "hosts": ["h1", "h2"], "groups": [{"kind": "ring", "ranks": [0, 1], "megabytes": 1}]}


@pytest.fixture
def rig(tmp_path):
    with closing(Rig(tmp_path, "paper", planner="static").start()) as running:
        yield running


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    made = CliRunner().invoke(build(), ["keys", str(tmp_path_factory.mktemp("keys"))], catch_exceptions=False)
    return yaml.safe_load(made.stdout)


def test_only_the_observation_that_raises_is_lost_and_status_tells(rig, monkeypatch):
    real = driver.step

    def step(state, news, now_s):
        if any(isinstance(each, AdmissionPlanned) and each.admission for each in news):
            rig.controller.tell(PauseRequested(0, True))
            raise KeyError("a fault")
        return real(state, news, now_s)

    with monkeypatch.context() as patch:
        patch.setattr(driver, "step", step)
        with pytest.raises(NotNow, match="could not plan"):
            rig.controller.announce(Announcement(**JOB))
    assert "KeyError('a fault')" in rig.controller.degraded()["decisions"]
    assert rig.controller.announce(Announcement(**JOB)).job.name == "a"
    assert rig.state.rerouting.paused


def test_a_state_on_which_every_step_raises_gives_way_to_the_stored_intent(rig):
    rig.controller.announce(Announcement(**JOB))
    rig.controller.tell(lambda: setattr(rig.state, "announcing", None))
    until(lambda: not rig.network.channels)
    rig.network.connect(rig.controller)
    until(lambda: rig.controller.ready)
    assert list(rig.state.rerouting.jobs.known) == ["a"]
    assert "decisions" in rig.controller.degraded()


def test_after_a_silence_nothing_is_sent_until_the_core_has_had_time_to_hear_a_successor():
    now, decided = [0.0], [0.0]
    charge = Charge(lambda: now[0], lambda: decided[0])
    charge.beat()
    assert charge.certain
    now[0] = decided[0] = 3.0
    assert not charge.certain
    charge.beat()
    now[0] = 4.0
    assert not charge.certain
    charge.losses += 1
    assert not charge.kept_since(0)
    decided[0] = 4.0
    assert charge.kept_since(1)


def test_a_bypass_delivers_on_the_new_ring_and_drops_what_comes_back(rig):
    def fate(src, dst):
        hosts = rig.fabric.host
        packet, port = rig.network.packet(src, dst), hosts[src].port
        for _ in range(8):
            numbers = rig.network.switch[port.node].outputs(packet | {"in_port": port.number})
            port = rig.network.leads.get(Port(port.node, numbers[0])) if numbers and numbers[0] != port.number else None
            if not port or port.node in hosts:
                return port and port.node
        return "loop"

    def die(*connections):
        rig.kill()
        change(*connections)

    link = rig.controller.ocs["ocs1"]
    change, link.driver.change = link.driver.change, die
    with pytest.raises(NotNow, match="has stopped"):
        rig.controller.apply(map(tuple, BEST_RING))
    trips = [(src, dst) for src in rig.fabric.host for dst in rig.fabric.host if src != dst]
    until(lambda: all(fate(src, dst) == dst for src, dst in trips))
    with rig.network.lock:
        leads = dict(rig.network.leads)
        for a, b in ((Port("s1", n), Port("s2", n)) for n in (1, 2)):
            rig.network.leads |= {a: b, b: a}
        assert "loop" not in {fate(src, "h3") for src in ("h1", "h2")}
        rig.network.leads = leads
    rig.start()
    until(
        lambda: all(place[1] not in range(150, 171) for switch in rig.network.switch.values() for place in switch.flows)
    )
    assert rig.network.broken() == []


@pytest.mark.parametrize(
    "body",
    [
        JOB | {"groups": [{"kind": "ring", "ranks": [-1] * 600_000, "megabytes": 1}]},
        JOB | {"groups": [{}] * 16_000},
        JOB | {"aliases": dict.fromkeys(map(str, range(100_000)), 1)},
        JOB | dict.fromkeys(map(str, range(100_000)), 1),
    ],
    ids=["ranks", "groups", "aliases", "keys"],
)
def test_a_body_is_refused_at_its_first_faults(body):
    with pytest.raises(ValidationError) as refusal:
        Announcement.model_validate(body)
    assert refusal.value.error_count() <= 5


def test_true_is_no_number_and_waiting_requests_hold_up_no_other(tmp_path):
    with served(tmp_path, "leafspine:4x1+32x1", planner="static") as site:
        for group in ({"ranks": [0, 1], "megabytes": True}, {"ranks": [False, True], "megabytes": 1}):
            status, error = refused(
                site.request("POST", "/api/jobs", json=JOB | {"groups": [{"kind": "ring"} | group]})
            )
            assert status == 400 and "takes no true or false" in error
        large = {"name": "a", "hosts": 128, "groups": [{"kind": "all-to-all", "ranks": [*range(128)], "megabytes": 1}]}
        assert "more than 8,192 pairs" in refused(site.request("POST", "/api/jobs", json=large))[1]
        tell, held = site.rig.controller.tell, []
        site.rig.controller.tell = lambda news: held.append(news) if isinstance(news, PauseRequested) else tell(news)
        with ThreadPoolExecutor(60) as pool:
            waiting = [pool.submit(requests.post, f"{site.url}/api/pause", proxies={"http": ""}) for _ in range(60)]
            until(lambda: len(held) == 60)
            assert site.get("/api/jobs") == []
            for news in held:
                tell(news)
        assert all(each.result().ok for each in waiting)


def test_nothing_listens_or_logs_in_beyond_loopback_without_tls_unless_it_is_told_to():
    open_to_all = Settings(http="0.0.0.0:0", collector="0.0.0.0:0", openflow="0.0.0.0:0", token=TOKEN)
    remote = OcsAddress.parse("restconf://192.0.2.6:8008")
    for attempt in (
        lambda: server_context(open_to_all, "http"),
        lambda: server_context(open_to_all, "collector"),
        lambda: listener.configure(open_to_all),
        lambda: load_driver(remote, open_to_all),
    ):
        with pytest.raises(InputError, match="plain_text"):
            attempt()
    told = Settings(**open_to_all.model_dump() | {"plain_text": "http, restconf"})
    assert server_context(told, "http") is None and told.url("http").startswith("http://")
    assert load_driver(remote, told).scheme == "http"
    assert told.url("collector").startswith("https://")


def test_the_api_and_its_clients_speak_tls_with_our_own_certificates(rig, keys, monkeypatch):
    server = WebServer(Settings(http="0.0.0.0:0", token=TOKEN, **keys), lambda: rig.controller)
    server.start()
    address = f"127.0.0.1:{server.address.port}"
    try:
        with pytest.raises(RuntimeError, match="MIRRORPLANE_HTTP_CA"):
            JobsClient(f"https://{address}", TOKEN).put("a", JOB, 60)
        assert JobsClient(f"https://{address}", TOKEN, keys["http_ca"]).put("a", JOB, 60)["hosts"] == JOB["hosts"]
        with pytest.raises(RuntimeError, match="no controller answers"):
            JobsClient(address).put("a", JOB, 60)
        monkeypatch.setenv("MIRRORPLANE_HTTP_CA", keys["http_ca"])
        listed = CliRunner().invoke(
            build(), ["job", "list", "--http", str(server.address), "--json"], catch_exceptions=False
        )
        assert "h1" in listed.stdout
    finally:
        server.stop()


def test_a_node_sends_its_token_in_clear_only_to_loopback_or_where_it_is_told_to():
    secure = {
        text: JobsClient(text)._tls for text in ("8080", "localhost:1", "ctl:8080", "http://ctl:8080", "/run/api")
    }
    assert [text for text, tls in secure.items() if tls] == ["ctl:8080"]


def test_the_collector_speaks_tls(keys):
    settings, free = Settings(collector="0.0.0.0:0", token=TOKEN, **keys), Address("127.0.0.1", 0)
    with Collector(free, free, TOKEN, server_context(settings, "collector")) as collector:
        settings = settings.model_copy(update={"collector": f"0.0.0.0:{collector.http.port}"})
        assert sflow_client(load_fabric("paper"), settings).version()
        with pytest.raises(SflowError, match="http_ca"):
            sflow_client(load_fabric("paper"), settings.model_copy(update={"http_ca": None})).version()

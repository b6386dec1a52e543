import socket
import threading
from contextlib import closing, contextmanager

import pytest

from controller.ocs.driver import OcsError, load_driver
from controller.ocs.link import OcsLink
from controller.ocs.restconf import RestconfDriver
from controller.ocs.scpi import ScpiDriver
from netmodel.control.actions import MoveMirrors
from netmodel.control.optics.patch import Patch
from netmodel.errors import InputError
from netmodel.fabric.builtin import paper
from netmodel.fabric.model import Circuit, CircuitSwitch, Fabric, Port, Switch, Uplink
from ocs_emulator.dialect import Quirk
from ocs_emulator.faults import FailedPort
from ocs_emulator.restconf import RestconfServer
from ocs_emulator.server import Server
from ocs_emulator.switch import OpticalSwitch
from runtime.settings import Address, OcsAddress, Settings
from tests.ocs_emulator.rig import RecordedFibres, served

ANY = Address("127.0.0.1", 0)


@contextmanager
def scripted(replies, timeout_s=0.2):
    """A client of a switch that answers each query from a table, and ignores everything else."""

    def serve():
        with listener.accept()[0] as client:
            for line in client.makefile("rb"):
                client.sendall(next((reply for end, reply in replies.items() if end in line), b""))

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        with closing(ScpiDriver(Address(*listener.getsockname()), timeout_s)) as client:
            yield client


@pytest.mark.parametrize("quirks", [[], *([quirk] for quirk in Quirk), list(Quirk)], ids="+".join)
def test_either_reading_of_each_open_question(quirks):
    fibres = RecordedFibres()
    with served(quirks, fibres=fibres) as server, closing(ScpiDriver(server.address, 20)) as client:
        server.switch.replace({9: 25, 1: 17, 2: 18})
        assert client.size() == (16, 16) and "16x16" in client.identity()
        for _ in range(2):  # The second time, there is nothing left to do.
            client.change({1: 17, 2: 18}, {1: 18, 2: 17})
            assert client.connections() == {1: 18, 2: 17, 9: 25}
        server.switch.settle()
        assert fibres.events[1:] == [("darken", {17, 18}), ("light", {1: 18, 2: 17})]
        server.switch.inject(FailedPort(20))
        server.switch.enable([3], enabled=False)
        assert client.unusable_ports() == {3, 20}


@pytest.fixture(params=["scpi", "restconf"])
def ocs(request):
    """Each driver, on a switch of 12 x 16 where someone else has joined 9 to 25."""
    switch, login = OpticalSwitch(12, RecordedFibres(), 0.005, egresses=16), ("admin", "sésame")
    switch.replace({9: 25})
    with RestconfServer(switch, ANY, login) if request.param == "restconf" else Server(switch, ANY) as server:
        settings = Settings(ocs=f"{request.param}://{server.address}", ocs_password=login[1], ocs_timeout_s=20)
        with closing(load_driver(settings.ocs_addresses(["ocs1"])["ocs1"], settings)) as driver:
            yield driver, server
    assert switch.connections()[9] == switch.lit()[9] == 25


class TestConformance:
    def test_it_reads_the_switch(self, ocs):
        driver, server = ocs
        server.switch.inject(FailedPort(28))
        server.switch.enable([3], enabled=False)
        assert "12x16" in driver.identity() and driver.size() in (None, (12, 16))
        assert (driver.connections(), driver.unusable_ports()) == ({9: 25}, {3, 28})

    def test_a_change_darkens_only_what_moves_and_can_be_repeated(self, ocs):
        driver, server = ocs
        server.switch.change(add={1: 13, 2: 14, 3: 15})
        events = server.switch._fibres.events
        events.clear()
        for _ in range(2):
            driver.change({1: 13, 2: 14}, {1: 14, 2: 13, 3: 15})
            assert driver.connections() == {1: 14, 2: 13, 3: 15, 9: 25}
        assert {egress for kind, egresses in events if kind == "darken" for egress in egresses} == {13, 14}

    @pytest.mark.parametrize(("remove", "add"), [({1: 13}, {1: 25}), ({}, {9: 14})])
    def test_someone_elses_connection_is_never_displaced(self, ocs, remove, add):
        driver, server = ocs
        server.switch.change(add={1: 13})
        with pytest.raises(OcsError, match="are held"):
            driver.change(remove, add)
        driver.change({9: 26}, {})
        assert server.switch.connections() == {1: 13, 9: 25}

    def test_a_refusal_carries_the_switchs_error(self, ocs):
        driver, _ = ocs
        with pytest.raises(OcsError, match=r"-222|99 is not an egress"):
            driver.change({}, {1: 99})
        driver.change({}, {1: 13})
        assert driver.connections() == {1: 13, 9: 25}

    def test_it_reconnects(self, ocs):
        driver, server = ocs
        driver.change({}, {1: 13})
        server.drop_clients()
        driver.change({}, {2: 14})
        server.stop()
        with pytest.raises(OcsError, match="no answer"):
            driver.connections()
        server.start()
        assert driver.connections() == {1: 13, 2: 14, 9: 25}

    def test_silence_is_an_error(self, ocs):
        with socket.create_server(ANY) as silent, pytest.raises(OcsError, match="no answer"):
            type(ocs[0])(Address(*silent.getsockname()), 0.05).connections()

    def test_the_controller_moves_only_its_own_uplinks(self, ocs):
        """Our port 2 leads to someone else's 26."""
        (driver, server), told = ocs, []
        uplinks = tuple(Uplink(Port(f"s{n}", 1), n, 12 + n, 20) for n in (1, 2, 3))
        switches = tuple(Switch(f"s{n}", n) for n in (1, 2, 3))
        fabric = Fabric("shared", switches, (), uplinks=uplinks, circuit_switches=(CircuitSwitch("ocs1", 12, 16),))
        link, (a, b, c) = OcsLink(fabric, "ocs1", driver, told.append), fabric.uplink
        server.switch.change(add={2: 26})
        link.move(MoveMirrors(1, frozenset({a, b, c}), (Circuit(a, b),), "ocs1"))
        link.move(MoveMirrors(2, frozenset({a, b, c}), (Circuit(a, c),), "ocs1"))
        assert "are held" in told[0].fault and told[1].patch == Patch({a: c, c: a}, frozenset({b}))
        assert server.switch.connections() == {1: 15, 2: 26, 3: 13, 9: 25}


def test_a_wrong_login_is_named():
    with RestconfServer(OpticalSwitch(4), ANY, ("admin", "right")) as server:
        for login in (None, ("admin", "wrong")):
            with pytest.raises(OcsError, match="set ocs_user and ocs_password"):
                RestconfDriver(server.address, 20, login).connections()


def test_a_plug_in_is_found_by_its_scheme_and_its_errors_become_faults(tmp_path, monkeypatch):
    (tmp_path / "tl1_driver.py").write_text(
        "from mirrorplane import OcsDriver\n"
        "class Tl1(OcsDriver):\n"
        "    def connections(self): return 1 / 0\n"
        "    def apply(self, breaking, making): pass\n"
    )
    (info := tmp_path / "tl1-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: tl1\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[mirrorplane.ocs_drivers]\ntl1 = tl1_driver:Tl1\n")
    monkeypatch.syspath_prepend(tmp_path)
    told = []
    OcsLink(paper(), "ocs1", load_driver(OcsAddress.parse("tl1://3082"), Settings()), told.append).poll()
    assert "ZeroDivisionError" in told[0].fault
    with pytest.raises(InputError, match=r"unknown OCS driver 'tl2'; choose from .*tl1"):
        load_driver(OcsAddress.parse("tl2://3082"), Settings())


@pytest.mark.parametrize(
    "reply", [b"", b"(@1),(@17", b"\xff\r\n", b"(@1,2),(@17)\r\n", b"(@1,2),(@17,17)\r\n", b"1\r\n(@),(@)\r\n"]
)
def test_silence_and_nonsense_are_errors(reply):
    with scripted({b"stat?": reply}) as client, pytest.raises(OcsError):
        client.connections()


def test_a_change_that_is_accepted_and_not_made_is_an_error():
    replies = {b"stat?": b"(@),(@)\r\n", b"error?": b'+0,"No error"\n'}
    with scripted(replies, timeout_s=1) as client, pytest.raises(OcsError, match=r"lacks \[\(1, 17\)\]"):
        client.change({}, {1: 17})

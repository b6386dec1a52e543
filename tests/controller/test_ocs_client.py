import socket
import threading
from contextlib import closing, contextmanager

import pytest

from controller.ocs.client import OcsClient, OcsError
from ocs_emulator.dialect import Quirk
from ocs_emulator.faults import FailedPort
from runtime.settings import Address
from tests.ocs_emulator.rig import RecordedFibres, served


@contextmanager
def scripted(replies, timeout_s=0.2):
    """A client of a switch that answers each query from a table, and ignores everything else."""

    def serve():
        with listener.accept()[0] as client:
            for line in client.makefile("rb"):
                client.sendall(next((reply for end, reply in replies.items() if end in line), b""))

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        with closing(OcsClient(Address(*listener.getsockname()), timeout_s)) as client:
            yield client


@pytest.mark.parametrize("quirks", [[], *([quirk] for quirk in Quirk), list(Quirk)], ids="+".join)
def test_either_reading_of_each_open_question(quirks):
    fibres = RecordedFibres()
    with served(quirks, fibres=fibres) as server, closing(OcsClient(server.address, 20)) as client:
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


def test_someone_elses_connection_is_never_displaced():
    with served() as server, closing(OcsClient(server.address, 20)) as client:
        server.switch.replace({1: 17, 9: 25})
        with pytest.raises(OcsError, match=r"\[25\] are held"):
            client.change({1: 17}, {1: 25})
        client.change({9: 26}, {})
        assert server.switch.connections() == {1: 17, 9: 25}


def test_a_refusal_carries_the_switchs_error():
    with served() as server, closing(OcsClient(server.address, 20)) as client:
        with pytest.raises(OcsError, match="-222"):
            client.change({}, {1: 99})
        client.change({}, {1: 17})
        assert client.connections() == {1: 17}


def test_it_reconnects():
    with served() as server, closing(OcsClient(server.address, 20)) as client:
        client.change({}, {1: 17})
        server.drop_clients()
        client.change({}, {2: 18})
        server.stop()
        with pytest.raises(OcsError, match="no answer"):
            client.connections()
        server.start()
        assert client.connections() == {1: 17, 2: 18}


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

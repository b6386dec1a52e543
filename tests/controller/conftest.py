import pytest

from collector.server import Collector
from runtime.settings import Address
from tests.controller.collector_rig import ClientRig
from tests.controller.rig import Rig


@pytest.fixture
def rig(tmp_path):
    """Makes rigs, and closes them after the test."""
    made = []

    def make(fabric="paper", **settings):
        made.append(Rig(tmp_path, fabric, **settings))
        return made[-1]

    yield make
    for each in made:
        each.close()


@pytest.fixture
def sflow(monkeypatch):
    with Collector(Address("127.0.0.1", 0), Address("127.0.0.1", 0)) as collector:
        yield ClientRig(collector, monkeypatch)

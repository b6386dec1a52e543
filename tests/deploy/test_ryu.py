"""controller/app.py under Ryu 4.34's own launcher, with its green threads."""

import os

import pytest

from mirrorplane.lab import Lab
from netmodel.fabric.model import Port
from runtime.settings import Settings
from tests.topo.live import CHECKOUT, LIMIT_S, transfer_mbps

RYU_MANAGER = CHECKOUT / ".venv-ryu" / "bin" / "ryu-manager"


@pytest.mark.mininet(light=True)
def test_the_controller_routes_rewires_and_mends_under_ryu():
    if not RYU_MANAGER.exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs Ryu's environment: run deploy/ryu.sh")
    with Lab(Settings(planner="static"), controller=[str(RYU_MANAGER), str(CHECKOUT / "controller" / "app.py")]) as lab:
        lab.wait_ready(LIMIT_S)
        assert "ryu.controller.ofp_handler" in lab.controller.log.read_text()
        assert lab.unreachable(timeout_s=LIMIT_S) == []

        ring = [("s1", "s2"), ("s1", "s4"), ("s2", "s3"), ("s3", "s4")]
        lab.api("POST", "/api/rewire", {"circuits": ring})
        assert sorted(circuit.pair for circuit in lab.ocs.circuits()) == ring
        lab.set_link(Port("s1", 1), False)
        assert lab.unreachable(timeout_s=LIMIT_S) == []
        assert transfer_mbps(lab, "h1", "h2") > 1

"""The other controllers, each in an environment of its own, and how they are started on a lab."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from mirrorplane.lab import Lab
from netmodel.fabric.model import Fabric
from runtime.settings import Address


@dataclass(frozen=True)
class Peer:
    launcher: Path
    script: str
    """What builds its environment."""
    configure: Callable[[Lab], list[str]]
    """Prepares the lab for it, and gives the launcher's arguments."""

    def replace_controller(self, lab: Lab) -> None:
        host, port = Address.parse(lab.settings.openflow)
        listening = ["--ofp-listen-host", host, "--ofp-tcp-listen-port", str(port)]
        lab.controller.argv = [str(self.launcher), *listening, *self.configure(lab)]


def peers(folder: Path | None = None) -> dict[str, Peer]:
    """`folder` holds their environments. By default it is the one that holds ours."""
    folder = folder or Path(sys.prefix).parent
    return {
        "stp": Peer(folder / ".venv-ryu/bin/ryu-manager", "deploy/ryu.sh", _spanning_tree),
        "faucet": Peer(folder / ".venv-faucet/bin/osken-manager", "deploy/faucet.sh", _faucet),
    }


def faucet_config(fabric: Fabric) -> dict[str, Any]:
    """One VLAN over a stack whose root is the last switch, which on a fat tree is a core.

    It takes a link for dead after three missed beacons. Their pace is its default: at one a second, its stack flaps.
    """
    ports: dict[str, dict[int, Any]] = {name: {} for name in fabric.index}
    for host in fabric.hosts:
        ports[host.switch][host.port.number] = {"native_vlan": "hosts"}
    for near, far in (ends for link in fabric.links for ends in ((link.a, link.b), (link.b, link.a))):
        ports[near.node][near.number] = {"stack": {"dp": far.node, "port": far.number}}
    switches: dict[str, dict[str, Any]] = {
        switch.name: {
            "dp_id": switch.dpid,
            "hardware": "Open vSwitch",
            "lldp_beacon": {"send_interval": 5, "max_per_interval": 64},
            "interfaces": ports[switch.name],
        }
        for switch in fabric.switches
    }
    switches[fabric.switches[-1].name]["stack"] = {"priority": 1}
    return {"vlans": {"hosts": {"vid": 100}}, "dps": switches}


def _spanning_tree(_: Lab) -> list[str]:
    """As shipped, but for its log line for every packet, which would slow it."""
    return ["--default-log-level", "30", "ryu.app.simple_switch_stp_13"]


def _faucet(lab: Lab) -> list[str]:
    config = lab.folder / "faucet.yaml"
    config.write_text(yaml.safe_dump(faucet_config(lab.fabric)))
    lab.controller.environment |= {
        "FAUCET_CONFIG": str(config),
        "FAUCET_LOG": "STDERR",
        "FAUCET_LOG_LEVEL": "WARNING",
        "FAUCET_EXCEPTION_LOG": "STDERR",
        "FAUCET_PROMETHEUS_ADDR": "127.0.0.1",
        "FAUCET_PROMETHEUS_PORT": "0",
    }
    return ["faucet.faucet"]

"""The data plane alone, with rules written by hand."""

import os
import re
import socket

import pytest
import requests

from mirrorplane.lab import Lab
from netmodel.errors import InputError
from netmodel.fabric.model import Circuit, Port
from ocs_emulator.faults import FailedPort
from runtime.settings import Address, Settings
from tests.topo.live import LIMIT_S, PATIENCE, eventually, transfer_mbps

pytestmark = pytest.mark.mininet(light=True)

RATE_MBPS = 5
# A host's port joined to an uplink, so that on `paper` each of the two pairs has a circuit to itself.
PATCHES = {"s1": [(3, 1), (4, 2)], "s3": [(3, 1)], "s4": [(3, 2)]}
PAIRS = [("h1", "h3"), ("h5", "h4")]


def patch(lab, switch, ports):
    for a, b in ports:
        lab.ofctl(switch, "add-flow", f"in_port={a},actions={b}")
        lab.ofctl(switch, "add-flow", f"in_port={b},actions={a}")


def dark(lab, switch):
    ports = re.findall(r"(\d+)\(.*\n.*\n\s*state:\s*(\w+)", lab.ofctl(switch, "dump-ports-desc"))
    return {int(number) for number, state in ports if state == "LINK_DOWN"}


@pytest.fixture(scope="module")
def running():
    with Lab(Settings(fabric=f"paper@{RATE_MBPS}"), controller=None, congestion_control="reno") as lab:
        yield lab


@pytest.fixture
def lab(running):
    running.ocs.set_circuits(running.fabric.circuits)
    for switch, ports in PATCHES.items():
        patch(running, switch, ports)
    assert running.unreachable(PAIRS, LIMIT_S) == []
    return running


def test_a_forked_module_runs_on_its_host_as_a_command_would(running, tmp_path, monkeypatch):
    (tmp_path / "whoami.py").write_text(
        "import os, sys\n"
        "IMPORTER = os.getpid()\n"
        "def main():\n"
        "    print(IMPORTER, os.getuid(), os.getcwd(), os.environ['WORD'], flush=True)\n"
        "    os.system('cat /sys/class/net/*eth0/address')\n"
        "    sys.exit(int(sys.argv[1]))\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.chdir(tmp_path)
    first, second = (running.fork(f"h{n}", "whoami", [n], {"WORD": f"w{n}"}) for n in (1, 2))
    assert (first.wait(LIMIT_S), second.wait(LIMIT_S)) == (1, 2)
    importer = first.text.split()[0]
    assert second.text.split() == [importer, str(os.getuid()), str(tmp_path), "w2", "02:00:0a:00:00:02"]
    with pytest.raises(RuntimeError, match="No module named 'nosuch'"):
        running.fork("h1", "nosuch", [])


def test_switches_are_as_the_fabric_describes_them(lab):
    assert lab.datapath == os.environ.get("TEST_DATAPATH", lab.datapath)
    for switch in lab.fabric.switches:
        shown = lab.ofctl(switch.name, "show")
        assert f"dpid:{switch.dpid:016x}" in shown
        numbers = {port.number for port in lab.fabric.rate_mbps if port.node == switch.name}
        assert dict(re.findall(r"(\d+)\((\S+)\)", shown)) == {str(n): f"{switch.name}-eth{n}" for n in numbers}
        assert f"DP Description: mirrorplane {lab.fabric.name}\n" in lab.ofctl(switch.name, "dump-desc")


def test_nothing_passes_without_a_rule_and_ipv6_is_off(lab):
    assert set(lab.unreachable(timeout_s=0.2)) >= {("h2", "h6"), ("h1", "h5"), ("h3", "h4")}
    assert "inet6" not in lab.run("h1", ["ip", "address"], LIMIT_S).text


def test_a_link_carries_tcp_at_its_rate_and_no_more(lab):
    rates = []
    eventually(lambda: rates.append(transfer_mbps(lab, "h1", "h3", 1.5)) or rates[-1] > 0.7 * RATE_MBPS)
    assert max(rates) <= 1.05 * RATE_MBPS


def test_connections_use_the_chosen_congestion_control(lab):
    server = lab.start("h3", ["iperf", "-s", "-p", 5002])
    next(server.follow(LIMIT_S))
    client = lab.start("h1", ["iperf", "-c", "10.0.0.3", "-p", 5002, "-b", "100k", "-l", 1000, "-t", LIMIT_S])
    for host in ("h1", "h3"):
        eventually(lambda host=host: "reno" in lab.run(host, ["ss", "-ti"], LIMIT_S).text)
    client.stop(0.1)
    server.stop(0.1)
    assert lab.congestion_control == "reno"


def test_sflow_names_ports_by_their_openflow_numbers(lab):
    def reported():
        table = requests.get(f"http://{lab.settings.collector}/table/ALL/ifname,of_dpid,of_port/json").json()
        return {row[0].get("metricValue"): (row[1].get("metricValue"), row[2].get("metricValue")) for row in table}

    dpid, port = eventually(lambda: reported().get("s2-eth4"))
    assert (int(dpid, 16), int(port)) == (2, 4)


def test_a_changed_circuit_goes_dark_and_the_others_lose_nothing(lab):
    ping = lab.start("h5", ["ping", "-i", 0.002 * PATIENCE, "10.0.0.4"])
    eventually(lambda: len(ping.lines) > 2)
    with socket.create_connection(Address.parse(lab.settings.ocs), LIMIT_S) as scpi:
        replies = scpi.makefile()
        for _ in range(3):
            scpi.sendall(b":oxc:swit:conn:sub (@1,5),(@13,9);*opc?\n")
            assert replies.readline().strip() == "1"
            eventually(lambda: dark(lab, "s1") == dark(lab, "s3") == {1})
            scpi.sendall(b":oxc:swit:conn:add (@1,5),(@13,9);*opc?\n")
            assert replies.readline().strip() == "1"
            assert lab.unreachable(PAIRS[:1], LIMIT_S) == []
    ping.stop()
    numbers = sorted(int(number) for number in re.findall(r"bytes from .* icmp_seq=(\d+)", ping.text))
    assert numbers == list(range(1, len(numbers) + 1))


def test_packets_follow_the_mirrors(lab):
    lab.ocs.set_circuits([Circuit.between(Port("s1", 1), Port("s4", 2)), Circuit.between(Port("s1", 2), Port("s3", 1))])
    assert lab.unreachable([("h1", "h4"), ("h5", "h3")], LIMIT_S) == []
    assert lab.unreachable(PAIRS, 0.2) == PAIRS
    eventually(lambda: dark(lab, "s2") == {1, 2})


def test_carrier_follows_the_light_in_each_direction(lab):
    lab.ocs.inject(FailedPort(lab.fabric.uplink[Port("s1", 1)].ingress))
    eventually(lambda: dark(lab, "s3") == {1})
    assert dark(lab, "s1") == set()
    assert len(lab.ocs.circuits()) == 3
    lab.ocs.heal()
    assert lab.unreachable(PAIRS, LIMIT_S) == []


@pytest.mark.parametrize(("port", "seen"), [(Port("s3", 1), {1}), (Port("h1", 0), {3})])
def test_a_pulled_cable_is_seen_at_its_other_end(lab, port, seen):
    lab.set_link(port, False)
    eventually(lambda: dark(lab, "s1") == seen)
    assert lab.unreachable(PAIRS[:1], 0.2) == PAIRS[:1]
    lab.set_link(port, True)
    assert lab.unreachable(PAIRS, LIMIT_S) == []


def test_a_switch_without_power_loses_its_links_and_tables(lab):
    lab.set_link(Port("s3", 2), False)
    lab.set_switch("s3", False)
    eventually(lambda: dark(lab, "s1") == {1})
    lab.set_switch("s3", True)
    eventually(lambda: dark(lab, "s3") == {2})
    assert lab.flows("s3") == []
    lab.set_link(Port("s3", 2), True)


def test_a_cut_control_channel_keeps_the_rules_and_comes_back(lab):
    rules = lab.flows("s1")
    with socket.create_server(Address.parse(lab.settings.openflow)) as controller:
        controller.settimeout(LIMIT_S)
        connections = [controller.accept()[0] for _ in lab.fabric.switches]
        for connection in connections:
            hello = connection.recv(64)
            assert hello[:2] == b"\x04\x00"  # OpenFlow 1.3
            connection.sendall(hello)
        lab.set_control("s1", False)
        eventually(lambda: "s1" not in lab.connected())
        lab.set_control("s1", True)
        eventually(lambda: "s1" in lab.connected())
        for connection in connections:
            connection.close()
    assert lab.flows("s1") == rules != []


def test_unknown_names_are_refused(lab):
    with pytest.raises(InputError, match="unknown host 'h9'"):
        lab.start("h9", ["true"])
    with pytest.raises(InputError, match="unknown port 's1:9'"):
        lab.set_link(Port("s1", 9), False)
    with pytest.raises(InputError, match="only one circuit"):
        lab.ocs.set_circuits(Circuit.between(Port("s1", 1), Port(far, 1)) for far in ("s2", "s3"))


def test_switches_never_back_off_from_a_controller_that_is_not_there():
    """Backing off, a switch would leave 1, 2, 4 and then 8 s between its tries."""
    with (
        Lab(Settings(fabric="optical:2x1"), controller=None, services=False) as lab,
        socket.create_server(Address.parse(lab.settings.openflow)) as controller,
    ):
        controller.settimeout(3.9 * PATIENCE)
        for _ in range(4 * len(lab.fabric.switches)):
            with controller.accept()[0] as connection:
                assert connection.recv(1) == b"\x04"


def test_overloaded_links_do_not_disturb_another():
    """Eight full queues are more than the userspace datapath's one socket holds by default."""
    with Lab(Settings(fabric="optical:9x2@1"), controller=None, services=False) as lab:
        for tor in lab.fabric.tors:
            patch(lab, tor, [(3, 1), (4, 2)])
        on_port = {host.port: host.name for host in lab.fabric.hosts}
        pairs = [tuple(on_port[Port(end.node, end.number + 2)] for end in circuit) for circuit in lab.fabric.circuits]
        assert lab.unreachable(pairs, LIMIT_S) == []
        for source, target in pairs[1:]:
            lab.start(target, ["iperf", "-u", "-s"])
            lab.start(source, ["iperf", "-u", "-b", "1.5M", "-t", LIMIT_S, "-c", lab.fabric.host[target].ip])

        def ping(source, target, *flags):
            return lab.run(source, ["ping", *flags, lab.fabric.host[target].ip], LIMIT_S).text

        eventually(lambda: re.search(r"time=[2-9]\d\d+ ms", ping(*pairs[-1], "-c", 1, "-W", 1)))  # A full queue.
        answers = ping(*pairs[0], "-c", 50, "-i", 0.02, "-s", 1000, "-w", int(LIMIT_S))
        assert {int(number) for number in re.findall(r"icmp_seq=(\d+)", answers)} >= set(range(1, 49))


def test_long_and_odd_names_work(tmp_path):
    file = tmp_path / 'my "lab".yaml'
    file.write_text(
        """
switches:
  - {name: top-of-rack.number-one, dpid: 0xabcdef0123456789}
  - lo
hosts:
  - {name: a-host-with-a-long-name, switch: top-of-rack.number-one, port: 65279, ip: 192.168.7.255}
  - {name: eth0, switch: lo, port: 1, ip: 172.16.0.1}
links:
  - {a: top-of-rack.number-one, b: lo, a_port: 49, b_port: 2}
"""
    )
    with Lab(Settings(fabric=str(file)), controller=None, services=False) as lab:
        patch(lab, "top-of-rack.number-one", [(65279, 49)])
        patch(lab, "lo", [(1, 2)])
        assert lab.unreachable(timeout_s=LIMIT_S) == []
        assert "dpid:abcdef0123456789" in lab.ofctl("top-of-rack.number-one", "show")

"""What users of Mininet and Ryu type, at one real prompt with a controller in a second terminal."""

import argparse
import json
import re
import socket
import subprocess
import sys
from contextlib import ExitStack

import pytest

from netmodel.errors import InputError
from tests.topo.live import BIN, CHECKOUT, LIMIT_S, Terminal, eventually, own_network
from topo.habits import mn_flags

live = pytest.mark.mininet(light=True)

CONTROLLER = (
    "ryu-manager --observe-links controller/app.py ryu.app.ofctl_rest --wsapi-port 8181 ryu/app/rest_topology.py "
    "--planner static --router ecmp"
)
CONDA = f"""
import os, runpy, signal, sys
del os.pidfd_open, os.memfd_create, signal.pidfd_send_signal  # conda-forge's Python has none of them.
sys.path.insert(0, {str(CHECKOUT)!r})
runpy.run_module("topo.command", run_name="__main__")
"""
PAIR = """
from mininet.topo import Topo

class Pair(Topo):
    def build(self):
        left, right = self.addSwitch("s3"), self.addSwitch("s4")
        self.addLink(self.addHost("h1"), left)
        self.addLink(left, right, bw=5, delay="5ms")
        self.addLink(right, self.addHost("h2"))

topos = {"pair": Pair}
"""


@pytest.fixture(scope="module")
def testbed_command(tmp_path_factory):
    (script := tmp_path_factory.mktemp("conda") / "testbed.py").write_text(CONDA)
    return f"sudo {sys.executable} -B {script}"


@pytest.fixture(scope="module")
def prompt(testbed_command, tmp_path_factory):
    folder = tmp_path_factory.mktemp("habits")
    (folder / "settings.yaml").write_text("http: 127.0.0.1:8181\n")
    (folder / "own.yaml").write_text(f"journal: {folder}/journal.sqlite\n")
    with ExitStack() as stack:
        with own_network(stack):
            sflow = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
            sflow.bind(("127.0.0.1", 0))
            flags = f"--mtu 9000 --no-collector --sflow {sflow.getsockname()[1]} --config {folder}/settings.yaml --wait"
            stack.enter_context(Terminal(f"{CONTROLLER} --config {folder}/own.yaml"))
            testbed = stack.enter_context(Terminal(f"{testbed_command} {flags} --congestion-control reno"))
        testbed.sflow, testbed.delaybeforesend = sflow, None
        testbed.prompt()
        assert "0% dropped (30/30" in testbed.type(f"pingall {LIMIT_S / 2:.0f}")
        yield testbed


def reaches(prompt, source, target, flags=""):
    return "bytes from" in prompt.type(f"{source} ping -c 1 -i 0.2 -w {LIMIT_S / 3:.0f} {flags} {target}")


def http(prompt, path, body=None):
    prompt.type("px from urllib.request import ProxyHandler, build_opener; fetch = build_opener(ProxyHandler({})).open")
    said = prompt.type(f"py fetch('http://127.0.0.1:8181{path}', {body and json.dumps(body).encode()}).read().decode()")
    assert "Error" not in said
    return json.loads(said.partition("\n")[2].strip() or "null")


@live
def test_a_host_comes_back_after_ifconfig_down_and_up_under_either_name(prompt):
    for name in ("eth0", "h2-eth0"):
        assert re.search(r"(?s)inet 10\.0\.0\.2 .*RX packets [1-9]", prompt.type(f"h2 ifconfig {name}"))
        prompt.type(f"h2 ifconfig {name} down")
        assert "unreachable" in prompt.type("h2 ping -c 1 h1")
        prompt.type(f"h2 ifconfig {name} up")
        assert "congctl reno" in prompt.type("h2 ip route")
        assert reaches(prompt, "h1", "h2")
    assert "altname h2-eth0" in prompt.type("h2 ip link")


@live
def test_jumbo_frames_cross_circuits_and_larger_ones_are_warned_of(prompt):
    assert reaches(prompt, "h1", "h2", "-M do -s 8972")
    assert "Links drop packets over 9000 bytes" in prompt.type("h6 ifconfig eth0 mtu 9100")
    assert "Links drop" not in prompt.type("h6 ip link set dev h6-eth0 mtu 9000")


@live
def test_dpctl_takes_quotes_and_pipes_and_ovs_ofctl_needs_no_version(prompt):
    assert "ovs-ofctl" not in prompt.type('dpctl add-flow "priority=7,udp,actions=drop"')
    assert prompt.type("dpctl dump-flows | grep -c priority=7,udp").splitlines().count("1") == 4
    assert "priority=7,udp actions=drop" in prompt.type("sh ovs-ofctl dump-flows s1")
    prompt.type("dpctl del-flows --strict 'priority=7,udp'")
    assert "priority=7,udp" not in prompt.type("py s1.dpctl('dump-flows')")


@live
def test_config_shapes_a_link_and_iperf_measures_it(prompt):
    assert "now sends at 1 Mbit/s" in prompt.type("py s1.intf('s1-eth4').config(bw=1, max_queue_size=5)")
    assert re.search(r"(?s)rate 1Mbit.*limit 5p", prompt.type("s1 tc qdisc show dev s1-eth4"))
    said, queues = prompt.type("py h5.intf('h5-eth0').config(delay='5ms', loss=1)"), prompt.type("h5 tc qdisc")
    assert "tbf" in queues and ("netem" in queues) != ("sch_netem, which this one lacks" in said)
    assert "unknown key 'bandwidth'; links take bw," in prompt.type("py h5.intf().config(bandwidth=1)")
    prompt.type("py s1.intf('s1-eth4').config(bw=200), h5.intf().config(bw=200)")
    assert re.search(r"\['[\d.]+ Mbits/sec', '[\d.]+ Mbits/sec'\]", prompt.type("py net.iperf((h1, h2), seconds=0.3)"))


@live
def test_a_host_added_at_the_prompt_is_reached(prompt):
    for line in ("net.addHost('h7')", "net.addLink(s3, h7)", "s3.attach('s3-eth4')", "h7.setIP('10.0.0.7')"):
        assert "Error" not in prompt.type(f"py {line}")
    assert reaches(prompt, "h7", "h1")
    assert "Mbits/sec" in prompt.type("py net.iperf([h7, h3], seconds=0.1)")
    prompt.type("py net.delHost(h7)")
    assert "s3-eth4" not in prompt.type("sh ovs-vsctl list-ports s3") + prompt.type("links")


@live
def test_links_and_net_show_the_circuits_of_the_moment(prompt):
    links = prompt.type("links")
    assert "h1-eth0<->s1-eth3 (OK OK)" in links and "s1-eth1<->s3-eth1 (OK OK) circuit" in links
    ring = [["s1", "s2"], ["s2", "s3"], ["s3", "s4"], ["s4", "s1"]]
    http(prompt, "/api/rewire", {"circuits": ring})
    assert sorted(re.findall(r"(s\d)-eth\d<->(s\d)", prompt.type("links"))) == sorted(tuple(sorted(p)) for p in ring)
    assert re.search(r"s1-eth\d:s2-eth\d", prompt.type("net"))


@live
def test_ryus_applications_and_flags_turn_on_its_routes(prompt):
    assert eventually(lambda: len(http(prompt, "/v1.0/topology/links")) == 8)
    flow = {"dpid": 2, "priority": 9, "match": {"dl_type": 2048, "nw_proto": 132}, "actions": [{"type": "DROP"}]}
    http(prompt, "/stats/flowentry/add", flow)
    assert "priority=9,sctp actions=drop" in prompt.type("sh ovs-ofctl dump-flows s2")


@live
def test_sflow_set_up_by_hand_arrives(prompt):
    target = "{}:{}".format(*prompt.sflow.getsockname())
    record = f'sflow agent=127.0.0.9 target=\\"{target}\\" polling=1'
    prompt.type(f"sh ovs-vsctl -- --id=@s create {record} -- set bridge s4 sflow=@s")
    prompt.sflow.settimeout(LIMIT_S)
    eventually(lambda: prompt.sflow.recv(2000)[8:12] == socket.inet_aton("127.0.0.9"))


@live
@pytest.mark.parametrize(
    ("typed", "said"),
    [
        ("pingpair", "Results: 0% dropped"),
        ("dump", "Host h1: h1-eth0:10.0.0.1"),
        ("py h1.IP()", "10.0.0.1"),
        ("py net.addSwitch('s9')", "put it in a fabric file"),
        ("py net.addLink(s1, s2)", "put it in a fabric file"),
        ("py net.delLinkBetween(h1, s1)", "link h1 s1 down"),
        ("py net.addNAT()", "no way out"),
        ("py net.stop()", "type exit"),
        ("py s1.attach('eth1')", "make one with net.addLink"),
        ("c0 ps", "the controller runs outside"),
        ("source nosuch.txt", "No such file"),
        ("x nosuch", "nosuch'"),
        ("iperf h1 s1", "unknown host 's1'"),
    ],
)
def test_the_rest_of_the_walkthrough_works_or_says_what_to_do(prompt, typed, said):
    assert said in prompt.type(typed)


@live
def test_mns_flags_build_a_custom_topology_and_test_it(testbed_command, tmp_path):
    (tmp_path / "pair.py").write_text(PAIR)
    (tmp_path / "first.txt").write_text("dpctl add-flow actions=normal  # No controller is needed.\nh1 arp -n\n")
    flags = f"--custom {tmp_path}/pair.py --topo pair --pre {tmp_path}/first.txt --test pingall --no-collector"
    usual = "--mac --arp --switch ovs,protocols=OpenFlow13 --controller remote,ip=127.0.0.1,port=6633 --link tc"
    with ExitStack() as stack, own_network(stack), Terminal(f"{testbed_command} {flags} {usual}") as testbed:
        said = testbed.read()
        assert testbed.wait() == 0
    assert "expected at 127.0.0.1:6633" in said and f"controller/app.py --fabric {tmp_path}/pair.py:pair" in said
    assert "pair.py gives delay, which the testbed leaves out" in said
    assert "02:00:0a:00:00:02   CM" in said and "0% dropped (2/2 received)" in said


def read_mn_flags(flags):
    parser = argparse.ArgumentParser()
    parser.set_defaults(fabric=None, openflow=None, datapath=None)
    mn_flags.add_to(parser)
    return mn_flags.read(parser.parse_args(flags.split()))


def test_mininets_own_topologies_take_a_rate():
    assert read_mn_flags("--topo linear,4 --link tc,bw=10").given == {"fabric": "mininet:linear,4@10"}


@pytest.mark.parametrize(
    ("flags", "instead"),
    [
        ("-c", "nothing to clean"),
        ("--nat", "no way out"),
        ("--switch lxbr", "the switches are Open vSwitch"),
        ("--controller ref", "run one in another terminal"),
        ("--link tc,bw=10,delay=10ms", "shapes one link"),
        ("--test pingal", "choose from pingall"),
    ],
)
def test_mns_other_flags_say_what_to_do_instead(flags, instead):
    with pytest.raises(InputError, match=instead):
        read_mn_flags(flags)


@pytest.mark.parametrize(
    ("arguments", "instead"),
    [
        ("ryu.app.ofctl_rest", "add controller/app.py"),
        ("controller/app.py ryu.app.simple_switch_13", "forwards by itself"),
        ("--config-file=ryu.conf", "with --config"),
        ("own.py", "write os_ken for ryu"),
    ],
)
def test_what_ryu_manager_cannot_run_says_what_to_do_instead(arguments, instead, tmp_path):
    (tmp_path / "own.py").write_text("from ryu.base import app_manager\n")
    (tmp_path / "controller").symlink_to(CHECKOUT / "controller")
    done = subprocess.run([BIN / "ryu-manager", *arguments.split()], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 2 and instead in done.stderr and "Traceback" not in done.stderr

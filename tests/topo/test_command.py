"""The two commands of the README, typed into terminals."""

import re
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pexpect
import pytest

from tests.topo.live import LIMIT_S, PATIENCE, Terminal, all_gone, eventually, family, own_network, processes

pytestmark = pytest.mark.mininet(light=True)

TESTBED = "sudo python topo/testbed.py"
CONTROLLER = "ryu-manager controller/app.py"


def as_root(*argv):
    return subprocess.run(["sudo", *map(str, argv)], check=True, capture_output=True, text=True).stdout


@pytest.fixture
def terminal():
    """Opens terminals."""
    with ExitStack() as stack, own_network(stack):
        yield lambda command: stack.enter_context(Terminal(command))


def assert_everyone_talks(testbed, pairs):
    assert f"0% dropped ({pairs}/{pairs} received)" in testbed.type(f"pingall {LIMIT_S / 2:.0f}")
    assert float(re.search(r"Results: \['([\d.]+) Mbits/sec", testbed.type("iperf"))[1]) > 1 / PATIENCE


@pytest.mark.parametrize(
    ("flags", "pairs", "controller_first"),
    [("", 30, False), (" --fabric optical:8x3", 240, True), (" --fabric fattree:4", 240, False)],
)
def test_the_two_commands_work_in_either_order_and_leave_nothing(terminal, flags, pairs, controller_first):
    before = as_root("ip", "-o", "link"), Path("/proc/self/mounts").read_text()
    if controller_first:
        controller = terminal(CONTROLLER)
        eventually(lambda: ":6653" in as_root("ss", "-ltn"))
    testbed = terminal(TESTBED + flags)
    testbed.prompt()
    if not controller_first:
        assert "No switch has a controller" in testbed.type("pingall 0.1")
        controller = terminal(CONTROLLER)
    assert_everyone_talks(testbed, pairs)
    assert testbed.interrupt() == 0
    assert controller.interrupt() == 0
    assert (as_root("ip", "-o", "link"), Path("/proc/self/mounts").read_text()) == before


def test_the_prompt_changes_circuits_and_ctrl_c_interrupts_only_a_command(terminal):
    testbed = terminal(TESTBED + " --no-collector")
    testbed.prompt()
    assert "s1:1 <-> s3:1   (OCS 1>13, 5>9)" in testbed.type("circuits")
    assert re.findall(r"(s\d):\d <-> (s\d)", testbed.type("circuits s1-s2, s1 s2")) == [("s1", "s2")] * 2
    assert "no uplink left" in testbed.type("circuits s1 s2, s1 s2, s1 s3")
    assert "unknown switch 's7'" in testbed.type("circuits s1 s7")
    testbed.type("link s1 s2 down")
    assert "<->" in testbed.type("circuits")
    assert testbed.type("sh ip link show dev s1-eth1").count("NO-CARRIER") == 1
    testbed.type("link s1 s2 up")
    eventually(lambda: "NO-CARRIER" not in testbed.type("sh ip link show dev s1-eth1"))

    for command, running in [("h1 ping 127.0.0.1", "icmp_seq"), ("pingall 999", "Ping: testing")]:
        testbed.sendline(command)
        testbed.expect(running)
        testbed.sendintr()
        testbed.prompt()
        assert "10.0.0.1/32" in testbed.type("h1 ip address")
    testbed.sendline("exit")
    testbed.expect(pexpect.EOF)
    assert testbed.wait() == 0


def test_after_kill_9_nothing_is_left_and_others_are_untouched(terminal, tmp_path):
    """The bystanders have the names that Mininet's own clean-up goes for."""
    (tmp_path / "ovs-vswitchd").symlink_to("/bin/cat")
    as_root("ip", "link", "add", "name", "s1-eth1", "type", "veth", "peer", "name", "s1")
    try:
        with subprocess.Popen([tmp_path / "ovs-vswitchd"], stdin=subprocess.PIPE) as bystander:
            for victim in ("sudo", "testbed"):
                testbed = terminal(TESTBED)
                testbed.prompt()
                testbed.type("h1 sleep 9999 &")
                started = family(testbed.pid)
                outermost = min(pid for pid in started if b"topo.command" in Path(f"/proc/{pid}/cmdline").read_bytes())
                as_root("kill", "-KILL", testbed.pid if victim == "sudo" else outermost)
                all_gone(started)
            assert bystander.pid in processes()
        assert "s1-eth1@s1" in as_root("ip", "link")
    finally:
        as_root("ip", "link", "delete", "s1")


def test_a_second_testbed_on_the_same_addresses_says_so(terminal):
    first = terminal(TESTBED + " --no-collector")
    first.prompt()
    second = terminal(TESTBED + " --no-collector")
    assert "cannot listen on 127.0.0.1:5025" in second.read()
    assert second.wait() == 2
    assert "s1:1 <-> s3:1" in first.type("circuits")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--fabric fattree:3", "K must be even"),
        ("--fabrik paper", "unrecognized arguments: --fabrik"),
        ("--sampling 0", "sampling"),
        ("--no-collector --congestion-control nosuch", "no TCP congestion control 'nosuch'"),
    ],
)
def test_bad_input_is_refused(terminal, flags, cause):
    testbed = terminal(f"{TESTBED} {flags}")
    said = testbed.read()
    assert cause in said
    assert "Traceback" not in said
    assert testbed.wait() == 2

"""The controller against failing links, switches and optics."""

import threading
import time

import pytest

from controller.worker import Worker
from netmodel.control.automation.advisor import NotNow
from netmodel.errors import InputError
from netmodel.fabric.circuits import cross_connects
from netmodel.fabric.model import Port
from ocs_emulator.faults import FailedPort, SlowSettling, StuckMirror, WrongCrossConnect
from tests.controller.rig import Rig, until
from tests.netmodel.control.world import BEST_RING, FIRST_RING

SWAP = {"s1": "s3", "s3": "s1", "s4": "s7", "s7": "s4"}


def settled(lab):
    return lab.state.optics.in_sync and lab.state.forwarding.in_sync and not lab.network.broken()


@pytest.mark.parametrize("router", ["ksp", "ecmp"])
def test_a_failed_link_is_routed_round(rig, router):
    lab = rig("fattree:4", router=router).start()
    for port in (Port("e1", 3), Port("a2", 3), Port("a3", 1)):
        lab.network.cut(port)
        until(lambda: not lab.network.broken(("tcp", "arp")))
    until(lambda: "the link e1-a1 is down" in lab.controller.degraded().get("links", ""))


def test_traffic_for_an_unreachable_host_dies_at_its_rack_and_for_a_whole_prefix_at_once(rig):
    lab = rig("fattree:4").start()
    packet, switches = lab.network.packet("h1", "h16"), lab.network.switch
    lab.network.cut(lab.fabric.host["h16"].port)
    until(lambda: not switches["e8"].outputs(packet))
    assert {dst for _, dst, _ in lab.network.broken()} == {"h16"}
    lab.network.cut(lab.fabric.host["h15"].port)
    until(lambda: not any(switch.outputs(packet) for switch in switches.values()))


def test_a_switch_that_is_lost_in_the_middle_of_a_change_leaves_no_traffic_down(rig):
    lab = rig("fattree:4").start()

    def lose_core():
        lab.network.watch = lambda: None
        lab.network.disconnect("c3")
        lab.network.switch["c3"].flows.clear()

    lab.network.cut(Port("a1", 3))
    lab.network.watch = lose_core
    lab.network.cut(Port("e1", 3))
    until(lambda: "c3" in lab.controller.degraded().get("switches", "") and not lab.network.broken())
    lab.network.connect(lab.controller, ["c3"])
    until(lambda: lab.controller.ready and len(lab.network.switch["c3"].flows) > 2 * len(lab.fabric.tors))


def test_the_hosts_of_a_switch_that_only_lost_its_control_channel_stay_reachable(rig):
    lab, faults = rig().start(), []
    lab.network.watch = lambda: faults.extend(lab.network.broken())
    lab.network.disconnect("s2")
    lab.turns()
    with pytest.raises(NotNow, match="s2 is not connected"):
        lab.controller.apply([("s1", "s3"), ("s1", "s4"), ("s3", "s4")])
    assert faults == []


def test_a_fixed_link_that_is_cabled_elsewhere_is_reported_and_unused(rig):
    lab = rig("fattree:4")
    a, b, c, d = Port("e1", 3), Port("a1", 1), Port("e3", 3), Port("a3", 1)
    lab.network.leads |= {a: d, d: a, c: b, b: c}
    lab.start(healthy=False)
    until(lambda: "e1:3 is cabled to a3:1" in lab.controller.degraded().get("links", ""))
    until(lambda: not lab.network.broken())


def test_rules_that_someone_deleted_come_back(rig):
    lab = rig().start()
    with lab.network.lock:
        lab.network.switch["s1"].flows.clear()
    until(lambda: not lab.network.broken(("tcp", "arp")))


@pytest.mark.parametrize("fault", [StuckMirror(1), WrongCrossConnect(1, 16), SlowSettling(3, 1)], ids=repr)
def test_a_rewire_that_meets_bad_optics_is_undone_and_not_tried_again(rig, fault):
    lab = rig(light_timeout_s=0.5).start()
    lab.ocs.inject(fault)
    with pytest.raises(NotNow):
        lab.controller.apply(BEST_RING)
    until(lambda: settled(lab))
    with pytest.raises(InputError):
        lab.controller.apply(BEST_RING)


def test_failed_ports_are_worked_round_and_used_again_once_mended(rig):
    lab = rig().start()
    # Two opposite circuits of the ring fail, so the halves must be joined by the ends that are left.
    for circuit in lab.fabric.circuits[::2]:
        lab.ocs.inject(FailedPort(lab.fabric.uplink[circuit.a].ingress))
    until(lambda: "repair" in lab.kinds() and settled(lab))
    assert "failed" in lab.controller.degraded()["circuits"]
    lab.ocs.heal()
    until(lambda: lab.pairs() == FIRST_RING and not lab.controller.degraded())


def test_a_dark_ocs_gets_the_fabrics_circuits(rig):
    lab = rig()
    lab.ocs.replace({})
    lab.start()
    until(lambda: lab.pairs() == FIRST_RING and settled(lab))


def test_an_outside_change_is_undone_if_it_harms_and_adopted_if_it_is_sound(rig):
    lab = rig().start()
    ring = lab.ocs.connections()
    lab.ocs.change(remove=[1, 3])
    until(lambda: lab.ocs.connections() == ring and settled(lab))
    lab.ocs.replace(cross_connects(lab.fabric, lab.controller.preview(pairs=BEST_RING).circuits))
    until(lambda: "adopt" in lab.kinds() and lab.pairs() == BEST_RING and settled(lab))


def test_other_ports_of_a_shared_ocs_are_never_touched(rig):
    lab = rig("examples/equipment.yaml")
    theirs = {1: 33, 2: 40, 21: 34}  # The last one has even taken an ingress of ours.
    lab.ocs.change(add=theirs)
    lab.start(healthy=False)
    until(lambda: "taken" in lab.controller.degraded().get("circuits", "") and settled(lab))
    lab.controller.apply([("rack-a", "rack-b"), ("rack-b", "rack-c")])
    assert theirs.items() <= lab.ocs.connections().items()
    assert lab.network.broken() == []


def test_forwarding_needs_no_ocs_server(rig):
    lab = rig()
    lab.server.stop()
    lab.start(healthy=False)
    assert lab.network.broken() == []
    with pytest.raises(NotNow, match="cannot be reached"):
        lab.controller.apply(BEST_RING)
    lab.server.start()
    until(lambda: not lab.controller.degraded())


def test_a_restart_changes_no_rule_when_one_switch_reconnects_a_second_later(rig):
    lab = rig("optical:6x3").start()
    lab.kill()
    before = lab.network.modifications()
    lab.launch(lab.fabric.index.keys() - {"s4"})
    time.sleep(1.1)
    lab.network.connect(lab.controller, ["s4"])
    until(lambda: lab.controller.ready and not lab.controller.degraded())
    assert lab.network.modifications() == before


def test_a_switch_that_is_slow_to_answer_loses_no_circuit(rig):
    lab = rig("optical:6x3").start()
    before, pairs = lab.network.modifications(), lab.pairs()
    with lab.network.stalled("s4"):
        time.sleep(2.5)
        assert lab.pairs() == pairs
    lab.turns()
    assert lab.network.modifications() == before


def test_a_restart_finishes_a_rewire_that_was_cut_short(rig):
    lab = rig("optical:8x3").start()
    target = sorted(tuple(sorted((SWAP.get(a, a), SWAP.get(b, b)))) for a, b in lab.pairs())
    change, killed = lab.controller.ocs["ocs1"].driver.change, threading.Event()

    def half_a_change(remove, add):
        change(remove, {})
        lab.kill()
        killed.set()

    lab.controller.ocs["ocs1"].driver.change = half_a_change
    with pytest.raises(NotNow):
        lab.controller.apply(target)
    assert killed.is_set()
    lab.start()
    until(lambda: lab.pairs() == target and settled(lab))
    until(lambda: not lab.journal.intent(lab.fabric).unfinished)


def test_an_ocs_that_goes_away_in_a_rewire_is_put_back_when_it_returns(rig):
    lab = rig().start()
    change = lab.controller.ocs["ocs1"].driver.change

    def half_a_change(remove, add):
        lab.controller.ocs["ocs1"].driver.change = change
        change(remove, {})
        lab.server.stop()
        change({}, add)

    lab.controller.ocs["ocs1"].driver.change = half_a_change
    with pytest.raises(NotNow):
        lab.controller.apply(BEST_RING)
    lab.server.start()
    until(lambda: lab.pairs() == FIRST_RING and settled(lab))


def test_an_exception_does_not_end_a_background_loop():
    turns = []

    def turn():
        turns.append(worker.fault)
        return 0.01 / (len(turns) - 1)

    worker = Worker("test", turn)
    worker.start()
    until(lambda: len(turns) > 2)
    worker.stop()
    assert "ZeroDivisionError" in turns[1]
    assert turns[2] is None


def test_heavy_work_in_the_loop_does_not_hold_up_the_switches(rig):
    lab, working, done = rig("fattree:4").start(), threading.Event(), threading.Event()

    def spin():
        working.set()
        while not done.is_set():
            pass
        return Rig.read(lab)

    lab.read = spin
    try:
        until(working.is_set)
        lab.network.cut(Port("e1", 3))
        until(lambda: not lab.network.broken())
        assert not lab.state.forwarding.switches.absent()
    finally:
        done.set()


def test_a_link_that_comes_back_is_used_again(rig):
    lab = rig("fattree:4", router="ecmp").start()
    whole = lab.state.forwarding.desired.rules
    lab.network.cut(Port("e1", 3))
    until(lambda: lab.state.forwarding.desired.rules != whole and not lab.network.broken())
    lab.network.mend(Port("e1", 3))
    until(lambda: lab.state.forwarding.desired.rules == whole)

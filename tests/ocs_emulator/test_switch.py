import pytest
from hypothesis import given
from hypothesis import strategies as st

from netmodel.errors import InputError
from ocs_emulator.faults import FailedPort, SlowSettling, StuckMirror, WrongCrossConnect
from ocs_emulator.switch import OpticalSwitch
from tests.ocs_emulator.rig import RecordedFibres, eventually


@pytest.fixture
def fibres():
    return RecordedFibres()


@pytest.fixture
def switch(fibres):
    switch = OpticalSwitch(4, fibres, switching_s=0.025)
    switch.replace({1: 5, 2: 6, 3: 7})
    fibres.events.clear()
    fibres.times.clear()
    return switch


def test_only_changed_circuits_go_dark_and_for_the_switching_time(switch, fibres):
    switch.replace({1: 6, 2: 5, 3: 7})
    assert fibres.events == [("darken", {5, 6}), ("light", {1: 6, 2: 5})]
    assert fibres.times[1] - fibres.times[0] >= 0.025


@pytest.mark.parametrize("add", [{5: 6}, {1: 2}, {1: 9}, {0: 5}, {1: 8, 4: 8}])
def test_a_bad_change_changes_nothing(switch, fibres, add):
    with pytest.raises(InputError):
        switch.change(remove=[3], add=add)
    assert switch.connections() == {1: 5, 2: 6, 3: 7} and not fibres.events


def test_a_stuck_mirror_keeps_its_path_while_the_switch_reports_the_new_one(switch, fibres):
    switch.inject(StuckMirror(1))
    switch.change(add={1: 8})
    assert switch.connections()[1] == 8 and fibres.carrying[1] == 5
    switch.change(add={4: 5})
    assert fibres.carrying == {2: 6, 3: 7, 4: 5}
    switch.heal()
    assert switch.settle() and fibres.carrying == switch.connections()


def test_a_failed_port_is_dark_and_still_connected(switch, fibres):
    switch.inject(FailedPort(6))
    assert fibres.carrying == {1: 5, 3: 7} and switch.connections()[2] == 6 and switch.failed() == {6}


def test_slow_settling_holds_back_only_its_port_until_healed(switch, fibres):
    switch.inject(SlowSettling(60, port=1))
    switch.change(add={1: 6, 2: 5}, wait=False)
    eventually(lambda: fibres.carrying == {2: 5, 3: 7})
    assert not switch.settle(timeout_s=0.01)
    switch.heal(SlowSettling(60, port=1))
    assert switch.settle(timeout_s=20) and fibres.carrying == {1: 6, 2: 5, 3: 7}


def test_a_wrong_cross_connect_is_not_reported(switch, fibres):
    switch.inject(WrongCrossConnect(1, 7))
    switch.settle()
    assert switch.connections() == {1: 5, 2: 6, 3: 7} and fibres.carrying == {1: 7, 2: 6, 3: 5}


def test_fibres_that_fail_once_are_tried_again(switch, fibres):
    fibres.light = lambda connections: 1 / 0
    switch.change(add={4: 8})
    assert 4 not in switch.lit()
    del fibres.light
    switch.change()
    assert fibres.carrying[4] == 8


INS, OUTS, PORTS = st.integers(1, 4), st.integers(5, 8), st.integers(1, 8)
FAULTS = st.builds(StuckMirror, PORTS) | st.builds(FailedPort, PORTS) | st.builds(WrongCrossConnect, INS, OUTS)


@given(st.lists(FAULTS | st.tuples(INS, OUTS) | PORTS, max_size=15))
def test_light_never_shares_a_port_and_healing_restores_what_was_told(steps):
    fibres = RecordedFibres()
    switch = OpticalSwitch(4, fibres, switching_s=0)
    for step in steps:
        if isinstance(step, tuple):
            switch.change(add=dict([step]))
        elif isinstance(step, int):
            switch.change(remove=[step])
        else:
            switch.inject(step)
        switch.settle()
        assert fibres.carrying == switch.lit() and len(set(switch.lit().values())) == len(switch.lit())
    switch.heal()
    switch.settle()
    assert fibres.carrying == switch.connections()

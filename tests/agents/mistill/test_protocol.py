import numpy as np
import pytest

from agents.routers.exact.layout import Reader, layout_of
from agents.routers.mistill.evaluation import advertise, answers, walk
from agents.routers.mistill.protocol import Protocol
from agents.routers.mistill.router import MistillLcp
from agents.routers.mistill.sampling import PATTERNS, Sampler
from netmodel.fabric.builtin import builtin
from netmodel.fabric.model import Port
from netmodel.fabric.topology import Topology

TREE = layout_of(builtin("fattree:4"))
HOSTS, ALL_PODS = np.arange(16), np.ones((4, 4), dtype=bool)
INTACT = Topology.initial(TREE.fabric)


def start(history, senders=ALL_PODS):
    protocol = Protocol(MistillLcp().model(TREE), history, 1e-3, senders, np.random.default_rng(0))
    protocol.run(2)
    return protocol


def outcome(state, shares):
    return walk(TREE, state[np.zeros_like(HOSTS)], HOSTS, shares, np.random.default_rng(0))


@pytest.mark.parametrize("seed", range(5))
def test_under_steady_load_the_switches_route_as_well_as_the_central_model(seed):
    state = Sampler(TREE, np.random.default_rng(seed)).draw(1, PATTERNS["uniform"])
    protocol = start(lambda _: state)
    shares, age_s = protocol.decide(HOSTS)
    central = outcome(state, answers(protocol.model, advertise(protocol.model, state), 0 * HOSTS, HOSTS))
    assert np.array_equal(outcome(state, shares).delivered, central.delivered)
    assert outcome(state, shares).summed.mean() == pytest.approx(central.summed.mean(), rel=0.005)
    assert 0 < age_s < 1.1e-3


def test_a_link_carries_each_message_once_and_cores_send_none():
    state = Reader(TREE, INTACT).read({})
    protocol = start(lambda _: state)
    before = protocol.carried.copy()
    protocol.run(1)
    down_to_a_tor = (protocol.carried - before)[TREE.place[Port("a1", 1)]]
    assert down_to_a_tor == 7 + 4  # The other ToRs, and the plane's aggregation switches.
    assert np.isinf(protocol.sent_s[:, 16:]).all()


def test_messages_reach_only_the_pods_that_send_traffic():
    state, senders = Reader(TREE, INTACT).read({}), np.zeros((4, 4), dtype=bool)
    senders[0, 3] = True
    heard_e8 = np.isfinite(start(lambda _: state, senders).sent_s[:8, 7])
    assert heard_e8.tolist() == [True, True, False, False, False, False, True, True]


def test_a_dead_tor_is_believed_alive_until_its_messages_expire():
    states = [Reader(TREE, INTACT).read({})]
    protocol = start(lambda _: states[-1])
    states.append(Reader(TREE, INTACT.without(TREE.ports[7])).read({}))
    assert protocol.decide(HOSTS)[0][15, 0].any()
    protocol.run(4)
    shares, _ = protocol.decide(HOSTS)
    assert not shares[15].any() and shares[0, :7].any(axis=-1).all()

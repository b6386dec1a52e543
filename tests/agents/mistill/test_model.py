import numpy as np
import pytest
import torch

from agents.routers.exact.layout import Reader, States, layout_of
from agents.routers.mistill.evaluation import advertise
from agents.routers.mistill.model import Design
from agents.routers.mistill.recipe import build
from agents.routers.mistill.router import MistillLcp, MistillMinMax, MistillWcmp
from agents.routers.mistill.sampling import PATTERNS, Sampler, held_out, mixed
from agents.routers.mistill.teaching import as_topology
from netmodel.fabric.builtin import builtin


def layout(name):
    return layout_of(builtin(name))


def draw(name, count, seed=0, training=False):
    return Sampler(layout(name), np.random.default_rng(seed), training).draw(count, mixed)


@pytest.mark.parametrize("bits", [8, 16, 32, 64])
@pytest.mark.parametrize("name", ["fattree:4", "fattree:8"])
def test_a_message_fits_its_bits_and_loses_nothing_on_the_way(name, bits):
    advertiser = build(layout(name), Design(bits=bits)).advertiser
    fields = advertiser(draw(name, 8)).detach()
    assert advertiser.widths.sum() <= bits
    assert int(advertiser.pack(advertiser.tops)) < 2**bits
    assert torch.equal(advertiser.unpack(advertiser.pack(fields)), fields)


@pytest.mark.parametrize("name", ["fattree:8", "optical:8x3"])
def test_a_message_depends_on_its_own_switch_alone(name):
    model, both = MistillLcp().model(layout(name)), draw(name, 2)
    blend = States(
        *(np.concatenate([a[:1, :3], a[1:, 3:]], 1) for a in (both.live, both.far, both.sent, both.received))
    )
    messages = advertise(model, both)
    assert advertise(model, blend)[0].tolist() == [*messages[0, :3], *messages[1, 3:]]


@pytest.mark.parametrize("router", [MistillLcp, MistillMinMax, MistillWcmp, None])
def test_a_decision_depends_on_location_destination_and_picked_messages_alone(router):
    tree, rng = layout("fattree:8"), np.random.default_rng(0)
    model = router().model(tree) if router else build(tree, Design(attention="learned"))
    if not router:
        torch.nn.init.normal_(model.attention.queries)
    messages = advertise(model, draw("fattree:8", 1))

    def logits(some):
        return model(model.advertiser.unpack(some), np.array([0]), host, here).detach()

    for switch in range(0, tree.switches, 3):
        host, here = rng.integers(128, size=1), np.array([[switch]])
        picked = model.picks(host, here).ravel()
        noise = rng.integers(2**64, size=messages.shape, dtype=np.uint64)
        assert len(picked) <= 14 and not torch.equal(logits(noise), logits(messages))
        noise[0, picked] = messages[0, picked]
        assert torch.equal(logits(noise), logits(messages))


def test_the_decoder_for_circuits_knows_the_wiring_only_from_the_messages():
    """It is built on the initial circuits, and routes by whichever the messages describe."""
    fabric, states = layout("optical:8x3"), Sampler(layout("optical:8x3"), np.random.default_rng(1))
    drawn, model = states.draw(20, PATTERNS["light"], failures=False), MistillLcp().model(layout("optical:8x3"))
    idle = States(drawn.live, drawn.far, 0 * drawn.sent, 0 * drawn.received)
    rows, neighbour = np.arange(20), drawn.far[:, 0, 0]
    shares = model.decide(advertise(model, idle), rows, neighbour, np.zeros((20, 1), dtype=int))
    assert (drawn.far[rows, 0, shares[:, 0].argmax(-1)] == fabric.host_switch[neighbour]).all()


def test_a_big_tree_keeps_to_14_heads():
    model = build(layout("fattree:16"), Design())
    host, here = np.array([1000]), np.array([[0, 130, 300]])
    assert model.picks(host, here).shape[-1] <= 14
    assert model(model.advertiser(draw("fattree:16", 1)), np.array([0]), host, here).shape == (1, 3, 17)


@pytest.mark.parametrize("name", ["fattree:4", "paper", "optical:8x3"])
def test_sampled_states_are_those_of_real_topologies(name):
    states = draw(name, 30, training=True)
    for row in range(len(states)):
        topology, utilization = as_topology(layout(name), states, row)
        read = Reader(layout(name), topology).read(utilization)
        for part in ("live", "far", "sent", "received"):
            assert np.array_equal(getattr(read, part)[0], getattr(states, part)[row])


@pytest.mark.parametrize("training", [True, False])
def test_circuits_for_evaluation_are_never_trained_on(training):
    states = Sampler(layout("optical:8x3"), np.random.default_rng(0), training).draw(200, mixed, failures=False)
    for far in states.far:
        pairs = [(here, there) for here, row in enumerate(far) for there in row if here < there < 8]
        assert held_out(np.array(pairs)) != training

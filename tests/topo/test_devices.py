from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from netmodel.errors import InputError
from netmodel.fabric.builtin import fattree, paper
from netmodel.fabric.model import Fabric, Host, Link, Port, Switch
from topo.system.devices import Devices


def chain(*names, port=2, dpid=1):
    return Fabric(
        "chain",
        tuple(Switch(name, dpid + i) for i, name in enumerate(names)),
        (Host("only-host", "10.0.0.1", Port(names[0], 1), 20),),
        tuple(Link(Port(a, port + 1), Port(b, port), 20) for a, b in pairwise(names)),
    )


def test_usual_names_are_mininets():
    devices = Devices.of(paper())
    assert devices.bridge["s2"] == "s2"
    assert devices.port[Port("s2", 4)] == "s2-eth4"


@pytest.mark.parametrize("odd", ["a-rack-with-a-long-name", "lo", "s1-eth1", "ovs-netdev", "r 1", "r/1", "é", "-x"])
def test_one_name_that_the_kernel_would_refuse_numbers_all_bridges(odd):
    assert Devices.of(chain("s1", odd)).bridge == {"s1": "sw1", odd: "sw2"}


@given(
    st.lists(st.text("sw12-eth.", min_size=1, max_size=17), min_size=1, max_size=5, unique=True), st.integers(2, 65278)
)
def test_interface_names_are_short_and_distinct(names, port):
    devices = Devices.of(chain(*names, port=port))
    interfaces = [*devices.bridge.values(), *devices.port.values()]
    assert len(set(interfaces)) == len(interfaces)
    assert max(map(len, interfaces)) <= 15


@pytest.mark.parametrize(
    ("fabric", "cause"),
    [
        (fattree(16), "builds at most 512"),
        (chain("a", "b", port=65279), "port a:65280"),
        (chain("a", dpid=0), "datapath id 0"),
    ],
)
def test_what_cannot_be_built_is_refused(fabric, cause):
    with pytest.raises(InputError, match=cause):
        Devices.of(fabric)

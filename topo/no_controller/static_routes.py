"""The rules that a fat tree's switches hold where there is no controller, as `ovs-ofctl` takes them.

They deliver every packet with no agent at all: up by ECMP, and down by the address. A switch whose way on has failed
tags the packet and sends it to a neighbour, which knows another way. A packet that comes down where it should not, as
a model's mistake would make it, is tagged too. A tagged packet takes only shortest paths and is never sent round
again, so nothing loops.
"""

import random
from collections.abc import Iterable, Iterator

from netmodel.fabric.model import Switch
from netmodel.routing.deployment import (
    FABRIC_PORT,
    FIRST_LABEL,
    FLOW_TABLE,
    HOST_PORT,
    STATIC_TABLE,
    WATCH_TABLE,
    Deployment,
)

_TAGGED_TABLE = 4
_UP, _UP_OR_ROUND, _UP_BUT_NOT = 200, 201, 300  # Groups. The last is followed by one for each port.
_BUCKETS = 16  # Open vSwitch deals out a hash's last four bits.
_TAG = "push_vlan:0x8100,set_field:4097->vlan_vid"
_TURN_BACK = "load:0->NXM_OF_IN_PORT[]"  # Or the packet could not leave by the port that it came in by.
_KINDS = (("ip", "nw_dst"), ("arp", "arp_tpa"))

HOST_RULES = (
    f"table=0,priority=10,in_port={FABRIC_PORT},ip,actions=output:{HOST_PORT}",
    f"table=0,priority=10,in_port={FABRIC_PORT},arp,actions=output:{HOST_PORT}",
    f"table=0,priority=10,in_port={HOST_PORT},arp,actions=output:{FABRIC_PORT}",
    f"table=0,priority=10,in_port={HOST_PORT},ip,actions=goto_table:{FLOW_TABLE}",
    f"table={FLOW_TABLE},priority=0,actions=output:{FABRIC_PORT}",
)
"""Of the bridge beside a host."""


class StaticRoutes:
    def __init__(self, switch: Switch, deployment: Deployment) -> None:
        _, pod, position, _ = map(int, str(switch.address).split("."))
        arity, half = deployment.arity, deployment.arity // 2
        self._name, self._at_edge = switch.name, deployment.at_edge
        self._is_tor = pod < arity and position < half
        self._up = range(half + 1, arity + 1) if pod < arity else range(0)
        if not self._up:
            self._own, self._down = "10.0.0.0/8", {p + 1: f"10.{p}.0.0/16" for p in range(arity)}
        elif self._is_tor:
            self._own, self._down = (
                f"10.{pod}.{position}.0/24",
                {i + 1: f"10.{pod}.{position}.{i + 2}" for i in range(half)},
            )
        else:
            self._own, self._down = f"10.{pod}.0.0/16", {i + 1: f"10.{pod}.{i}.0/24" for i in range(half)}

    def groups(self) -> Iterator[str]:
        """Each comes after those that it refers to."""

        def round_by(ports: Iterable[int]) -> list[str]:
            return [] if self._is_tor else [f"watch_port:{p},actions={_TURN_BACK},{_TAG},output:{p}" for p in ports]

        for port in self._down:
            others = [*(p for p in self._down if p > port), *(p for p in self._down if p < port)]
            yield _group(port, "ff", [*_outputs([port]), *round_by(others)])
        if self._up:
            yield self._select(_UP, self._up)
            yield _group(_UP_OR_ROUND, "ff", [f"watch_group:{_UP},actions=group:{_UP}", *round_by(self._down)])
        for port in self._up:
            others = [p for p in self._up if p != port]
            yield _group(port, "ff", [*_outputs([port, *others]), *round_by(self._down)])
            yield self._select(_UP_BUT_NOT + port, others)

    def rules(self) -> Iterator[str]:
        trunks = [*self._up, *(() if self._is_tor else self._down)]
        yield from (f"table=0,priority=100,in_port={p},dl_vlan=1,actions=goto_table:{_TAGGED_TABLE}" for p in trunks)
        for kind, field in _KINDS:
            plain = f"vlan_tci=0,{kind}"
            upward = FLOW_TABLE if kind == "ip" and self._up and not self._at_edge else STATIC_TABLE
            yield f"table=0,priority=10,{plain},actions=goto_table:{upward}"
            yield f"table=0,priority=20,{plain},{field}={self._own},actions=goto_table:{STATIC_TABLE}"
            for port in self._up:
                downward = WATCH_TABLE if kind == "ip" else STATIC_TABLE
                yield f"table=0,priority=30,in_port={port},{plain},actions={_TAG},goto_table:{_TAGGED_TABLE}"
                yield f"table=0,priority=40,in_port={port},{plain},{field}={self._own},actions=goto_table:{downward}"
                yield f"table={_TAGGED_TABLE},priority=15,in_port={port},{kind},actions=group:{_UP_BUT_NOT + port}"
            for port, prefix in self._down.items():
                out = f"{'pop_vlan,' * self._is_tor}output:{port}"
                yield f"table={STATIC_TABLE},priority=30,{kind},{field}={prefix},actions=group:{port}"
                yield f"table={_TAGGED_TABLE},priority=30,dl_vlan=1,{kind},{field}={prefix},actions={out}"
            for table, group in ((STATIC_TABLE, _UP_OR_ROUND), (_TAGGED_TABLE, _UP)) if self._up else ():
                yield f"table={table},priority=20,{kind},{field}={self._own},actions=drop"
                yield f"table={table},priority=10,{kind},actions=group:{group}"
        yield from (
            f"table={table},priority=0,actions=goto_table:{STATIC_TABLE}" for table in (WATCH_TABLE, FLOW_TABLE)
        )
        yield f"table={WATCH_TABLE},priority=300,tcp,tcp_flags=+syn-ack,actions=controller,goto_table:{STATIC_TABLE}"
        yield from self._label_rules() if self._at_edge else ()

    def _label_rules(self) -> Iterator[str]:
        """Labels lead only upwards, and an aggregation switch pops the last."""
        for came_by, port in ((came_by, port) for came_by in self._down for port in self._up):
            for last, inner in ((1, "0x0800"), (0, "0x8847"))[: 1 + self._is_tor]:
                fields = f"in_port={came_by},mpls,mpls_label={FIRST_LABEL + port},mpls_bos={last}"
                yield f"table=0,priority=50,{fields},actions=pop_mpls:{inner},group:{port}"
                yield f"table=0,priority=60,{fields},mpls_tc=1,actions=controller,pop_mpls:{inner},group:{port}"

    def _select(self, number: int, ports: Iterable[int]) -> str:
        """Switches hash alike, so each deals out its buckets in an order of its own."""
        buckets = (list(ports) * _BUCKETS)[:_BUCKETS]
        random.Random(self._name).shuffle(buckets)
        return _group(number, "select", _outputs(buckets))


def _outputs(ports: Iterable[int]) -> list[str]:
    return [f"watch_port:{port},actions=output:{port}" for port in ports]


def _group(number: int, kind: str, buckets: Iterable[str]) -> str:
    return f"group_id={number},type={kind}" + "".join(f",bucket={bucket}" for bucket in buckets)

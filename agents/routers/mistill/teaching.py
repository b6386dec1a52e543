"""The policy to distil: one of ours, or a user's Python function."""

import math
import runpy
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Real
from pathlib import Path

import numpy as np

from agents.routers.exact import policies
from agents.routers.exact.layout import Layout, States
from netmodel.errors import InputError, unknown
from netmodel.fabric.model import Circuit, Port
from netmodel.fabric.topology import Topology, Utilization
from netmodel.formats.python_file import PythonName

Decision = Callable[[Topology, Utilization, str, str], Mapping[int, float]]
"""Given a switch and a destination host, a weight for each port number to use. Empty to drop the traffic."""

EXACT: dict[str, policies.Policy] = {"lcp": policies.lcp, "minmax": policies.minmax, "wcmp": policies.wcmp}


@dataclass(frozen=True)
class FunctionPolicy:
    decide: Decision

    def __call__(
        self, layout: Layout, states: States, hosts: np.ndarray, switches: np.ndarray | None = None
    ) -> policies.PolicyAnswers:
        """The function's answers. It is slow, so `switches` may name the only ones to ask about in each query."""
        shares = np.zeros(states.sent.shape)
        for query, host in enumerate(layout.fabric.hosts[number].name for number in hosts):
            if not query or not states.same(query, query - 1):
                topology, utilization = as_topology(layout, states, query)
            for switch in range(layout.switches) if switches is None else switches[query]:
                for port, weight in self._ask(layout, topology, utilization, layout.names[switch], host).items():
                    shares[query][layout.place[port]] = weight
        return policies.PolicyAnswers(shares / shares.sum(axis=-1, keepdims=True).clip(min=1e-300))

    def _ask(
        self, layout: Layout, topology: Topology, utilization: Utilization, switch: str, host: str
    ) -> dict[Port, float]:
        where = f"the policy, asked the way from {switch} to {host},"
        try:
            answer = self.decide(topology, utilization, switch, host)
        except Exception as error:
            raise InputError(f"{where} raised {error!r}; the states it is given include failures") from error
        if not isinstance(answer, Mapping):
            raise InputError(f"{where} returned {answer!r:.60}, not a dict of port numbers and weights")
        for number, weight in answer.items():
            if Port(switch, number) not in layout.place:
                raise InputError(f"{where} chose {number!r}, which is not the number of a port of {switch}")
            if not isinstance(weight, Real) or not 0 <= float(weight) < math.inf:
                raise InputError(f"{where} gave port {number} the weight {weight!r}, not a number from 0 up")
        return {Port(switch, number): weight for number, weight in answer.items()}


def load_policy(name: str) -> policies.Policy:
    """`lcp`, `minmax`, `wcmp`, or `FILE.py:FUNCTION`."""
    if name in EXACT:
        return EXACT[name]
    file, _, function = name.rpartition(":")
    if not file.endswith(".py"):
        raise unknown("policy", name, [*EXACT, "FILE.py:FUNCTION"])
    if not Path(file).is_file():
        raise InputError(f"{file}: no such file")
    with PythonName(Path(file), function).blamed(InputError):  # By runpy, so that Ray can send the function whole.
        found = {key: value for key, value in runpy.run_path(str(Path(file).resolve())).items() if callable(value)}
    if function not in found:
        raise unknown(f"function of {file}", function, found)
    return FunctionPolicy(found[function])


def as_topology(layout: Layout, states: States, row: int) -> tuple[Topology, dict[Port, float]]:
    """One state in the terms that routers use."""
    live, far, sent, received = (a[row].tolist() for a in (states.live, states.far, states.sent, states.received))
    fabric = layout.fabric
    utilization = {port: sent[switch][slot] for port, (switch, slot) in layout.place.items()}
    utilization |= {host.nic: received[(place := layout.place[host.port])[0]][place[1]] for host in fabric.hosts}
    down = frozenset(port for port, (switch, slot) in layout.place.items() if not live[switch][slot])
    # Parallel circuits are told apart by their loads, which each end reports for both directions.
    waiting: dict[tuple, list[Port]] = defaultdict(list)
    circuits = set()
    for port in fabric.uplink:
        if port not in down:
            switch, slot = layout.place[port]
            near_end, far_end = (switch, sent[switch][slot]), (far[switch][slot], received[switch][slot])
            if waiting[far_end, near_end]:
                circuits.add(Circuit.between(port, waiting[far_end, near_end].pop()))
            else:
                waiting[near_end, far_end].append(port)
    return Topology(fabric, frozenset(circuits), down), utilization

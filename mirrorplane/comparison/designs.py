"""The fabrics that could be built for a cluster: their parts, and the time that a job's phases take on each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mirrorplane.comparison.clos import Clos, busiest_s
from mirrorplane.comparison.cluster import GpuCluster
from mirrorplane.comparison.direct import expander_links, optical_fabric, routed_s, wirings
from mirrorplane.comparison.traffic import TorPhase
from mirrorplane.experiments.costs import Parts
from netmodel.errors import InputError
from netmodel.fabric.model import Fabric
from netmodel.fabric.topology import Topology

KINDS = {
    "optical": "optical fabric",
    "leafspine": "leaf-spine",
    "rail-optimized": "rail-optimized leaf-spine",
    "expander": "expander",
    "fattree": "fat tree",
    "optical-rails": "rail-optimized optical fabric",
}
OWN = "own"

_TAPERS = (1, 2, 4, 8, 16)


@dataclass(frozen=True, eq=False)
class FabricDesign:
    cluster: GpuCluster
    kind: str
    uplinks: int

    @property
    def name(self) -> str:
        return f"{self.kind}:{self.nodes}x{self.uplinks}"

    @property
    def title(self) -> str:
        return KINDS[self.kind]

    @property
    def cabling(self) -> object:
        """The same for designs whose servers are plugged in alike."""
        return "rail" in self.kind

    @cached_property
    def tor_of(self) -> np.ndarray:
        """By server and NIC."""
        return self.cluster.tor_of(rails="rail" in self.kind)

    @cached_property
    def nodes(self) -> int:
        """The switches among which traffic is counted."""
        return int(self.tor_of.max()) + 1

    @property
    def parts(self) -> Parts:
        raise NotImplementedError

    @property
    def equipment(self) -> str:
        """What it needs beside the ToRs."""
        raise NotImplementedError

    def least_phases_s(self, phases: Sequence[TorPhase]) -> list[float]:
        """A quick lower bound."""
        return [max(phase.nics_s, busiest_s(phase.in_order(), self.uplinks)) for phase in phases]

    def phases_s(self, phases: Sequence[TorPhase]) -> Iterator[list[float]]:
        """On each wiring that it could have, the likeliest first."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class ClosDesign(FabricDesign):
    taper: int = 1

    @cached_property
    def clos(self) -> Clos:
        return Clos(self.nodes, self.uplinks, self.cluster.switch_ports, 3 if self.kind == "fattree" else 2, self.taper)

    @property
    def name(self) -> str:
        return super().name + f", core {self.taper}:1" * (self.taper > 1)

    @property
    def parts(self) -> Parts:
        return self.clos.parts

    @property
    def equipment(self) -> str:
        core = f", with a core oversubscribed {self.taper} to 1" * (self.taper > 1)
        switches = f"{self.clos.switches:,} switch" + "es" * (self.clos.switches > 1)
        return f"{switches} above the ToRs" + f" in {self.clos.tiers - 1} tiers" * (self.clos.tiers > 2) + core

    def phases_s(self, phases: Sequence[TorPhase]) -> Iterator[list[float]]:
        yield self.clos.phases_s(phases)


class ExpanderDesign(FabricDesign):
    @property
    def parts(self) -> Parts:
        return Parts(self.nodes * self.uplinks, 0)

    @property
    def equipment(self) -> str:
        return "no further switches"

    def phases_s(self, phases: Sequence[TorPhase]) -> Iterator[list[float]]:
        links = expander_links(self.nodes, self.uplinks)
        yield [routed_s(links, phase, packed=True) for phase in phases]


class OpticalDesign(FabricDesign):
    @property
    def fabric(self) -> Fabric:
        return optical_fabric(self.nodes, self.uplinks, self.cluster.ocs_ports)

    @property
    def parts(self) -> Parts:
        return Parts(self.nodes * self.uplinks, self.nodes * self.uplinks)

    @property
    def equipment(self) -> str:
        count = len(self.fabric.ocs)
        return f"{count:,} optical switch" + "es" * (count > 1)

    def phases_s(self, phases: Sequence[TorPhase]) -> Iterator[list[float]]:
        for links in wirings(self.fabric, 1.0, phases):
            yield [routed_s(links, phase, packed=False) for phase in phases]
        if self.nodes <= self.cluster.ocs_ports and self.nodes * self.uplinks % 2 == 0:  # It can be an expander too.
            links = expander_links(self.nodes, self.uplinks)
            yield [routed_s(links, phase, packed=False) for phase in phases]


@dataclass(frozen=True, eq=False)
class OwnDesign(FabricDesign):
    """A user's fabric. Its servers are taken in the order of its file."""

    fabric: Fabric

    @classmethod
    def of(cls, fabric: Fabric, cluster: GpuCluster) -> "OwnDesign":
        nics = {len(own) for own in fabric.servers.values()}
        if (len(fabric.servers), nics) != (cluster.servers, {cluster.nics}):
            has = f"{len(fabric.servers):,} servers with {' or '.join(map(str, sorted(nics)))} NICs"
            raise InputError(f"{fabric.name} has {has}, and the cluster has {cluster.servers:,} with {cluster.nics}")
        for host in fabric.hosts:
            if not np.isclose(host.rate_mbps, 1000 * cluster.gbps):
                rates = f"{host.rate_mbps / 1000:g} Gbit/s, and the cluster's NICs at {cluster.gbps:g}"
                raise InputError(f"{fabric.name} has {host.name} at {rates}")
        if not Topology.initial(fabric).connected and not fabric.uplinks:
            raise InputError(f"{fabric.name} has switches that cannot reach each other")
        return cls(cluster, OWN, max(len(fabric.trunks_of[tor]) for tor in fabric.tors), fabric)

    @property
    def name(self) -> str:
        return self.fabric.name

    @property
    def title(self) -> str:
        return f"fabric {self.fabric.name}"

    @property
    def cabling(self) -> object:
        return self

    @cached_property
    def tor_of(self) -> np.ndarray:
        return np.array([[self.fabric.index[nic.switch] for nic in nics] for nics in self.fabric.servers.values()])

    @cached_property
    def nodes(self) -> int:
        return len(self.fabric.switches)

    @property
    def parts(self) -> Parts:
        return Parts.of(self.fabric)

    @property
    def equipment(self) -> str:
        return f"{self.nodes - len(self.fabric.tors):,} further switches and {len(self.fabric.ocs):,} optical ones"

    def least_phases_s(self, phases: Sequence[TorPhase]) -> list[float]:
        return [phase.nics_s for phase in phases]

    def phases_s(self, phases: Sequence[TorPhase]) -> Iterator[list[float]]:
        for links in wirings(self.fabric, 1000 * self.cluster.gbps, phases):
            yield [routed_s(links, phase, packed=not self.fabric.uplinks) for phase in phases]


def series(cluster: GpuCluster) -> Iterator[list[FabricDesign]]:
    """For each kind, its designs with more and more uplinks. Those that are quick to work out come first."""
    for kind in ("leafspine", "rail-optimized", "fattree"):
        tapered = kind != "fattree" and ClosDesign(cluster, kind, 1).clos.tiers > 2
        for taper in _TAPERS if tapered else _TAPERS[:1]:
            yield [ClosDesign(cluster, kind, uplinks, taper) for uplinks in range(1, cluster.nics_per_tor + 1)]
    # Traffic that passes through takes up links, so more uplinks than NICs may pay.
    counts = range(2, min(2 * cluster.nics_per_tor, cluster.switch_ports - cluster.nics_per_tor) + 1)
    for kind in ("optical", "optical-rails")[: 1 + (cluster.nics > 1)]:
        yield [OpticalDesign(cluster, kind, uplinks) for uplinks in counts]
    yield [ExpanderDesign(cluster, "expander", uplinks) for uplinks in counts if cluster.tors * uplinks % 2 == 0]

"""The servers that every fabric must join, their ToRs, and where a job's copies run."""

import math
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from netmodel.errors import InputError
from netmodel.fabric.model import MAX_HOSTS, MAX_NICS
from netmodel.formats.documents import Strict

MAX_TORS = 512

_Size = Annotated[int, Field(ge=1, le=MAX_HOSTS)]


class GpuCluster(Strict):
    racks: int = Field(ge=2, le=MAX_TORS)
    servers_per_rack: _Size
    nics: int = Field(ge=1, le=MAX_NICS, description="Of each server, one for each GPU")
    gbps: float = Field(ge=1e-6, le=1e5, description="Of every NIC and link")
    switch_ports: int = Field(default=64, ge=4, le=1024)
    ocs_ports: int = Field(default=576, ge=4, le=65_536, description="The uplinks that one OCS takes")

    @model_validator(mode="after")
    def _buildable(self) -> Self:
        if self.gpus > MAX_HOSTS:
            raise InputError(f"{self.gpus:,} NICs are past the limit of {MAX_HOSTS:,}")
        if 2 * self.nics > self.switch_ports:
            raise InputError(
                f"a switch of {self.switch_ports} ports cannot take a server's {self.nics} NICs, and as many uplinks"
            )
        if self.tors > MAX_TORS:
            raise InputError(
                f"with {self.switch_ports} ports a switch, {self.tors:,} ToRs are past the limit of {MAX_TORS}"
            )
        return self

    @property
    def servers(self) -> int:
        return self.racks * self.servers_per_rack

    @property
    def gpus(self) -> int:
        return self.servers * self.nics

    @property
    def tors_per_rack(self) -> int:
        """Half of a ToR's ports are kept for uplinks, so that every kind of fabric can be built on the same ToRs."""
        return math.ceil(self.servers_per_rack / (self.switch_ports // 2 // self.nics))

    @property
    def tors(self) -> int:
        return self.racks * self.tors_per_rack

    @property
    def nics_per_tor(self) -> int:
        return math.ceil(self.servers_per_rack / self.tors_per_rack) * self.nics

    def tor_of(self, rails: bool) -> np.ndarray:
        """By server and NIC. With rails, a ToR has the NICs of one number, from as many servers as it has room for."""
        servers = np.arange(self.servers)[:, None]
        if rails:
            return servers // self.nics_per_tor * self.nics + np.arange(self.nics)
        return (servers * self.tors_per_rack // self.servers_per_rack).repeat(self.nics, axis=1)

    def placement(self, size: int, whole_racks: bool) -> np.ndarray:
        """The servers of each copy of a job, as many copies as fit. Otherwise each has random ones, in their order."""
        per_rack = self.servers_per_rack
        if size <= per_rack:
            firsts = [
                rack + place
                for rack in range(0, self.servers, per_rack)
                for place in range(0, per_rack - size + 1, size)
            ]
        else:
            firsts = list(range(0, self.servers - size + 1, math.ceil(size / per_rack) * per_rack))
        if whole_racks:
            return np.add.outer(firsts, np.arange(size))
        drawn = np.random.default_rng(0).permutation(self.servers)[: len(firsts) * size]
        return np.sort(drawn.reshape(-1, size))

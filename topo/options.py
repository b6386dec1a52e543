"""What can be chosen about the testbed itself. The addresses that it shares are in the settings."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, model_validator

from netmodel.fabric.model import MAX_MTU, MIN_MTU
from netmodel.formats.documents import Strict, words

PROFILES: dict[str, dict[str, Any]] = {
    "hardware": {
        "switching_s": 3.0,
        "restconf": True,
        "tables": (0,),
        "groups": False,
        "arp_match": False,
        "flow_limit": 200,
        "counter_cache_s": 1.0,
        "hardware_sflow": True,
        "sampling": 1000,
        "polling_s": 20,
    }
}


class EquipmentOptions(Strict):
    """How the testbed's switches and optics behave. The controller is told none of it."""

    profile: Literal["hardware"] | None = Field(
        default=None,
        description="`hardware` sets all of the equipment's options as awkward as vendors' documents allow",
    )
    switching_s: float = Field(default=0.025, ge=0, le=60, description="How long a changed circuit is dark")
    restconf: bool = Field(default=False, description="Whether the optical switches speak RESTCONF in place of SCPI")
    tables: Annotated[tuple[Annotated[int, Field(ge=0, le=253)], ...], BeforeValidator(words)] = Field(
        default=(), max_length=16, description="The only tables that switches have, such as 0 or 100,200. Unset: all"
    )
    groups: bool = Field(default=True, description="Whether switches have groups")
    arp_match: bool = Field(default=True, description="Whether switches can match ARP's addresses")
    flow_limit: int | None = Field(default=None, ge=1, lt=2**31, description="How many rules a table holds")
    counter_cache_s: float = Field(default=0.0, ge=0, le=60, description="How long switches repeat their port counters")
    hardware_sflow: bool = Field(default=False, description="Whether sFlow has the form that hardware gives it")
    sampling: int = Field(default=10, ge=1, le=2**24, description="sFlow samples one packet in this many")
    polling_s: int = Field(default=1, ge=1, le=30, description="Time between sFlow's counters")

    @model_validator(mode="before")
    @classmethod
    def _with_profile(cls, given: Any) -> Any:
        return PROFILES.get(str(given.get("profile")), {}) | given if isinstance(given, dict) else given

    @property
    def usual_optics(self) -> bool:
        return self.switching_s == EquipmentOptions.model_fields["switching_s"].default

    @property
    def limits_openflow(self) -> bool:
        return bool(self.tables or not self.groups or not self.arp_match or self.counter_cache_s)


class Options(EquipmentOptions):
    congestion_control: str | None = Field(
        default=None, pattern=r"^\w{1,15}$", description="The hosts' TCP congestion control. Unset: the machine's"
    )
    datapath: Literal["kernel", "userspace"] | None = Field(
        default=None, description="Open vSwitch's datapath. Unset: the kernel's, if it has one"
    )
    mtu: int | None = Field(
        default=None, ge=MIN_MTU, le=MAX_MTU, description="The largest IP packet, in bytes. Unset: the fabric's"
    )
    switch_key: Path | None = Field(default=None, description="The switches' private key, for OpenFlow over TLS")
    switch_cert: Path | None = Field(default=None, description="The switches' certificate, signed by `tls_ca`")

"""What can be chosen about the testbed itself. The addresses that it shares are in the settings."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from netmodel.formats.documents import Strict


class Options(Strict):
    congestion_control: str | None = Field(
        default=None, pattern=r"^\w{1,15}$", description="The hosts' TCP congestion control. Unset: the machine's"
    )
    switching_s: float = Field(default=0.025, ge=0, le=60, description="How long a changed circuit is dark")
    datapath: Literal["kernel", "userspace"] | None = Field(
        default=None, description="Open vSwitch's datapath. Unset: the kernel's, if it has one"
    )
    sampling: int = Field(default=10, ge=1, le=2**24, description="sFlow samples one packet in this many")
    switch_key: Path | None = Field(default=None, description="The switches' private key, for OpenFlow over TLS")
    switch_cert: Path | None = Field(default=None, description="The switches' certificate, signed by `tls_ca`")

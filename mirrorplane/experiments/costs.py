"""What a fabric costs: its parts, and a price list.

Only what joins the racks is counted. Hosts, their NICs and the ToR ports that face them are the same in every arm.
"""

from pathlib import Path
from typing import Annotated, NamedTuple

from pydantic import Field

from netmodel.errors import InputError, unknown
from netmodel.fabric.model import Fabric
from netmodel.formats.documents import Strict, check_format, read_document

FORMAT = 1
PRICE_LISTS = {path.stem: path for path in sorted(Path(__file__).with_name("prices").glob("*.yaml"))}

Price = Annotated[float, Field(ge=0, le=1e12)]


class Parts(NamedTuple):
    switch_ports: int
    """Each has a transceiver."""
    ocs_ports: int
    """One for each uplink to an OCS, whether or not it is in a circuit."""

    @classmethod
    def of(cls, fabric: Fabric) -> "Parts":
        return cls(len(fabric.trunks), len(fabric.uplinks))


class Prices(Strict):
    format: Annotated[int, check_format(FORMAT)] = FORMAT
    currency: str = Field("USD", max_length=20)
    switch_port: Price
    transceiver: Price
    ocs_port: Price
    ocs_transceiver: Price | None = None
    """In place of `transceiver`, on uplinks to an OCS."""
    switch_port_watts: Price | None = None
    """With its transceiver."""
    ocs_port_watts: Price = 0.0
    source: str = Field("", max_length=1000)
    """Where the figures come from."""

    def cost(self, parts: Parts) -> float:
        dearer = 0.0 if self.ocs_transceiver is None else self.ocs_transceiver - self.transceiver
        return parts.switch_ports * (self.switch_port + self.transceiver) + parts.ocs_ports * (self.ocs_port + dearer)

    def watts(self, parts: Parts) -> float | None:
        if self.switch_port_watts is None:
            return None
        return parts.switch_ports * self.switch_port_watts + parts.ocs_ports * self.ocs_port_watts


def load_prices(given: Prices | str | Path) -> Prices:
    """A built-in price list, or the one in a file."""
    if isinstance(given, Prices):
        return given
    path = PRICE_LISTS.get(str(given).lower(), Path(given))
    if not path.suffix and not path.is_file():
        raise InputError(f"{unknown('price list', str(given), PRICE_LISTS)}, or give a YAML file")
    return read_document(path, Prices)

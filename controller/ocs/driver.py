"""The contract of an OCS driver, and the drivers by name: ours, and those that other packages add by entry point."""

import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from importlib.metadata import EntryPoint, entry_points

from netmodel.errors import InputError, unknown
from runtime.settings import Address, OcsAddress, Settings
from runtime.tls import authority

_GROUP = "mirrorplane.ocs_drivers"
_DRIVERS = {
    "scpi": "controller.ocs.scpi:ScpiDriver",
    "restconf": "controller.ocs.restconf:RestconfDriver",
    "restconf+https": "controller.ocs.restconf:RestconfTlsDriver",
}
_READ_BACK_S = 0.01


class OcsError(Exception):
    """The OCS could not be reached, refused a change, or answered with something else than was asked."""


class OcsDriver(ABC):
    """Speaks to one OCS, whose ingress ports are 1..N and egress ports N+1..N+M.

    Calls come one at a time. Each raises `OcsError` if it fails, or gets no answer in `timeout_s`, and the next one
    tries anew. Nothing is dialled before the first.
    """

    authority: str | bool = True
    """The file of the authority that signs its certificate, or True for the usual public ones."""

    def __init__(self, address: Address, timeout_s: float = 1.0, login: tuple[str, str] | None = None) -> None:
        self.address, self.timeout_s, self.login = address, timeout_s, login

    @abstractmethod
    def connections(self) -> dict[int, int]:
        """From ingress to egress, everyone's, as the switch believes them to be."""

    @abstractmethod
    def apply(self, breaking: Mapping[int, int], making: Mapping[int, int]) -> None:
        """Break these connections, which exist, then make these, whose ports are then free. Touch no other."""

    def identity(self) -> str:
        """Maker, model and firmware."""
        return type(self).__name__

    def size(self) -> tuple[int, int] | None:
        """How many ingress and egress ports there are, if the switch says."""
        return None

    def unusable_ports(self) -> set[int]:
        """Those that have failed or are disabled, if the switch says."""
        return set()

    def close(self) -> None:  # noqa: B027
        """Hang up."""

    def change(self, remove: Mapping[int, int], add: Mapping[int, int]) -> None:
        """Break, then make, these connections, and return once the switch reports them. Light may come later.

        What is already done is left alone, so a change can be repeated after a failure. If another connection
        holds a port that `add` needs, nothing is sent: it may be somebody else's.
        """
        present = self.connections()
        breaking = {i: e for i, e in remove.items() if present.get(i) == e}
        kept = {i: e for i, e in present.items() if i not in breaking}
        making = {i: e for i, e in add.items() if kept.get(i) != e}
        if taken := sorted({*kept, *kept.values()} & {*making, *making.values()}):
            raise OcsError(f"OCS ports {taken} are held by other connections")
        if len({*making, *making.values()}) < 2 * len(making):
            raise OcsError(f"the connections {making} use a port twice")
        if breaking or making:
            self.apply(breaking, making)
            self._read_back(breaking.items() - add.items(), add)

    def paired(self, ingresses: list[int], egresses: list[int]) -> dict[int, int]:
        """The connections that the switch reported, checked."""
        if not len(ingresses) == len(egresses) == len({*ingresses, *egresses}) / 2:
            shown = f"{ingresses!s:.60} to {egresses!s:.60}"
            raise OcsError(f"the OCS at {self.address} reports impossible connections: {shown}")
        return dict(zip(ingresses, egresses, strict=True))

    def _read_back(self, gone: set[tuple[int, int]], made: Mapping[int, int]) -> None:
        """A switch may report a connection only once it has settled, so keep asking for a while."""
        deadline = time.monotonic() + self.timeout_s
        while True:
            present = self.connections().items()
            left, missing = gone & present, made.items() - present
            if not left and not missing:
                return
            if time.monotonic() > deadline:
                raise OcsError(f"after the change, the OCS lacks {sorted(missing)} and still has {sorted(left)}")
            time.sleep(_READ_BACK_S)


def load_driver(where: OcsAddress, settings: Settings) -> OcsDriver:
    entries = {name: EntryPoint(name, value, _GROUP) for name, value in _DRIVERS.items()}
    if where.driver not in entries:
        entries |= {entry.name: entry for entry in entry_points(group=_GROUP) if entry.name not in entries}
    if where.driver not in entries:
        raise unknown("OCS driver", where.driver, entries)
    if where.driver == "restconf" and settings.needs_tls("restconf", where.address):
        raise InputError(
            f"RESTCONF to {where.address} would send its login in clear: write restconf+https://, "
            "or set plain_text to restconf"
        )
    driver = entries[where.driver].load()(where.address, settings.ocs_timeout_s, settings.ocs_login)
    driver.authority = authority(settings)
    return driver

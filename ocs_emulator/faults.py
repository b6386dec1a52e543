"""The faults of real optics, and where the light goes under them. Ports have their SCPI numbers."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class StuckMirror:
    """The port's mirror stays aimed where it is. The switch still reports the commanded connections."""

    port: int


@dataclass(frozen=True)
class FailedPort:
    """No light passes the port, and the switch reports it as failed."""

    port: int


@dataclass(frozen=True)
class SlowSettling:
    """New connections through the port, or through any port, stay dark for this much longer."""

    extra_s: float
    port: int | None = None


@dataclass(frozen=True)
class WrongCrossConnect:
    """The ingress's light reaches this egress whatever is commanded, and the switch does not report it.

    As with two swapped patch cords, the light that was meant for that egress takes the vacated one.
    """

    ingress: int
    egress: int


Fault = StuckMirror | FailedPort | SlowSettling | WrongCrossConnect


def light_paths(
    told: Mapping[int, int],
    faults: Collection[Fault],
    stuck_on: Mapping[int, tuple[int, int] | None],
    blocked: Collection[int],
) -> dict[int, int]:
    """The egress that each ingress's light reaches.

    `told` holds the commanded connections, and `stuck_on` the path that each stuck port had when it stuck.
    """
    paths = dict(told)
    for fault in faults:
        if isinstance(fault, WrongCrossConnect) and fault.ingress in paths:
            vacated = paths[fault.ingress]
            paths = {i: vacated if e == fault.egress else e for i, e in paths.items()}
            paths[fault.ingress] = fault.egress
    paths = {i: e for i, e in paths.items() if all(stuck_on.get(port, (i, e)) == (i, e) for port in (i, e))}
    for path in stuck_on.values():
        # Light needs both mirrors, so the old path lasts only until its healthy end is turned elsewhere.
        if path and path[0] not in paths and path[1] not in paths.values():
            paths[path[0]] = path[1]
    return {i: e for i, e in paths.items() if i not in blocked and e not in blocked}

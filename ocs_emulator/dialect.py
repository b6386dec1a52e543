"""Behaviours of a Polatis switch that public sources do not specify, each as an option."""

from collections.abc import Iterable
from enum import StrEnum

from netmodel.errors import unknown


class Quirk(StrEnum):
    """An alternative to a default behaviour. Test a client both with no quirks and with all of them."""

    STRICT_ADD = "strict-add"  # ADD refuses a port in use, instead of replacing the old connection.
    STRICT_SUB = "strict-sub"  # SUB refuses a connection that does not exist, instead of ignoring it.
    ONLY_INTERRUPTS = "only-interrupts"  # ONLY also darkens the connections that it keeps.
    EARLY_OPC = "early-opc"  # *OPC? answers before the light is back.
    LATE_STATE = "late-state"  # A new connection is reported only once it has settled.
    SPLIT_REPLIES = "split-replies"  # Each query of a message gets its own reply line, instead of sharing one.
    VAGUE_ERRORS = "vague-errors"  # Every bad port or list is -220.
    TIGHT_ERRORS = "tight-errors"  # No space follows the comma of an error.
    SHARED_ERRORS = "shared-errors"  # All clients have one error queue.
    ONE_CLIENT = "one-client"  # A second connection is closed at once.
    NO_RANGES = "no-ranges"  # `(@1:4)` is an error.
    BARE_EMPTY = "bare-empty"  # PORT? of a free port is an empty line, not `""`.
    REFUSE_FAILED = "refuse-failed"  # Connecting a failed port is an error, not a connection that stays dark.


def quirks_named(names: Iterable[str]) -> frozenset[Quirk]:
    chosen: set[Quirk] = set()
    for name in names:
        try:
            chosen.update(Quirk if name == "all" else [Quirk(name)])
        except ValueError:
            raise unknown("quirk", name, [*Quirk, "all"]) from None
    return frozenset(chosen)

"""How controllers on the same switches hear each other, and how the one in charge hands its intent to a standby.

Each has a switch send a frame to the port CONTROLLER, which passes it to all of them. So they need no address of each
other, and no shared disk. A beat names the version of the intent that its sender has. While a standby names another,
the one in charge sends its own, in parts.
"""

import logging
import struct
import threading
import time
import zlib
from collections.abc import Callable
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

from pydantic import TypeAdapter

from netmodel.control.actions import Intent
from netmodel.control.core import State
from netmodel.control.observations import IntentHeard, Observation, RivalHeard, Seniority

log = logging.getLogger(__name__)

BEAT_ETHERTYPE = 0x88B6  # The second of IEEE 802's local experimental types.

_ETHERNET = bytes.fromhex("0180c200000e 024d50000000") + BEAT_ETHERTYPE.to_bytes(2)
_HEAD = struct.Struct("!BQQQIIIH")
_PART_BYTES, _PARTS_AT_ONCE = 1400, 64
_MAX_INTENT_BYTES = 2**28
_STANDBY_S = 1.0  # One that has been silent for this long is not waited for.
_RECEIPT_S = 0.5
_INTENT = TypeAdapter(Intent)


class _Role(IntEnum):
    IN_CHARGE = 0
    STARTING = 1
    STANDING_BY = 2


class _Beat(NamedTuple):
    role: int
    run: int
    started_ms: int
    intent_run: int
    intent_number: int
    part: int = 0
    parts: int = 0
    length: int = 0

    @property
    def version(self) -> tuple[int, int]:
        return self.intent_run, self.intent_number


class _Versioned:
    def __init__(self, version: tuple[int, int], intent: Intent) -> None:
        self.version, self.intent = version, intent

    @cached_property
    def parts(self) -> list[bytes]:
        packed = zlib.compress(_INTENT.dump_json(self.intent))
        return [packed[start : start + _PART_BYTES] for start in range(0, len(packed), _PART_BYTES)]


class Beats:
    def __init__(
        self, state: Callable[[], State], broadcast: Callable[[list[bytes]], None], tell: Callable[[Observation], None]
    ) -> None:
        self._state, self._broadcast, self._tell = state, broadcast, tell
        self._run = state().seniority.run
        self._own = _Versioned((self._run, 0), state().stored)
        self._inherited = _Versioned((0, 0), Intent())
        self._told: Intent | None = None
        self._arriving: tuple[tuple[int, int], dict[int, bytes]] = (0, 0), {}
        self._next_part = 0
        self._standbys: dict[int, tuple[float, tuple[int, int]]] = {}
        """When each was last heard, and the version that it had."""
        self._receipt = threading.Condition()

    def send(self) -> None:
        state, own = self._state(), self._own
        seniority = state.seniority
        role = _Role.STANDING_BY if state.rival_s is not None else _Role(seniority.starting)
        version = own.version if role == _Role.IN_CHARGE else self._inherited.version
        beat = _Beat(role, self._run, seniority.started_ms, *version)
        frames = [_frame(beat)]
        if role == _Role.IN_CHARGE and self._some_lack(own):
            first, count = self._next_part, len(own.parts)
            self._next_part += _PARTS_AT_ONCE
            numbers = (number % count for number in range(first, first + min(_PARTS_AT_ONCE, count)))
            frames = [_frame(beat._replace(part=number, parts=count), own.parts[number]) for number in numbers]
        self._broadcast(frames)

    def publish(self, intent: Intent) -> None:
        """Returns once every standby has it or, if that takes long, has been told that it lacks it."""
        own = self._own = _Versioned((self._run, self._own.version[1] + 1), intent)
        if self._state().started_s is not None and self._some_lack(own):
            self.send()
            with self._receipt:
                self._receipt.wait_for(lambda: not self._some_lack(own), _RECEIPT_S)

    def heard(self, frame: bytes) -> None:
        if not frame.startswith(_ETHERNET) or len(frame) < len(_ETHERNET) + _HEAD.size:
            return
        beat = _Beat(*_HEAD.unpack_from(frame, len(_ETHERNET)))
        if beat.run == self._run:
            return
        if beat.role == _Role.STANDING_BY:
            with self._receipt:
                self._standbys = self._present() | {beat.run: (time.monotonic(), beat.version)}
                self._receipt.notify_all()
            return
        seniority = Seniority(beat.role != _Role.IN_CHARGE, beat.started_ms, beat.run)
        if seniority < self._state().seniority:
            self._tell(RivalHeard(seniority))
            if not seniority.starting:
                self._inherit(beat, frame[len(_ETHERNET) + _HEAD.size :][: beat.length])

    def _inherit(self, beat: _Beat, part: bytes) -> None:
        held = self._inherited.version
        if beat.intent_run == held[0] and beat.intent_number < held[1]:
            return  # It came by a slower switch.
        arrived = beat.version != held and self._collect(beat, part)
        intent = self._inherited.intent if beat.version == self._inherited.version else None
        if intent is not self._told or (intent and self._state().standby.lacks_intent):
            self._told = intent
            self._tell(IntentHeard(intent))
        if arrived:
            self.send()

    def _collect(self, beat: _Beat, part: bytes) -> bool:
        """Returns whether the intent is now whole."""
        if self._arriving[0] != beat.version:
            self._arriving = beat.version, {}
        parts = self._arriving[1]
        if beat.part < beat.parts <= _MAX_INTENT_BYTES // _PART_BYTES:
            parts[beat.part] = part
        if not beat.parts or len(parts) < beat.parts:
            return False
        self._arriving = (0, 0), {}
        try:
            packed = b"".join(parts[number] for number in sorted(parts))
            intent = _INTENT.validate_json(zlib.decompressobj().decompress(packed, _MAX_INTENT_BYTES))
        except (zlib.error, ValueError) as error:
            log.debug("the other controller's intent cannot be read: %.200s", error)
            return False
        self._inherited = _Versioned(beat.version, intent)
        return True

    def _present(self) -> dict[int, tuple[float, tuple[int, int]]]:
        since_s = time.monotonic() - _STANDBY_S
        return {run: heard for run, heard in self._standbys.items() if heard[0] > since_s}

    def _some_lack(self, own: _Versioned) -> bool:
        return any(version != own.version for _, version in self._present().values())


def _frame(beat: _Beat, part: bytes = b"") -> bytes:
    return (_ETHERNET + _HEAD.pack(*beat._replace(length=len(part))) + part).ljust(60, b"\0")

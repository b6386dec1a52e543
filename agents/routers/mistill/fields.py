"""What a model's design fixes, with no torch: the fields of a message, and which of them a decision reads."""

from pathlib import Path

import numpy as np

from agents.routers.exact.layout import CORE, Layout

SHIPPED = Path(__file__).with_name("weights")
MAX_HEADS = 14
SHARPNESS = 8.0
"""Scales the last layer, since telling near ties apart takes far larger logits than training starts with."""

SYMBOLS = 2
"""The learned fields of a port. Where circuits move, one more names the switch at the far end."""

_MAX_FIELD_BITS = 12


def field_widths(layout: Layout, bits: int) -> np.ndarray:
    """The bits of each slot's fields. All are zero if the message is too short to say something about each port."""
    widths = np.zeros((layout.slots, SYMBOLS + 1), dtype=np.int64)
    if layout.arity:
        # A link is described in full by its lower end, so downward ports need little.
        half = layout.arity // 2
        minor, major, room = slice(half), slice(half, None), bits // half
        widths[minor, 0] = max(1, room // 4)
        room -= max(1, room // 4)
    else:
        minor, major = slice(layout.trunk_slots, None), slice(layout.trunk_slots)
        widths[major, SYMBOLS] = layout.switches.bit_length()
        widths[minor, 0] = min(4, max(1, bits // 16))
        room = (bits - widths.sum()) // layout.trunk_slots
    widths[major, :SYMBOLS] = room - room // 2, room // 2
    return widths.clip(max=_MAX_FIELD_BITS) * (room > 0)


def field_offsets(widths: np.ndarray) -> np.ndarray:
    return (widths.cumsum() - widths.ravel()).reshape(widths.shape).astype(np.uint64)


class TreeMaps:
    def __init__(self, layout: Layout) -> None:
        self.layout, self.planes = layout, layout.arity // 2
        self.hears_own_pod = 2 + 2 * self.planes <= MAX_HEADS
        self.heads = 2 + self.planes * (1 + self.hears_own_pod)
        self._map_addresses()

    def cover(self, tors: np.ndarray, switches: np.ndarray) -> np.ndarray:
        """Switches that touch every link on the way: the location, the ToR, and both pods' aggregation switches."""
        tier, pod, _ = self.layout.address
        here, there = np.broadcast_arrays(switches[..., None], tors[..., None])
        aggregation = len(self.layout.tors) + np.arange(self.planes)
        own = np.where(tier[here] == CORE, here, aggregation + pod[here] * self.planes)
        return np.concatenate([here, there, aggregation + pod[there] * self.planes, own], axis=-1)[..., : self.heads]

    def _map_addresses(self) -> None:
        """Tables of what the addresses alone say, by host, switch and slot."""
        layout, half = self.layout, self.planes
        tier, pod, position = (part[:, None] for part in layout.address)
        tor, slot = layout.host_switch[:, None, None], np.arange(layout.slots)
        same_tor = np.arange(layout.switches)[:, None] == tor
        situation = 3 * tier + (pod == pod[tor, 0]) + same_tor
        digit = np.choose(tier, [layout.host_slot[:, None, None], position[tor, 0], pod[tor, 0]])
        self.situation = situation[..., 0]
        self.role = 4 * situation + 2 * ((slot >= half) & (tier != CORE)) + (slot == digit)
        plane = np.choose(tier, [slot % half, position, position // half])
        self.crossed = (plane[..., None] == np.arange(half)).any(axis=1)
        # Each of a switch's planes gives a row for each lane and one for all. A ToR's uplink leads to a whole plane.
        self.behind = np.choose(tier, [plane * (half + 1) + half, slot % half, position % half])
        self._map_fields(plane)

    def _map_fields(self, plane: np.ndarray) -> None:
        """Where each lane's and each port's inputs stand in what a switch hears."""
        half, heads = self.planes, self.heads
        fields = np.arange(heads * 2 * half * SYMBOLS).reshape(heads, 2 * half, SYMBOLS)
        own, tor, crossings, ascents = fields[0], fields[1], fields[2 : 2 + half, half:], fields[2 + half :, half:]
        last_link, nothing = fields.size, fields.size + 1
        if not self.hears_own_pod:
            ascents = np.full_like(crossings, nothing)
        descents = np.c_[tor[half:], np.full(half, last_link)]
        self.last_link = tor[self.layout.host_slot, 0]
        self.lane_fields = np.concatenate([ascents, crossings, descents[:, None].repeat(half, axis=1)], axis=-1)
        self.port_fields = np.concatenate([np.tile(own, (len(plane), 1, 1)), descents[plane]], axis=-1)

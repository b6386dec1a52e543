"""Who takes part in each operation. gloo's events do not say, and nor do those of older versions of torch."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from netmodel.errors import InputError
from netmodel.formats.profiler_traces.events import Call
from netmodel.formats.profiler_traces.operations import Operation, RankSteps

_OPPOSITE = {"send": "recv", "recv": "send"}
_CLOCK_ERROR_US = 2000.0
_TWINS_APART = 4  # Other ranks of the machine may make threads in between.
_MAX_WITNESSES = 16  # Other members whose traces are consulted.

Ranks = tuple[int, ...]


class Membership:
    def __init__(self, traces: Mapping[int, RankSteps], world: int) -> None:
        self._traces, self._everyone = traces, tuple(range(world))
        self._alike: dict[tuple[int, str, int | None], list[Operation]] = defaultdict(list)
        for trace in traces.values():
            for operation in trace.operations:
                self._alike[_signature(trace.rank, operation)].append(operation)
        self.notes: dict[str, None] = {}

    def settle(self) -> None:
        """Give every operation its `ranks`."""
        for trace in self._traces.values():
            partners = self._settle_sends(trace)
            self._settle_collectives(trace, partners)
            for ranks in {operation.ranks for operation in trace.operations} - {()}:
                if trace.rank not in ranks or len(set(ranks)) < len(ranks):
                    raise InputError(f"rank {trace.rank} has a group that leaves it out, or repeats a rank")
                if not 0 <= min(ranks) <= max(ranks) < len(self._everyone):
                    raise InputError(f"rank {trace.rank} has a group with ranks that are not among the job's")

    def _settle_sends(self, trace: RankSteps) -> set[int]:
        """Returns the ranks at their other ends."""
        peers: dict[Call, int | None] = {}
        for operation in (each for each in trace.operations if each.call.operation in _OPPOSITE):
            call = operation.call
            if call not in peers:
                peers[call] = self._peer(trace, operation)
            peer = peers[call]
            if peer is not None:
                ends = trace.rank, peer
                operation.ranks = ends if call.operation == "send" else ends[::-1]
        return {peer for peer in peers.values() if peer is not None}

    def _peer(self, trace: RankSteps, operation: Operation) -> int | None:
        """A send names a place in some group. The group is the one in which that rank's trace has the other half."""
        call, rank = operation.call, trace.rank
        if call.ranks and call.peer is not None and call.peer < len(call.ranks):
            return None if call.ranks[call.peer] == rank else call.ranks[call.peer]
        confirmed, possible = [], []
        groups = (
            [call.ranks] if call.ranks else [group for group in (self._everyone, *trace.process_groups) if group[1:]]
        )
        for group in sorted(groups, key=lambda group: -abs(group[1] - group[0]) if group[1:] else 0):
            for peer in group if call.peer is None else group[call.peer : call.peer + 1]:
                halves = self._alike.get((peer, _OPPOSITE[call.operation], call.size_bytes), ())
                places = {half.call.peer for half in halves}
                if peer != rank and rank in group and places & {group.index(rank), None}:
                    confirmed.append(peer)
                elif peer != rank and call.peer is not None and peer not in self._traces:
                    possible.append(peer)
        if not confirmed and len(set(possible)) > 1:
            self.notes[
                "Sends do not name their group, so each is taken to be in the most widely spread one that fits."
            ] = None
        if not (confirmed or possible) and call.operation == "send":
            raise InputError(
                f"rank {rank} has a send whose receiver is unknown; give the traces of all ranks, from the same steps"
            )
        return next(iter(confirmed or possible), None)

    def _settle_collectives(self, trace: RankSteps, partners: set[int]) -> None:
        unnamed = []
        for operation in (each for each in trace.operations if each.call.operation not in _OPPOSITE):
            if operation.call.ranks:
                operation.ranks = operation.call.ranks
            else:
                unnamed.append(operation)
        groups = self._groups(trace, unnamed, partners)
        before = len(groups)
        for operations in reversed(_by_channel(unnamed)):
            fitting = self._fitting(trace.rank, operations, groups, partners, before)
            # gloo makes a group's threads with the group, so later threads belong to a later group.
            before = fitting[-1] if trace.process_groups else before
            chosen = groups[fitting[-1]]
            for operation in operations:
                operation.ranks = chosen
        if trace.rank == min(self._traces) and (len(set(groups)) > 1 or not trace.process_groups):
            self._note_guesses(unnamed)

    def _groups(self, trace: RankSteps, unnamed: Sequence[Operation], partners: set[int]) -> list[Ranks]:
        """Those that the trace lists. With no list: blocks of the sizes that shapes show, and a pipeline's stage."""
        if trace.process_groups:
            return [group for group in trace.process_groups if len(group) > 1] or [self._everyone]
        sizes = {operation.call.group_size for operation in unnamed}
        sizes |= {min((abs(partner - trace.rank) for partner in partners), default=None)}
        blocks = [_block(trace.rank, size) for size in sizes if size and 1 < size < len(self._everyone)]
        return [*sorted((block for block in blocks if block[-1] < len(self._everyone)), key=len), self._everyone]

    def _fitting(
        self, rank: int, operations: Sequence[Operation], groups: Sequence[Ranks], partners: set[int], before: int
    ) -> list[int]:
        """The groups that pass the most of these tests, of which the surest comes first."""
        size = next((operation.call.group_size for operation in operations if operation.call.group_size), None)
        largest = max(operations, key=lambda operation: operation.call.size_bytes or 0)
        fitting = list(range(len(groups)))
        tests = [
            lambda number: len(groups[number]) == size,
            lambda number: self._all_have(groups[number], rank, largest),
            lambda number: self._agreed(groups[number], rank, largest),
            lambda number: number < before,
            lambda number: self._at_one_time(groups[number], rank, largest),
            lambda number: partners.isdisjoint(groups[number]),
        ]
        for test in tests:
            fitting = list(filter(test, fitting)) or fitting
        return fitting

    def _witnesses(self, group: Ranks, rank: int, operation: Operation) -> list[list[Operation]]:
        """The operations like this one, in the traces of the group's members."""
        traced = [member for member in group if member in self._traces]
        some = traced[:: max(1, len(traced) // _MAX_WITNESSES)]
        return [self._alike.get(_signature(member, operation), []) for member in (rank, *some)]

    def _all_have(self, group: Ranks, rank: int, operation: Operation) -> bool:
        return all(self._witnesses(group, rank, operation))

    def _agreed(self, group: Ranks, rank: int, operation: Operation) -> bool:
        """With the members whose groups have been settled."""
        settled = [{each.ranks for each in alike} - {()} for alike in self._witnesses(group, rank, operation)[1:]]
        return all(group in groups for groups in settled if groups)

    def _at_one_time(self, group: Ranks, rank: int, operation: Operation) -> bool:
        """It cannot end for one member before it has begun for another."""
        earliest_us, latest_us = operation.start_us - _CLOCK_ERROR_US, operation.end_us + _CLOCK_ERROR_US
        return all(
            any(each.end_us > earliest_us and each.start_us < latest_us for each in alike)
            for alike in self._witnesses(group, rank, operation)
        )

    def _note_guesses(self, operations: Iterable[Operation]) -> None:
        names: dict[Ranks, set[str]] = defaultdict(set)
        for operation in (operation for operation in operations if operation.call.size_bytes):
            names[operation.ranks].add(operation.call.operation)
        for ranks, own in names.items():
            members = "all ranks" if ranks == self._everyone else f"ranks {listed(ranks)}"
            self.notes[f"Operations that name no group are taken to be of {members}: {', '.join(sorted(own))}."] = None


def _signature(rank: int, operation: Operation) -> tuple[int, str, int | None]:
    """The members of an all-to-all may each send another amount."""
    call = operation.call
    return rank, call.operation, None if call.operation == "all-to-all" else call.size_bytes


def _by_channel(operations: Iterable[Operation]) -> list[list[Operation]]:
    """Those that must be of one group, in the order of their threads or streams."""
    found: dict[tuple[int, int], list[Operation]] = defaultdict(list)
    for operation in operations:
        found[operation.channel or 0, 0].append(operation)
    for (channel, _), own in list(found.items()):
        if not channel or len({operation.call.group_size for operation in own} - {None}) > 1:
            del found[channel, 0]
            for operation in own:
                found[channel, operation.call.group_size or 0].append(operation)
    merged: list[list[Operation]] = []
    alone = None
    for (channel, _), own in sorted(found.items()):
        if alone and own[0].call.gloo and _twin_threads(alone, own):
            merged[-1] = alone + own
            alone = None
        else:
            merged.append(own)
            alone = own if channel else None
    return merged


def _twin_threads(first: Sequence[Operation], second: Sequence[Operation]) -> bool:
    """gloo gives a group two threads, made one after the other, and each takes whichever operation comes next."""
    sizes = {operation.call.group_size for operation in (*first, *second)} - {None}
    apart = (second[0].channel or 0) - (first[0].channel or 0)
    adjacent = apart == 1 or (apart <= _TWINS_APART and min(len(first), len(second)) > 1)
    shared = {_signature(0, each) for each in first} & {_signature(0, each) for each in second}
    return len(sizes) < 2 and (adjacent or bool(shared))


def _block(rank: int, size: int) -> Ranks:
    first = rank - rank % size
    return tuple(range(first, first + size))


def listed(ranks: Sequence[int]) -> str:
    shown = ranks if len(ranks) < 6 else [*ranks[:3], "...", ranks[-1]]
    return ", ".join(map(str, shown))

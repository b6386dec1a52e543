"""From a job's exchanges to its groups and phases.

Each family of exchanges is a phase. Where the replay shows that the stages of a pipeline take turns, for all of
their bytes or for some, those bytes get phases of their own.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from mirrorplane_client.operations import as_group
from netmodel.formats.profiler_traces.exchanges import Exchange, PipelineLinks, Replicas
from netmodel.jobs.announcement import Group

_MAX_TURNS = 8
_CLOSE = 0.05  # A smaller part of a family's bytes gets no phase of its own.


def phased_groups(
    sizes: Mapping[Exchange, float], chain_bytes: Mapping[Exchange, float], pipeline: PipelineLinks, replicas: Replicas
) -> Iterator[Group]:
    families: dict[tuple, dict[Exchange, float]] = defaultdict(dict)
    for exchange, size in sizes.items():
        families[exchange.family][exchange] = size
    named = Counter[str]()
    for (operation, _, _, label), own in families.items():
        name = f"{operation} {label}".strip()
        named[name] += 1
        name += f" {named[name]}" * (named[name] > 1)
        turns, alone = _turns(own, sum(chain_bytes.get(exchange, 0.0) for exchange in own), pipeline)
        for exchange, size in own.items():
            for phase, part in ((name, 1 - alone), (f"{name}, turn {turns[exchange] + 1}", alone)):
                for ranks in replicas.copies(exchange.ranks) if part else ():
                    kind, order, counted = as_group(operation, ranks, exchange.root, nccl=not exchange.gloo)
                    megabytes = float(f"{counted * part * size / 1e6:.9g}")
                    yield Group(kind=kind, ranks=order, megabytes=megabytes, phase=phase)


def _turns(
    sizes: Mapping[Exchange, float], chain_bytes: float, pipeline: PipelineLinks
) -> tuple[dict[Exchange, int], float]:
    """Each exchange's turn, and the part of its bytes that goes then, so that the phases add up to the chain."""

    def position(exchange: Exchange) -> tuple[bool, int]:
        backward = exchange.operation == "send" and exchange.ranks[0] > exchange.ranks[1]
        return backward, pipeline.stage(exchange.ranks[0]) * (-1 if backward else 1)

    places = {each: place for place, each in enumerate(sorted(set(map(position, sizes))))}
    at_once = in_turns = max(sizes.values())
    turns = dict.fromkeys(sizes, 0)
    for count in range(2, min(len(places), _MAX_TURNS) + 1):
        if in_turns >= (1 - _CLOSE) * chain_bytes:
            break
        turns = {exchange: places[position(exchange)] * count // len(places) for exchange in sizes}
        in_turns = sum(max(size for each, size in sizes.items() if turns[each] == turn) for turn in range(count))
    if in_turns == at_once:
        return turns, 0.0
    alone = (chain_bytes - at_once) / (in_turns - at_once)
    return turns, 1.0 if alone > 1 - _CLOSE else round(alone, 2)

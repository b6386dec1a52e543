"""Which optical switch each circuit goes through, where there are several.

With one uplink of a ToR on each switch, this is colouring a graph's edges, and some graphs do not fit. With an even
number every graph does (Petersen's theorem), though circuits that stay may have to move to another switch.
"""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from netmodel.fabric.model import Pair

OcsAssignment = Counter[tuple[Pair, str]]
"""How many circuits of each pair go through each OCS."""

_MAX_NODES = 200  # Of the solver's search. A count and not a time, so the answer does not depend on the machine.


def assign_to_ocs(
    wanted: Counter[Pair], present: OcsAssignment, ports: Counter[tuple[str, str]], worth: Mapping[Pair, float]
) -> OcsAssignment:
    """As many of the wanted circuits as fit, with as many as possible left where they are.

    `ports` counts each switch's uplinks on each OCS. If some circuits must be left out, those of least `worth`
    (0..1) are.
    """
    names = sorted({ocs for _, ocs in ports})
    places = [(pair, ocs) for pair in sorted(wanted) for ocs in names if all(ports[end, ocs] for end in pair)]
    dealt = _first_fit(wanted, present, ports, places)
    return dealt if dealt.total() == wanted.total() or not places else _solved(wanted, present, ports, places, worth)


def _first_fit(
    wanted: Counter[Pair], present: OcsAssignment, ports: Counter[tuple[str, str]], places: list[tuple[Pair, str]]
) -> OcsAssignment:
    dealt, left, free = OcsAssignment(), wanted.copy(), ports.copy()
    for most in (present, None):
        for pair, ocs in places:
            count = min(left[pair], *(free[end, ocs] for end in pair), left[pair] if most is None else most[pair, ocs])
            dealt[pair, ocs] += count
            left[pair] -= count
            free.subtract({(end, ocs): count for end in pair})
    return +dealt


def _solved(
    wanted: Counter[Pair],
    present: OcsAssignment,
    ports: Counter[tuple[str, str]],
    places: list[tuple[Pair, str]],
    worth: Mapping[Pair, float],
) -> OcsAssignment:
    """An integer programme, with a column for the circuits that stay in each place and one for the new ones."""
    from scipy.optimize import Bounds, LinearConstraint, milp
    from scipy.sparse import coo_array

    limits = {("pair", *pair): count for pair, count in wanted.items()} | {("ports", *k): n for k, n in ports.items()}
    row = {key: number for number, key in enumerate(limits)}
    staying = [place for place in places if present[place]]
    columns = [*staying, *places]
    rows = [row[key] for (a, b), ocs in columns for key in (("pair", a, b), ("ports", a, ocs), ("ports", b, ocs))]
    matrix = coo_array((np.ones(len(rows)), (rows, np.arange(len(rows)) // 3)), shape=(len(row), len(columns)))
    gain = np.array([(len(staying) + 1) * (8 + round(4 * worth.get(pair, 0.0))) for pair, _ in columns])
    gain[: len(staying)] += 1
    most = [*(present[place] for place in staying), *(wanted[pair] for pair, _ in places)]
    found = milp(
        -gain,
        integrality=1,
        bounds=Bounds(0, most),
        constraints=LinearConstraint(matrix, ub=list(limits.values())),
        options={"node_limit": _MAX_NODES, "mip_rel_gap": 0.0},
    )
    dealt = OcsAssignment()
    for place, count in zip(columns, () if found.x is None else found.x, strict=False):
        dealt[place] += round(count)
    return +dealt

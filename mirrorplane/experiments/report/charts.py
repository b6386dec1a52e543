"""The geometry of the page's charts. Positions are percentages, so a chart fits any width at one size of text."""

import itertools
from typing import NamedTuple

from matplotlib.ticker import MaxNLocator

from mirrorplane.experiments.report.time_plots import Curve, TimePlot, colour
from mirrorplane.experiments.results import metrics
from mirrorplane.experiments.results.experiment import Results
from mirrorplane.experiments.results.metrics import Estimate
from mirrorplane.experiments.results.verdict import contest
from mirrorplane.experiments.results.wording import counted, figure, number, spread

_LABEL_WIDTH, _LABEL_HEIGHT = 8, 8  # In percent of the smallest chart.


class Axis(NamedTuple):
    least: float
    most: float

    def at(self, value: float) -> float:
        return self.beyond(min(max(value, self.least), self.most))

    def beyond(self, value: float) -> float:
        """As `at`, but it may lie past either end."""
        return round(100 * (value - self.least) / (self.most - self.least or 1), 2)

    def ticks(self, most: int) -> list[tuple[float, str]]:
        values = MaxNLocator(most, steps=[1, 2, 5, 10]).tick_values(self.least, self.most)
        return [(self.at(value), _short(value)) for value in values if self.least <= value <= self.most]


def _short(value: float) -> str:
    scale, suffix = next(((s, x) for s, x in ((1e9, "G"), (1e6, "M"), (1e3, "k")) if abs(value) >= s), (1, ""))
    return f"{value / scale:.4g}{suffix}"


def path(plot: TimePlot, curve: Curve) -> str:
    """For an SVG of 100 by 100. Points that would fall on each other are left out."""
    across, up = Axis(0, plot.end_s), Axis(plot.least, plot.most)
    points = [f"{across.at(x):.1f} {100 - up.at(y):.1f}" for x, y in curve.points]
    if curve.style == "dots":
        return "".join(f"M{point}h0" for point in dict.fromkeys(points))
    return "M" + "L".join(point for point, _ in itertools.groupby(points))


class Bar(NamedTuple):
    """One arm's figure for one metric."""

    arm: str
    colour: str
    value: str
    remarks: list[str]
    ratio: Estimate | None = None
    """How many times as good as the baseline it is."""
    length: float | None = None
    """None where there is nothing that could stand beside the other bars."""
    whisker: tuple[float, float] | None = None
    bound: bool = False


def bars(results: Results, name: str) -> list[Bar]:
    estimates = {arm: results.estimates(arm) for arm in results.arms}
    alike = {arm: own[name] for arm, own in estimates.items() if name in own and not results.unlike(arm, name)}
    never = [arm for arm in alike if name == "recovery_s" and results.cell(arm, name) == "never"]
    ends = [end for arm, one in alike.items() if arm not in never for end in _ends(one)]
    axis, rows = Axis(0, max([0, *ends])), []
    for i, (arm, records) in enumerate(results.arms.items()):
        if not (found := alike.get(arm)):
            reason = results.unlike(arm, name)
            rows.append(Bar(arm, colour(i), "not comparable" if reason else "does not apply", [reason]))
        elif arm in never:
            rows.append(Bar(arm, colour(i), "never", [f"still slow after {number(found.interval.value)} s"]))
        else:
            value, *whisker = map(axis.at, _ends(found))
            remarks = ["assumed, not measured"] if results.assumed(name) else [spread(found.interval)]
            if remarks == ["too few runs"]:
                each = metrics.per_run(results.metrics[name], records).values()
                remarks = [f"too few runs: they gave {number(min(each))} to {number(max(each))}"]
            if len(records) < results.scenario.repeats:
                remarks.append(f"only {counted(len(records), 'run')}")
            ends_at, ratio = (whisker[0], whisker[1]) if whisker else None, None
            if f"{name}_ratio" in estimates[arm]:
                against = contest(results.metrics[name], records, results.arms[results.baseline])
                ratio = against.factor if against else None
            rows.append(Bar(arm, colour(i), figure(found), remarks, ratio, value, ends_at, bool(found.bound)))
    return rows


def _ends(estimate: Estimate) -> list[float]:
    """The value, and then the ends of its interval if that is worth drawing."""
    value, low, high = estimate.interval
    return [value] if low is None or high is None or spread(estimate.interval)[0].isalpha() else [value, low, high]


class LabelPlace(NamedTuple):
    x: float
    y: float


class CostDot(NamedTuple):
    arm: str
    number: int
    colour: str
    x: float
    ys: list[float]
    """As `_ends`, from the top."""
    label: LabelPlace


class CostChart(NamedTuple):
    across: Axis
    up: Axis
    dots: list[CostDot]


def against_cost(results: Results, name: str) -> CostChart:
    """A metric against the price of each arm's fabric. Both axes begin at zero."""
    found = {
        (i, arm): (results.origin.cost(arm) or 0.0, _ends(one))
        for i, arm in enumerate(results.arms)
        if (one := results.estimates(arm).get(name)) and not results.unlike(arm, name)
    }
    across = Axis(0, 1.15 * max(cost for cost, _ in found.values()) or 1)
    up = Axis(0, 1.15 * max(max(ends) for _, ends in found.values()) or 1)
    dots: list[CostDot] = []
    for (i, arm), (cost, ends) in found.items():
        x, ys = across.at(cost), [round(100 - up.at(end), 2) for end in ends]
        dots.append(CostDot(arm, i + 1, colour(i), x, ys, _free_place(x, ys[0], [dot.label for dot in dots])))
    return CostChart(across, up, dots)


def _free_place(x: float, y: float, taken: list[LabelPlace]) -> LabelPlace:
    """For a label: beside its dot, as near as the other labels allow."""
    columns = (x + 4, x + 4 - 2 * _LABEL_WIDTH)
    rows = [y + _LABEL_HEIGHT * step for step in sorted(range(-12, 13), key=abs)]
    places = [LabelPlace(column, row) for column in columns for row in rows if 0 <= row <= 100]

    def is_free(place: LabelPlace) -> bool:
        return all(abs(place.x - o.x) >= _LABEL_WIDTH or abs(place.y - o.y) >= _LABEL_HEIGHT - 0.1 for o in taken)

    return next(filter(is_free, places), places[0])

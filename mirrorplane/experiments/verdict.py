"""Who won an experiment, by how much and how surely."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from mirrorplane.experiments import metrics
from mirrorplane.experiments.metrics import METRICS, Estimate, Metric
from mirrorplane.experiments.record import Record
from mirrorplane.experiments.results import Results
from mirrorplane.experiments.wording import AGREED, counted, figure, joined, number, spread

_DECIDING = ("step_s", "tcp_mbps", "gap_ms", "loss_pct", "udp_mbps")

_TIE = 0.005

Finding = Literal["better", "worse", "tie", "ahead", "behind"]
"""`better` and `worse` are sure. `ahead` and `behind` may be chance."""


class Contest(NamedTuple):
    """An arm against a rival, on the seeds that both ran."""

    factor: Estimate
    """How many times better the arm is, whichever way the metric points."""
    finding: Finding


def deciding_metric(results: Results) -> str | None:
    """Jobs that come and go are judged by their whole time, which shows how soon a controller reacts."""
    measured, several = results.metrics, any(len(record.jobs) > 1 for record in results.records)
    if not all(any(map(metrics.failure_gaps_ms, records)) for records in results.arms.values()):
        measured.pop("gap_ms", None)  # An arm that lost no probe has no gap, and would be left out though it is best.
    whole = several and not results.compares_fabrics and not any(results.unlike(arm, "job_s") for arm in results.arms)
    return next((name for name in (results.scenario.decide_by, "job_s" * whole, *_DECIDING) if name in measured), None)


def contest(metric: Metric, own: Sequence[Record], rival: Sequence[Record]) -> Contest | None:
    """None where there is no ratio, as when one of them measured zero."""
    factor = metrics.ratio(metric, *((own, rival) if metric.more_is_better else (rival, own)))
    if factor is None:
        return None
    value, low, high = factor.interval
    if low is not None and high is not None:
        if low >= 1 - _TIE and high <= 1 + _TIE:
            return Contest(factor, "tie")
        if low > 1 or high < 1:
            return Contest(factor, "better" if low > 1 else "worse")
    elif abs(value - 1) <= _TIE and not factor.bound:
        return Contest(factor, "tie")
    return Contest(factor, "ahead" if value > 1 else "behind")


def verdict(results: Results) -> list[str]:
    """Sentences, of which the first names the winner."""
    if not (name := deciding_metric(results)):
        return ["Nothing was measured by which to rank the arms."]
    metric = METRICS[name]
    seeds = set.intersection(*({record.seed for record in records} for records in results.arms.values()))
    runs = {arm: [r for r in records if r.seed in seeds] for arm, records in results.arms.items()}
    found = {arm: one for arm in runs if not results.unlike(arm, name) and (one := metrics.estimate(metric, runs[arm]))}
    if not found:
        return ["The arms finished no seed in common, so they cannot be ranked."]
    references = [arm for arm in found if results.is_reference(arm)]
    sign = -1 if metric.more_is_better else 1
    ranked = sorted(
        [arm for arm in found if arm not in references] or references,
        key=lambda arm: (found[arm].bound is not None, sign * found[arm].interval.value),
    )
    best, shown = ranked[0], {arm: f"{figure(one)} {metric.unit}" for arm, one in found.items()}
    if len(ranked) == 1:
        sure = spread(found[best].interval)
        sentences = [f"The {metric.noun} of {best} is {shown[best]}{f' ({sure})' * bool(sure)}. It has no rival here."]
    elif found[best].bound:
        sentences = [f"There is no winner: every arm had a run that ended too soon to show its {metric.noun}."]
    else:
        value = found[best].interval.value
        level = [
            arm for arm in ranked if abs(found[arm].interval.value - value) <= _TIE * value and not found[arm].bound
        ]
        behind = [arm for arm in ranked if arm not in level]
        rivals = [arm for arm in behind if arm in (behind[0], results.baseline, behind[-1])]
        contests = {arm: contest(metric, runs[best], runs[arm]) for arm in rivals}
        sure_lead = bool(rivals) and (first := contests[rivals[0]]) is not None and first.finding == "better"
        claim = f"{joined(level)} tie" if level[1:] else f"{best} {'wins' if sure_lead else 'leads'}"
        sentences = [f"{claim}, with a {metric.noun} of {shown[best]}."]
        sentences += [_against(metric, best, f"{arm} ({shown[arm]})", contests[arm], len(seeds)) for arm in rivals]
    sentences += [
        f"{arm} ({shown[arm]}) has no background traffic, so it is a reference and no rival."
        for arm in references
        if arm not in ranked
    ]
    if results.assumed(name):
        sentences.insert(0, f"Nothing here is measured: the {metric.noun} follows from what the simulator assumes.")
    if not results.complete and len(runs) > 1:
        sentences.append(f"This rests on the {counted(len(seeds), 'seed')} that all of these arms finished.")
    return sentences + _prices(results, best)


def _against(metric: Metric, best: str, rival: str, found: Contest | None, runs: int) -> str:
    if found is None or not found.factor.interval.value:
        return f"{best} is ahead of {rival}, over {counted(runs, 'run')} of each."
    (value, low, high), bound = found.factor
    how = f"{bound or ''} {number(value)} times".strip()
    claim = f"{best} {metric.beats.format(how)} {rival}."
    if bound:
        return f"{claim} That arm had a run that ended too soon."
    if low is None or high is None:
        return f"{claim} With {counted(runs, 'run')} of each, there is no telling how sure that is."
    sure = spread(found.factor.interval)
    if not sure[0].isdigit():
        return f"{claim} " + ("That is the same in every run." if sure == AGREED else "Too few runs to be sure.")
    return f"{claim} That is {'sure' if found.finding == 'better' else 'not sure'}: the 95% interval is {sure}."


def _prices(results: Results, best: str) -> list[str]:
    origin = results.origin
    costs = {arm: cost for arm in results.arms if (cost := origin.cost(arm)) is not None}
    if not origin.prices or len(set(costs.values())) < 2:
        return []
    others = (f"{arm} {cost:,.0f}" for arm, cost in costs.items() if arm != best)
    return [f"The fabric of {best} costs {costs[best]:,.0f} {origin.prices.currency}, beside {joined(others)}."]

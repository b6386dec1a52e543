"""Who won an experiment, by how much and how surely."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from mirrorplane.experiments.record import Record
from mirrorplane.experiments.results import metrics
from mirrorplane.experiments.results.experiment import Results
from mirrorplane.experiments.results.faults import fault_effects
from mirrorplane.experiments.results.metrics import METRICS, Estimate, Metric
from mirrorplane.experiments.results.wording import AGREED, counted, figure, joined, number, spread

_DECIDING = ("step_s", "tcp_mbps", "gap_ms", "loss_pct", "udp_mbps")

_TIE = 0.005
_STEPS, _STEPS_AFTER_ONSET = 3, 5  # The fewest that rank arms. After an onset, the first show only the reaction to it.

Finding = Literal["better", "worse", "tie", "ahead", "behind"]
"""`better` and `worse` are sure. `ahead` and `behind` may be chance."""


class Contest(NamedTuple):
    """An arm against a rival, on the seeds that both ran."""

    factor: Estimate
    """How many times better the arm is, whichever way the metric points."""
    finding: Finding


def deciding_metric(results: Results) -> str | None:
    """Jobs that come and go or meet faults are judged by their whole time. A median step would hide the delays."""
    measured, several = results.metrics, any(len(record.jobs) > 1 for record in results.records)
    if not all(any(map(metrics.failure_gaps_ms, records)) for records in results.arms.values()):
        measured.pop("gap_ms", None)  # An arm that lost no probe has no gap, and would be left out though it is best.
    disturbed = (several and not results.compares_fabrics) or results.has_faults
    whole = disturbed and not any(results.unlike(arm, "job_s") for arm in results.arms)
    return next((name for name in (results.scenario.decide_by, "job_s" * whole, *_DECIDING) if name in measured), None)


def too_few_steps(results: Results) -> str | None:
    """Why the jobs ran too briefly to rank the arms, if they did. An arm may be short on purpose."""
    if deciding_metric(results) not in ("step_s", "job_s"):
        return None
    for record in (record for record in results.records if not results.scenario.arms[record.arm].steps):
        finished = [job for job in record.jobs.values() if job.finished]
        steps = max((len(metrics.measured_steps_s(job, record)) for job in finished), default=math.inf)
        needed, when = (_STEPS, "") if record.onset_s is None else (_STEPS_AFTER_ONSET, " beside background traffic")
        if steps < needed:
            return f"{record.arm} ran only {counted(int(steps), 'step')}{when}, and it takes {needed}"
    return None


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


class Ranking(NamedTuple):
    """On the seeds that all arms finished."""

    metric: Metric
    runs: dict[str, list[Record]]
    figures: dict[str, Estimate]
    arms: list[str]
    """Best first, without those that are only references."""

    @property
    def level(self) -> list[str]:
        """The best, and those that tie with it."""
        best = self.figures[self.arms[0]].interval.value
        near = (arm for arm in self.arms if abs(self.figures[arm].interval.value - best) <= _TIE * best)
        return [arm for arm in near if not self.figures[arm].bound]

    @property
    def behind(self) -> list[str]:
        return [arm for arm in self.arms if arm not in self.level]

    def lead_over(self, rival: str) -> Contest | None:
        return contest(self.metric, self.runs[self.arms[0]], self.runs[rival])

    def shown(self, arm: str) -> str:
        return f"{figure(self.figures[arm])} {self.metric.unit}"


def ranking(results: Results, name: str) -> Ranking:
    metric = METRICS[name]
    seeds = set.intersection(*({record.seed for record in records} for records in results.arms.values()))
    runs = {arm: [record for record in records if record.seed in seeds] for arm, records in results.arms.items()}
    estimates = {arm: metrics.estimate(metric, runs[arm]) for arm in runs if not results.unlike(arm, name)}
    figures = {arm: found for arm, found in estimates.items() if found}
    rivals = [arm for arm in figures if not results.is_reference(arm)] or list(figures)
    sign = -1 if metric.more_is_better else 1
    rivals.sort(key=lambda arm: (figures[arm].bound is not None, sign * figures[arm].interval.value))
    return Ranking(metric, runs, figures, rivals)


def verdict(results: Results) -> list[str]:
    """Sentences, of which the first names the winner."""
    if not (name := deciding_metric(results)):
        return ["Nothing was measured by which to rank the arms."]
    ranked = ranking(results, name)
    if not ranked.arms:
        return ["The arms finished no seed in common, so they cannot be ranked."]
    metric, best = ranked.metric, ranked.arms[0]
    seeds = len(ranked.runs[best])
    if len(ranked.arms) == 1:
        sure = spread(ranked.figures[best].interval)
        value = ranked.shown(best) + f" ({sure})" * bool(sure)
        sentences = [f"The {metric.noun} of {best} is {value}. It has no rival here."]
    elif ranked.figures[best].bound:
        sentences = [f"There is no winner: every arm had a run that ended too soon to show its {metric.noun}."]
    elif reason := too_few_steps(results):
        sentences = [f"There were too few steps to name a winner: {reason}. Run it with more --steps."]
    else:
        sentences = _winner(ranked, results.baseline, seeds)
    if name == "job_s" and results.has_faults:
        sentences += _fault_costs(ranked)
    sentences += [
        f"{arm} ({ranked.shown(arm)}) has no background traffic, so it is a reference and no rival."
        for arm in ranked.figures
        if arm not in ranked.arms
    ]
    if results.assumed(name):
        sentences.insert(0, f"Nothing here is measured: the {metric.noun} follows from what the simulator assumes.")
    if not results.complete and len(ranked.runs) > 1:
        sentences.append(f"This rests on the {counted(seeds, 'seed')} that all of these arms finished.")
    return sentences + _prices(results, best)


def _winner(ranked: Ranking, baseline: str, seeds: int) -> list[str]:
    """With its lead over the next best, the baseline and the worst."""
    best, level, behind = ranked.arms[0], ranked.level, ranked.behind
    leads = {arm: ranked.lead_over(arm) for arm in behind if arm in (behind[0], baseline, behind[-1])}
    nearest = next(iter(leads.values()), None)
    verb = "wins" if nearest and nearest.finding == "better" else "leads"
    claim = f"{joined(level)} tie" if level[1:] else f"{best} {verb}"
    return [
        f"{claim}, with a {ranked.metric.noun} of {ranked.shown(best)}.",
        *(_against(ranked.metric, best, f"{arm} ({ranked.shown(arm)})", lead, seeds) for arm, lead in leads.items()),
    ]


def _fault_costs(ranked: Ranking) -> list[str]:
    costs = []
    for arm in ranked.arms:
        lost_s = sum(effect.cost_s or 0.0 for record in ranked.runs[arm] for effect in fault_effects(record))
        costs.append(f"{lost_s / len(ranked.runs[arm]):.1f} s with {arm}")
    return [f"Faults cost a job {joined(costs)}."]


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

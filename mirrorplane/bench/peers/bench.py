"""Each controller in turn, on a fresh copy of the fabric, and how they compare."""

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from mirrorplane.bench.peers import measures
from mirrorplane.bench.peers.controllers import Peer
from mirrorplane.experiments.results.statistics import Interval, mean_interval, ratio_interval
from mirrorplane.experiments.scenarios.scenario import Scenario
from mirrorplane.experiments.scenarios.trial import Stream, draw_trial
from mirrorplane.lab import CpuMark, Lab
from netmodel.errors import InputError
from netmodel.formats.fabric_file import load_fabric
from runtime.settings import Settings

FORMAT = 1
PROBE_INTERVAL_MS = 10
_PROBED_PAIRS = 3
_REST_S = 2.5  # For a controller to forget the last permutation's flows.


@dataclass(frozen=True)
class PeerLoad:
    fabric: str
    permutations: int
    seconds: int
    failures: int
    seed: int

    def check(self) -> None:
        fabric = load_fabric(self.fabric)
        if fabric.uplinks:
            raise InputError(f"{fabric.name} has an OCS, which the peers cannot drive; give a fabric of fixed links")
        self.stream("tcp", 0)

    def stream(self, kind: str, number: int) -> Stream:
        traffic = {"kind": kind, "pairs": "permutation", "interval_ms": PROBE_INTERVAL_MS}
        scenario = Scenario.model_validate({"fabric": self.fabric, "traffic": [traffic]})
        return draw_trial(scenario, load_fabric(self.fabric), "default", self.seed + number).streams[0]

    def probes(self) -> Stream:
        """A few pairs, both ways. A learning switch sends all one-way traffic through its controller, and drowns."""
        stream = self.stream("probes", 0)
        pairs = stream.pairs[:: max(1, len(stream.pairs) // _PROBED_PAIRS)]
        return replace(stream, pairs=tuple(dict.fromkeys(way for a, b in pairs for way in ((a, b), (b, a)))))


@dataclass
class PeerResult:
    datapath: str
    reachable_s: float | None = None
    """None if it never was, and then nothing else is measured."""
    throughput_mbps: list[float] = field(default_factory=list)
    gaps_s: list[float | None] = field(default_factory=list)
    cpu_limited: list[str] = field(default_factory=list)
    """The measurements in which the processor, and not the links, set the pace."""

    @property
    def gap_s(self) -> float | None:
        """The median. A silence that never ended counts as the time for which it was watched."""
        gaps = [measures.LIMIT_S if gap is None else gap for gap in self.gaps_s]
        return statistics.median(gaps) if gaps else None

    @property
    def gap_is_lower_bound(self) -> bool:
        """Whether the median rests on a silence that never ended."""
        return None in self.gaps_s and 2 * self.gaps_s.count(None) >= len(self.gaps_s)

    @property
    def throughput(self) -> Interval | None:
        return mean_interval(self.throughput_mbps).within(0) if self.throughput_mbps else None


def measure(
    name: str, peer: Peer | None, plan: PeerLoad, logs: Path | None, say: Callable[[str], object]
) -> PeerResult:
    """With no `peer`, `name` is one of our routers."""
    settings = Settings(fabric=plan.fabric) if peer else Settings(fabric=plan.fabric, router=name, planner="static")
    with Lab(settings, controller=None, services=not peer, folder=logs, congestion_control="cubic") as lab:
        outcome = PeerResult(lab.datapath)

        def judge(what: str, mark: CpuMark) -> None:
            if lab.cpu().since(mark).limited and what not in outcome.cpu_limited:
                outcome.cpu_limited.append(what)

        if peer:
            peer.replace_controller(lab)
        say(f"{name}: waiting for all hosts to reach each other")
        began, mark = lab.cold_start(), lab.cpu()
        outcome.reachable_s = measures.reachable_s(lab, began)
        judge("reachability", mark)
        if outcome.reachable_s is None:
            return outcome
        for number in range(plan.permutations):
            say(f"{name}: permutation {number + 1} of {plan.permutations}")
            mark = lab.cpu()
            outcome.throughput_mbps.append(measures.throughput_mbps(lab, plan.stream("tcp", number), plan.seconds))
            judge("throughput", mark)
            time.sleep(_REST_S)
        if plan.failures:
            say(f"{name}: {plan.failures} link failures")
            mark = lab.cpu()
            outcome.gaps_s = measures.failure_gaps_s(lab, plan.probes(), plan.failures)
            judge("gap", mark)
        return outcome


def speedup(ours: PeerResult, other: PeerResult) -> Interval | None:
    """Throughput over the other's, on the same permutations."""
    comparable = len(ours.throughput_mbps) == len(other.throughput_mbps) and any(other.throughput_mbps)
    return ratio_interval(ours.throughput_mbps, other.throughput_mbps, paired=True) if comparable else None


def document(plan: PeerLoad, outcomes: dict[str, PeerResult]) -> dict[str, Any]:
    """The last controller is the one that is compared with the others."""
    last = list(outcomes.values())[-1]
    controllers = {
        name: asdict(outcome)
        | {"gap_s": outcome.gap_s, "gap_is_lower_bound": outcome.gap_is_lower_bound}
        | {"speedup_of_last": ratio and ratio._asdict()}
        for name, outcome in outcomes.items()
        for ratio in [speedup(last, outcome)]
    }
    return {"format": FORMAT, **asdict(plan), "controllers": controllers}


def table(outcomes: dict[str, PeerResult]) -> tuple[Sequence[str], list[Sequence[object]]]:
    last_name, last = list(outcomes.items())[-1]
    header = "controller", "reachable (s)", "Mbit/s", f"{last_name} / this", "gap (s)", "each gap (s)", "CPU-limited"
    return header, [
        (
            name,
            _seconds(outcome.reachable_s),
            outcome.throughput or "",
            (outcome is not last and speedup(last, outcome)) or "",
            "" if outcome.gap_s is None else "over " * outcome.gap_is_lower_bound + _seconds(outcome.gap_s),
            ", ".join(map(_seconds, outcome.gaps_s)),
            ", ".join(outcome.cpu_limited) or "no",
        )
        for name, outcome in outcomes.items()
    ]


def _seconds(value: float | None) -> str:
    return f"over {measures.LIMIT_S:g}" if value is None else f"{value:.3g}"

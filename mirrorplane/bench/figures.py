"""`./run figures`: the commands that measure the manual's figures, by name."""

import argparse
import itertools
import os
import platform
import re
import shlex
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from netmodel.errors import InputError, unknown

CHECKOUT = Path(__file__).parents[2]
COFLOWS, MATRICES = "FB2010-1Hr-150-0.txt", "1.hist"
"""The public traces, which are not shipped."""


@dataclass(frozen=True)
class Measurement:
    page: str
    """The page under `docs/` on which its figures stand."""
    about: str
    minutes: int
    """Roughly, on 2 idle cores."""
    commands: tuple[str, ...]
    """`{out}` is a new folder for the command, and a trace's name stands for its file."""
    live: bool = False
    """Whether it starts the testbed, which needs root."""

    @property
    def traces(self) -> list[str]:
        return [name for name in (COFLOWS, MATRICES) if any(name in command.split() for command in self.commands)]


def _live(page: str, about: str, minutes: int, *commands: str) -> Measurement:
    return Measurement(page, about, minutes, commands, live=True)


def _offline(page: str, about: str, minutes: int, *commands: str) -> Measurement:
    return Measurement(page, about, minutes, commands)


def _experiment(arguments: str) -> str:
    return f"mirrorplane experiment {arguments} --out {{out}}"


_EXAMPLE_JOBS = " ".join(f"examples/jobs/{name}.yaml" for name in ("dense", "moe", "recommender"))

FIGURES = {
    "demo": _live("results.md", "The README's plot, as timeline.png", 3, "mirrorplane demo --out {out}"),
    "paper": _live("results.md", "Training under congestion, as in Sica et al.", 12, _experiment("paper")),
    "paper-mistill": _live(
        "results.md",
        "The same, routed by Mistill",
        6,
        _experiment("paper --router mistill-lcp --arms ideal,static,radrl"),
    ),
    "paper-bbr": _live(
        "results.md",
        "The same, over BBR",
        4,
        _experiment("paper --congestion-control bbr --steps 40 --arms ideal,static,reroute,radrl"),
    ),
    "routing": _live("results.md", "Each router's throughput on a fat tree", 12, _experiment("routing")),
    "shifting": _live(
        "results.md",
        "Jobs that come and go, and the simulator's error",
        5,
        _experiment("shifting --simulate --seed 500 --arms reroute,radrl,announced,reordered,placed"),
        _experiment("shifting --seed 500 --repeats 1 --arms radrl,announced,placed"),
    ),
    "llm": _live(
        "results.md",
        "Two tenants' 3D-parallel jobs",
        5,
        _experiment("llm --simulate --seed 500"),
        _experiment("llm --seed 500 --repeats 1 --arms reroute,all,placed"),
    ),
    "jobs": _live(
        "results.md",
        "Connections between two racks, and announced jobs' first and predicted steps",
        5,
        *(_experiment(f"examples/{name}.yaml --seed 600") for name in ("connections-16", "connections-3", "announced")),
    ),
    "flexible": _live(
        "results.md",
        "A real data-parallel script on the controller's rings, on two fabrics and through faults",
        9,
        _experiment("examples/flexible.yaml --seed 600 --repeats 3"),
        _experiment("examples/flexible-faults.yaml --seed 600"),
    ),
    "nccl": _live(
        "results.md",
        "The stand-in for NCCL, and what freedom from deadlock costs",
        4,
        _experiment("nccl --seed 800"),
        _experiment("examples/deadlock.yaml --simulate --seed 800"),
    ),
    "harm": _live(
        "results.md",
        "The default beside fixed circuits, on traffic that rewiring cannot help",
        8,
        *(
            _experiment(f"examples/harm/{name}.yaml --seed 600")
            for name in ("uniform", "on-and-off", "alternating", "short-lived")
        ),
    ),
    "hitless": _live(
        "results.md",
        "Packets lost in rewires",
        6,
        _experiment("hitless --seed 700"),
        _experiment("hitless --fabric optical:8x4/2 --arms staged --seed 700"),
        _experiment("examples/hitless-loaded.yaml --seed 700"),
    ),
    "slow-optics": _live(
        "results.md",
        "Lasting and short-lived traffic on slow optics",
        8,
        _experiment("slow-optics --seed 700"),
        _experiment("examples/harm/short-lived-slow.yaml --seed 700"),
    ),
    "hardware": _live(
        "results.md",
        "Training under congestion, on awkward equipment",
        7,
        _experiment("hardware --steps 80 --seed 700"),
    ),
    "protocol": _live(
        "protocol.md",
        "Mistill with and without a controller",
        18,
        _experiment("protocol --seed 700"),
        _experiment("examples/protocol-6.yaml --seed 700"),
        _experiment("examples/every-link.yaml"),
    ),
    "failover": _live("results.md", "The gap after a link fails", 1, _experiment("failover")),
    "peers": _live(
        "results.md",
        "Beside spanning tree and Faucet",
        12,
        "deploy/ryu.sh",
        "deploy/faucet.sh",
        "mirrorplane bench peers --permutations 5",
    ),
    "scale": _live("results.md", "Connecting 80 switches at once", 3, "mirrorplane bench scale"),
    "chaos": _live(
        "reliability.md",
        "Recovery from seeded faults",
        5,
        _experiment("chaos --steps 60 --seed 500"),
        _experiment("chaos --fabric paper --set traffic.2.load=0.2 --steps 31 --seed 501"),
    ),
    "soak": _live("reliability.md", "Memory, threads and rules over many rewires", 21, _experiment("soak")),
    "loop": _offline(
        "results.md",
        "One turn of the control loop, by size of fabric",
        8,
        "mirrorplane bench loop --tors 16 --tors 64 --tors 256 --repeats 3",
        "mirrorplane bench loop --tors 1024 --repeats 1",
    ),
    "ring": _live(
        "results.md",
        "A ring through 64 racks",
        2,
        "mirrorplane bench ring --fabric optical:64x4@1 --seconds 60 --seed 900",
    ),
    "compare": _offline(
        "comparing.md",
        "The cheapest fabrics for the example jobs",
        5,
        *(
            f"mirrorplane compare {_EXAMPLE_JOBS} --racks {racks} --servers-per-rack {servers} --out {{out}}"
            for racks, servers in ((16, 4), (128, 8))
        ),
    ),
    "fabrics": _offline(
        "comparing.md",
        "The optical fabric beside others of equal cost",
        6,
        _experiment("fabrics --simulate --sweep fabric=optical:8x6,optical:16x6 --arms leafspine,optical,expander"),
    ),
    "profiled": _live(
        "workloads.md",
        "Steps that are predicted from traces, and measured",
        4,
        _experiment("examples/profiled.yaml --seed 600"),
        *(
            f"mirrorplane job try results/traces/{job} --hosts h1,h2,h3,h4 --fabric leafspine:4x1@5"
            for job in ("ddp", "pipeline")
        ),
        _experiment("examples/profiled.yaml --seed 600 --fabric leafspine:4x1@5"),
    ),
    "startup": _offline("results.md", "How soon the command answers", 1, "mirrorplane --help"),
    "collector": _offline(
        "collector.md",
        "The collector under load",
        1,
        "mirrorplane bench collector",
        "mirrorplane bench collector --flows 2400",
        "mirrorplane bench collector --flows 24000",
    ),
    "planners": _offline(
        "planners.md",
        "Every planner on 8 and 16 ToRs",
        12,
        "mirrorplane bench planners --demands 40 --seed 7",
        "mirrorplane bench planners --fabric optical:16x4 --demands 10 --seed 7",
    ),
    "planners-rings": _offline("planners.md", "`plan` on up to 1,024 racks", 1, "mirrorplane bench rings --seed 7"),
    "planners-budgets": _offline(
        "planners.md",
        "Step times against planning time, as budgets.png",
        8,
        "mirrorplane bench budgets --seed 7 --seeds 6 --out {out}",
    ),
    "radrl-training": _offline(
        "planners.md",
        "The time to train the largest shipped planner",
        3,
        "mirrorplane train radrl --fabric optical:16x4 --steps 9000 --seed 0 --out {out}",
    ),
    "traces": _offline(
        "planners.md",
        "The gain from rewiring on public traces",
        5,
        f"mirrorplane bench traces {MATRICES} --fabric optical:4x2",
        f"mirrorplane bench traces {COFLOWS}",
    ),
    "convergence": _offline(
        "planners.md", "The paper's agent, beside a constant penalty", 18, "mirrorplane bench convergence --out {out}"
    ),
    "mistill": _offline(
        "mistill.md",
        "Mistill's routes, beside exact ones on rounded loads",
        5,
        f"mirrorplane bench mistill --parts routing --trace {COFLOWS} --out {{out}}",
    ),
    "mistill-paper": _offline(
        "mistill.md",
        "Mistill's speed, messages, attention and protocol",
        18,
        "mirrorplane bench mistill --parts speed,bits,encoding,attention,addresses,protocol --out {out}",
    ),
    "mistill-training": _offline(
        "mistill.md",
        "The time to train a model for fattree:8",
        4,
        "mirrorplane train mistill --fabric fattree:8 --policy lcp --out {out}/lcp.safetensors",
    ),
}


def listing() -> str:
    lines = [f"{'NAME':17} {'MINUTES':>7}  {'NEEDS':6} {'PAGE':15} MEASURES"]
    for name, one in FIGURES.items():
        needs = "root" if one.live else "--data" if one.traces else ""
        lines.append(f"{name:17} {one.minutes:7}  {needs:6} {one.page:15} {one.about}")
    return "\n".join(lines)


def find_traces(folder: Path | None) -> dict[str, Path]:
    """The public traces that are in the folder or below it."""
    if folder is None:
        return {}
    if not folder.is_dir():
        raise InputError(f"--data {folder}: no such folder")
    return {name: found[0].resolve() for name in (COFLOWS, MATRICES) if (found := sorted(folder.rglob(name)))}


def _lacking(name: str, traces: dict[str, Path]) -> str | None:
    missing = " and ".join(trace for trace in FIGURES[name].traces if trace not in traces)
    return f"{name} needs {missing}, which docs/planners.md links to; name the folder with --data" if missing else None


def arguments(command: str, out: Path, traces: dict[str, Path]) -> list[str]:
    program, *words = (str(traces.get(word, word.replace("{out}", str(out)))) for word in command.split())
    return [sys.executable, "-m", program, *words] if program == "mirrorplane" else [str(CHECKOUT / program), *words]


def _conditions() -> str:
    """The code and the machine, with a load that tells whether anything else was running."""
    try:
        commit = subprocess.check_output(
            ["git", "describe", "--always", "--dirty"], cwd=CHECKOUT, text=True, stderr=subprocess.DEVNULL
        ).strip()
    except (OSError, subprocess.CalledProcessError):
        commit = "unknown"
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    machine = f"{os.cpu_count()} cores of {model[1] if model else platform.machine()}"
    return f"# {time.strftime('%Y-%m-%d %H:%M %Z')}, commit {commit}, {machine}, load {os.getloadavg()[0]:.1f}\n"


def _new_folder(parent: Path, name: str) -> Path:
    folder = next(path for number in itertools.count(1) if not (path := parent / f"{name}-{number}").exists())
    try:
        folder.mkdir(parents=True)
    except OSError as error:
        raise InputError(f"{folder}: {error.strerror}; give another folder with --out") from None
    return folder


def _write(log: TextIO, text: str) -> None:
    for file in (sys.stdout, log):
        print(text, end="", file=file, flush=True)


def _run(argv: list[str], log: TextIO) -> int:
    with subprocess.Popen(
        argv, cwd=CHECKOUT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace"
    ) as process:
        assert process.stdout
        try:
            for line in process.stdout:
                _write(log, line)
        except KeyboardInterrupt:  # The command has the signal too, and needs its pipe while it cleans up.
            _write(log, process.stdout.read() + "# Interrupted\n")
            raise
    return process.returncode


def measure(name: str, parent: Path, traces: dict[str, Path]) -> bool:
    """Run its commands until one fails, and return whether all passed. What they print is kept in `output.txt`."""
    folder = _new_folder(parent.resolve(), name)
    print(f"== {name}: {FIGURES[name].about}. Output goes to {folder}", flush=True)
    with (folder / "output.txt").open("w", encoding="utf-8") as log:
        _write(log, _conditions())
        for number, command in enumerate(FIGURES[name].commands, 1):
            out = folder / str(number)
            if "{out}" in command:
                out.mkdir()
            _write(log, f"$ {command.replace('{out}', shlex.quote(str(out)))}\n")
            started = time.monotonic()
            status = _run(arguments(command, out, traces), log)
            _write(log, f"# Status {status} after {time.monotonic() - started:.2f} s\n")
            if status:
                return False
    return True


def _measure_all(names: Sequence[str], out: Path, data: Path | None) -> int:
    """Figures that were asked for by name must be measurable. Of the whole table, those without data are skipped."""
    traces = find_traces(data)
    for name in names:
        if name not in FIGURES:
            raise InputError(f"{unknown('figure', name, FIGURES)} (--list gives the names)")
        if reason := _lacking(name, traces):
            raise InputError(reason)
    outcomes = {}
    for name in dict.fromkeys(names or FIGURES):
        if reason := _lacking(name, traces):
            outcomes[name] = f"skipped: {reason}"
        else:
            outcomes[name] = "measured" if measure(name, out, traces) else "failed"
    print(*(f"{name}: {outcome}" for name, outcome in outcomes.items()), sep="\n")
    return int("failed" in outcomes.values())


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("./run figures", description="Measure the manual's figures, on an idle machine.")
    parser.add_argument("names", nargs="*", metavar="NAME", help="which to measure; by default, all")
    parser.add_argument("--list", action="store_true", help="list the names, and measure nothing")
    parser.add_argument("--data", type=Path, metavar="DIR", help=f"a folder that holds {COFLOWS} and {MATRICES}")
    parser.add_argument(
        "--out", type=Path, metavar="DIR", default=CHECKOUT / "results" / "figures", help="default: results/figures"
    )
    given = parser.parse_intermixed_args(argv)
    if given.list:
        print(listing())
        return 0
    try:
        return _measure_all(given.names, given.out, given.data)
    except InputError as error:
        print(f"./run figures: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())

"""`mirrorplane demo`."""

import sys

from mirrorplane.cli.experiment import show
from mirrorplane.cli.options import Json, Out

_STEPS = 30
_STATIC_STEPS = 15  # Each takes seconds, and this many give their median.


def command(out: Out = None, as_json: Json = False) -> None:
    """Watch congestion slow a training job, and a rewire cure it: `experiment paper`, in two minutes."""
    print(
        "Four workers train a CNN over real packets. After step 5, UDP takes 90% of a link that they need.\n"
        "Four runs: ideal (no UDP), static (nothing moves), reroute (routes move), radrl (circuits move too).",
        file=sys.stderr,
    )
    from mirrorplane.experiments.runner import run_experiment
    from mirrorplane.experiments.scenarios.scenario_file import load_scenario, vary

    paper = vary(load_scenario("paper"), ["ideal", "static", "reroute", "radrl"], _STEPS)
    static = paper.arms["static"].model_copy(update={"steps": _STATIC_STEPS})
    results = run_experiment(paper.model_copy(update={"arms": paper.arms | {"static": static}}), out)
    step_s = {arm: results.figures(arm)["step_s"].value for arm in results.arms}
    speed = {arm: f"{seconds / step_s['radrl']:.2f}" for arm, seconds in step_s.items()}
    verdict = "radrl trains at {static} times the speed of static, {reroute} of reroute and {ideal} of ideal.\n"
    show(results, as_json, verdict.format(**speed))

"""`mirrorplane demo`."""

import sys

from mirrorplane.cli import experiment
from mirrorplane.cli.options import Json, Out


def command(out: Out = None, as_json: Json = False) -> None:
    """Watch congestion slow a training job, and a rewire cure it: `experiment paper`, in a few minutes."""
    print(
        "Four workers train a CNN over real packets. After step 5, UDP takes 90% of a link that they need.\n"
        "Four runs of 30 steps: ideal (no UDP), static (nothing moves), reroute (routes move), radrl (circuits too).",
        file=sys.stderr,
    )
    experiment.command("paper", steps=30, arms="ideal,static,reroute,radrl", out=out, as_json=as_json)

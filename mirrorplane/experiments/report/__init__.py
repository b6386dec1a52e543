"""The report: one HTML file that needs nothing else. Its charts are SVG and its names HTML, so any script shows."""

from functools import cache
from pathlib import Path

import jinja2

from mirrorplane.experiments.report import charts, tables
from mirrorplane.experiments.report.picture import draw_picture
from mirrorplane.experiments.report.recipe import recipe
from mirrorplane.experiments.report.time_plots import MARKS, time_plots
from mirrorplane.experiments.results.experiment import Results
from mirrorplane.experiments.results.faults import fault_effects
from mirrorplane.experiments.results.sweep import SweepResults
from mirrorplane.experiments.results.verdict import deciding_metric, verdict
from mirrorplane.experiments.results.wording import counted, number
from mirrorplane.simulation.equipment import CARRIER_S

MAX_EVENTS = 300
"""Of each arm's first run. `events.csv` has them all."""


def write_report(results: Results | SweepResults, folder: Path) -> None:
    """Write `report.html` and, unless it is of a sweep, its first plot over time as `timeline.png`."""
    if isinstance(results, SweepResults):
        experiments = [point.results for point in results.begun]
        page = templates().get_template("sweep.html").render(results=results, experiments=experiments)
    else:
        plots = list(time_plots(results))
        page = templates().get_template("experiment.html").render(results=results, experiments=[results], plots=plots)
        if plots:
            draw_picture(plots[0], folder / "timeline.png")
    (folder / "report.html").write_text(page, encoding="utf-8", errors="replace")


@cache
def templates(*folders: Path) -> jinja2.Environment:
    """Those of the report, and those in other folders, which may use its parts."""
    loader = jinja2.FileSystemLoader([*folders, Path(__file__).parent])
    found = jinja2.Environment(
        loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    found.filters |= {"counted": counted, "number": number}
    found.globals |= {"charts": charts, "tables": tables, "verdict": verdict, "deciding_metric": deciding_metric}
    found.globals |= {
        "recipe": recipe,
        "fault_effects": fault_effects,
        "MARKS": MARKS,
        "MAX_EVENTS": MAX_EVENTS,
        "CARRIER_S": CARRIER_S,
    }
    return found

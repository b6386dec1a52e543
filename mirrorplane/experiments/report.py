"""The report: one HTML file that needs nothing else."""

import base64
import io
from pathlib import Path

import jinja2
import matplotlib
import yaml
from matplotlib.figure import Figure

from mirrorplane.experiments.plots import STYLE, comparison, timelines
from mirrorplane.experiments.results import Results

MAX_EVENTS = 300
"""Of each arm's first run. `events.csv` has them all."""


def _png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=140)
    return buffer.getvalue()


def write_report(results: Results, folder: Path) -> None:
    """Write `report.html`, and its first plot over time as `timeline.png` too."""
    with matplotlib.rc_context(STYLE):
        over_time = {figure.get_supylabel(): _png(figure) for figure in timelines(results)}
        bars = comparison(results)
        pictures = ({"The arms side by side": _png(bars)} if bars else {}) | over_time
    if over_time:
        (folder / "timeline.png").write_bytes(next(iter(over_time.values())))
    header, rows = results.table()
    template = Path(__file__).with_name("report.html").read_text(encoding="utf-8")
    page = jinja2.Template(template, autoescape=True, trim_blocks=True).render(
        results=results,
        header=header,
        rows=rows,
        pictures={title: base64.b64encode(png).decode() for title, png in pictures.items()},
        max_events=MAX_EVENTS,
        scenario=yaml.safe_dump(
            results.scenario.model_dump(mode="json", exclude_unset=True), sort_keys=False, default_flow_style=None
        ),
    )
    (folder / "report.html").write_text(page, encoding="utf-8")

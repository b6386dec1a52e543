"""`timeline.png`: a plot over time as a picture, for slides and papers."""

import textwrap
from collections.abc import Iterable
from pathlib import Path

import matplotlib
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from mirrorplane.experiments.report.time_plots import MARKS, TimePlot

MAX_STRIPS = 40

_FONT = "DejaVu Sans"
_LOOKS = {"line": "-", "dots": ".", "unfinished": ":"}


def draw_picture(plot: TimePlot, path: Path) -> None:
    """A name that no installed font can draw gives way to its number in the report."""
    strips = plot.strips[:MAX_STRIPS]
    fonts, missing = _fonts([plot.title, *plot.jobs, *(strip.arm + strip.remark for strip in strips)])

    def shown(name: str, instead: str) -> str:
        return textwrap.fill(name, 60, max_lines=2) if missing.isdisjoint(name) else f"{instead} of the report"

    # Names are the user's, and may hold dollar signs.
    with matplotlib.rc_context({"text.parse_math": False, "font.family": fonts, "font.size": 10}):
        legend = [
            (shown(name, f"job {i}"), Line2D([], [], color=own)) for i, (name, own) in enumerate(plot.jobs.items(), 1)
        ]
        legend += [(MARKS[kind][0], Line2D([], [], color="black", dashes=MARKS[kind][1], lw=1)) for kind in plot.marks]
        columns = max(1, 100 // max((len(name) + 8 for name, _ in legend), default=1))
        figure = Figure(figsize=(9, 1.6 + 1.05 * len(strips) + 0.25 * (len(legend) // columns)), layout="constrained")
        rows = figure.subplots(len(strips), sharex=True, sharey=True, squeeze=False)[:, 0]
        for i, (axes, strip) in enumerate(zip(rows, strips, strict=True), 1):
            for curve in strip.curves:
                axes.plot(*zip(*curve.points, strict=True), _LOOKS[curve.style], color=curve.colour, linewidth=1.8)
            for kind, times_s in strip.marks.items():
                look = {"linestyle": (0, MARKS[kind][1]), "linewidth": 1, "alpha": 0.8 if len(times_s) < 9 else 0.2}
                axes.vlines(times_s, plot.least, plot.most, color="black", **look)
            axes.set_title(shown(strip.arm, f"arm {i}"), loc="left", fontsize=10, fontweight="bold", pad=2)
            remark = textwrap.shorten(strip.remark, max(95 - 2 * len(strip.arm), 3), placeholder="...")
            axes.set_title(remark * missing.isdisjoint(remark), loc="right", fontsize=9, color="dimgrey", pad=2)
            axes.set(xlim=(0, plot.end_s), ylim=(plot.least, plot.most))
            axes.spines[["top", "right"]].set_visible(False)
            axes.grid(alpha=0.25)
        rows[-1].set_xlabel("Time since the run began (s)")
        figure.supylabel(shown(plot.title, "first plot"), fontsize=10)
        if legend:
            names, lines = zip(*legend, strict=True)
            figure.legend(lines, names, loc="outside upper right", ncols=columns, frameon=False)
        figure.savefig(path, dpi=140)


def _fonts(texts: Iterable[str]) -> tuple[list[str], set[str]]:
    """The installed fonts that the texts need, and the characters that none of them has."""
    fonts, missing = [_FONT], {character for text in texts for character in text if not character.isascii()}
    for font in sorted(font_manager.fontManager.ttflist, key=lambda font: (font.name != _FONT, font.name)):
        if not missing:
            break
        if Path(font.fname).exists() and not font.name.startswith("Last Resort"):  # That one draws a box for anything.
            has = font_manager.get_font(font.fname).get_char_index
            if found := {character for character in missing if has(ord(character))}:
                fonts.append(font.name)
                missing -= found
    return fonts, missing

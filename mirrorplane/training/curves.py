"""Learning curves on disk, as a table and a picture."""

import csv
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from matplotlib.figure import Figure

from netmodel.errors import InputError

Curve = Sequence[Mapping[str, float]]
"""Points in order. The first key of each is the horizontal axis."""


def reserve(folder: Path, names: Iterable[str]) -> None:
    """Make the folder before the work starts, and refuse it if the work would overwrite anything."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name in names:
            (folder / name).touch(exist_ok=False)
            (folder / name).unlink()
    except FileExistsError as error:
        raise InputError(f"{error.filename} exists already; give another --out") from None
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}") from None


def write_curves(folder: Path, stem: str, curves: Mapping[str, Curve]) -> None:
    """`stem.csv`, and `stem.png` with a panel for each measure and a line for each curve."""
    columns = list(dict.fromkeys(key for curve in curves.values() for point in curve for key in point))
    with (folder / f"{stem}.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, ["curve", *columns])
        writer.writeheader()
        writer.writerows({"curve": name, **point} for name, curve in curves.items() for point in curve)
    across, *measures = columns
    figure = Figure(figsize=(8, 1 + 2.2 * len(measures)), layout="constrained")
    panels = figure.subplots(len(measures), sharex=True, squeeze=False)[:, 0]
    for panel, measure in zip(panels, measures, strict=True):
        for name, curve in curves.items():
            points = [point for point in curve if measure in point]
            panel.plot([point[across] for point in points], [point[measure] for point in points], label=name)
        panel.set_ylabel(measure.replace("_", " "))
        panel.grid(alpha=0.3)
    panels[-1].set_xlabel(across)
    if len(curves) <= 10:
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=2, fontsize="small")
    figure.savefig(folder / f"{stem}.png", dpi=110)

"""The benchmark's results as the paper's plots."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

_SERIES = {"": ("Mistill", "#1f6fb2"), "ecmp_": ("ECMP", "#d98324")}
_CONTROLS = {"rounded_": ("exact, rounded loads", "#5a9e4b"), "root_rounded_": ("exact, rounded roots", "#a9d39e")}


def _points(found: Iterable[dict[str, Any]], measure: str) -> tuple[np.ndarray, np.ndarray]:
    """A measure's values with the lengths of their error bars, in percent if it is a stretch."""
    rows = [[one.get(measure, {}).get(key) for key in ("value", "low", "high")] for one in found]
    value, low, high = np.array(rows, dtype=float).T * (100 if "stretch" in measure else 1)
    return value, np.abs([value - low, high - value])


def _against_ecmp(axes: Axes, places: list[float], found: list[dict[str, Any]]) -> None:
    for prefix, (label, colour) in _SERIES.items():
        value, errors = _points(found, f"{prefix}stretch")
        axes.errorbar(places, value, errors, label=label, color=colour, marker="o", capsize=3)
    axes.set(xscale="log", yscale="log", ylabel="stretch, %", ylim=(0.01, None))
    axes.legend()


def _routing(figure: Figure, results: dict[str, Any]) -> None:
    figure.set_size_inches(3.6 * len(results), 3.2)
    panels = figure.subplots(1, len(results), squeeze=False)[0]
    for axes, (policy, cases) in zip(panels, results.items(), strict=True):
        measure, label, least = ("kl", "KL divergence", 1e-4) if policy == "wcmp" else ("stretch", "stretch, %", 1e-3)
        places = np.arange(len(cases))
        for shift, (prefix, (name, colour)) in zip((-0.3, -0.1, 0.1, 0.3), (_CONTROLS | _SERIES).items(), strict=True):
            value, errors = _points(cases.values(), prefix + measure)
            axes.bar(places + shift, value, 0.2, yerr=errors, label=name, color=colour, log=True)
        axes.set_xticks(places, list(cases), rotation=45, ha="right")
        axes.set(title=policy, ylabel=label, ylim=(least, None))
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False)


def _bits(figure: Figure, results: dict[str, Any]) -> None:
    axes, lengths = figure.subplots(), [float(bits) for bits in results]
    _against_ecmp(axes, lengths, list(results.values()))
    axes.set_xticks(lengths, list(results))
    axes.set_xticks([], minor=True)
    axes.set(xlabel="bits in a message", title="minmax, uniform loads")


def _encoding(figure: Figure, results: dict[str, Any]) -> None:
    figure.set_size_inches(10, 3.2)
    bits, levels = figure.subplots(1, 2, width_ratios=[2, 1])
    flips = np.array(list(results["flips"].values()))
    ports = flips.shape[1]
    image = bits.imshow(flips.reshape(3 * ports, -1), cmap="Greens", vmin=0, vmax=1, aspect="auto")
    bits.set_yticks((np.arange(3) + 0.5) * ports - 0.5, ["link fails", "new sent\nload", "new received\nload"])
    for row in (ports, 2 * ports):
        bits.axhline(row - 0.5, color="grey", linewidth=0.7)
    bits.set(xlabel="bit", title="an aggregation switch's message, a row for each port")
    figure.colorbar(image, label="how often the bit flips")
    for cause in ("sent", "received"):
        curve = np.array(results["levels"][cause])
        levels.plot(*curve.T, label=f"{cause} load, 0 to 1", marker=".", markevery=20)
    levels.plot(*results["levels"]["down"][0], "kx", label="link down")
    levels.set(xlabel="first field", ylabel="second field", title="an uplink's code")
    levels.legend(fontsize="small")


def _attention(figure: Figure, results: dict[str, Any]) -> None:
    figure.set_size_inches(3 * len(results), 3.3)
    for axes, (name, found) in zip(figure.subplots(1, len(results), sharey=True), results.items(), strict=True):
        heard = np.zeros((len(found["heard"]),) * 2)
        for switch, others in enumerate(found["heard"]):
            heard[switch, others] = 1
        axes.imshow(heard, cmap="Greens", interpolation="nearest")
        tiers = np.array([0.2, 0.6, 0.9]) * len(heard), ["ToRs", "aggregation", "cores"]
        axes.set_xticks(*tiers)
        axes.set_yticks(*tiers)
        axes.set(title=name, xlabel="message picked")
    figure.axes[0].set_ylabel("deciding switch")


def _protocol(figure: Figure, results: dict[str, Any]) -> None:
    axes = figure.subplots()
    _against_ecmp(axes, [row["age_ms"] for row in results["staleness"]], results["staleness"])
    axes.set(xlabel="mean age of the messages, ms", title=f"lcp, each load lasting {results['load_lasts_ms']:g} ms")


_FIGURES: dict[str, Callable[[Figure, dict[str, Any]], None]] = {
    "routing": _routing,
    "bits": _bits,
    "encoding": _encoding,
    "attention": _attention,
    "protocol": _protocol,
}


def draw(part: str, results: dict[str, Any], folder: Path) -> None:
    """Write `mistill-PART.png`, if the part has a figure."""
    if part in _FIGURES:
        figure = Figure(figsize=(4.2, 3.2), layout="constrained")
        _FIGURES[part](figure, results)
        figure.savefig(folder / f"mistill-{part}.png", dpi=90)

"""The report's pictures."""

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from bench.jobs import SCALED
from bench.report import headlines, page, scaling
from bench.report.run import text

SVG = {"svg.fonttype": "none", "svg.hashsalt": "coresift", "text.parse_math": False}  # small, and the same each time


def _bars(values, label, unit):
    figure = Figure(figsize=(8, 0.9 + 0.3 * len(values)), layout="constrained")
    axes, order = figure.subplots(), sorted(values, key=values.get)
    bars = axes.barh(order, [values[name] for name in order], color="#3b6ea5")
    axes.bar_label(bars, [text(values[name], unit) for name in order], padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel(label)
    return axes


def speed(run):
    ratios = headlines.ratios(run)
    axes = _bars(ratios, f"times as fast as the fastest peer, on {run.facts['threads']} CPU threads", "×")
    axes.set_xscale("log")
    axes.set_xlim(min([1, *ratios.values()]) * 0.8, max([1, *ratios.values()]) * 2)
    axes.xaxis.set_major_formatter("{x:g}×")
    return axes.figure


def limits(run):
    axes = _bars(
        {work: rate / most for work, (rate, most, _) in page.shares(run).items()}, "share of the measured limit", "%"
    )
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    return axes.figure


def scaling_of(run):
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    both = figure.subplots(1, 2)
    counts = sorted({1, *(workers for _, workers in scaling.places(run) if workers)})
    for job in SCALED:
        for device in ("cpu", "cuda"):
            for axes, points in zip(both, scaling.speedups(run, job, device), strict=True):
                if points:
                    axes.plot(
                        list(points),
                        list(points.values()),
                        "o-" if device == "cpu" else "s--",
                        label=f"{job}, {device}",
                    )
    both[0].plot(counts, counts, "k:", label="ideal")
    both[1].axhline(1, color="k", linestyle=":")
    both[0].set(title="Strong scaling", xlabel="workers", ylabel="speed-up", xticks=counts)
    both[1].set(title="Weak scaling", xlabel="workers", ylabel="efficiency", xticks=counts)
    figure.legend(*both[0].get_legend_handles_labels(), loc="outside right center")
    return figure


def draw(run, folder):
    folder.mkdir(parents=True, exist_ok=True)
    with matplotlib.rc_context(SVG):
        for name, plot in {"speed": speed, "limits": limits, "scaling": scaling_of}.items():
            plot(run).savefig(folder / f"{name}.svg", metadata={"Date": None, "Creator": None})

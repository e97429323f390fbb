"""The plots."""

from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter

from .contest import Result
from .report import copies, grouped, nanoseconds_each, speed_up


def _log_scales(axes: Axes) -> None:
    axes.set_xscale("log", base=2)
    axes.set_yscale("log", base=2)
    axes.yaxis.set_major_formatter(FormatStrFormatter("%.3g"))
    axes.grid(alpha=0.25)


def peers(results: list[Result], title: str, path: Path) -> None:
    """A point for each case: how far the fastest peer is from a copy, and how far Lanewise is."""
    families = grouped(results, lambda r: r.family)
    figure = Figure(figsize=(1 + 4 * len(families), 4.6), layout="constrained")
    panels = figure.subplots(1, len(families), sharex=True, sharey=True, squeeze=False)[0]
    peer_copies = [copies(r) * speed_up(r) for r in results]
    low, high = min(1, *peer_copies), max(4, *peer_copies)
    for axes, (family, group) in zip(panels, families.items(), strict=True):
        axes.plot([low, high], [low, high], color="gray", label="as fast as the peer")
        axes.plot([low, 2.5, high], [1.25, 1.25, high / 2], "--", color="gray", label="goal")
        for threads, points in sorted(grouped(group, lambda r: r.threads).items()):
            ours, theirs = [copies(r) for r in points], [copies(r) * speed_up(r) for r in points]
            label = f"{threads} thread{'s' * (threads > 1)}"
            axes.scatter(theirs, ours, s=16, alpha=0.7, linewidths=0, label=label)
        _log_scales(axes)
        axes.xaxis.set_major_formatter(FormatStrFormatter("%g"))
        axes.set(title=family, xlabel="fastest peer's time, in copies")
    panels[0].set_ylabel("Lanewise's time, in copies (lower is better)")
    panels[0].legend()
    figure.suptitle(title)
    figure.savefig(path, dpi=110)


def sweep(results: list[Result], title: str, path: Path) -> None:
    """Time for each element over each size, with a copy's dotted beside it."""
    sweeps = grouped(results, lambda r: r.notes["over"])
    counts = sorted({r.threads for r in results})
    figure = Figure(figsize=(1 + 6 * len(counts), 3 * len(sweeps)), layout="constrained")
    panels = figure.subplots(len(sweeps), len(counts), sharey="row", squeeze=False)
    for row, (over, group) in zip(panels, sweeps.items(), strict=True):
        for axes, threads in zip(row, counts, strict=True):
            chosen = [r for r in group if r.threads == threads]
            for series, points in grouped(chosen, lambda r: r.notes["series"]).items():
                at = [r.notes["at"] for r in points]
                (line,) = axes.plot(at, [nanoseconds_each(r) for r in points], ".-", label=series)
                axes.plot(
                    at, [nanoseconds_each(r, "copy") for r in points], ":", c=line.get_color()
                )
            _log_scales(axes)
            axes.set(
                xlabel=f"{over}, on {threads} thread{'s' * (threads > 1)}", ylabel="ns/element"
            )
        row[0].legend(fontsize="small")
    figure.suptitle(f"{title}\nDotted: a copy")
    figure.savefig(path, dpi=110)

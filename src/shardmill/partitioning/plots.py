"""Heat maps of class × client tables, with the clients' sizes above them."""

import io
import warnings
from collections.abc import Sequence
from pathlib import Path
from textwrap import fill
from typing import Any

import numpy as np
from matplotlib import style
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from shardmill.base.atomic import replace_file
from shardmill.base.errors import ShardmillError
from shardmill.partitioning.data import TRAIN
from shardmill.partitioning.describing import settings, shortened
from shardmill.partitioning.report import Report

MOST_PANELS = 12

_MOST_COLUMNS, _MOST_LINES = 400, 200
"""Past these, neighbours are merged: a cell must have a pixel of its own."""
_MOST_NAMED = 30
_ACROSS = 3
_UNDATED: dict[str, dict[str, Any]] = {
    ".png": {"Software": None},
    ".svg": {"Date": None},
    ".pdf": {"CreationDate": None},
}
# The user's matplotlibrc must not change the bytes, and `$` in a class name is not mathematics.
_STYLE = ["default", {"font.size": 9, "text.parse_math": False, "svg.hashsalt": "shardmill"}]


def draw(names: Sequence[str], reports: Sequence[Report], path: Path) -> None:
    """Draw a panel for each report into a PNG, SVG or PDF file."""
    suffix = path.suffix.lower()
    if suffix not in _UNDATED:
        raise ShardmillError(
            f"Cannot draw {path}. Give it one of the endings {', '.join(_UNDATED)}."
        )
    if len(reports) > MOST_PANELS:
        raise ShardmillError(f"One picture holds {MOST_PANELS} partitions. Give fewer.")
    across, down = min(len(reports), _ACROSS), -(-len(reports) // _ACROSS)
    width = 8 if across == 1 else 5.6 * across
    height = 5.8 if max(len(report.classes) for report in reports) > 15 else 4.2
    picture = io.BytesIO()
    with style.context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure((width, height * down), dpi=110, layout="constrained")
        panels = figure.subfigures(down, across, squeeze=False)
        for panel, name, report in zip(panels.flat, names, reports, strict=False):
            _panel(panel, name, report, alone=len(reports) == 1)
        figure.savefig(picture, format=suffix[1:], metadata=_UNDATED[suffix])
    replace_file(path, picture.getvalue())


def _panel(panel: Any, name: str, report: Report, alone: bool) -> None:
    plan, classes = report.plan, len(report.classes)
    counts, members = _merged(report)
    totals = counts.sum(0)
    (top, corner), (heat, scale) = panel.subplots(2, 2, height_ratios=[1, 4], width_ratios=[40, 1])
    corner.set_axis_off()
    edges = np.r_[0, np.cumsum(members)] - 0.5
    top.stairs(totals / members, edges, fill=True, color="0.55")
    top.set(xlim=edges[[0, -1]], xticks=[], ylabel="train rows")
    top.yaxis.set_major_locator(MaxNLocator(3, integer=True))
    top.yaxis.set_major_formatter(EngFormatter(sep=""))
    top.spines[["top", "right"]].set_visible(False)
    skew = "Hellinger {hellinger:.2f}, Jensen-Shannon {jensen_shannon:.2f}, Gini {size_gini:.2f}"
    title = fill(f"{shortened(name, 40)}: {settings(plan)}", 60, max_lines=2, placeholder=" …")
    top.set_title(f"{title}\n{skew.format(**report.metrics)}", fontsize=9, loc="left")

    shares = counts / totals
    extent = (edges[0], edges[-1], classes - 0.5, -0.5)
    darkest = shares.max() if alone else 1  # Panels are compared by their colours.
    # Among many classes most shares are small, and would all look white on a linear scale.
    colours = PowerNorm(0.5 if classes > _MOST_NAMED else 1, 0, darkest)
    image = heat.imshow(shares, "Blues", colours, aspect="auto", extent=extent)
    image.set_interpolation("nearest")
    panel.colorbar(image, scale, format=PercentFormatter(1), label="of the client's train rows")
    _ticks(heat.yaxis, report.classes)
    if classes > _MOST_NAMED:
        heat.set_ylabel("class")
    if plan.clients <= _MOST_NAMED:
        _ticks(heat.xaxis, plan.names)
        heat.tick_params("x", labelrotation=90 if plan.clients > 15 or plan.read_names else 0)
        heat.set_xlabel("client")
    else:
        heat.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        merged = f" (up to {members.max():,} in a column)" if members.max() > 1 else ""
        heat.set_xlabel(f"{plan.clients:,} clients, by main class{merged}")
    if plan.clients <= 12 and classes <= 15:
        for (line, column), count in np.ndenumerate(counts):
            colour = "white" if shares[line, column] > 0.55 * darkest else "black"
            if count:
                text = f"{count:.0f}" if count < 1e4 else f"{count / 1e3:.0f}k"
                heat.text(column, line, text, c=colour, ha="center", va="center", size=7)


def _merged(report: Report) -> tuple[np.ndarray, np.ndarray]:
    """The table to draw, and the number of clients in each of its columns."""
    cells, clients, classes = report.cells[TRAIN], report.plan.clients, len(report.classes)
    places = np.arange(clients)
    if clients > _MOST_NAMED:
        # In their own order, many clients look like noise, and merged ones like an even split.
        shares = cells.amounts / report.plan.splits[TRAIN].sizes[cells.clients]
        largest, main = np.zeros(clients), np.full(clients, classes)
        np.maximum.at(largest, cells.clients, shares)
        chief = shares == largest[cells.clients]
        np.minimum.at(main, cells.clients[chief], cells.classes[chief])
        places[np.lexsort((-largest, main))] = np.arange(clients)
    width, height = min(clients, _MOST_COLUMNS), min(classes, _MOST_LINES)
    columns = places * width // clients
    keys = cells.classes * height // classes * width + columns[cells.clients]
    counts = np.bincount(keys, cells.amounts, height * width).reshape(height, width)
    return counts, np.bincount(columns)


def _ticks(axis: Any, names: list[Any]) -> None:
    shown = range(0, len(names), -(-len(names) // _MOST_NAMED))
    axis.set_ticks(shown, [shortened(names[number], 16) for number in shown])

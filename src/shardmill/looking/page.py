"""The report on a dataset as JSON and as a page, and its short form for notebooks."""

from collections import Counter
from functools import cache
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from rich.filesize import decimal

from shardmill.base.credentials import public
from shardmill.looking.findings import KINDS, Findings
from shardmill.looking.origins import origins, spelt
from shardmill.looking.samples import COLOURS, Samples, brief
from shardmill.looking.schema import type_of
from shardmill.looking.tallies import Tallies, class_counts
from shardmill.partitioning import describing
from shardmill.partitioning.data import Data
from shardmill.partitioning.plan import PartitionPlan
from shardmill.partitioning.report import Report, measure
from shardmill.store.files import Files

_SAMPLES, _SAMPLES_IN_SHORT, _SHOWN_REPEATS = 12, 3, 6
_MOST_SAMPLED_SPLITS = 8
_MOST_CLASSES, _MOST_CLASSES_IN_SHORT, _MOST_CLIENTS = 100, 10, 20
_BARS = 30
_COUNTED_IN_SHORT = 10_000_000
"""A notebook shows the classes of no more rows than this, so that it never waits long."""


def content(found: Findings) -> dict[str, Any]:
    """What `shardmill inspect --json` prints."""
    listed = {kind: _listed(found, kind) for kind in KINDS}
    known = origins(found.files, (row for own in listed.values() for pair in own for row in pair))
    lengths: dict[str, dict[str, Any]] = {split: {} for split in found.tallies}
    for split, tallies in found.tallies.items():
        for (name, unit), counts in tallies.lengths.items():
            lengths[split].setdefault(name, {})[unit] = _spread(counts)
    return found.figures() | {
        "by_split": {kind: found.counts(kind) for kind in KINDS},
        "lengths": lengths,
        "missing": {split: _missing(found.files, own) for split, own in found.tallies.items()},
        "listed": {
            kind: [known[row] | {"repeats": known[first]} for row, first in pairs]
            for kind, pairs in listed.items()
        },
    }


def page(found: Findings, title: str, plan: PartitionPlan | None = None) -> str:
    """One HTML file that needs no other, and runs no script."""
    facts, samples = content(found), Samples(found.files)
    shown = {kind: _listed(found, kind)[:_SHOWN_REPEATS] for kind in KINDS}
    cards = samples.cards(row for pairs in shown.values() for pair in pairs for row in pair)
    measures = dict.fromkeys(key for tallies in found.tallies.values() for key in tallies.lengths)
    words = [name for name, x in found.files.manifest.columns.items() if x.role == "category"]
    aside = {*words, *found.meaning.others}  # Their lengths cost a model nothing.
    return _render(
        "page.html",
        **_basics(samples, title, facts["class_counts"], _SAMPLES, _MOST_CLASSES),
        facts=facts,
        shown={kind: [[cards[row] for row in pair] for pair in shown[kind]] for kind in KINDS},
        histograms=[_histogram(found, key) for key in measures if key[0] not in aside],
        clients=plan and _clients(measure(Data.of(found.files, plan.common), plan)),
    )


def short_dataset(files: Files) -> str:
    few = (
        not files.remote
        and sum(map(files.manifest.rows, files.manifest.splits)) <= _COUNTED_IN_SHORT
    )
    counts = class_counts(files) if few else {}
    title = public(str(files.folder))
    basics = _basics(Samples(files), title, counts, _SAMPLES_IN_SHORT, _MOST_CLASSES_IN_SHORT)
    return _render("dataset.html", **basics)


def short_partition(report: Report) -> str:
    return _render("partition.html", clients=_clients(report))


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(str(__package__)),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["grouped"] = "{:,}".format
    environment.filters["brief"] = brief
    environment.globals |= {"colours": COLOURS, "spelt": spelt}
    return environment


def _render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)


def _listed(found: Findings, kind: str) -> list[Any]:
    return [pair for repeats in found.repeats[kind].values() for pair in repeats.listed]


def _basics(
    samples: Samples, title: str, counts: dict[str, dict[str, int]], shown: int, classes: int
) -> dict[str, Any]:
    manifest = samples.files.manifest
    sampled = list(manifest.splits)[: _MOST_SAMPLED_SPLITS if shown == _SAMPLES else 1]
    totals = sum(map(Counter, counts.values()), Counter[str]())
    names = every = list(next(iter(counts.values()), ()))
    if len(names) > classes:  # The commonest and the rarest say most about the balance.
        ranked = sorted(names, key=lambda name: -totals[name])
        names = ranked[: classes // 2] + ranked[-classes // 2 :]
    return {
        "title": title,
        "manifest": manifest,
        "size": decimal(sum(file.size for file in manifest.files.values())),
        "types": {name: type_of(column) for name, column in manifest.columns.items()},
        "balance": {"names": names, "counts": counts, "all": len(every)},
        "samples": {s: list(samples.cards(samples.spread(s, shown)).values()) for s in sampled},
    }


def _missing(files: Files, tallies: Tallies) -> dict[str, int]:
    names = dict(enumerate(files.manifest.attributes.get("channels") or ()))
    return {
        name if channel is None else f"{name}: {names.get(channel, channel)}": count
        for (name, channel), count in sorted(tallies.missing.items(), key=lambda x: -x[1])
    }


def _spread(counts: Counter[int]) -> dict[str, float]:
    values, times = np.array(sorted(counts.items())).T
    reached = np.cumsum(times)
    shares = {"min": 0, "median": 0.5, "p95": 0.95, "max": 1}
    found = {name: int(values[reached.searchsorted(x * reached[-1])]) for name, x in shares.items()}
    return found | {"mean": round(float(values @ times / reached[-1]), 2)}


def _histogram(found: Findings, key: tuple[str, str]) -> dict[str, Any]:
    """Bars of one width for all splits. The last holds the longest hundredth too."""
    splits = {split: own.lengths[key] for split, own in found.tallies.items() if key in own.lengths}
    values, times = np.array(sorted(sum(splits.values(), Counter[int]()).items())).T
    low, high = values[0], values[np.cumsum(times).searchsorted(0.99 * times.sum())]
    width = (high - low) // _BARS + 1
    last, bars = (high - low) // width, {}
    for split, counts in splits.items():
        places = np.minimum((np.array(list(counts)) - low) // width, last)
        bars[split] = np.bincount(places, list(counts.values()), last + 1).astype(int).tolist()
    ends = f"{low:,}", f"{high:,}{'+' * int(high < values[-1])}"
    return {"name": key[0], "unit": key[1], "ends": ends, "bars": bars}


def _clients(report: Report) -> dict[str, Any]:
    plan, cells = report.plan, report.cells["train"]
    shown = []
    for client in range(min(plan.clients, _MOST_CLIENTS)):
        own = np.flatnonzero(cells.clients == client)
        own = np.sort(own[np.argsort(-cells.amounts[own], kind="stable")[:_MOST_CLASSES]])
        shown.append(
            {
                "name": plan.names[client],
                "sizes": [int(held.sizes[client]) for held in plan.splits.values()],
                "classes": zip(
                    cells.classes[own].tolist(), cells.amounts[own].tolist(), strict=True
                ),
            }
        )
    settings = describing.settings(plan)
    return {"report": report, "settings": settings, "shown": shown, "splits": list(plan.splits)}

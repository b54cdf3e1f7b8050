"""Partitions as text for the terminal."""

import posixpath
from collections.abc import Sequence
from dataclasses import asdict, fields
from typing import TYPE_CHECKING, Any

from shardmill.base.terminal import printable, table
from shardmill.partitioning.options import Common
from shardmill.partitioning.plan import PartitionPlan
from shardmill.partitioning.schemes import scheme_module

if TYPE_CHECKING:
    from shardmill.partitioning.report import Report

_MOST_CLIENTS_SHOWN = 10


def settings(plan: PartitionPlan) -> str:
    """The scheme and the options that were set."""
    defaults = {field.name: field.default for field in fields(scheme_module(plan.scheme).Options)}
    defaults |= asdict(Common()) | {"clients": plan.options.get("clients"), "arguments": {}}
    given = [
        f"{key} {shortened(getattr(value, '__name__', value), 30)}"
        for key, value in (plan.options | asdict(plan.common)).items()
        if value != defaults.get(key)
    ]
    return ", ".join([plan.scheme, *given])


def shortened(value: object, most: int) -> str:
    text = printable(str(value))
    return text if len(text) <= most else text[: most - 1] + "…"


def one(path: str, dataset: str, plan: PartitionPlan, metrics: dict[str, Any]) -> str:
    """A partition's settings, its first clients and its metrics."""
    shown = range(min(plan.clients, _MOST_CLIENTS_SHOWN))
    columns = {"client": list(map(str, shown))}
    if plan.read_names:
        columns["name"] = [shortened(plan.names[client], 40) for client in shown]
    for split, held in plan.splits.items():
        columns[f"{split} rows"] = [f"{held.sizes[client]:,}" for client in shown]
    if plan.features:
        columns["features"] = [shortened(plan.features[1][client], 40) for client in shown]
    scheme, mark, inside = path.rpartition("://")
    source = scheme + mark + posixpath.normpath(f"{inside}/{dataset}")
    lines = [
        f"{path}: {plan.clients:,} clients of {source}; {settings(plan)}",
        *table(tuple(columns), list(zip(*columns.values(), strict=True))),
    ]
    if plan.clients > len(shown):
        lines.append(f"and {plan.clients - len(shown):,} more")
    lines += table(("metric", "value"), list(_flat(metrics).items()))
    return "\n".join(map(printable, lines))


def side_by_side(names: Sequence[str], reports: Sequence["Report"]) -> str:
    """A line for each metric and a column for each partition."""
    columns = [{"scheme": report.plan.scheme} | _flat(report.metrics) for report in reports]
    keys = dict.fromkeys(key for column in columns for key in column)
    rows = [(key, *(column.get(key, "0") for column in columns)) for key in keys]
    return "\n".join(map(printable, table(("", *names), rows)[1:]))


def _flat(metrics: dict[str, Any]) -> dict[str, str]:
    rows = {f"{split} rows": count for split, count in metrics["rows"].items()}
    scalars = {key: value for key, value in metrics.items() if not isinstance(value, dict)}
    return {
        key: f"{value:,.3f}" if isinstance(value, float) else f"{value:,}"
        for key, value in (rows | scalars | metrics["counts"]).items()
    }

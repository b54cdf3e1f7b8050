"""Run a scheme, then apply the options that all schemes share."""

from dataclasses import fields
from typing import Any

import numpy as np

from shardmill.base.errors import ShardmillError
from shardmill.partitioning import holdout, stable
from shardmill.partitioning.apportion import NOBODY, Cells, deal, share_out
from shardmill.partitioning.assignment import Assignment, Seats
from shardmill.partitioning.data import NO_LABEL, TRAIN, Data, Labels
from shardmill.partitioning.draws import stream
from shardmill.partitioning.plan import Holdings, PartitionPlan
from shardmill.partitioning.repair import require_rows, top_up
from shardmill.partitioning.schemes import scheme_module
from shardmill.partitioning.schemes.stratified import round_robin
from shardmill.partitioning.skews.features import skewed_column
from shardmill.partitioning.skews.labels import RELABELLED, LabelNoise
from shardmill.partitioning.skews.tail import DROPPED, long_tail

VALIDATION = "validation"
MOVED = "train rows moved to reach min_size"
LEFT_OUT, REPEATED = "{} rows left out", "{} rows repeated"


def make_plan(whole: Data, scheme: str, options: Any) -> PartitionPlan:
    """Partition the data. The rows depend on the arguments alone."""
    common, module = whole.common, scheme_module(scheme)
    skewed_column(whole, scheme)
    stable.check(whole, scheme, options)
    noise = LabelNoise.of(whole)
    if scheme == "vertical" and (isinstance(common.label_noise, list) or common.label_noise_max):
        raise ShardmillError("These clients share their labels. Give `label_noise` one number.")
    if scheme == "indices" and common.imbalance != 1:
        raise ShardmillError("The file says which rows are used. Remove `imbalance`.")
    data, kept = long_tail(whole)
    if (wanted := getattr(options, "clients", None)) and scheme != "vertical":
        require_rows(data.rows, wanted, common.min_size)
    assignment: Assignment = module.assign(data, options, stream(common.seed, "scheme"))
    # Clients that differ in their features have the same rows: those of a single owner.
    owners = 1 if assignment.features else assignment.clients
    counts = {DROPPED: whole.rows - data.rows} | assignment.reasons

    local, counts[MOVED] = top_up(data, assignment, owners)
    train, held = local, assignment.held_out
    if common.validation:
        if held is not None:
            raise ShardmillError("These indices hold out rows already. Remove `validation`.")
        train, held = holdout.validation(data, train, owners, counts)
    if common.overlap:
        if owners == 1:
            raise ShardmillError("`overlap` needs clients with different rows. Remove it.")
        copies = holdout.overlap(data, train, owners)
        train, local = train.plus(copies), local.plus(copies)
        train = train.only(np.argsort(train.row_numbers(), kind="stable"))

    seats = {TRAIN: (TRAIN, train)} | ({} if held is None else {VALIDATION: (TRAIN, held)})
    for split in data.tables:
        if split not in seats and common.test != "none":
            seats[split] = split, _other_split(data, split, assignment, local, owners, counts)
    for split, (source, found) in seats.items():
        if kept is not None and source == TRAIN:
            seats[split] = source, Seats(found.owners, kept[found.row_numbers()])
    splits = {
        split: Holdings(source, found.by_client(owners), assignment.clients)
        for split, (source, found) in seats.items()
    }
    counts |= _coverage(whole, seats, splits)
    if noise:
        counts[RELABELLED] = int(np.count_nonzero(noise.steps(Seats.of(splits[TRAIN].load()))))
    return PartitionPlan(
        clients=assignment.clients,
        splits=splits,
        scheme=scheme,
        options={field.name: getattr(options, field.name) for field in fields(options)},
        common=common,
        counts={what: int(count) for what, count in counts.items() if count},
        features=assignment.features,
        read_names=assignment.names.copy if assignment.names else None,
    )


def _other_split(
    data: Data,
    split: str,
    assignment: Assignment,
    train: Seats,
    owners: int,
    counts: dict[str, int],
) -> Seats:
    if data.common.test == "matching" and split in assignment.others:
        return assignment.others[split]
    if data.common.stable:
        return Seats(stable.evenly(data, split, owners))
    rng, labels = stream(data.common.seed, f"split {split}"), data.classes[split]
    known = data.classes[TRAIN]
    if data.label and split not in data.having(data.label):
        # With no labels to match, all rows are of one class, and the clients' sizes are matched.
        labels = Labels(np.zeros_like(labels.ids), [NO_LABEL])
        known = Labels(np.zeros_like(known.ids), [NO_LABEL])
    if data.common.test == "even":
        return Seats(round_robin(labels.rows, owners, rng))
    found = deal(
        labels.rows, share_out(labels.totals, class_counts(train, known, owners), rng), rng
    )
    # No client can match a class that train lacks, and its rows must still be tested on.
    if len(unseen := np.flatnonzero(known.totals[labels.ids] == 0)):
        rows = Labels(labels.ids[unseen], labels.names).rows
        found[unseen] = round_robin(rows, owners, rng)
        counts[f"{split} rows dealt evenly: train lacks their class"] = len(unseen)
    return Seats(found)


def class_counts(seats: Seats, labels: Labels, clients: int) -> Cells:
    """The class × client table's entries above 0, in order of class and then of client."""
    keys = seats.pick(labels.ids) * clients + seats.owners
    if min(seats.owners.min(initial=0), labels.ids.min(initial=0)) == NOBODY:
        keys = keys[(seats.owners != NOBODY) & (keys >= 0)]
    if len(labels.names) * clients <= len(keys):
        table = np.bincount(keys)
        keys = np.flatnonzero(table)
        amounts = table[keys]
    else:
        keys, amounts = np.unique(keys, return_counts=True)
    classes, holders = np.divmod(keys, clients)
    return Cells(classes, holders, amounts)


def _coverage(
    data: Data, seats: dict[str, tuple[str, Seats]], splits: dict[str, Holdings]
) -> dict[str, int]:
    """How many rows of each of the dataset's splits no client has, and how many are repeats."""
    counts = {}
    for source, table in data.tables.items():
        used = [split for split, (origin, _) in seats.items() if origin == source]
        distinct = total = sum(len(splits[split].load().values) for split in used)
        if any(seats[split][1].rows is not None for split in used):
            taken = np.zeros(table.rows, bool)
            for split in used:
                taken[splits[split].load().values] = True
            distinct = int(taken.sum())
        counts[LEFT_OUT.format(source)] = table.rows - distinct
        counts[REPEATED.format(source)] = total - distinct
    return counts

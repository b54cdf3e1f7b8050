"""`shardmill export`: a client's rows, a partition's row numbers, or pre-batched NLI files."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from shardmill.base.errors import ShardmillError


class Layout(StrEnum):
    HDF5 = "hdf5"
    ZARR = "zarr"
    NPZ = "npz"
    JSON = "json"
    NLI_HDF5 = "nli-hdf5"


_BATCH_SIZE = 32


def export(
    path: Annotated[Path, typer.Argument(help="The folder of a partition or a dataset.")],
    target: Annotated[
        Path | None, typer.Argument(metavar="OUT", help="The file or folder to make.")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="Another way to give OUT.")] = None,
    client: Annotated[
        int | None, typer.Option(help="Write this client's rows as a dataset of their own.")
    ] = None,
    name: Annotated[
        str | None, typer.Option(help="Like --client, by the name that the data gives it.")
    ] = None,
    layout: Annotated[
        Layout | None,
        typer.Option(
            help="For a client, hdf5 or zarr (default: as the dataset). For a partition's row "
            "numbers, npz or json (default: by OUT's suffix). For sentence pairs, nli-hdf5."
        ),
    ] = None,
    dataset: Annotated[
        Path | None, typer.Option(help="The partition's dataset, if it has moved.")
    ] = None,
    batch_size: Annotated[
        int | None, typer.Option(min=1, help=f"For nli-hdf5.  [default: {_BATCH_SIZE}]")
    ] = None,
) -> None:
    """Write one client's rows, a partition's row numbers, or pre-batched NLI files."""
    from shardmill.partitioning import stored

    if (out and target) or not (out := out or target):
        raise ShardmillError("Give one file or folder to make: shardmill export PATH OUT.")
    one_client = client is not None or name is not None
    if client is not None and name is not None:
        raise ShardmillError("Give --client or --name, not both.")
    if layout == Layout.NLI_HDF5:
        if one_client or stored.is_partition(path):
            raise ShardmillError("nli-hdf5 is made from a dataset. Export the client first.")
        from shardmill.exports import nli_hdf5 as nli_export

        typer.echo(nli_export.export(path, out, batch_size or _BATCH_SIZE))
    elif batch_size is not None:
        raise ShardmillError("--batch-size belongs to --layout nli-hdf5. Remove it.")
    elif not stored.is_partition(path):
        raise ShardmillError(
            f"{path} is a dataset. Give a partition, such as data/partitions/NAME, or use "
            "--layout nli-hdf5."
        )
    elif one_client:
        from shardmill.api.opening import open_partition
        from shardmill.exports.silo import write_silo

        if layout in (Layout.NPZ, Layout.JSON) or out.suffix.lower() in (".npz", ".json"):
            raise ShardmillError(
                "A client is written as a dataset folder, in hdf5 or zarr. For the row numbers of "
                "all clients, leave out --client and --name."
            )
        clients = open_partition(path, dataset=dataset)
        write_silo(
            clients.by_name(name) if client is None else clients[client],
            out,
            layout and layout.value,
        )
    else:
        from shardmill.partitioning.index_files import write_indices

        write_indices(stored.read(path).plan, out, layout)
    typer.echo(f"Wrote {out}.")

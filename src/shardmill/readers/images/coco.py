"""Boxes and outlines from the JSON files of COCO's detection task."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from shardmill.base.errors import ShardmillError
from shardmill.images.pictures import narrowed_ids
from shardmill.ingest.source import Source, reading
from shardmill.readers.images.naming import Finder
from shardmill.readers.images.targets import Targets

_MOST_PIXELS = 1 << 28


class Objects(NamedTuple):
    """One image's annotations."""

    file: str
    """The JSON file."""
    size: tuple[int, int] | None
    boxes: list[tuple[float, ...]]
    """As in `Targets`."""
    outlines: list[tuple[int, Any]] | None
    """Each object's label with its polygons or run lengths. None if no masks are drawn."""

    def targets(self, image: str) -> Targets:
        name, mask = f"its entry in {self.file}", None
        if self.outlines is not None and self.size:
            with _faults(f"{self.file}, in the outlines for {image},"):
                mask = narrowed_ids(self.file, _drawn(self.outlines, *self.size))
        return Targets(name, self.size, mask, np.array(self.boxes, float).reshape(-1, 6))


def read_coco(
    root: Path, files: list[tuple[str, str]], finder: Finder, outlines: bool, source: Source
) -> list[dict[str, Objects]]:
    """For each split and file, the objects of the images that it lists, by their paths."""
    documents, categories = [], dict[int, str]()
    for _, file in files:
        with reading(root / file, RecursionError):
            document = json.loads((root / file).read_bytes())
        with _faults(file):
            document.setdefault("annotations", [])
            for category in document.get("categories", ()):
                name = str(category["name"])
                if categories.setdefault(int(category["id"]), name) != name:
                    raise ValueError(f"{name!r} has the id of {categories[int(category['id'])]!r}")
            drawn = [x["category_id"] for x in document["annotations"] if x.get("segmentation")]
        documents.append((document, set(drawn) if outlines else set()))
    drawn_labels = set[Any]().union(*(labels for _, labels in documents))
    shift = int(0 in drawn_labels)  # In a mask, 0 is the background.
    source.counts["category ids raised by 1, since 0 is the background"] = shift * len(categories)
    source.attributes["categories"] = {str(n + shift): x for n, x in sorted(categories.items())}
    found = []
    for (split, file), (document, _) in zip(files, documents, strict=True):
        with _faults(file):
            by_id = _objects(file, document, shift, bool(drawn_labels))
            names = [str(image["file_name"]) for image in document["images"]]
        folder, paths = file[: file.rfind("/") + 1], dict[str, Objects]()
        for name, objects in zip(names, by_id.values(), strict=True):
            path = finder.find(name, folder, split, file.__str__)
            if paths.setdefault(path, objects) is not objects:
                raise ShardmillError(f"{file} lists the image {path} twice. Merge the two entries.")
        found.append(paths)
    return found


def _objects(file: str, document: Any, shift: int, masks: bool) -> dict[Any, Objects]:
    by_id: dict[Any, Objects] = {}
    for image in document["images"]:
        size = None
        if masks or (image.get("height") and image.get("width")):
            size = int(image["height"]), int(image["width"])
            if min(size) <= 0 or math.prod(size) > _MOST_PIXELS:
                raise ValueError(f"the image {image['file_name']} has the size {size}")
        if image["id"] in by_id:
            raise ValueError(f"two images have the id {image['id']!r}")
        by_id[image["id"]] = Objects(file, size, [], [] if masks else None)
    for entry in document["annotations"]:
        if (objects := by_id.get(entry["image_id"])) is None:
            raise ValueError(f"annotation {entry.get('id')} is for an image that it does not list")
        x, y, width, height = map(float, entry["bbox"])
        if not math.isfinite(x + y + width + height):
            raise ValueError(f"annotation {entry.get('id')} has the box {entry['bbox']}")
        label = int(entry["category_id"]) + shift
        objects.boxes.append((x, y, x + width, y + height, label, bool(entry.get("iscrowd"))))
        if objects.outlines is not None and entry.get("segmentation"):
            objects.outlines.append((label, entry["segmentation"]))
    return by_id


def _drawn(outlines: list[tuple[int, Any]], height: int, width: int) -> np.ndarray:
    """Each pixel has the label of the last object that covers it, or 0."""
    from pycocotools import mask as runs

    ids = np.zeros((height, width), np.int32, order="F")
    for label, outline in outlines:
        if isinstance(outline, list):
            polygons = [polygon for polygon in outline if len(polygon) >= 6]  # Others have no area.
            if not polygons:
                continue
            if not np.abs(np.concatenate(polygons)).max() <= 100 * max(height, width):
                raise ValueError("a polygon reaches far outside the image")
            outline = runs.merge(runs.frPyObjects(polygons, height, width))
        elif outline["size"] != [height, width]:
            raise ValueError(f"one has the size {outline['size']}")
        elif isinstance(outline["counts"], list):
            if sum(outline["counts"]) != height * width:
                raise ValueError("the runs of one do not add up to the image")
            outline = runs.frPyObjects(outline, height, width)
        ids[runs.decode(outline).view(bool)] = label
    return ids


@contextmanager
def _faults(place: str) -> Iterator[None]:
    try:
        yield
    except (AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
        fault = f"an entry has no {error}" if isinstance(error, KeyError) else error
        raise ShardmillError(f"{place} is not in COCO's format: {fault}. Correct it.") from error

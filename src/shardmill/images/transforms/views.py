"""Several views of one image: a list, a tuple or a dict of pipelines."""

from collections.abc import Mapping, Sequence
from typing import Any

from shardmill.base.errors import ShardmillError
from shardmill.images.transforms.naming import describe, known_name

_ONLY_STEPS = {"Normalize", "ToDtype", "ToImage", "ToTensor", "PILToTensor", "ConvertImageDtype"}
"""No view is one of these alone, so a list that holds one was meant as a pipeline."""


class Views:
    """What `transform=` holds. A single pipeline is one view."""

    def __init__(self, transform: Any) -> None:
        self._names = list(transform) if isinstance(transform, Mapping) else None
        self._kind = next((k for k in (list, tuple) if isinstance(transform, k)), None)
        self.pipelines = list(transform) if self._kind else [transform]
        if self._names is not None:
            self.pipelines = list(transform.values())
        if not self.pipelines:
            raise ShardmillError("transform= is empty. Give a pipeline for each view, or None.")
        steps = [step for step in self.pipelines if known_name(step) in _ONLY_STEPS]
        if self._kind and steps:
            raise ShardmillError(
                f"A list as transform= gives a view for each item, and {describe(steps[0])} looks "
                "like a step. To chain steps, put them in a torchvision.transforms.v2.Compose."
            )

    @property
    def structured(self) -> bool:
        return bool(self._names or self._kind)

    def joined(self, values: Sequence[Any]) -> Any:
        """A value for each view, in the structure that the pipelines came in."""
        if self._names is not None:
            return dict(zip(self._names, values, strict=True))
        return self._kind(values) if self._kind else values[0]

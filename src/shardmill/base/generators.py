"""Give the user's own code seeded global generators, and put back the streams that it had."""

import os
import random
from collections.abc import Iterator
from contextlib import contextmanager
from threading import RLock

import numpy as np
import torch

TURN = RLock()
"""The generators are global, so loaders in different threads take turns with them."""
os.register_at_fork(after_in_child=TURN._at_fork_reinit)  # type: ignore[attr-defined]


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Within, the draws of torch, NumPy and `random` follow from a seed of up to 53 bits."""
    with TURN:
        of_torch = [torch.default_generator, *torch.cuda.default_generators]
        torch_states = [generator.get_state() for generator in of_torch]
        numpy_state, python_state = np.random.get_state(legacy=False), random.getstate()
        try:
            for generator in of_torch:
                generator.manual_seed(seed)
            np.random.seed(seed >> 21)  # Torch takes the low 32 bits, for the same algorithm.
            random.seed(seed)
            yield
        finally:
            for generator, state in zip(of_torch, torch_states, strict=True):
                generator.set_state(state)
            np.random.set_state(numpy_state)
            random.setstate(python_state)

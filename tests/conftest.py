import gc
import os
from functools import cache

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=50,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# torch's idle threads would spin on the core that another test is using.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")


def pytest_collection_finish():
    gc.freeze()  # Else each full collection walks all that the tests have imported.
    gc.set_threshold(200_000)  # A tokenizer's file alone is that many lists, and no garbage.


@pytest.fixture(params=["hdf5", "zarr"])
def format(request):
    return request.param


@pytest.fixture(scope="session")
def hub():
    """A tokenizer from the Hugging Face hub; skips the test where it cannot be had."""
    from shardmill.text.pretrained import hub_answers

    if not hub_answers():
        pytest.skip("The Hugging Face hub cannot be reached")
    from transformers import AutoTokenizer

    @cache
    def hub(name, **options):
        try:
            return AutoTokenizer.from_pretrained(name, **options)
        except OSError as error:
            pytest.skip(f"{name} cannot be fetched: {str(error)[:80]}")

    return hub

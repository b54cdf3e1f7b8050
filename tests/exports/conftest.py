from partitioning.conftest import data, root  # noqa: F401

"""All that a workspace knows of DVC beyond its documented commands.

`pyproject.toml` allows only the releases of DVC on which the tests of these assumptions have run.
"""

"""The slow path: steps that have no kernel, called on one row at a time."""

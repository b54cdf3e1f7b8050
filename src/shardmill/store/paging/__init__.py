"""Bring parts of blocks into memory, from a disk or a bucket, ahead of their use."""

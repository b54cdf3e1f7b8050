"""Policies such as RandAugment, and the operations that they choose from."""

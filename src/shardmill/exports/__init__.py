"""Datasets and clients in forms that other code reads."""

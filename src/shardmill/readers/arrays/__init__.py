"""Readers of stored arrays."""

"""Readers of encoded pictures."""

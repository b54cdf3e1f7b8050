"""Fetch files over HTTP, check them and unpack them."""

RECEIPT = ".download.json"
"""In a download's output: which versions of the files it holds."""

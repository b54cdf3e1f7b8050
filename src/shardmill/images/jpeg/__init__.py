"""Decoding part of a JPEG: an index of its tiles, and smaller JPEGs cut out with it."""

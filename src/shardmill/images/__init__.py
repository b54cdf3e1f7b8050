"""Decoding, resizing and transforms, for both the build and the loader."""

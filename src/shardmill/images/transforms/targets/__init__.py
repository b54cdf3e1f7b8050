"""Masks and boxes, which follow their image through the kernels."""

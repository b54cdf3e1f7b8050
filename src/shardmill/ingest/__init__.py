"""The build's machinery: units of input, their cache, splits, classes and the executor."""

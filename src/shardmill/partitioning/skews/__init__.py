"""Skews that any scheme can be given: of features, of labels, and of the sizes of classes."""

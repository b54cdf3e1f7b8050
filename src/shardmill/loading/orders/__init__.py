"""Which rows an epoch holds, in which order, and which rank takes them in which step."""

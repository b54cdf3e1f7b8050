"""The kinds of table: stored rows, and rows that are made of them at load time."""

"""Users' own rows and code: steps, readers, and Python values as columns."""

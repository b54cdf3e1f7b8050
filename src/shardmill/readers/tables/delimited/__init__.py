"""CSV and TSV: where records end, their fields and numbers, and which of them are data."""
